"""The rows of a Dask array: their statistics, and their assignment to workers."""

from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
import scipy.sparse as sp
from dask import delayed

from svmfast._core.data import statistics
from svmfast._core.data.samples import Samples
from svmfast._core.kernel.ball_tree import order_by_ball_tree
from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast.dask.cluster import Cluster
from svmfast.dask.partition import PartitionSpec, WorkerPartition, stack_rows
from svmfast.engine import (
    DataStatistics,
    Floats,
    Indices,
    Kernel,
    Matrix,
    all_finite,
    as_matrix,
    to_dense,
)
from svmfast.engine.backends.base import MapPartitions
from svmfast.engine.budget.partition import RowMetadata
from svmfast.engine.budget.train import ProblemLostError
from svmfast.engine.data.statistics import (
    Storage,
    compute_matrix_statistics,
    compute_pooled_moments,
    select_storage,
)
from svmfast.engine.kernel import ball_tree
from svmfast.engine.kernel.dataset import KernelDataset, resolve_kernel
from svmfast.engine.linear.problem import loops

REGION_SAMPLE_SIZE = 8192  # rows from which the spatial regions are estimated
LANDMARK_COUNT = 512  # sampled rows; each row of X goes to the worker of its nearest landmark
REGIONS_PER_WORKER = 8  # dense regions cost more, so several per worker balance the load


