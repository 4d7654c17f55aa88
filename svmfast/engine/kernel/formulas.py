"""The built-in kernels, and a kernel with its parameters."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Formula(NamedTuple):
    """A kernel as ``transform(sum(combine(x[k], y[k])))`` over the features k of two rows.

    The values of `combine` and `transform` are defined in ``src/kernel/formulas.pxi``.
    """

    combine: str
    transform: str
    parameters: tuple[str, ...] = ()

    @property
    def decays(self) -> bool:
        """Whether the kernel is exp(-gamma * distance)."""
        return self.transform == "exponential"

    @property
    def ignores_shifts(self) -> bool:
        """Whether adding one vector to both rows leaves the kernel unchanged."""
        return self.combine.endswith("difference")

    @property
    def takes_counts(self) -> bool:
        """Whether the kernel requires non-negative features."""
        return self.combine in ("chi-squared", "minimum")


FORMULAS = {
    "linear": Formula("product", "identity"),
    "poly": Formula("product", "power", ("degree", "gamma", "coef0")),
    "rbf": Formula("squared difference", "exponential", ("gamma",)),
    "sigmoid": Formula("product", "tanh", ("gamma", "coef0")),
    "laplacian": Formula("absolute difference", "exponential", ("gamma",)),
    "chi2": Formula("chi-squared", "exponential", ("gamma",)),
    "tanimoto": Formula("product", "jaccard"),
    "minmax": Formula("minimum", "jaccard"),
    "intersection": Formula("minimum", "identity"),
}
LIBSVM_KERNELS = ("linear", "poly", "rbf", "sigmoid", "precomputed")
"""The kernels that scikit-learn, ONNX and LIBSVM's model files also support."""


class Kernel(NamedTuple):
    """A kernel and its parameters.

    ``name`` is a key of `FORMULAS`, 'precomputed', or a function of two blocks of rows.
    """

    name: str | Callable[[Any, Any], Any] = "rbf"
    gamma: Any = 1.0
    """A float; before training, also 'scale' or 'auto'."""
    degree: int = 3
    coef0: float = 0.0

    @property
    def is_user_supplied(self) -> bool:
        """Whether the user supplies the kernel values, as a matrix or through a function."""
        return callable(self.name) or self.name == "precomputed"

    @property
    def formula(self) -> Formula:
        return FORMULAS[str(self.name)]
