"""The back end for rows that lie on the workers of a Dask cluster."""

from typing import Any

import dask

from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast.dask.cluster import Cluster
from svmfast.dask.matrix import RemoteDataset, RemoteMatrix
from svmfast.dask.rows import RemoteRows
from svmfast.engine import Backend, DataStatistics, Indices, Kernel, SmoOptions, SolverPlan
from svmfast.engine.backends.base import KernelMatrix, MapPartitions
from svmfast.engine.budget.partition import RowMetadata


class DaskBackend(Backend):
    name = "dask"
    # Each worker plans the storage, the route and the cache of its own rows.
    plan_constraints = {
        "matrix_route": "rows",
        "merges_duplicates": False,
        "second_order_solver": "active_set",
    }

    def __init__(self, cluster: Cluster, cache_size: float | str) -> None:
        self.cluster = cluster
        self.cache_size = cache_size

    def is_resident(self, X: Any) -> bool:
        return bool(dask.is_dask_collection(X))

    def copy_to_host(self, values: Any) -> Any:
        return self.cluster.compute([values])[0] if self.is_resident(values) else values

    def validate_options(self, kernel: Kernel, options: SmoOptions) -> None:
        if kernel.is_user_supplied:
            raise ValueError("svmfast.dask.fit needs a built-in kernel, such as 'rbf'")

    def validate_input(self, X: Any) -> RemoteRows:
        return RemoteRows(self.cluster, X, self.cache_size)

    def build_dataset(
        self,
        X: Any,
        kernel: Kernel,
        statistics: DataStatistics,
        plan: SolverPlan,
        may_shift: bool,
        pool: ThreadPool,
    ) -> RemoteDataset:
        return RemoteDataset(X, kernel, may_shift)

    def build_kernel_matrix(
        self,
        dataset: Any,
        groups: list[Indices],
        plan: SolverPlan,
        options: SmoOptions,
        pool: ThreadPool,
    ) -> KernelMatrix:
        return RemoteMatrix(dataset, groups, plan, pool)

    def build_partitions(
        self, X: Any, kernel: Kernel, rows: RowMetadata, plan: SolverPlan, pool: ThreadPool
    ) -> tuple[Kernel, MapPartitions]:
        return X.create_partitions(kernel, rows, pool)
