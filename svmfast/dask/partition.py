"""The rows of X on one worker, with kernel expansions at those rows and sums over them.

Dask may spill, move or recompute a partition at any time. Under a budget, the partition then loses
its open problem, and the driver reopens that. All other state is rebuilt on demand.
"""

import copy
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from distributed import get_worker

from svmfast._core.data.samples import Samples, aligned
from svmfast._core.kernel.expansion import expand_at, pack
from svmfast._core.kernel.packed_samples import PackedSamples
from svmfast._core.runtime.monitor import Monitor
from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast.engine import Floats, Indices, Kernel, Matrix, as_matrix
from svmfast.engine.backends.cpu import build_subproblem_matrix
from svmfast.engine.backends.cpu_matrices import HostMatrix
from svmfast.engine.budget.partition import DataPartition, RowMetadata
from svmfast.engine.kernel.dataset import FLOAT32, FLOAT64, KernelDataset
from svmfast.engine.runtime import resources
from svmfast.engine.runtime.blas import serial_blas


def stack_rows(blocks: list[Any]) -> Matrix:
    """Return the blocks of rows as one matrix."""
    if len(blocks) == 1:
        return as_matrix(blocks[0], compact=True)
    if any(map(sp.issparse, blocks)):
        return as_matrix(sp.vstack(blocks, format="csr"))
    return as_matrix(np.concatenate(blocks), compact=True)


@dataclass
class PartitionSpec:
    """The parameters of a partition, other than its rows of X."""

    kernel: Kernel
    origin: Floats | None
    cache_size: float | str
    groups: list[Indices]
    """The indices of the partition's rows in each class."""
    rows: RowMetadata | None = None
    """Under a budget, the rows' targets and sampling data."""


class WorkerPartition:
    """One worker's rows. The driver calls its methods through `Cluster.call`."""

    def __init__(self, spec: PartitionSpec, *blocks: Any) -> None:
        self.spec = spec
        self.X = stack_rows(list(blocks))
        self.matrices: dict[int, HostMatrix] = {}
        self.data_partition: DataPartition | None = None
        self.last_call_number = -1
        self.lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return WorkerPartition, (self.spec, self.X)

    def __sizeof__(self) -> int:
        return 2 * self.X.data.nbytes

    def take_rows(self, rows: Indices) -> Matrix:
        return self.X[rows]

    def compute_error_scales(self, precision: int) -> tuple[int, Floats]:
        """Return the precision that a request for `precision` gets, and the rows' error scales."""
        with _create_worker_pool() as pool:
            matrix = self._get_matrix(precision, pool)
        return matrix.item_size, matrix.error_scales

    def expand_at_groups(
        self, groups: list[int], X: Matrix, keys: Indices, weights: Floats, precision: int,
        cutoff: float,
    ) -> Floats:  # fmt: skip
        """Return the expansion of X at the partition's rows in `groups`.

        If any term was skipped, a second row of the result bounds the skipped terms.
        """
        result = np.zeros((2, self.X.shape[0]))
        with _create_worker_pool() as pool:
            matrix = self._get_matrix(precision, pool)
            evaluator = matrix.create_evaluator(matrix.item_size, pool)
            terms = _convert_terms(matrix, X, weights)
            for group in groups:
                result[:, matrix.groups[group]] = expand_at(
                    evaluator, matrix.packed_groups[group], *terms, cutoff, aligned(keys)
                )[:2]
        rows = np.concatenate([self.spec.groups[group] for group in groups])
        if result[1].any():
            return result[:, rows]
        return result[:1, rows]

    def expand_at(
        self, rows: Indices, X: Matrix, weights: Floats, precision: int, cutoff: float
    ) -> Floats:
        """Return the expansion of X at the partition's `rows`."""
        result = np.zeros(self.X.shape[0])
        is_requested = np.zeros(self.X.shape[0], bool)
        is_requested[rows] = True
        with _create_worker_pool() as pool:
            matrix = self._get_matrix(min(self.matrices, default=precision), pool)
            ordered = np.concatenate(matrix.groups)
            ordered = ordered[is_requested[ordered]]
            evaluator = matrix.create_evaluator(max(precision, matrix.item_size), pool)
            points = pack(
                evaluator, PackedSamples(matrix.source.samples, ordered, matrix.cells), 0, False
            )
            result[ordered] = expand_at(
                evaluator, points, *_convert_terms(matrix, X, weights), cutoff
            )[0]
        return result[rows]

    def call_method(self, call_number: int, method: Callable[..., Any], *arguments: Any) -> Any:
        """Return the result of `DataPartition.call_method`.

        The driver numbers its calls consecutively. Return None if this partition has missed one
        since the problem was opened.
        """
        with (
            self.lock,
            _create_worker_pool() as pool,
            serial_blas(pool.n_threads),
            np.errstate(all="ignore"),
        ):
            if (
                method is not DataPartition.open_problem
                and call_number != self.last_call_number + 1
            ):
                return None
            if self.data_partition is None:
                assert self.spec.rows
                self.data_partition = DataPartition(
                    self.X, self.spec.kernel, self.spec.rows, self._resolve_cache_bytes(pool), pool
                )
            self.last_call_number = -1  # invalidates the open problem if the call raises
            result = self.data_partition.call_method(pool, method, *arguments)
            self.last_call_number = call_number
            # Dask may pass the result on without a copy, and later calls update its arrays.
            return copy.deepcopy(result)

    def _resolve_cache_bytes(self, pool: ThreadPool) -> int:
        """Return a cache size well below the memory limit, near which Dask spills or kills."""
        limit = get_worker().memory_manager.memory_limit or resources.get_memory_limit()
        return min(resources.resolve_cache_bytes(self.spec.cache_size, pool.n_threads), limit // 4)

    def _get_matrix(self, precision: int, pool: ThreadPool) -> HostMatrix:
        if precision not in self.matrices:
            spec = self.spec
            dataset = KernelDataset(self.X, spec.kernel, pool, spec.origin)
            groups = [aligned(rows).copy() for rows in spec.groups]
            self.matrices.pop(FLOAT32 + FLOAT64 - precision, None)  # frees its cache too
            self.matrices[precision] = build_subproblem_matrix(
                dataset, groups, precision, self._resolve_cache_bytes(pool), pool
            )
        return self.matrices[precision]


def _convert_terms(
    matrix: HostMatrix, X: Matrix, weights: Floats
) -> tuple[Samples, Indices, Floats]:
    rows = matrix.source.convert_samples(as_matrix(X, compact=True))
    return matrix.source.create_samples(rows), np.arange(len(weights)), aligned(weights)


def _create_worker_pool() -> ThreadPool:
    """Return a pool with the thread count of the worker that runs this task."""
    n_threads = resources.resolve_thread_count(get_worker().state.nthreads)
    return resources.create_thread_pool(n_threads, Monitor(hook=_raise_if_cancelled))


def _raise_if_cancelled(monitor: Monitor) -> None:
    worker = get_worker()
    task = worker.state.tasks.get(worker.get_current_task())
    if task is None or task.state == "cancelled":
        raise InterruptedError("the fit was cancelled")
