"""Detects dense rows that become sparse when each column's mode is subtracted.

Standardised one-hot or count columns have no zeros, but most of their values are equal. A kernel
that ignores shifts has the same values on the shifted rows, which `Storage.SHIFTED` holds.
"""

import numpy as np

from svmfast.engine.data.matrices import Floats, Matrix
from svmfast.engine.data.statistics import (
    SAMPLE_ROW_COUNT,
    SPARSE_ROW_OVERHEAD,
    DataStatistics,
    Storage,
    estimate_column_modes,
    select_storage,
)
from svmfast.engine.kernel.dataset import FLOAT32, MAX_FAR_FRACTION, MAX_SCALED_NORM
from svmfast.engine.kernel.formulas import Kernel

MIN_ROWS_FOR_SHIFT = 512  # on fewer, the conversion costs as much as it saves
PRECHECK_ROW_COUNT = 8
MIN_EQUAL_FRACTION = 0.3  # of the values in two rows; below it, sparse storage is always slower


def add_shifted_count(statistics: DataStatistics, X: Matrix, kernel: Kernel) -> DataStatistics:
    """Return `statistics` with its `shifted_count`, if shifted storage applies to X."""
    if (
        statistics.row_count < MIN_ROWS_FOR_SHIFT
        or statistics.feature_count <= SPARSE_ROW_OVERHEAD
        or not (isinstance(X, np.ndarray) and kernel.formula.ignores_shifts)
        or select_storage(statistics) is not Storage.DENSE
    ):
        return statistics
    sample = X[:: len(X) // PRECHECK_ROW_COUNT + 1]
    if np.count_nonzero(sample[1:] == sample[:-1]) < MIN_EQUAL_FRACTION * sample[1:].size:
        return statistics
    sample = X[:: len(X) // SAMPLE_ROW_COUNT + 1]
    with np.errstate(all="ignore"):
        differences = sample - estimate_column_modes(X)
        shifted = statistics._replace(
            shifted_count=np.count_nonzero(differences != 0) / len(sample) * len(X)
        )
        if select_storage(shifted) is Storage.SHIFTED and _has_few_far_rows(
            sample, differences, kernel
        ):
            return shifted
    return statistics


def _has_few_far_rows(sample: Matrix, differences: Floats, kernel: Kernel) -> bool:
    """Return whether float32 distances from norms suffice. Sparse rows have no other kind."""
    gamma = kernel.gamma
    if isinstance(gamma, str):
        gamma = 1 / (sample.shape[1] * (sample.var(dtype=float) if gamma == "scale" else 1))
    power = 2 if kernel.formula.combine == "squared difference" else 1
    scaled_norms = gamma * (abs(differences) ** power).sum(axis=1)
    # Half of the limit leaves a margin for the sampling error.
    return bool(np.mean(scaled_norms <= MAX_SCALED_NORM[FLOAT32]) >= 1 - MAX_FAR_FRACTION / 2)
