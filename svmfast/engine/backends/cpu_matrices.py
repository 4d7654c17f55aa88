"""The kernel matrix of rows in this process: a class for each `MatrixRoute`."""

from dataclasses import replace
from math import ceil
from typing import Any

import numpy as np

from svmfast._core.data.samples import Samples
from svmfast._core.kernel.expansion import pack
from svmfast._core.kernel.gram import store_square
from svmfast._core.kernel.interpolation import ERROR_GROWTH
from svmfast._core.kernel.packed_samples import PackedSamples
from svmfast._core.kernel.precomputed import PrecomputedEvaluator
from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast._core.smo.local import LocalStore
from svmfast._core.smo.selection import MAX_SINGLE_BLOCK_SIZE, get_max_shared_block_size
from svmfast._core.smo.store import GradientStore
from svmfast.engine.backends.base import KernelMatrix
from svmfast.engine.data.matrices import Floats, Indices
from svmfast.engine.data.statistics import Storage
from svmfast.engine.dual.plan import MAX_GRAM_ROWS, Precision, SecondOrderSolver, SolverPlan
from svmfast.engine.kernel.ball_tree import BallTree
from svmfast.engine.kernel.dataset import FLOAT32, FLOAT64, INT16, KernelDataset
from svmfast.engine.kernel.formulas import Kernel
from svmfast.engine.prediction.model import KernelModel
from svmfast.engine.prediction.predictor import Predictor

SHARED_CACHE_FRACTION = 0.6  # of the cache's ceiling; the rest is for shrunk problems
MIN_COST_FOR_FLOAT64_SUMS = 48  # operations for an entry, beside which float64 sums cost nothing


class HostMatrix(KernelMatrix):
    """A subclass sets `packed_groups` and `error_scales`, and creates the evaluators."""

    source: Any
    """The dataset that the evaluators read."""
    cells: Any = None
    """Each row's cell, if the groups are ordered by a ball tree."""
    packed_groups: list[PackedSamples]

    def __init__(self, dataset: Any, groups: list[Indices], plan: SolverPlan) -> None:
        self.dataset = self.source = dataset
        self.groups = groups
        self.plan = plan
        self.item_size = FLOAT64 if plan.precision is Precision.FLOAT64 else FLOAT32
        self.cache_bytes = plan.cache_bytes or 0

    def create_evaluator(self, item_size: int, pool: ThreadPool) -> Any:
        return self.source.create_evaluator(item_size, pool)

    def create_store(self, pool: ThreadPool, store_count: int) -> GradientStore:
        fast = exact = self.create_evaluator(self.item_size, pool)
        if self.item_size == FLOAT32:
            exact = self.create_evaluator(FLOAT64, pool)
        spare_bytes = int((1 - SHARED_CACHE_FRACTION) * self.cache_bytes) // store_count
        return LocalStore(
            fast, exact, self.packed_groups, spare_bytes, self.plan.keeps_rows_across_pairs
        )

    def _compute_error_scales(self, extra_row_count: int = 0) -> Floats:
        """Return the rows for the tiles' precision, for float64, and for the values' size."""
        source = self.source
        has_leaves = self.cells is not None
        scales = np.empty((3 + extra_row_count, source.n_rows))
        scales[:] = source.compute_value_scales()
        if has_leaves or (
            isinstance(source, KernelDataset) and source.uses_norm_distances(FLOAT64)
        ):
            scales[:2] = source.compute_error_scales(FLOAT64, has_leaves)
        if self.item_size == FLOAT32:
            scales[0] = source.compute_error_scales(FLOAT32, has_leaves)
        return scales


class RowMatrix(HostMatrix):
    """Computes a row of the matrix when it is needed, and caches it if the plan says so."""

    def __init__(
        self,
        dataset: Any,
        groups: list[Indices],
        plan: SolverPlan,
        pool: ThreadPool,
    ) -> None:
        super().__init__(dataset, groups, plan)
        self._pack_groups(pool)
        if plan.precision is Precision.INT16:
            self.error_scales = self._compute_error_scales(extra_row_count=1)
            self.error_scales[3] = dataset.compute_quantization_scales()
        else:
            self.error_scales = self._compute_error_scales()

    def _pack_groups(self, pool: ThreadPool) -> None:
        evaluator = self.create_evaluator(self.item_size, pool)
        self.entry_cost = evaluator.entry_cost
        sizes = list(map(len, self.groups))
        # A problem of one block computes no long row, except to verify float32.
        is_packed = 2 * max(sizes) > MAX_SINGLE_BLOCK_SIZE or self.item_size == FLOAT32
        bytes_per_row = SHARED_CACHE_FRACTION * self.cache_bytes / max(1, sum(sizes))
        # A class has a square if its pair with the second smallest class is one block.
        max_square_size = get_max_shared_block_size(evaluator.is_costly) - sorted(sizes)[:2][-1]
        self.packed_groups = []  # frees any earlier ones first
        for rows in self.groups:
            samples = PackedSamples(self.source.samples, rows)
            cache_bytes = int(bytes_per_row * len(rows))
            has_square = self.plan.shares_class_squares and 0 < len(rows) <= max_square_size
            if has_square:
                store_square(evaluator, samples)
            self.packed_groups.append(
                pack(evaluator, samples, cache_bytes, is_packed or has_square)
            )

    def create_evaluator(self, item_size: int, pool: ThreadPool) -> Any:
        plan = self.plan
        is_quantized = plan.precision is Precision.INT16 and item_size == FLOAT32
        evaluator = self.source.create_evaluator(INT16 if is_quantized else item_size, pool)
        evaluator.caches_rows = plan.caches_rows
        evaluator.caches_reused_rows = plan.caches_reused_rows
        # Uncached sparse rows are summed inside their tiles, in the tiles' precision.
        evaluator.sums_in_float64 = evaluator.entry_cost > MIN_COST_FOR_FLOAT64_SUMS and (
            plan.caches_rows or not self.source.is_sparse
        )
        return evaluator

    def disable_int16(self, pool: ThreadPool) -> None:
        self.plan = self.plan._replace(precision=Precision.FLOAT32)
        self._pack_groups(pool)


