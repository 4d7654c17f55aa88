"""Rows under a built-in kernel: their storage, their centre, and the error of their values."""

from math import isfinite

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from svmfast._core.data import statistics as core_statistics
from svmfast._core.data.samples import Samples, aligned
from svmfast._core.kernel.evaluator import CAN_QUANTISE, FormulaEvaluator
from svmfast._core.kernel.gram import gram_matrix
from svmfast._core.kernel.leaves import COMPACT_LEAF
from svmfast._core.kernel.packed_samples import PackedSamples
from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast.engine.data.matrices import (
    Floats,
    Indices,
    Matrix,
    find_columns_to_renumber,
    renumber_columns,
    to_dense,
)
from svmfast.engine.data.statistics import (
    MAX_FEATURES_WITHOUT_INDEX,
    DataStatistics,
    Storage,
    compute_matrix_statistics,
    compute_pooled_moments,
    estimate_column_modes,
    estimate_row_cost,
    select_storage,
)
from svmfast.engine.kernel import error_bounds
from svmfast.engine.kernel.formulas import Kernel

INT16 = 2  # a precision is identified by its item size
FLOAT32 = 4
FLOAT64 = 8

# Up to this width, differences take no more instructions than products and norms.
MAX_FEATURES_FOR_DIRECT_DISTANCE = 4
# Beyond this gamma * norm, a distance from norms loses 5 bits of float32, or 10 of float64.
MAX_SCALED_NORM = {FLOAT32: 16.0, FLOAT64: 1e3}
MAX_FAR_FRACTION = 0.05  # of the rows; recomputing the entries among more costs as much as a tile
MAX_FLOAT32_SCALED_NORM = 1e5  # gamma * norm beyond which rounding x to float32 moves K by 2e-5
FLOAT32_RANGE = 1e12  # squares and products of such numbers stay far inside float32's range
MAX_SQUARED_OFFSET = 100  # a squared mean over its variance; beyond, products lose two digits
OFFSET_SAMPLE_SIZE = 32  # rows; with very wide rows, the moments of all take a sixth of the fit

# A sparse feature is stored densely in the panels if the `high` fraction of the rows has it; or
# the `low` fraction, and it is among the `count` most frequent, which fit the first-level cache.
FREQUENT_FEATURE_LIMITS = {
    Storage.SPARSE: {"low": 1 / 256, "high": 1 / 40, "count": MAX_FEATURES_WITHOUT_INDEX},
    Storage.BINARY: {"low": 1 / 4096, "high": 1 / 640, "count": 640},
}

OVERFLOW_MESSAGE = (
    "The dual coefficients or intercepts are not finite: the kernel overflows float64 on this "
    "input. Scale the features, or lower gamma or the degree."
)


