"""Bounds on the rounding error of kernel values: K(x, y) errs by at most u m(x) m(y).

u is the unit roundoff, and m is a row's error scale. A bound applies to the standard deviation.
The sum over features errs by u sqrt(norm(x) norm(y)) times a growth factor, and that error is
propagated through the kernel's transform.
"""

from typing import Any

import numpy as np

from svmfast._core.kernel.evaluator import FEATURES_SUMMED_AT_ONCE
from svmfast.engine.data.matrices import Floats, Matrix
from svmfast.engine.kernel.formulas import Kernel

ROUNDING_STANDARD_DEVIATION = 0.43  # of one rounding, in units of u, averaged over a binade
REPEAT_SAMPLE_SIZE = 4096  # values of X from which the fraction of repeats is estimated


def compute_row_growth(X: Matrix, norms: Floats, repeat_fraction: float) -> Floats | float:
    """Return each row's growth factor.

    `norms` is from `FormulaEvaluator.norms`. Each addition rounds a partial sum, which is at most
    the norm of its chunk of features. Repeated additions of one value have correlated errors.
    """
    if not isinstance(X, np.ndarray):
        return compute_sum_growth(np.diff(X.indptr).astype(float), 0, 1.0, repeat_fraction)
    chunk_length = min(X.shape[1], FEATURES_SUMMED_AT_ONCE)
    extra_chunk_count = (X.shape[1] - 1) // FEATURES_SUMMED_AT_ONCE
    concentration = norms[1] / np.maximum(norms[0] * norms[0], 1e-300) if extra_chunk_count else 1.0
    return compute_sum_growth(chunk_length, extra_chunk_count, concentration, repeat_fraction)


def compute_sum_growth(
    chunk_length: Any, extra_chunk_count: int, concentration: Any, repeat_fraction: float
) -> Floats | float:
    """Return the growth factor of a sum over ``1 + extra_chunk_count`` chunks of features.

    `concentration` is the sum of the chunks' squared norms over the row's squared norm. The factor
    holds for any order of summation within a chunk.
    """
    independent = chunk_length * concentration + extra_chunk_count + 3
    correlated = chunk_length * chunk_length * concentration + extra_chunk_count * extra_chunk_count
    return ROUNDING_STANDARD_DEVIATION * np.sqrt(independent + repeat_fraction * correlated / 2)


def estimate_repeat_fraction(X: Matrix) -> float:
    """Return the fraction of nonzero values that equal their predecessor.

    Return 0 for small integers, whose sums are exact.
    """
    if isinstance(X, np.ndarray):
        values = X[:: X.size // REPEAT_SAMPLE_SIZE + 1].ravel()
    else:
        values = X.data[:REPEAT_SAMPLE_SIZE]
    values = values[values != 0].astype(float)
    if len(values) < 2 or ((values == np.rint(values)).all() and abs(values).max() < 64):
        return 0.0
    return float(np.mean(values[1:] == values[:-1]))


def compute_float32_error_scales(
    kernel: Kernel, norms: Floats, growth: Floats | float, cancellation: Floats | float | None
) -> Floats:
    """Return each row's error scale m in float32.

    If distances are computed from norms, `cancellation` is gamma times those norms; otherwise None.
    """
    formula = kernel.formula
    if formula.decays:
        # For K = exp(-t), K t <= 0.37 bounds the effect of a relative error in t. Rounding a row
        # changes t in proportion to the row's length in the metric, and norms that cancel leave
        # their own errors.
        lengths = (kernel.gamma * norms) ** (0.5 if formula.combine == "squared difference" else 1)
        sensitivity = 0.37 if cancellation is None else 2 * cancellation
        return np.sqrt(np.sqrt(1 + (sensitivity * growth) ** 2 + lengths * lengths))
    if formula.transform == "jaccard":  # the denominator is at least sqrt(norm(x) norm(y))
        return np.sqrt(np.ones(len(norms)) + 2 * growth)
    if formula.transform == "tanh":
        return np.sqrt(1 + kernel.gamma * norms * growth)
    degree = max(kernel.degree, 1) if formula.transform == "power" else 1
    return compute_float64_error_scales(kernel, norms, None) * np.sqrt(degree * (1 + growth))


def compute_float64_error_scales(
    kernel: Kernel, norms: Floats, cancellation: Floats | float | None
) -> Floats:
    """Return each row's error scale m without the growth factor.

    This is the scale of the row's kernel values, or of the terms that cancel in them.
    """
    transform = kernel.formula.transform
    if transform == "identity":
        return np.sqrt(norms)
    if transform == "power":
        return (kernel.gamma * norms + abs(kernel.coef0)) ** (kernel.degree / 2)
    if cancellation is None:
        return np.ones(len(norms))
    return np.sqrt(np.ones(len(norms)) + cancellation)
