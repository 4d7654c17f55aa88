"""The entry point of every kernel fit."""

from typing import Any

import numpy as np

from svmfast._core.runtime.monitor import Status
from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast.engine.backends import CPU_BACKEND, Backend
from svmfast.engine.budget.exact import is_exact_model_promising
from svmfast.engine.control import create_monitor
from svmfast.engine.data.matrices import Indices, take_rows
from svmfast.engine.data.statistics import DataStatistics
from svmfast.engine.data.targets import WeightedTargets
from svmfast.engine.dual.model_builder import KernelFitResult
from svmfast.engine.dual.plan import SolverPlan
from svmfast.engine.dual.train import DualTrainer
from svmfast.engine.dual.training_set import build_training_set, plan_fit
from svmfast.engine.formulations import Formulation
from svmfast.engine.kernel.formulas import Kernel
from svmfast.engine.options import SmoOptions
from svmfast.engine.prediction.calibration import count_held_out_folds
from svmfast.engine.runtime.diagnostics import require_meaningful_model
from svmfast.engine.runtime.resources import create_thread_pool


def fit_kernel_model(
    X: Any,
    targets: WeightedTargets,
    formulation: Formulation,
    kernel: Kernel,
    options: SmoOptions,
    backend: Backend,
    pool: ThreadPool | None = None,
) -> KernelFitResult:
    """Fit a model to X, which is a result of `backend.validate_input`.

    A given `pool` brings its own threads and monitor, in place of those that `options` asks for.
    """
    problem_count = _count_problems(formulation, targets, options)
    arguments = X, targets, formulation, kernel, options, backend, problem_count
    if pool is not None:
        return _KernelFit(*arguments, pool.n_threads).run(pool)
    with create_monitor(
        problem_count, options.max_time, options.verbose, options.callback
    ) as monitor:
        fit = _KernelFit(*arguments)
        with create_thread_pool(fit.plan.thread_count or 1, monitor) as pool:
            return fit.run(pool)


def exceeds_budget(targets: WeightedTargets, options: SmoOptions) -> bool:
    """Return whether more rows have weight than `max_support` allows support vectors."""
    budget = options.budget
    return budget is not None and int(np.count_nonzero(targets.weights)) > budget.max_support


def _count_problems(formulation: Formulation, targets: WeightedTargets, options: SmoOptions) -> int:
    problem_count = targets.output_count
    if formulation.is_classifier and targets.y.ndim == 1:
        class_count = int(targets.y.max()) + 1
        problem_count = class_count * (class_count - 1) // 2
    if options.probability_seed is None:
        return problem_count
    return problem_count * (1 + count_held_out_folds(targets.y, targets.weights))


class _KernelFit:
    """The arguments of `fit_kernel_model`, with the rows' groups and the plan."""

    def __init__(
        self,
        X: Any,
        targets: WeightedTargets,
        formulation: Formulation,
        kernel: Kernel,
        options: SmoOptions,
        backend: Backend,
        problem_count: int,
        thread_count: int | None = None,
    ) -> None:
        self.X = X
        self.targets = targets
        self.formulation = formulation
        self.kernel = kernel
        self.options = options
        self.backend = backend
        self.groups = formulation.group_rows(targets)
        measured = backend.compute_statistics(X, kernel)
        self.statistics: DataStatistics = measured._replace(
            supports_int16=(
                measured.supports_int16
                and formulation.supports_int16
                and options.initial_coef is None
            ),
            group_sizes=list(map(len, self.groups)),
            problem_count=problem_count,
            reuses_matrix=options.probability_seed is not None or targets.output_count > 1,
        )
        self.plan: SolverPlan = plan_fit(self.statistics, kernel, options, backend, thread_count)

    def run(self, pool: ThreadPool) -> KernelFitResult:
        if exceeds_budget(self.targets, self.options):
            return self._fit_within_budget(pool)
        return self._fit_exactly(pool)

    def _fit_exactly(self, pool: ThreadPool) -> KernelFitResult:
        formulation = self.formulation
        y = self.targets.y
        dataset = self.backend.build_dataset(
            self.X, self.kernel, self.statistics, self.plan, formulation.is_shift_invariant, pool
        )
        training_set = build_training_set(
            self.X, dataset, self.groups, y, self.statistics, self.plan, self.options,
            self.backend, pool,
        )  # fmt: skip
        trainer = DualTrainer(training_set, self.targets, self.options, pool)
        result = next(trainer.train_path([formulation]))
        if result.status == Status.STALLED:
            relative_gap = result.gap.max() / formulation.estimate_score_size(y, result.model)
            require_meaningful_model(relative_gap, dataset, self.options)
        return result

    def _fit_within_budget(self, pool: ThreadPool) -> KernelFitResult:
        """Return the exact model if it is small enough, and otherwise a restricted one."""
        from svmfast.engine.budget.train import check_budget, train_restricted  # imports LAPACK

        budget = self.options.budget
        assert budget is not None
        check_budget(self.formulation, budget, self.groups)
        # Under a budget, max_iter counts Newton steps, so it does not limit the exact fits.
        exact_options = self.options._replace(budget=None, max_iter=-1)
        trial_options = exact_options._replace(probability_seed=None)

        def fit_again(
            X: Any, targets: WeightedTargets, options: SmoOptions, backend: Backend
        ) -> KernelFitResult:
            pool.monitor.problems_done = 0
            return fit_kernel_model(
                X, targets, self.formulation, self.kernel, options, backend, pool
            )

        def count_support(rows: Indices) -> int:
            is_precomputed = self.kernel.name == "precomputed"
            X = self.X[np.ix_(rows, rows)] if is_precomputed else take_rows(self.X, rows)
            options = trial_options._replace(initial_coef=None)
            return len(
                fit_again(X, self.targets.take_rows(rows), options, CPU_BACKEND).model.support
            )

        is_promising = is_exact_model_promising(count_support, self.groups, budget)
        if is_promising and not pool.monitor.stop_reason:
            result = fit_again(self.X, self.targets, trial_options, self.backend)
            if len(result.model.support) <= budget.max_support:
                if exact_options.probability_seed is None:
                    return result
                return fit_again(self.X, self.targets, exact_options, self.backend)
        pool.monitor.problems_done = 0
        return train_restricted(
            self.X, self.targets, self.groups, self.formulation, self.kernel, self.options,
            self.backend, self.plan, pool,
        )  # fmt: skip
