"""Plans a fit, runs the plan's trials, and builds the kernel matrix."""

import logging
from typing import Any, NamedTuple

from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast.engine.backends.base import Backend, KernelMatrix
from svmfast.engine.data.duplicates import Duplicates, find_duplicates
from svmfast.engine.data.matrices import Indices
from svmfast.engine.data.statistics import DataStatistics
from svmfast.engine.dual.plan import SolverPlan, select_plan
from svmfast.engine.kernel.formulas import Kernel
from svmfast.engine.options import SmoOptions
from svmfast.engine.runtime import resources

logger = logging.getLogger("svmfast")


class TrainingSet(NamedTuple):
    """Rows under a kernel, which any number of fits may share."""

    X: Any
    """Only the support vectors are taken from it."""
    groups: list[Indices]
    """In ascending order, and with their duplicates."""
    matrix: KernelMatrix
    duplicates: Duplicates | None


def plan_fit(
    statistics: DataStatistics,
    kernel: Kernel,
    options: SmoOptions,
    backend: Backend,
    thread_count: int | None = None,
) -> SolverPlan:
    """Return `select_plan` under the back end's constraints, with its resources resolved."""
    if backend.plan_constraints:
        overrides = {**options.plan_overrides, **backend.plan_constraints}
        options = options._replace(plan_overrides=overrides)
    plan = select_plan(statistics, kernel, options)
    if plan.thread_count == (thread_count or 1) and plan.cache_bytes is not None:
        return plan
    thread_count = (
        thread_count or plan.thread_count or resources.resolve_thread_count(options.n_jobs)
    )
    cache_bytes = plan.cache_bytes
    if cache_bytes is None:
        cache_bytes = resources.resolve_cache_bytes(options.cache_size, thread_count)
    return plan._replace(thread_count=thread_count, cache_bytes=cache_bytes)


def build_training_set(
    X: Any,
    dataset: Any,
    groups: list[Indices],
    y: Any,
    statistics: DataStatistics,
    plan: SolverPlan,
    options: SmoOptions,
    backend: Backend,
    pool: ThreadPool,
) -> TrainingSet:
    """Run the trials of `plan`, which was selected for `statistics`, and log the final plan."""
    duplicates = None
    distinct_groups = groups
    if plan.merges_duplicates:
        if y is None or y.ndim == 1:
            force = "merges_duplicates" in options.plan_overrides
            duplicates = find_duplicates(dataset.samples, dataset.n_rows, groups, y, pool, force)
        if duplicates is not None:
            distinct_groups = duplicates.remove_from(groups)
            statistics = statistics._replace(group_sizes=list(map(len, distinct_groups)))
            plan = plan_fit(statistics, dataset.kernel, options, backend, pool.n_threads)
        plan = plan._replace(merges_duplicates=duplicates is not None)
    matrix = backend.build_kernel_matrix(dataset, distinct_groups, plan, options, pool)
    logger.debug("Fitting on %s: %s, for %s", backend.name, matrix.plan, statistics)
    return TrainingSet(X, groups, matrix, duplicates)
