"""Rows on a device under a built-in kernel: its values in tiles, and a bound on their rounding."""

from collections.abc import Iterable, Iterator
from math import frexp, isqrt
from typing import NamedTuple

import numpy as np

from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast._core.smo.verification import SUM_ROUNDING, TERMS_SUMMED_AT_ONCE
from svmfast.engine.backends.gpu import formulas
from svmfast.engine.backends.gpu.libraries import Array, on_device
from svmfast.engine.backends.gpu.rows import DeviceRows, count_rows_that_fit, split_range
from svmfast.engine.data.matrices import Floats, Indices, to_dense
from svmfast.engine.data.statistics import Storage
from svmfast.engine.kernel import error_bounds
from svmfast.engine.kernel.dataset import (
    FLOAT32,
    FLOAT64,
    MAX_FAR_FRACTION,
    MAX_SCALED_NORM,
    KernelDataset,
    resolve_kernel,
    select_origin,
)
from svmfast.engine.kernel.formulas import Kernel

# About the number of moves in a block, which leaves the rest of a tile's memory for points.
MAX_TERMS_PER_TILE = 128 * TERMS_SUMMED_AT_ONCE
HOST_SAMPLE_SIZE = 64  # rows copied to the host, for the checks of `KernelDataset`
# Float32 needs every gamma * norm within this multiple of MAX_SCALED_NORM. For a larger one, the
# rounding error of the norm alone changes that row's gradient by more than the error bound.
MAX_SCALED_NORM_FACTOR = 8
# A query's scaled features are clipped to this, at which the kernel is 0 and no product overflows.
MAX_FEATURE_VALUE = 1e100
# The error variance of a library's exp, tanh and pow, which are not correctly rounded, in units of
# the squared unit roundoff.
FUNCTION_VARIANCE = 2


class PackedRows(NamedTuple):
    """Rows in the layout of `compute_tile`, with their norms if the transform needs them."""

    values: Array
    norms: Array = None


