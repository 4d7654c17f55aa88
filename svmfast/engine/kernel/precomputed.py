"""Rows whose kernel values the user supplies, as a matrix or through a function."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmfast._core.data.samples import Samples
from svmfast._core.kernel.evaluator import Evaluator
from svmfast._core.kernel.precomputed import CallableEvaluator, PrecomputedEvaluator
from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast.engine.data.matrices import Floats, Indices, all_finite, count_rows, take_rows
from svmfast.engine.data.statistics import DataStatistics
from svmfast.engine.kernel.dataset import KernelDataset
from svmfast.engine.kernel.formulas import Kernel

MAX_ASYMMETRY = 1e-4  # of the largest kernel value: well above float32's rounding error
GRAM_BLOCK_SIZE = 512  # rows in one call, whose values and temporaries then stay in the CPU cache


class PrecomputedKernel:
    """The counterpart of `KernelDataset` for a precomputed matrix or a callable kernel."""

    supports_float32 = False
    is_asymmetric = False  # set when `symmetrize` meets an asymmetric tile
    is_sparse = False
    centre = None
    row_cost = 0.0

    def __init__(self, X: Any, kernel: Kernel) -> None:
        self.X = X
        self.n_rows = count_rows(X)
        self.kernel = kernel._replace(gamma=0.0)
        self.statistics = DataStatistics(self.n_rows)
        self.samples = Samples(np.empty((self.n_rows, 0)) if callable(kernel.name) else X)

    def compute_value_scales(self) -> Floats:
        """Return the square roots of the diagonal, or ones for a callable kernel."""
        if callable(self.kernel.name):
            return np.ones(self.n_rows)
        return np.sqrt(np.abs(self.X.diagonal(), dtype=float))

    def create_evaluator(self, precision: int, pool: ThreadPool) -> Evaluator:
        if callable(self.kernel.name):
            return CallableEvaluator(pool, self._compute_block)
        return PrecomputedEvaluator(pool)

    def symmetrize(self, tile: Floats) -> None:
        """Average a square tile with its transpose in place, and update `is_asymmetric`."""
        change = (tile.T - tile) / 2
        tile += change
        self.is_asymmetric |= bool(change.max() > MAX_ASYMMETRY * max(tile.max(), -tile.min()))

    def compute_gram_matrix(self, rows: Indices, pool: ThreadPool) -> Floats:
        """Return a callable kernel's matrix on these rows, from large blocks of its lower half."""
        gram = np.empty((len(rows), len(rows)))
        for start, stop in pairwise([*range(0, len(rows), GRAM_BLOCK_SIZE), len(rows)]):
            pool.monitor.check()
            gram[start:stop, :stop] = self._compute_block(rows[start:stop], rows[:stop])
            gram[:start, start:stop] = gram[start:stop, :start].T
            self.symmetrize(gram[start:stop, start:stop])
        if self.is_asymmetric:
            raise ValueError("The kernel is not symmetric. Use (K(A, B) + K(B, A).T) / 2.")
        return gram

    def _compute_block(self, rows: Indices, columns: Indices) -> Floats:
        function: Any = self.kernel.name
        return call_kernel(function, take_rows(self.X, rows), take_rows(self.X, columns))


type HostDataset = KernelDataset | PrecomputedKernel


def create_dataset(X: Any, kernel: Kernel, pool: ThreadPool) -> HostDataset:
    """Return the dataset for this kernel, in the default storage."""
    if kernel.is_user_supplied:
        return PrecomputedKernel(X, kernel)
    return KernelDataset(X, kernel, pool)


def call_kernel(function: Callable[[Any, Any], Any], left: Any, right: Any) -> Floats:
    """Call the user's kernel on two blocks of samples, and check its result."""
    values = function(left, right)
    values = np.ascontiguousarray(values.toarray() if sp.issparse(values) else values, float)
    expected = (count_rows(left), count_rows(right))
    if values.shape != expected:
        raise ValueError(
            f"The kernel was given {expected[0]} and {expected[1]} samples, so it must return a "
            f"matrix of shape {expected}; it returned shape {values.shape}"
        )
    if not all_finite(values):
        raise ValueError("The kernel returned NaN or infinity")
    return values
