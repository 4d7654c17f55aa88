"""Orders rows into the leaves of a ball tree, after a trial has shown that this saves work.

Leaves save work where a decaying kernel is negligible between most rows, where many columns, such
as one-hot ones, are constant among neighbours, or where they are small enough to interpolate.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from svmfast._core.kernel.ball_tree import order_by_ball_tree
from svmfast._core.kernel.evaluator import TRANSFORM_COST
from svmfast._core.kernel.expansion import expand_at, pack
from svmfast._core.kernel.packed_samples import PackedSamples
from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast.engine.data.matrices import Indices, to_dense
from svmfast.engine.data.statistics import DataStatistics, Storage, select_storage
from svmfast.engine.kernel.dataset import FLOAT64, KernelDataset
from svmfast.engine.kernel.formulas import Kernel

MIN_GROUP_SIZE = 1500  # rows on average; fewer make too few leaves to skip any
MAX_SPARSE_FEATURE_COUNT = 1024  # leaves make sparse rows dense
TRIAL_SAMPLE_SIZE = 64  # rows whose expansions predict the cost
NEGLIGIBLE_VALUE = 1e-7  # about where a fit with the default tol skips a term
# Fractions of the cost without leaves: predicted before the tree is paid for, and counted after.
MAX_PREDICTED_COST = 0.75
MAX_COUNTED_COST = 0.9
CACHED_ENTRY_COST = 96  # operations, with the first access to its memory
CACHED_ENTRY_USES = 3  # in a typical fit


class BallTree(NamedTuple):
    """Groups of rows in the order of their leaves."""

    dataset: KernelDataset
    """In dense storage."""
    groups: list[Indices]
    packed_groups: list[PackedSamples]
    cells: NDArray[np.int32]
    """Each row's cell of the tree. Consecutive rows of one cell form leaves."""


def is_ball_tree_candidate(statistics: DataStatistics, kernel: Kernel, group_count: int) -> bool:
    """Return whether the kernel and the shape of the data justify a trial."""
    return (
        statistics.row_count >= MIN_GROUP_SIZE * min(group_count, 4)
        and not kernel.is_user_supplied
        and kernel.formula.decays
        and (
            statistics.feature_count <= MAX_SPARSE_FEATURE_COUNT
            or select_storage(statistics) is Storage.DENSE
        )
    )


def is_kernel_local(dataset: KernelDataset, pool: ThreadPool) -> bool:
    """Return whether the kernel values and the columns of a sample predict a gain from leaves."""
    rows = _select_trial_rows(dataset)
    near_fraction = np.mean(dataset.compute_gram_matrix(rows, pool) > NEGLIGIBLE_VALUE)
    X = to_dense(dataset.X[rows])
    two_valued_count = ((X.min(axis=0) == X) | (X.max(axis=0) == X)).all(axis=0).sum()
    entry_cost = dataset.n_features - 0.75 * two_valued_count + TRANSFORM_COST
    return bool(near_fraction * entry_cost < MAX_PREDICTED_COST * _estimate_plain_cost(dataset))


def try_ball_tree(
    dataset: KernelDataset,
    groups: list[Indices],
    precision: int,
    pool: ThreadPool,
    interpolates: bool = False,
    force: bool = False,
) -> BallTree | None:
    """Return the tree if it passes both trials or `force` is true, and otherwise None."""
    if not (force or interpolates or is_kernel_local(dataset, pool)):
        return None
    plain_cost = _estimate_plain_cost(dataset) * precision / 4
    if dataset.is_sparse:
        dataset = KernelDataset(
            dataset.original_X,
            dataset.kernel,
            pool,
            storage=Storage.DENSE,
            allows_norm_distances=dataset.allows_norm_distances,
        )
    if precision != FLOAT64 and not dataset.supports_float32:
        return None
    evaluator = dataset.create_evaluator(precision, pool)
    evaluator.interpolates = interpolates
    tree = _build_ball_tree(dataset, groups, evaluator, pool)
    terms = dataset.samples, _select_trial_rows(dataset), np.ones(TRIAL_SAMPLE_SIZE)
    operations = sum(
        expand_at(evaluator, packed, *terms, NEGLIGIBLE_VALUE)[2] for packed in tree.packed_groups
    )
    plain_operations = plain_cost * TRIAL_SAMPLE_SIZE * sum(map(len, groups))
    return tree if force or operations < MAX_COUNTED_COST * plain_operations else None


def _build_ball_tree(
    dataset: KernelDataset, groups: list[Indices], evaluator: Any, pool: ThreadPool
) -> BallTree:
    orderings: list[Any] = [None] * len(groups)

    def order_group(index: int) -> None:
        orderings[index] = order_by_ball_tree(dataset.samples, groups[index], pool)

    # The groups are ordered in parallel, since the first splits of one tree are serial.
    pool.map(order_group, len(groups), 1e3 * dataset.n_rows * dataset.n_features)
    tree = BallTree(dataset, [], [], np.zeros(dataset.n_rows, np.int32))
    first_cell = 0
    for rows, starts_cell in orderings:
        tree.cells[rows] = first_cell + starts_cell.cumsum()
        first_cell += len(rows)
        tree.groups.append(rows)
        tree.packed_groups.append(pack(evaluator, PackedSamples(dataset.samples, rows, tree.cells)))
    return tree


def _select_trial_rows(dataset: KernelDataset) -> Indices:
    return np.arange(TRIAL_SAMPLE_SIZE) * dataset.n_rows // TRIAL_SAMPLE_SIZE


def _estimate_plain_cost(dataset: KernelDataset) -> float:
    """Return the operations for one entry without leaves, where wide rows are cached."""
    cached_cost = max(CACHED_ENTRY_COST, dataset.row_cost / CACHED_ENTRY_USES)
    return min(dataset.row_cost, cached_cost) + TRANSFORM_COST