class DeviceDataset:
    """A device's counterpart of `KernelDataset`. Call its methods inside `Device.activate`."""

    def __init__(self, X: DeviceRows, kernel: Kernel) -> None:
        self.X = X
        self.device = X.device
        self.xp = X.device.xp
        self.n_rows, self.n_features = X.shape
        self._compute_statistics(kernel)

    @on_device
    def _compute_statistics(self, kernel: Kernel) -> None:
        X = self.X
        xp = self.xp
        mean = sum(xp.sum(X.take_rows(span), axis=0) for span in X.blocks) / self.n_rows
        squares = sum(xp.sum(xp.square(X.take_rows(span) - mean), axis=0) for span in X.blocks)
        means = self.device.copy_to_host(mean)
        variances = self.device.copy_to_host(squares) / self.n_rows
        self.kernel = kernel = resolve_kernel(kernel, self.n_features, means, variances)
        origin = select_origin(kernel, self.n_features, means, variances, True)
        is_shifted = kernel.formula.ignores_shifts or (kernel.name == "linear" and np.any(origin))
        self.centre: Floats | None = means if is_shifted else None
        self.shift: Array = mean if is_shifted else 0.0
        block_norms = [
            formulas.compute_norms(xp, kernel, X.take_rows(span) - self.shift) for span in X.blocks
        ]
        self.norms = self.device.copy_to_host(xp.concat(block_norms))
        # The host's range check needs only the largest row, and its repeat estimate a sample.
        stride = self.n_rows // HOST_SAMPLE_SIZE + 1
        rows = np.append(np.arange(0, self.n_rows, stride), self.norms.argmax())
        self.sample = KernelDataset(
            to_dense(X[rows]), kernel, ThreadPool(), origin, storage=Storage.DENSE
        )
        self.check_signs(X)
        self.supports_float32 = self.sample.supports_float32
        self.uses_norm_distances = False
        if kernel.formula.combine == "squared difference":
            scaled_norms = kernel.gamma * self.norms
            self.uses_norm_distances = bool(scaled_norms.max() <= MAX_SCALED_NORM[FLOAT64])
            self.supports_float32 &= bool(
                np.mean(scaled_norms > MAX_SCALED_NORM[FLOAT32]) <= MAX_FAR_FRACTION
                and scaled_norms.max() <= MAX_SCALED_NORM_FACTOR * MAX_SCALED_NORM[FLOAT32]
            )
        self.is_product = self.uses_norm_distances or kernel.formula.combine == "product"

    def check_signs(self, X: DeviceRows) -> None:
        """Raise ValueError if X has a negative value and the kernel requires counts."""
        if self.kernel.formula.takes_counts:
            self.sample.convert_samples(
                np.array([float(self.xp.min(X.take_rows(span))) for span in X.blocks])
            )

    def compute_error_scales(self, precision: int) -> Floats:
        """Return the `Verifier`'s error scales: for `precision`, for float64, and for sums."""
        kernel = self.kernel
        norms = self.norms
        # In any order of summation, a product's partial sums are within gamma (|x| + |y|)^2.
        cancellation = 2 * kernel.gamma * norms + 0.2 if self.uses_norm_distances else None
        value_scales = error_bounds.compute_float64_error_scales(kernel, norms, None)
        float64_scales = error_bounds.compute_float64_error_scales(kernel, norms, cancellation)
        tile_scales = float64_scales
        if precision == FLOAT32:
            repeat_fraction = 0.0  # centring gives each column distinct values
            if self.centre is None:
                repeat_fraction = error_bounds.estimate_repeat_fraction(self.sample.X)
            growth = error_bounds.compute_sum_growth(self.n_features + 2, 0, 1.0, repeat_fraction)
            tile_scales = error_bounds.compute_float32_error_scales(
                kernel, norms, growth, cancellation
            )
            tile_scales = (tile_scales**4 + FUNCTION_VARIANCE * value_scales**4) ** 0.25
        # An entry's bits depend on its tile's shape, so its error does not cancel when a variable
        # moves back. That error is therefore counted at every move, like the error of the sums.
        sum_scales = np.hypot(value_scales**2, tile_scales**2 / SUM_ROUNDING) ** 0.5
        return np.array([tile_scales, float64_scales, sum_scales])

    def pack_rows(self, X: Array, precision: int, as_terms: bool = False) -> PackedRows:
        """Convert float64 rows to a tile's points (columns), or if `as_terms` its terms (rows)."""
        xp = self.xp
        formula = self.kernel.formula
        norms = None
        dtype = xp.float32 if precision == FLOAT32 else xp.float64
        # Differences in float64 are not centred, since one huge value would erase the others.
        if self.centre is not None and (self.is_product or precision == FLOAT32):
            X = X - self.shift
        if self.uses_norm_distances:  # with two more columns, one product gives the whole exponent
            X = X * (2 * self.kernel.gamma) ** 0.5
            X = xp.where(xp.abs(X) < MAX_FEATURE_VALUE, X, MAX_FEATURE_VALUE)
            norm_terms = -0.5 * xp.sum(X * X, axis=1, keepdims=True)
            ones = xp.ones_like(norm_terms)
            X = xp.concat([X, norm_terms, ones] if as_terms else [X, ones, norm_terms], axis=1)
        elif formula.transform == "jaccard":
            norms = xp.astype(formulas.compute_norms(xp, self.kernel, X), dtype)
        return PackedRows(xp.astype(X, dtype, copy=False), norms)

    def compute_tile(self, terms: PackedRows, points: PackedRows) -> Array:
        """Return K(terms, points), with a row per term."""
        xp = self.xp
        formula = self.kernel.formula
        if self.uses_norm_distances:
            return xp.exp(terms.values @ points.values.T)
        if self.is_product:
            sums = terms.values @ points.values.T
        else:
            pairs = terms.values[:, None, :], points.values[None, :, :]
            sums = xp.sum(formulas.COMBINATIONS[formula.combine](xp, *pairs), axis=2)
        transform = formulas.TRANSFORMS[formula.transform]
        return transform(xp, self.kernel, sums, terms.norms, points.norms)