class KernelDataset:
    """Training rows or support vectors, converted for a built-in kernel.

    Datasets that serve one problem take the same `origin`, since a linear kernel's values and any
    kernel's rounding depend on it. The keyword arguments are chosen from X if they are None.
    """

    def __init__(
        self,
        X: Matrix,
        kernel: Kernel,
        pool: ThreadPool,
        origin: Floats | None = None,
        *,
        statistics: DataStatistics | None = None,
        storage: Storage | None = None,
        allows_norm_distances: bool | None = None,
    ) -> None:
        self.n_rows, self.n_features = X.shape
        self.kernel = kernel
        self.statistics = statistics or compute_matrix_statistics(X)
        self.storage = storage or select_storage(self.statistics)
        if kernel.name == "linear" and origin is not None and origin.any():
            self.storage = Storage.DENSE
        self.is_sparse = self.storage is not Storage.DENSE
        if allows_norm_distances is None:
            allows_norm_distances = self.n_features > MAX_FEATURES_FOR_DIRECT_DISTANCE
        self.allows_norm_distances = allows_norm_distances
        self.columns = find_columns_to_renumber(X) if self.is_sparse else None
        self.original_X = X
        self.modes = None
        if self.storage is Storage.SHIFTED and isinstance(X, np.ndarray):
            self.modes = estimate_column_modes(X)
        self.X = self.convert_samples(X)
        self.samples = self.create_samples(self.X)
        self.feature_slots = None
        if self.is_sparse:
            tile_storage = Storage.BINARY if self.samples.is_binary else Storage.SPARSE
            self.feature_slots = _assign_slots(self.X, **FREQUENT_FEATURE_LIMITS[tile_storage])
            if self.modes is None:
                self.storage = tile_storage
        self.row_cost = estimate_row_cost(self.statistics, self.storage)
        with np.errstate(all="ignore"):
            means, variances = self._compute_moments(pool)
            self.centre = self._select_centre(means, variances, origin)
            self.kernel = resolve_kernel(kernel, self.n_features, means, variances)
            self.norms = self.compute_norms(self.samples, pool)
            self.largest_norm = float(self.norms[0].max())
            self.supports_float32 = self._check_range()

    def convert_samples(self, X: Matrix) -> Matrix:
        """Return other rows with the same features in this dataset's storage."""
        if self.kernel.formula.takes_counts and X.size and X.min() < 0:
            raise ValueError(
                f"Negative values in data: the {self.kernel.name} kernel compares counts or "
                "histograms. Scale the features to [0, 1], or use another kernel."
            )
        if self.modes is not None:
            X = to_dense(X)
        if type(X) is np.ndarray:
            if not self.is_sparse:
                return X
            arrays = core_statistics.convert_to_csr(Samples(X), self.modes)
            X = sp.csr_array(arrays, shape=X.shape)
        elif not self.is_sparse:
            return X.toarray()
        return X if self.columns is None else renumber_columns(X, self.columns)

    def create_samples(self, X: Matrix) -> Samples:
        """Return the core's view of a result of `convert_samples`."""
        return Samples(X, self.storage is Storage.BINARY)

    def _compute_moments(self, pool: ThreadPool) -> tuple[Floats, Floats]:
        """Return the columns' means and variances, or those of all entries if X is sparse."""
        if self.modes is not None:
            return core_statistics.compute_column_moments(Samples(self.original_X), pool)
        if self.is_sparse:
            return compute_pooled_moments(self.X.data, self.n_rows * self.n_features)
        samples = self.samples
        if self.kernel.name == "linear" and self.n_features > self.n_rows > OFFSET_SAMPLE_SIZE:
            samples = Samples(self.X[:: self.n_rows // OFFSET_SAMPLE_SIZE].copy())
        return core_statistics.compute_column_moments(samples, pool)

    def _select_centre(
        self, means: Floats, variances: Floats, origin: Floats | None
    ) -> Floats | None:
        """A shift changes no distance, and only the intercept of a linear model."""
        if self.is_sparse:
            return None
        if self.kernel.formula.ignores_shifts:
            return means if origin is None else aligned(origin)
        if self.kernel.name != "linear":
            return None
        if origin is not None:
            return aligned(origin) if origin.any() else None
        return means if has_large_offset(means, variances) else None

    def _check_range(self) -> bool:
        """Raise ValueError if the kernel overflows float64; return whether float32 suffices."""
        kernel = self.kernel
        formula = kernel.formula
        gamma = kernel.gamma if "gamma" in formula.parameters else 1.0
        norm = self.largest_norm
        value = 1.0
        if not formula.decays:
            value = (
                error_bounds.compute_float64_error_scales(kernel, np.array([norm]), None)[0] ** 2
            )
        takes_differences = formula.decays and not self.is_sparse and 0 < gamma < np.inf
        if not (isfinite(value + gamma * norm) or takes_differences):
            raise ValueError(OVERFLOW_MESSAGE)
        return bool(
            kernel.name != "linear"
            and min(value, norm, gamma) > 1 / FLOAT32_RANGE
            and max(value, norm, gamma) < FLOAT32_RANGE
            and gamma * norm < MAX_FLOAT32_SCALED_NORM
            and not (self.is_sparse and formula.decays and self._has_many_far_rows(FLOAT32))
        )

    def compute_norms(self, samples: Samples, pool: ThreadPool) -> Floats:
        """Return `FormulaEvaluator.norms` of rows in this dataset's storage."""
        evaluator = FormulaEvaluator(pool, self.kernel, FLOAT64, self.row_cost, self.centre)
        return evaluator.norms(samples)

    def _has_many_far_rows(self, precision: int) -> bool:
        gamma = self.kernel.gamma
        if not MAX_SCALED_NORM[precision] < gamma * self.largest_norm < np.inf:
            return not isfinite(self.largest_norm)
        return bool(np.mean(gamma * self.norms[0] > MAX_SCALED_NORM[precision]) > MAX_FAR_FRACTION)

    def uses_norm_distances(self, precision: int) -> bool:
        """Return whether distances come from norms and products, which is faster but can cancel."""
        if self.is_sparse:
            return self.kernel.formula.decays
        return (
            self.kernel.name == "rbf"
            and self.allows_norm_distances
            and not self._has_many_far_rows(precision)
        )

    def compute_value_scales(self) -> Floats:
        """Return an s for each row such that |K(x, y)| <= s(x) s(y)."""
        return error_bounds.compute_float64_error_scales(self.kernel, self.norms[0], None)

    def compute_error_scales(
        self,
        precision: int,
        has_leaves: bool = False,
        other: tuple[Matrix, Floats] | None = None,
    ) -> Floats:
        """Return the m of `error_bounds` for each row, or for `other` rows with their norms."""
        X, norms = other or (self.X, self.norms)
        cancellation = None
        if self.uses_norm_distances(precision):  # the distance between two far rows is recomputed
            cancellation = np.minimum(self.kernel.gamma * norms[0], 2 * MAX_SCALED_NORM[precision])
        if has_leaves:
            cancellation = np.maximum(0 if cancellation is None else cancellation, COMPACT_LEAF)
        if precision == FLOAT64:
            return error_bounds.compute_float64_error_scales(self.kernel, norms[0], cancellation)
        # Centring gives each column distinct values.
        repeat_fraction = error_bounds.estimate_repeat_fraction(X) if self.centre is None else 0.0
        growth = error_bounds.compute_row_growth(X, norms, repeat_fraction)
        return error_bounds.compute_float32_error_scales(
            self.kernel, norms[0], growth, cancellation
        )

    def compute_quantization_scales(self) -> Floats:
        """Return sqrt(2 gamma) |x| for each row, capped where distances are recomputed."""
        scaled_norms = np.minimum(self.kernel.gamma * self.norms[0], 2 * MAX_SCALED_NORM[FLOAT32])
        return np.sqrt(2 * scaled_norms)

    def compute_gram_matrix(self, rows: Indices, pool: ThreadPool) -> Floats:
        """Return the float64 kernel matrix of these rows."""
        return gram_matrix(self.create_evaluator(FLOAT64, pool), PackedSamples(self.samples, rows))

    @property
    def supports_int16(self) -> bool:
        """Whether the processor and the rows allow quantized tiles."""
        return bool(CAN_QUANTISE) and not self.is_sparse and self.uses_norm_distances(FLOAT32)

    def create_evaluator(self, precision: int, pool: ThreadPool) -> FormulaEvaluator:
        if precision == INT16:
            evaluator = self.create_evaluator(FLOAT32, pool)
            evaluator.quantise()
            return evaluator
        uses_norms = self.uses_norm_distances(precision)
        far_norm = np.inf
        if uses_norms and self.kernel.gamma * self.largest_norm > MAX_SCALED_NORM[precision]:
            far_norm = MAX_SCALED_NORM[precision] / self.kernel.gamma
        centre = self.centre
        if precision == FLOAT64 and self.kernel.formula.decays and not uses_norms:
            centre = None  # one huge value moves the mean so far that it would erase the others
        return FormulaEvaluator(
            pool, self.kernel, precision, self.row_cost, centre, uses_norms, far_norm,
            self.feature_slots,
        )  # fmt: skip


def resolve_kernel(kernel: Kernel, n_features: int, means: Floats, variances: Floats) -> Kernel:
    """Return the kernel with a numeric gamma, given the moments of columns or of all entries."""
    gamma = kernel.gamma
    if gamma == "scale":
        variance = core_statistics.compute_pooled_variance(means, variances)
        gamma = 1 / (n_features * variance) if variance else 1.0
    elif gamma == "auto":
        gamma = 1 / n_features
    return Kernel(kernel.name, float(gamma), int(kernel.degree), float(kernel.coef0))


def has_large_offset(means: Floats, variances: Floats) -> bool:
    """Return whether the rows lie so far from 0 that their products would lose two digits."""
    return bool((means * means).sum() > MAX_SQUARED_OFFSET * variances.sum())


def select_origin(
    kernel: Kernel, n_features: int, means: Floats, variances: Floats, may_shift: bool
) -> Floats | None:
    """Return the `origin` for datasets of parts of X, given the moments of the whole."""
    origin = means if len(means) == n_features else None
    if kernel.name != "linear":
        return origin
    if may_shift and origin is not None and has_large_offset(means, variances):
        return origin
    return np.zeros(n_features)


def _assign_slots(X: Matrix, low: float, high: float, count: float) -> NDArray[np.int32]:
    """Return each feature's column as `sparse.pyx` reads it: negative if it is frequent."""
    slots = np.arange(X.shape[1], dtype=np.int32)
    if len(slots) <= count:
        return ~slots
    frequencies = np.bincount(X.indices)
    threshold = low * X.shape[0]
    common = np.sort(frequencies[frequencies > threshold])
    if len(common) > count:
        threshold = min(common[-int(count)], high * X.shape[0])
    frequent = (frequencies > threshold).nonzero()[0]
    slots[frequent] = ~np.arange(len(frequent))
    return slots
