"""Fits the folds of a search along a path of C, sharing the kernel matrix where that pays."""

import threading
from collections.abc import Iterator, Sequence
from typing import Any

from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast.engine.backends import Backend
from svmfast.engine.data.matrices import Floats, Indices, take_rows
from svmfast.engine.data.targets import WeightedTargets
from svmfast.engine.dual.model_builder import KernelFitResult
from svmfast.engine.dual.plan import MatrixRoute
from svmfast.engine.dual.train import DualTrainer
from svmfast.engine.dual.training_set import TrainingSet, build_training_set, plan_fit
from svmfast.engine.fitting import exceeds_budget, fit_kernel_model
from svmfast.engine.formulations import Formulation
from svmfast.engine.kernel.formulas import Kernel
from svmfast.engine.options import SmoOptions

MAX_PATH_BYTES = 2**28  # of dual coefficients, for the models of a path that exist at once


class FoldFitter:
    """One kernel on one data set. Threads may share it; a pickled copy starts without its cache."""

    def __init__(
        self,
        X: Any,
        targets: WeightedTargets,
        kernel: Kernel,
        options: SmoOptions,
        backend: Backend,
    ) -> None:
        self.X = X
        self.targets = targets
        self.kernel = kernel
        self.options = options
        self.backend = backend
        self._lock = threading.Lock()
        self._dataset: Any = None
        self._shared_set: TrainingSet | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return FoldFitter, (self.X, self.targets, self.kernel, self.options, self.backend)

    def release_cache(self) -> None:
        self._dataset = self._shared_set = None

    def fit_path(
        self,
        formulations: Sequence[Formulation],
        targets: WeightedTargets,
        held_out_rows: Indices,
        pool: ThreadPool,
        probability_seed: int | None = None,
    ) -> Iterator[KernelFitResult]:
        """Yield `fit_kernel_model`'s result for each formulation, with its `held_out_scores`.

        `targets` are the fold's, in which the held-out rows have weight 0.
        """
        options = self.options._replace(probability_seed=probability_seed)
        if exceeds_budget(targets, options):  # each C selects its own support vectors
            for formulation in formulations:
                arguments = self.X, targets, formulation, self.kernel, options, self.backend
                result = fit_kernel_model(*arguments, pool)
                result.held_out_scores = self._predict_rows(result, held_out_rows, pool)
                yield result
            return
        training_set = self._get_training_set(formulations[0], targets, pool)
        trainer = DualTrainer(training_set, targets, options, pool)
        # Only the shared matrix has variables for the held-out rows.
        scored_rows = held_out_rows if training_set is self._shared_set else None
        model_bytes = 8 * len(training_set.groups) * len(targets.weights)
        path_length = max(1, MAX_PATH_BYTES // model_bytes)
        for start in range(0, len(formulations), path_length):
            for result in trainer.train_path(
                formulations[start : start + path_length], scored_rows
            ):
                if result.held_out_scores is None:
                    result.held_out_scores = training_set.matrix.compute_training_scores(
                        result.model, held_out_rows, pool.n_threads
                    )
                if result.held_out_scores is None:
                    result.held_out_scores = self._predict_rows(result, held_out_rows, pool)
                yield result

    def _predict_rows(self, result: KernelFitResult, rows: Indices, pool: ThreadPool) -> Floats:
        predictor = self.backend.build_predictor(result.model, pool.n_threads)
        return predictor.compute_scores(take_rows(self.X, rows), pool.n_threads)

    def _get_training_set(
        self, formulation: Formulation, targets: WeightedTargets, pool: ThreadPool
    ) -> TrainingSet:
        """Return the set of all rows if its kernel values are stored, or else one for this fold."""
        backend = self.backend
        fold_groups = formulation.group_rows(targets)
        with self._lock:
            if self._dataset is None:
                self._X = backend.validate_input(self.X)
                self._statistics = backend.compute_statistics(self._X, self.kernel)
                groups = formulation.group_rows(self.targets)
                statistics, plan = self._plan_groups(groups, True, pool)
                self._dataset = backend.build_dataset(
                    self._X, self.kernel, statistics, plan, formulation.is_shift_invariant, pool
                )
                stores_values = plan.caches_rows or plan.matrix_route is MatrixRoute.GRAM
                if stores_values or backend.shares_matrix:
                    self._shared_set = self._build_training_set(groups, True, pool)
        return self._shared_set or self._build_training_set(fold_groups, False, pool)

    def _plan_groups(self, groups: list[Indices], is_shared: bool, pool: ThreadPool) -> Any:
        statistics = self._statistics._replace(
            supports_int16=False, group_sizes=list(map(len, groups)), reuses_matrix=is_shared
        )
        plan = plan_fit(statistics, self.kernel, self.options, self.backend, pool.n_threads)
        return statistics, plan

    def _build_training_set(
        self, groups: list[Indices], is_shared: bool, pool: ThreadPool
    ) -> TrainingSet:
        statistics, plan = self._plan_groups(groups, is_shared, pool)
        return build_training_set(
            self._X, self._dataset, groups, self.targets.y, statistics, plan, self.options,
            self.backend, pool,
        )  # fmt: skip
