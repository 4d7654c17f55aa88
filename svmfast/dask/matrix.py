"""The kernel matrix of rows that lie on workers, and its gradient store.

The calling process keeps the gradient. It solves a shrunk problem of the worst violators on rows
that it fetches, and the workers compute the net moves' effect on every gradient.
"""

from typing import Any

import numpy as np

from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast._core.smo.remote import RemoteStore
from svmfast._core.smo.store import GradientStore
from svmfast.dask.partition import PartitionSpec, WorkerPartition
from svmfast.dask.rows import RemoteRows
from svmfast.engine import Floats, Indices, Kernel, Matrix, SolverPlan
from svmfast.engine.backends.base import KernelMatrix
from svmfast.engine.backends.cpu import create_subproblem_store
from svmfast.engine.dual.plan import Precision
from svmfast.engine.kernel.dataset import FLOAT32, KernelDataset, resolve_kernel, select_origin


class RemoteDataset:
    """A `Dataset` on workers. If `may_shift`, a linear kernel's rows may be centred."""

    def __init__(self, X: RemoteRows, kernel: Kernel, may_shift: bool) -> None:
        self.X = X
        self.n_rows, feature_count = X.shape
        self.kernel = resolve_kernel(kernel, feature_count, X.means, X.variances)
        self.origin = select_origin(self.kernel, feature_count, X.means, X.variances, may_shift)
        self.centre = self.origin if self.origin is not None and self.origin.any() else None


class RemoteMatrix(KernelMatrix):
    entry_cost = 0.0  # problems are then solved sequentially, each on the whole cluster

    def __init__(
        self, dataset: RemoteDataset, groups: list[Indices], plan: SolverPlan, pool: ThreadPool
    ) -> None:
        self.dataset = dataset
        self.groups = groups
        self.X = X = dataset.X
        X.cluster.monitor = pool.monitor
        X.distribute_rows(PartitionSpec(dataset.kernel, dataset.origin, X.cache_size, groups), pool)
        self.precision = max(int(plan.precision), FLOAT32)
        calls = dict.fromkeys(range(len(X.partition_rows)), (self.precision,))
        results = X.cluster.call(WorkerPartition.compute_error_scales, calls) or []
        self.error_scales = np.empty((3, dataset.n_rows))
        for rows, (precision, error_scales) in zip(X.partition_rows, results, strict=True):
            self.precision = max(self.precision, precision)
            self.error_scales[:, rows] = error_scales
        self.plan = plan._replace(precision=Precision(self.precision))

    def create_store(self, pool: ThreadPool, store_count: int) -> GradientStore:
        return _ClusterStore(self, pool)


class _ClusterStore(RemoteStore):
    def __init__(self, matrix: RemoteMatrix, pool: ThreadPool) -> None:
        super().__init__(pool, matrix.groups, matrix.precision, matrix.X.shape[1] + 16)
        self.matrix = matrix
        self.X = matrix.X
        self.thread_pool = pool
        self.shrinks = matrix.plan.shrinking
        self.fetched: tuple[Indices, Matrix] = (np.empty(0, np.intp), None)

    def _fetch_rows(self, rows: Indices) -> Matrix:
        """Return `rows` of X. Rows that moved were usually fetched for the last shrunk problem."""
        fetched_rows, X = self.fetched
        indices = fetched_rows.searchsorted(rows).clip(max=len(fetched_rows) - 1)
        if len(fetched_rows) and (fetched_rows[indices] == rows).all():
            return X[indices]
        return self.X[rows]

    def expand_at_groups(
        self, groups: list[int], rows: Indices, weights: Floats, itemsize: int, cutoff: float
    ) -> Floats | None:
        points = np.concatenate([self.matrix.groups[group] for group in groups])
        indices_by_partition = self.X.group_by_partition(points)
        arguments = (groups, self._fetch_rows(rows), rows, weights, itemsize, cutoff)
        calls = dict.fromkeys(indices_by_partition, arguments)
        results = self.X.cluster.call(WorkerPartition.expand_at_groups, calls, may_overrun=False)
        if results is None:
            return None
        totals = np.zeros((2, len(points)))
        for indices, values in zip(indices_by_partition.values(), results, strict=True):
            totals[: len(values), indices] = values
        return totals

    def expand_at(
        self, points: Indices, rows: Indices, weights: Floats, itemsize: int, cutoff: float
    ) -> Floats:
        indices_by_partition = self.X.group_by_partition(points)
        arguments = (self._fetch_rows(rows), weights, itemsize, cutoff)
        calls = {
            partition: (self.X.local_indices[points[indices]], *arguments)
            for partition, indices in indices_by_partition.items()
        }
        totals = np.empty(len(points))
        totals[np.concatenate(list(indices_by_partition.values()))] = np.concatenate(
            self.X.cluster.call(WorkerPartition.expand_at, calls) or []
        )
        return totals

    def create_shrunk_store(self) -> _ClusterStore:
        return _ClusterStore(self.matrix, self.thread_pool)

    def fetch_local_store(self, rows: Indices, itemsize: int) -> tuple[Any, Indices]:
        matrix = self.matrix
        pool = self.thread_pool
        self.fetched = rows, self._fetch_rows(rows)
        dataset = KernelDataset(self.fetched[1], matrix.dataset.kernel, pool, matrix.dataset.origin)
        return create_subproblem_store(dataset, itemsize, matrix.plan.cache_bytes or 0, pool)