class Tiling:
    """Computes a dataset's kernel values in tiles of one precision that fit in `n_bytes`."""

    def __init__(
        self, dataset: DeviceDataset, precision: int, n_bytes: int, pool: ThreadPool
    ) -> None:
        self.dataset = dataset
        self.precision = precision
        self.monitor = pool.monitor
        self.device = dataset.device
        self.xp = dataset.xp
        values_per_entry = 1 if dataset.is_product else dataset.n_features
        array_count = 2 if dataset.uses_norm_distances else formulas.MAX_TEMPORARY_ARRAYS
        max_entries = n_bytes // (precision * values_per_entry * array_count)
        n_rows = count_rows_that_fit(n_bytes, dataset.n_features)
        max_terms = min(isqrt(max_entries), MAX_TERMS_PER_TILE, n_rows)
        self.terms_per_tile = max(1, max_terms // TERMS_SUMMED_AT_ONCE) * TERMS_SUMMED_AT_ONCE
        self.points_per_tile = max(1, min(max_entries // self.terms_per_tile, n_rows))

    def pack_points(self, rows: Indices) -> Iterator[PackedRows]:
        """Yield `rows` packed as points, one tile at a time."""
        for span in split_range(len(rows), self.points_per_tile):
            yield self.dataset.pack_rows(self.dataset.X.take_rows(rows[span]), self.precision)

    def pack_terms(self, rows: Indices | slice) -> PackedRows:
        return self.dataset.pack_rows(self.dataset.X.take_rows(rows), self.precision, True)

    def compute_expansion(
        self, points: Indices | list[PackedRows], rows: Indices, weights: Floats, may_overrun: bool
    ) -> Array | None:
        """Return the sum of ``weights * K(rows, point)`` at each point, in float64.

        Return None if the deadline is exceeded, unless `may_overrun`.
        """
        total = 0.0
        for span in split_range(len(rows), self.terms_per_tile):
            padding = (0, -len(rows[span]) % TERMS_SUMMED_AT_ONCE)
            terms = self.pack_terms(np.pad(rows[span], padding, "edge"))
            packed = points if isinstance(points, list) else self.pack_points(points)
            sums = []
            for values in self._compute_tile_sums(terms, np.pad(weights[span], padding), packed):
                self.monitor.check()
                if self.monitor.is_deadline_exceeded and not may_overrun:
                    return None
                sums.append(values)
            total = total + self.xp.concat(sums)
        return total

    def _compute_tile_sums(
        self, terms: PackedRows, weights: Floats, points: Iterable[PackedRows]
    ) -> Iterator[Array]:
        xp = self.xp
        dataset = self.dataset
        if dataset.kernel.name == "linear":
            linear_weights = self.device.copy_to_device(weights) @ terms.values
            yield from (packed.values @ linear_weights for packed in points)
        elif self.precision == FLOAT64:
            factors = self.device.copy_to_device(weights)
            yield from (factors @ dataset.compute_tile(terms, packed) for packed in points)
        else:  # the Verifier's bound allows for float32 sums of TERMS_SUMMED_AT_ONCE terms
            weight_scale = 2.0 ** (frexp(abs(weights).max())[1] - 1)
            factors = self.device.copy_to_device(
                (weights / weight_scale).astype(np.float32).reshape(-1, 1, TERMS_SUMMED_AT_ONCE)
            )
            chunk_count = len(weights) // TERMS_SUMMED_AT_ONCE
            for packed in points:
                shape = (chunk_count, TERMS_SUMMED_AT_ONCE, packed.values.shape[0])
                partial_sums = factors @ xp.reshape(dataset.compute_tile(terms, packed), shape)
                yield weight_scale * xp.sum(partial_sums[:, 0, :], axis=0, dtype=xp.float64)

    def fill_square_tile(self, rows: Indices, out: Floats) -> None:
        """Write K(rows, rows) to `out` on the host."""
        for column_span, points in zip(
            split_range(len(rows), self.points_per_tile), self.pack_points(rows), strict=True
        ):
            for row_span in split_range(len(rows), self.terms_per_tile):
                self.monitor.check()
                out[row_span, column_span] = self.device.copy_to_host(
                    self.dataset.compute_tile(self.pack_terms(rows[row_span]), points)
                )
