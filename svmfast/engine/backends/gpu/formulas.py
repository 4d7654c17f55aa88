"""The combinations and transforms that `Formula` names, on arrays of any library.

They match those of ``src/kernel/formulas.pxi``.
"""

from collections.abc import Callable
from typing import Any

from svmfast.engine.backends.gpu.libraries import Array
from svmfast.engine.kernel.formulas import Kernel


def _compute_chi_squared(xp: Any, x: Array, y: Array) -> Array:
    total = x + y
    return xp.square(x - y) / xp.where(total > 0, total, 1.0)


def _compute_jaccard(
    xp: Any, kernel: Kernel, sums: Array, row_norms: Array, column_norms: Array
) -> Array:
    union = (row_norms[:, None] + column_norms[None, :]) - sums
    return xp.where(union > 0, sums / union, 1.0)


COMBINATIONS: dict[str, Callable[[Any, Array, Array], Array]] = {
    "product": lambda xp, x, y: x * y,
    "squared difference": lambda xp, x, y: xp.square(x - y),
    "absolute difference": lambda xp, x, y: xp.abs(x - y),
    "chi-squared": _compute_chi_squared,
    "minimum": lambda xp, x, y: xp.minimum(x, y),
}
# A transform takes a tile of sums, then the norms of the tile's rows and of its columns.
TRANSFORMS: dict[str, Callable[[Any, Kernel, Array, Array, Array], Array]] = {
    "identity": lambda xp, kernel, sums, *_: sums,
    "power": lambda xp, kernel, sums, *_: (kernel.gamma * sums + kernel.coef0) ** kernel.degree,
    "exponential": lambda xp, kernel, sums, *_: xp.exp(-kernel.gamma * sums),
    "tanh": lambda xp, kernel, sums, *_: xp.tanh(kernel.gamma * sums + kernel.coef0),
    "jaccard": _compute_jaccard,
}
MAX_TEMPORARY_ARRAYS = 5  # the most arrays that one combination or transform holds at once


def compute_norms(xp: Any, kernel: Kernel, X: Array) -> Array:
    """Return each row's distance from 0 for a decaying kernel; otherwise its sum with itself."""
    other = xp.zeros_like(X[:1, :]) if kernel.formula.decays else X
    return xp.sum(COMBINATIONS[kernel.formula.combine](xp, X, other), axis=1)