class BallTreeMatrix(HostMatrix):
    """Computes rows leaf by leaf, and skips or interpolates leaves. It caches nothing."""

    def __init__(self, dataset: Any, tree: BallTree, plan: SolverPlan, pool: ThreadPool) -> None:
        plan = plan._replace(
            storage=Storage.DENSE,
            precision=max(plan.precision, Precision.FLOAT32),
            caches_rows=False,
            caches_reused_rows=False,
            shares_class_squares=False,
            interpolates_leaves=any(packed.is_interpolated for packed in tree.packed_groups),
        )
        super().__init__(dataset, tree.groups, plan)
        self.source = tree.dataset
        self.cells = tree.cells
        self.packed_groups = tree.packed_groups
        self.entry_cost = self.create_evaluator(self.item_size, pool).entry_cost
        self.error_scales = self._compute_error_scales()
        if plan.interpolates_leaves:
            self.error_scales[::2] *= ERROR_GROWTH**0.5

    def create_evaluator(self, item_size: int, pool: ThreadPool) -> Any:
        evaluator = self.source.create_evaluator(item_size, pool)
        evaluator.interpolates = self.plan.interpolates_leaves
        return evaluator


class GramMatrix(HostMatrix):
    """Computes the matrix of `rows`, or of all rows, once in float64.

    `groups` and the stores' rows are indices into `rows`.
    """

    def __init__(
        self,
        dataset: Any,
        groups: list[Indices],
        plan: SolverPlan,
        pool: ThreadPool,
        rows: Indices | None = None,
    ) -> None:
        super().__init__(dataset, groups, plan)
        if rows is None:
            rows = np.arange(dataset.n_rows)
        self.values = dataset.compute_gram_matrix(rows, pool)
        self.error_scales = np.empty((3, len(rows)))
        if isinstance(dataset, KernelDataset):
            self.error_scales[:] = dataset.compute_error_scales(FLOAT64)[rows]
        else:
            self.error_scales[:] = np.sqrt(abs(self.values.diagonal()))
        evaluator = self.create_evaluator(FLOAT64, pool)
        self.entry_cost = evaluator.entry_cost
        samples = Samples(self.values)
        self.packed_groups = [pack(evaluator, PackedSamples(samples, group)) for group in groups]

    def create_evaluator(self, item_size: int, pool: ThreadPool) -> Any:
        return PrecomputedEvaluator(pool)

    def compute_training_scores(
        self, model: KernelModel, rows: Indices, thread_count: int
    ) -> Floats | None:
        if model.kernel.name == "linear":  # its weight vectors are faster still
            return None
        predictor = Predictor(replace(model, kernel=Kernel("precomputed")), thread_count)
        return predictor.compute_scores(self.values[rows], thread_count)


class BlockedGramMatrix(KernelMatrix):
    """Serves pairs of classes from the Gram matrix of two chunks of classes at a time."""

    def __init__(self, dataset: Any, groups: list[Indices], plan: SolverPlan) -> None:
        self.dataset = dataset
        self.groups = groups
        if plan.second_order_solver is SecondOrderSolver.INTERIOR_POINT:  # it reads rows of X
            plan = plan._replace(second_order_solver=SecondOrderSolver.ACTIVE_SET)
        self.plan = plan
        sizes = np.array(list(map(len, groups)))
        chunk_size = sizes.sum() / max(2, ceil(2 * sizes.sum() / MAX_GRAM_ROWS))
        chunks = (sizes.cumsum() - sizes / 2) // chunk_size
        self.class_chunks = np.unique(chunks, return_inverse=True)[1]

    def partition_tasks(self, tasks: Indices) -> list[Indices]:
        first, second = self.class_chunks[tasks].T
        # A pair within one chunk joins the block of that chunk and the next, or else the previous.
        last_chunk = self.class_chunks[-1]
        second = np.minimum(np.maximum(second, first + 1), last_chunk)
        first = np.minimum(first, last_chunk - 1)
        blocks = first * (last_chunk + 1) + second
        order = blocks.argsort(kind="stable")
        return np.split(order, np.flatnonzero(np.diff(blocks[order])) + 1)

    def load_block(self, tasks: Indices, pool: ThreadPool) -> KernelMatrix:
        is_used = np.bincount(tasks.ravel(), minlength=len(self.groups)) > 0
        groups = [rows if is_used[label] else rows[:0] for label, rows in enumerate(self.groups)]
        rows = np.concatenate(groups)
        local_groups = np.split(np.arange(len(rows)), np.cumsum(list(map(len, groups)))[:-1])
        return GramMatrix(self.dataset, local_groups, self.plan, pool, rows)

    def create_store(self, pool: ThreadPool, store_count: int) -> GradientStore:
        raise TypeError("Only a result of load_block has gradient stores")
