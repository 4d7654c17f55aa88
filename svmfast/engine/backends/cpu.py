"""The back end for rows in this process."""

from typing import TYPE_CHECKING, Any

import numpy as np

from svmfast._core.kernel.evaluator import CAN_QUANTISE
from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast._core.smo.store import GradientStore
from svmfast.engine.backends.base import Backend, KernelMatrix, MapPartitions
from svmfast.engine.backends.cpu_matrices import (
    BallTreeMatrix,
    BlockedGramMatrix,
    GramMatrix,
    HostMatrix,
    RowMatrix,
)
from svmfast.engine.data.matrices import Indices, count_rows
from svmfast.engine.data.statistics import DataStatistics, compute_matrix_statistics
from svmfast.engine.dual.plan import MAX_GRAM_ROWS, MatrixRoute, Precision, SolverPlan, select_plan
from svmfast.engine.kernel.ball_tree import try_ball_tree
from svmfast.engine.kernel.dataset import FLOAT32, KernelDataset
from svmfast.engine.kernel.formulas import Kernel
from svmfast.engine.kernel.precomputed import HostDataset, PrecomputedKernel
from svmfast.engine.kernel.shifted_storage import add_shifted_count
from svmfast.engine.options import SmoOptions

if TYPE_CHECKING:
    from svmfast.engine.budget.partition import RowMetadata


class CpuBackend(Backend):
    name = "cpu"

    def compute_statistics(self, X: Any, kernel: Kernel) -> DataStatistics:
        if kernel.is_user_supplied:
            return DataStatistics(count_rows(X))
        statistics = compute_matrix_statistics(X, supports_int16=bool(CAN_QUANTISE))
        return add_shifted_count(statistics, X, kernel)

    def build_dataset(
        self,
        X: Any,
        kernel: Kernel,
        statistics: DataStatistics,
        plan: SolverPlan,
        may_shift: bool,
        pool: ThreadPool,
    ) -> HostDataset:
        # The rows are centred in any case, since the solver can read them here to compensate.
        if kernel.is_user_supplied:
            return PrecomputedKernel(X, kernel)
        return KernelDataset(
            X,
            kernel,
            pool,
            statistics=statistics,
            storage=plan.storage,
            allows_norm_distances=plan.uses_norm_distances,
        )

    def build_kernel_matrix(
        self,
        dataset: Any,
        groups: list[Indices],
        plan: SolverPlan,
        options: SmoOptions,
        pool: ThreadPool,
    ) -> KernelMatrix:
        forces_route = "matrix_route" in options.plan_overrides
        return _build_host_matrix(dataset, groups, plan, pool, forces_route)

    def build_partitions(
        self, X: Any, kernel: Kernel, rows: RowMetadata, plan: SolverPlan, pool: ThreadPool
    ) -> tuple[Kernel, MapPartitions]:
        from svmfast.engine.budget.partition import DataPartition  # imports LAPACK

        partition = DataPartition(X, kernel, rows, plan.cache_bytes or 0, pool)
        return partition.dataset.kernel, lambda *call: [partition.call_method(pool, *call)]


def _build_host_matrix(
    dataset: Any,
    groups: list[Indices],
    plan: SolverPlan,
    pool: ThreadPool,
    forces_route: bool = False,
) -> Any:
    """Run the trials of the plan's precision and route, and return the matrix that they leave."""
    if plan.matrix_route is MatrixRoute.GRAM and dataset.kernel.name != "precomputed":
        plan = plan._replace(precision=Precision.FLOAT64, caches_rows=False)
        if dataset.n_rows > MAX_GRAM_ROWS and len(groups) > 2:
            return BlockedGramMatrix(dataset, groups, plan)
        return GramMatrix(dataset, groups, plan, pool)
    if plan.precision is not Precision.FLOAT64 and not dataset.supports_float32:
        plan = plan._replace(precision=Precision.FLOAT64)
    if plan.matrix_route is MatrixRoute.BALL_TREE:
        item_size = max(plan.precision, FLOAT32)
        is_interpolated = plan.interpolates_leaves and item_size == FLOAT32
        tree = try_ball_tree(dataset, groups, item_size, pool, is_interpolated, forces_route)
        if tree is not None:
            return BallTreeMatrix(dataset, tree, plan, pool)
    if plan.matrix_route is not MatrixRoute.ROWS:
        plan = plan._replace(matrix_route=MatrixRoute.ROWS, interpolates_leaves=False)
    if plan.precision is Precision.INT16 and not dataset.supports_int16:
        plan = plan._replace(precision=Precision.FLOAT32)
    return RowMatrix(dataset, groups, plan, pool)


def build_subproblem_matrix(
    dataset: HostDataset, groups: list[Indices], precision: int, cache_bytes: int, pool: ThreadPool
) -> HostMatrix:
    """Return the matrix of a part of a remote problem, in that problem's precision if possible."""
    statistics = dataset.statistics._replace(group_sizes=list(map(len, groups)), is_subproblem=True)
    overrides = {"precision": Precision(precision), "cache_bytes": cache_bytes}
    plan = select_plan(statistics, dataset.kernel, SmoOptions(plan_overrides=overrides))
    return _build_host_matrix(dataset, groups, plan, pool)


def create_subproblem_store(
    dataset: HostDataset, precision: int, cache_bytes: int, pool: ThreadPool
) -> tuple[GradientStore, Indices]:
    """Return the result of `RemoteStore.fetch_local_store` for the fetched rows in `dataset`."""
    groups = [np.arange(dataset.n_rows)]
    matrix = build_subproblem_matrix(dataset, groups, precision, cache_bytes, pool)
    return matrix.create_store(pool, 1), matrix.groups[0]
