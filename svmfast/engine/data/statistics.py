"""What is known of a fit before any kernel value is computed, and the storage that suits it."""

from collections.abc import Sequence
from enum import StrEnum
from math import inf
from typing import Any, NamedTuple

import numpy as np

from svmfast.engine.data.matrices import Floats, Matrix

# Costs are in dense values. A sparse row also has a fixed overhead.
SPARSE_VALUE_COST = 3
SPARSE_ROW_OVERHEAD = 24
BINARY_VALUE_COST = SPARSE_VALUE_COST / 4  # a byte in place of a float32
# With so few features, each has a line in the first-level cache and no row needs an inverted index.
MAX_FEATURES_WITHOUT_INDEX = 160
UNINDEXED_VALUE_COST = 2
MODE_SAMPLE_ROW_COUNT = 63
SAMPLE_ROW_COUNT = 256  # estimates the density to within a few percent
BINARY_SAMPLE_SIZE = 4096  # stored values; the core checks all before it relies on the answer


class Storage(StrEnum):
    """How the kernel loops read the rows. It follows the values, not the caller's format."""

    DENSE = "dense"
    SPARSE = "sparse"
    BINARY = "binary"
    """Sparse rows whose values are all 1, which are compared in bytes."""
    SHIFTED = "shifted"
    """Dense rows less each column's mode, in sparse storage; for a kernel that ignores shifts."""


class DataStatistics(NamedTuple):
    """The input of `select_plan`. A back end measures the first six fields."""

    row_count: int
    feature_count: int = 0
    """0 for a precomputed or a callable kernel."""
    nonzero_count: float = 0.0
    """An estimate if the matrix is clearly dense."""
    is_binary: bool = False
    """Whether a sample of a matrix that is worth compressing holds only 0 and 1."""
    supports_int16: bool = False
    """Whether the processor, and then also the formulation, allow quantized kernel tiles."""
    shifted_count: float = inf
    """An estimate of the nonzero values in `Storage.SHIFTED`; infinite if that does not apply."""
    group_sizes: Sequence[int] = ()
    """The rows of each class, or of the only group if the problems are not pairs of classes."""
    problem_count: int = 1
    """The binary problems to solve, those of the calibration folds included."""
    reuses_matrix: bool = False
    """Whether folds, outputs or values of C read the same kernel values again."""
    is_subproblem: bool = False
    """Whether the rows are a part of a problem that lies on a cluster or a GPU."""


def compute_matrix_statistics(X: Matrix, supports_int16: bool = False) -> DataStatistics:
    """Return the shape and the density of X, without a full pass if X is clearly dense."""
    statistics = DataStatistics(X.shape[0], X.shape[1], _count_nonzeros(X), False, supports_int16)
    if select_storage(statistics) is Storage.DENSE:
        return statistics
    if type(X) is np.ndarray:
        sample = X[:: len(X) // SAMPLE_ROW_COUNT + 1]
        values = sample[sample != 0]
    else:
        values = X.data[:: len(X.data) // BINARY_SAMPLE_SIZE + 1]
    return statistics._replace(is_binary=bool((values == 1).all()))


def select_storage(statistics: DataStatistics) -> Storage:
    """Return the storage in which a kernel value costs least."""
    max_cost = statistics.feature_count - SPARSE_ROW_OVERHEAD
    if max_cost <= 0:
        return Storage.DENSE
    if estimate_row_cost(statistics, Storage.SPARSE) < max_cost:
        return Storage.BINARY if statistics.is_binary else Storage.SPARSE
    if estimate_row_cost(statistics, Storage.SHIFTED) < max_cost:
        return Storage.SHIFTED
    return Storage.DENSE


def estimate_row_cost(statistics: DataStatistics, storage: Storage) -> float:
    """Return the number of dense values that cost as much as an average row in this storage."""
    if storage is Storage.DENSE:
        return float(statistics.feature_count)
    if storage is Storage.SHIFTED:
        is_indexed = statistics.feature_count > MAX_FEATURES_WITHOUT_INDEX
        shifted_value_cost = SPARSE_VALUE_COST if is_indexed else UNINDEXED_VALUE_COST
        value_count = min(statistics.shifted_count / statistics.row_count, statistics.feature_count)
        return shifted_value_cost * value_count
    value_cost = BINARY_VALUE_COST if storage is Storage.BINARY else SPARSE_VALUE_COST
    return value_cost * statistics.nonzero_count / statistics.row_count


def estimate_column_modes(X: Matrix) -> Floats:
    """Return the medians of a sample of dense rows. A value that most rows share is the median."""
    sample = X[:: len(X) // MODE_SAMPLE_ROW_COUNT + 1].astype(float)
    return np.sort(sample, axis=0)[len(sample) // 2]


def compute_pooled_moments(stored_values: Any, size: int) -> tuple[Floats, Floats]:
    """Return the mean and the variance of `size` entries, which are 0 but for `stored_values`."""
    values = stored_values.astype(float)
    mean = values.sum(keepdims=True) / size
    values -= mean
    return mean, (np.square(values, out=values).sum() + (size - len(values)) * mean**2) / size


def _count_nonzeros(X: Matrix) -> float:
    if type(X) is not np.ndarray:
        return float(np.count_nonzero(X.data))
    feature_count = X.shape[1]
    if feature_count <= SPARSE_ROW_OVERHEAD:
        return float(X.size)
    if np.count_nonzero(X[:: len(X) // 16 + 1] == 0) < feature_count:
        return float(X.size)
    sample = X[:: len(X) // SAMPLE_ROW_COUNT + 1]
    density = np.count_nonzero(sample != 0) / sample.size
    if density > 1.2 / SPARSE_VALUE_COST:
        return float(density * X.size)
    return float(np.count_nonzero(X != 0))