class RemoteRows:
    """A proxy for X on a cluster. Indexing with an array of row indices fetches those rows."""

    def __init__(self, cluster: Cluster, X: Any, cache_size: float | str) -> None:
        self.cache_size = cache_size
        self.cluster = cluster
        self.chunks = list(X.to_delayed().ravel())
        cluster.persist_chunks(self.chunks)
        moments = cluster.compute([delayed(_compute_chunk_moments)(chunk) for chunk in self.chunks])
        self.chunk_offsets = np.cumsum([0] + [size for size, _, _ in moments])
        self.shape = (int(self.chunk_offsets[-1]), X.shape[1])
        if 0 in self.shape:
            raise ValueError(f"X has shape {self.shape}; it needs at least one row and one feature")
        row_counts, means, variances = zip(*(entry for entry in moments if entry[0]), strict=True)
        if len(set(map(len, means))) > 1:  # some chunks have pooled their columns
            means, variances = zip(*map(_pool_moments, means, variances, strict=True), strict=True)
        self.means, self.variances = _pool_moments(np.array(means), np.array(variances), row_counts)

    def distribute_rows(self, spec: PartitionSpec, pool: ThreadPool) -> None:
        """Create a partition on each worker. `spec.groups` index the whole training set."""
        self.cluster.release_parts()  # a fit under max_support can distribute them again
        n_rows = self.shape[0]
        partition_count = max(1, min(len(self.cluster.get_workers()), n_rows))
        self.owners = np.arange(n_rows) * partition_count // n_rows
        if spec.rows is None:
            self.owners = self._assign_regions(spec.kernel, partition_count, self.owners, pool)
        # Renumber the partitions so that none is empty.
        self.owners = ((np.bincount(self.owners) > 0).cumsum() - 1)[self.owners]
        self.partition_rows = [
            np.flatnonzero(self.owners == i) for i in range(self.owners.max() + 1)
        ]
        self.local_indices = np.empty(n_rows, np.intp)  # each row's index within its partition
        constructor_calls = []
        for partition, rows in enumerate(self.partition_rows):
            self.local_indices[rows] = np.arange(len(rows))
            groups = [
                self.local_indices[group[self.owners[group] == partition]] for group in spec.groups
            ]
            partition_spec = replace(
                spec, groups=groups, rows=spec.rows and spec.rows.take_rows(rows)
            )
            constructor_calls.append((WorkerPartition, partition_spec, self._delay_blocks(rows)))
        self.cluster.create_parts(constructor_calls)

    def create_partitions(
        self, kernel: Kernel, rows: RowMetadata, pool: ThreadPool
    ) -> tuple[Kernel, MapPartitions]:
        """See `Backend.build_partitions`."""
        kernel = resolve_kernel(kernel, self.shape[1], self.means, self.variances)
        self.cluster.monitor = pool.monitor
        call_numbers = count(1)
        self.distribute_rows(PartitionSpec(kernel, None, self.cache_size, [], rows), pool)

        def map_partitions(*call: Any) -> list[Any]:
            calls = dict.fromkeys(range(len(self.partition_rows)), (next(call_numbers), *call))
            results = self.cluster.call(WorkerPartition.call_method, calls, may_overrun=False)
            if results is None:
                pool.monitor.should_stop(pool.monitor.gap, pool.monitor.n_iter)
                raise loops.DeadlineExceeded
            if any(result is None for result in results):
                raise ProblemLostError(
                    "Workers keep losing their part of the fit. Give them more memory."
                )
            return results

        return kernel, map_partitions

    def _delay_blocks(self, rows: Indices) -> list[Any]:
        """Return the ascending `rows` as delayed blocks, one for each chunk that has any."""
        blocks = []
        split = np.split(rows, rows.searchsorted(self.chunk_offsets[1:-1]))
        for chunk, start, chunk_rows in zip(self.chunks, self.chunk_offsets, split, strict=False):
            if len(chunk_rows):
                is_contiguous = chunk_rows[-1] - chunk_rows[0] + 1 == len(chunk_rows)
                index = (
                    slice(chunk_rows[0] - start, chunk_rows[-1] - start + 1)
                    if is_contiguous
                    else chunk_rows - start
                )
                blocks.append(delayed(_take_chunk_rows)(chunk, index))
        return blocks

    def _assign_regions(
        self, kernel: Kernel, partition_count: int, default_owners: Indices, pool: ThreadPool
    ) -> Indices:
        """Return each row's partition: by region for a local kernel, else `default_owners`.

        Spatial regions keep the leaves of each worker's ball tree small.
        """
        n_rows = self.shape[0]
        is_candidate = ball_tree.is_ball_tree_candidate(DataStatistics(*self.shape), kernel, 1)
        if partition_count == 1 or n_rows < 2 * REGION_SAMPLE_SIZE or not is_candidate:
            return default_owners
        sample = self[np.arange(REGION_SAMPLE_SIZE) * n_rows // REGION_SAMPLE_SIZE]
        if not ball_tree.is_kernel_local(KernelDataset(sample, kernel, pool), pool):
            return default_owners
        sample = to_dense(sample)
        ordered = order_by_ball_tree(Samples(sample), np.arange(REGION_SAMPLE_SIZE), pool)[0]
        landmarks = delayed(sample[ordered[:: REGION_SAMPLE_SIZE // LANDMARK_COUNT]].astype(float))
        nearest = self.cluster.compute(
            [delayed(_find_nearest_landmarks)(chunk, landmarks) for chunk in self.chunks]
        )
        n_regions = min(LANDMARK_COUNT, REGIONS_PER_WORKER * partition_count)
        landmark_owners = np.arange(LANDMARK_COUNT) * n_regions // LANDMARK_COUNT % partition_count
        return landmark_owners[np.concatenate(nearest)]

    def group_by_partition(self, rows: Indices) -> dict[int, Indices]:
        """Return, for each partition that has any of `rows`, their indices into `rows`."""
        owners = self.owners[rows]
        partitions = np.bincount(owners).nonzero()[0].tolist()
        return {partition: np.flatnonzero(owners == partition) for partition in partitions}

    def __getitem__(self, rows: Indices) -> Matrix:
        if not self.cluster.parts:  # before `distribute_rows`, only the chunks have the rows
            distinct_rows, indices = np.unique(rows, return_inverse=True)
            return stack_rows(self.cluster.compute(self._delay_blocks(distinct_rows)))[indices]
        indices_by_partition = self.group_by_partition(rows) or {0: rows}
        calls = {
            partition: [self.local_indices[rows[indices]]]
            for partition, indices in indices_by_partition.items()
        }
        X = stack_rows(self.cluster.call(WorkerPartition.take_rows, calls) or [])
        return X[np.concatenate(list(indices_by_partition.values())).argsort()]


def _take_chunk_rows(chunk: Any, index: Any) -> Matrix:
    return as_matrix(chunk, compact=True)[index]


def _compute_chunk_moments(chunk: Any) -> tuple[int, Floats, Floats]:
    """Return the row count and the columns' means and variances, pooled if the chunk is sparse."""
    if chunk.dtype.kind not in "fiub":
        raise ValueError(f"X must hold real numbers; a chunk has dtype {chunk.dtype}")
    X = as_matrix(chunk, compact=True)
    n_rows, feature_count = chunk.shape
    if not all_finite(X.data if sp.issparse(X) else X):
        raise ValueError("Input X contains NaN or infinity.")
    if not n_rows * feature_count:
        return n_rows, np.empty(0), np.empty(0)
    if sp.issparse(X) and select_storage(compute_matrix_statistics(X)) is not Storage.DENSE:
        return n_rows, *compute_pooled_moments(X.data, n_rows * feature_count)
    return n_rows, *statistics.compute_column_moments(Samples(to_dense(X)), ThreadPool())


def _pool_moments(means: Floats, variances: Floats, counts: Any = None) -> tuple[Floats, Floats]:
    """Return the mean and variance of the union of the groups along the first axis."""
    mean = np.average(means, axis=0, weights=counts)
    variance = np.average(variances + (means - mean) ** 2, axis=0, weights=counts)
    return np.atleast_1d(mean), np.atleast_1d(variance)


def _find_nearest_landmarks(chunk: Any, landmarks: Floats) -> Any:
    from sklearn.metrics import pairwise_distances_argmin

    if not chunk.shape[0]:
        return np.empty(0, np.int16)
    return pairwise_distances_argmin(as_matrix(chunk).astype(float), landmarks).astype(np.int16)
