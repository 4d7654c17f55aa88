"""The units of C, gamma and epsilon, which make a default grid independent of those of X and y."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils import gen_batches

from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast.engine import FORMULAS, Floats, Kernel, Matrix, take_rows, to_dense
from svmfast.engine.kernel.dataset import KernelDataset
from svmfast.engine.kernel.precomputed import call_kernel

type Distance = Callable[[Any, Any], Floats]

BLOCK_VALUE_COUNT = 2**17  # dense X is converted to float64 in blocks that fit the CPU cache
KERNEL_SAMPLE_SIZE = 256  # rows; the grid's step of 10 needs only a rough kernel variance
RELATIVE_ROUNDING = 1e-12  # a smaller relative deviation from a mean is a rounding error
# At this value of C * total weight * range^2, the penalty shrinks a normal feature's coefficient by
# about 2%. The default grid comes within a step of it for the narrowest feature.
UNREGULARIZED_LOSS_WEIGHT = 1000


def compute_squared_difference(left: Any, right: Any) -> Floats:
    return np.square(left - right)


def compute_absolute_difference(left: Any, right: Any) -> Floats:
    return np.abs(left - right)


def compute_chi_squared(left: Any, right: Any) -> Floats:
    total = left + right
    return np.square(left - right) / np.where(total == 0, 1, total)


# By `Formula.combine`: the distance per feature that the kernel exponentiates or induces.
DISTANCES: dict[str, Distance] = {
    "product": compute_squared_difference,
    "minimum": compute_absolute_difference,
    "absolute difference": compute_absolute_difference,
    "chi-squared": compute_chi_squared,
}


def compute_target_unit(y: Floats, weights: Floats) -> float:
    """Return the weighted standard deviation of y, or 1 if y is constant."""
    return compute_dispersion(y[:, None], weights, compute_squared_difference) ** 0.5


def compute_gamma_unit(X: Matrix, weights: Floats, kernel: str) -> float:
    """Return the gamma at which the kernel's argument is about 1 for a typical pair of rows."""
    formula = FORMULAS[kernel]
    if formula.combine in ("product", "squared difference"):
        return float(KernelDataset(X, Kernel(kernel, "scale"), ThreadPool()).kernel.gamma)
    # gamma='scale' is inversely quadratic in X, but these distances are linear in X.
    return 1 / compute_dispersion(X, weights, DISTANCES[formula.combine])


def compute_kernel_unit(X: Any, weights: Floats, kernel: Any) -> float:
    """Return the magnitude of the centred kernel's values, to which C is inversely proportional.

    Return 1 for a kernel that is normalized, or whose gamma absorbs the units of X.
    """
    if Kernel(kernel).is_user_supplied:
        return estimate_kernel_variance(X, weights, kernel)
    formula = FORMULAS[kernel]
    if formula.transform == "identity":
        return compute_dispersion(X, weights, DISTANCES[formula.combine])
    return 1.0


def compute_scale_disparity(X: Matrix, weights: Floats) -> float:
    """Return the ratio of the features' mean squared range to the median one; at least 1.

    A linear model ignores the narrow features until C exceeds its unit by about this factor.
    """
    ranges = compute_feature_ranges(X, weights)
    with np.errstate(all="ignore"):
        return max(1.0, float(np.mean(np.square(ranges / np.median(ranges)))))


def compute_unregularized_C(
    X: Matrix, weights: Floats, target_unit: float, penalty_degree: int = 2
) -> float:
    """Return the C at which a linear model hardly penalises even its narrowest feature."""
    narrowest_range = compute_feature_ranges(X, weights).min()
    return (
        UNREGULARIZED_LOSS_WEIGHT * target_unit / (weights.sum() * narrowest_range**penalty_degree)
    )


def compute_feature_ranges(X: Matrix, weights: Floats) -> Floats:
    """Return the range of each feature that varies over the weighted rows, or [1] if none does."""
    if not weights.all():
        X = X[np.flatnonzero(weights)]
    maxima = to_dense(X.max(axis=0)).astype(float).ravel()
    ranges = maxima - to_dense(X.min(axis=0)).ravel()
    ranges = ranges[ranges > RELATIVE_ROUNDING * np.maximum(abs(maxima), ranges.max())]
    return ranges if len(ranges) else np.ones(1)


@np.errstate(all="ignore")  # the fit reports values that are negative or that overflow
def compute_dispersion(X: Matrix, weights: Floats, distance: Distance) -> float:
    """Return the weighted mean distance from a row to the centroid, or 1 if X is constant."""
    fractions = weights / weights.sum()
    if sp.issparse(X):
        centroid = X.T @ fractions
        zero_distances = distance(0.0, centroid)
        corrections = distance(X.data, centroid[X.indices]) - zero_distances[X.indices]
        row_fractions = fractions.repeat(np.diff(X.indptr))
        dispersion = zero_distances.sum() + (row_fractions * corrections).sum()
    else:
        blocks = list(gen_batches(len(X), max(1, BLOCK_VALUE_COUNT // X.shape[1])))
        centroid = sum((fractions[rows, None] * X[rows]).sum(axis=0) for rows in blocks)
        dispersion = sum(
            (fractions[rows] * distance(X[rows], centroid).sum(axis=1)).sum() for rows in blocks
        )
    rounding_error = distance(centroid * (1 + RELATIVE_ROUNDING), centroid).sum()
    return float(dispersion) if abs(rounding_error) < dispersion < np.inf else 1.0


def estimate_kernel_variance(X: Any, weights: Floats, kernel: Any) -> float:
    """Return the variance in feature space for a callable or precomputed kernel, or 1 if none."""
    rows = np.flatnonzero(weights)
    if len(rows) > KERNEL_SAMPLE_SIZE:
        rows = np.sort(np.random.default_rng(0).choice(rows, KERNEL_SAMPLE_SIZE, replace=False))
    if callable(kernel):
        sample = take_rows(X, rows)
        gram = call_kernel(kernel, sample, sample)
    else:
        gram = X[np.ix_(rows, rows)].astype(float)
    mean_diagonal = np.average(gram.diagonal(), weights=weights[rows])
    mean_entry = np.average(gram, weights=np.outer(weights[rows], weights[rows]))
    variance = abs(mean_diagonal - mean_entry)  # an indefinite kernel's can be negative
    return float(variance) if variance > RELATIVE_ROUNDING * abs(mean_diagonal) else 1.0
