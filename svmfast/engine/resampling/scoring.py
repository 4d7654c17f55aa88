"""The held-out scores of any number of trials, in batches of bounded memory."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from svmfast._core.prediction.votes import compute_pair_scores
from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast.engine.data.matrices import Floats, Indices, count_rows
from svmfast.engine.dual.plan import MAX_GRAM_ROWS
from svmfast.engine.resampling.folds import FoldModel, Folds, FullSolution, Trial
from svmfast.engine.resampling.separate_route import SeparateRoute
from svmfast.engine.resampling.stacked_route import StackedRoute

VARIABLES_PER_THREAD = 2**15  # in a batch, whose arrays then stay in the processor's cache
MIN_FOLDS_PER_THREAD = 4  # in a batch, unless its matrices would exceed MAX_STACK_BYTES
MAX_STACK_BYTES = 2**25
MAX_DENSIFIED_VALUES = 2**25  # of a sparse X: 256 MB
# A stored matrix pays if this many rows, or fewer, stand against each fit that reads it.
ROWS_PER_USE = 400
# A trial starts its folds from the fit to all rows if it has this many folds and variables.
MIN_FOLDS_FOR_WARM_START = 8
MIN_VARIABLES_FOR_WARM_START = 2**13


class TrialScores(NamedTuple):
    """The results of consecutive trials."""

    trials: list[Trial]
    folds: Folds
    """Those of all trials, concatenated."""
    fold_offsets: Indices
    """Each trial's first fold, and the number of folds."""
    y: Any
    """The target of each entry of `folds.test_rows`."""
    scores: Floats
    """A row for each such entry, and a column for each problem, in the engine's signs."""
    is_failed: Any
    """For each fold, whether an ordinary fit might warn or raise. Its scores are then invalid."""
    lacks_class: Any
    """For each fold, whether a class has no training row of positive cost."""


class TrialScorer:
    """Scores trials of one model on one X. `report_folds(count)` is called as folds finish."""

    def __init__(
        self,
        X: Any,
        weights: Floats,
        model: FoldModel,
        pool: ThreadPool,
        report_folds: Callable[[int], None],
    ) -> None:
        self.X = X
        self.weights = weights
        self.model = model
        self.pool = pool
        self.report_folds = report_folds
        self.row_count = count_rows(X)
        self.stacked_route = StackedRoute(X, model, pool)
        self.separate_route = SeparateRoute(X, model, pool)
        self.variables_per_fold = self.row_count * max(1, model.class_count - 1)
        self.max_batch_folds = pool.n_threads * max(
            VARIABLES_PER_THREAD // self.variables_per_fold,
            -(-MIN_FOLDS_PER_THREAD // model.problem_count),
        )

    def score_trials(self, trials: Iterable[Trial], trial_count: int) -> Iterator[TrialScores]:
        """Yield the results in order. `trial_count` is an estimate, which only selects a route."""
        group: list[Trial] = []
        fold_count = 0
        for trial in trials:
            group.append(trial)
            fold_count += len(trial.folds)
            if fold_count + len(trial.folds) > self.max_batch_folds or self._starts_warm(trial):
                yield self._score_group(group, trial_count)
                group = []
                fold_count = 0
        if group:
            yield self._score_group(group, trial_count)

    def _starts_warm(self, trial: Trial) -> bool:
        fold_count = len(trial.folds)
        return (
            fold_count >= MIN_FOLDS_FOR_WARM_START
            and fold_count * self.variables_per_fold >= MIN_VARIABLES_FOR_WARM_START
        )

    def _select_route(self, trial: Trial, trial_count: int) -> tuple[Any, int]:
        """Return the faster route for such trials, and the number of folds in each batch."""
        model = self.model
        row_count = self.row_count
        if model.kernel.name == "precomputed":
            return self.stacked_route, self.max_batch_folds
        separate = self.separate_route, MIN_FOLDS_PER_THREAD * self.pool.n_threads
        if row_count > MAX_GRAM_ROWS:
            return separate
        if callable(model.kernel.name):
            return self.stacked_route, self.max_batch_folds
        has_one_matrix = trial.columns is None and not any(model.standardization)
        needs_dense = not has_one_matrix or model.has_fold_gamma
        if needs_dense and sp.issparse(self.X) and np.prod(self.X.shape) > MAX_DENSIFIED_VALUES:
            return separate
        use_count = 1 if any(model.standardization) else len(trial.folds)
        use_count *= trial_count if has_one_matrix else 1
        width = self.X.shape[1] if trial.columns is None else len(trial.columns)
        if row_count > max(width, ROWS_PER_USE * use_count**0.5):
            return separate
        if has_one_matrix:
            return self.stacked_route, self.max_batch_folds
        matrix_count = max(1, MAX_STACK_BYTES // (8 * row_count * (row_count + 80)))
        return self.stacked_route, min(self.max_batch_folds, matrix_count * use_count)

    def _score_group(self, trials: list[Trial], trial_count: int) -> TrialScores:
        model = self.model
        folds = Folds.concatenate([trial.folds for trial in trials])
        fold_counts = [len(trial.folds) for trial in trials]
        trial_indices = np.arange(len(trials)).repeat(fold_counts)
        y = np.array([trial.y for trial in trials])
        result = TrialScores(
            trials,
            folds,
            np.cumsum([0, *fold_counts]),
            y[trial_indices[folds.test_folds], folds.test_rows],
            np.zeros((len(folds.test_rows), model.problem_count)),
            np.zeros(len(folds), bool),
            np.zeros(len(folds), bool),
        )
        route, batch_size = self._select_route(trials[0], trial_count)
        route.clear_start()
        pending = np.arange(len(folds))
        if len(trials) == 1 and self._starts_warm(trials[0]):
            pending = self._start_from_all_rows(route, trials[0], result.scores)
            self.report_folds(len(folds) - len(pending))
        for start in range(0, len(pending), batch_size):
            indices = pending[start : start + batch_size]
            batch_folds, entries = folds.take_folds(indices)
            columns = [trials[index].columns for index in trial_indices[indices].tolist()]
            batch = model.build_batch(batch_folds, y[trial_indices[indices]], columns, self.weights)
            is_usable = batch.costs.any(axis=1)
            if model.formulation.is_classifier:
                class_counts = np.count_nonzero(model.sum_by_class(batch.y, batch.costs), axis=1)
                result.lacks_class[indices] = class_counts < model.class_count
                is_usable = class_counts > 1
            result.is_failed[indices] = True
            if is_usable.all() and batch_folds.test_sizes.all():
                with suppress(ValueError):  # the ordinary fit raises it again, with its context
                    result.scores[entries], result.is_failed[indices] = route.solve_batch(batch)
            self.report_folds(len(indices))
        is_overflowed = ~np.isfinite(result.scores).all(axis=1)
        result.is_failed[folds.test_folds[is_overflowed]] = True
        return result

    def _start_from_all_rows(self, route: Any, trial: Trial, scores: Floats) -> Indices:
        """Fit all rows; write the scores of the folds that this solves, and return the others."""
        model = self.model
        folds = trial.folds
        rows = np.arange(self.row_count)
        all_rows = Folds(self.row_count, rows, np.array([0, self.row_count]), {0: rows})
        batch = model.build_batch(all_rows, trial.y[None], [trial.columns], self.weights)
        solution = None
        with suppress(ValueError):
            solution = route.solve_full(batch)
        if solution is None or not self._ignores_non_support(solution, trial.y, batch.costs[0]):
            return np.arange(len(folds))
        scores[:] = solution.scores[folds.test_rows]
        is_support = solution.dual_coef.any(axis=0)
        is_changed = np.bincount(folds.test_folds, is_support[folds.test_rows], len(folds)) > 0
        is_changed[list(folds.training_rows)] = True
        return is_changed.nonzero()[0]

    def _ignores_non_support(self, solution: FullSolution, y: Any, costs: Floats) -> bool:
        """Return whether removing a row that is no support vector leaves the model unchanged.

        The kernel, the bounds and the sums must not depend on the rows. Without a free variable,
        any row can move the intercept.
        """
        model = self.model
        if (
            model.has_fold_kernel
            or isinstance(model.class_weights, str)
            or solution.records["total"].any()
        ):
            return False
        lower, upper = model.formulation.compute_bounds(costs)
        coef = solution.dual_coef
        is_free = (coef != 0) & (lower < coef) & (coef < upper)
        if not model.formulation.is_classifier:
            return bool(is_free.any())
        free_counts = np.array([np.bincount(y, row, model.class_count) for row in is_free], float)
        return bool(compute_pair_scores(free_counts.T[None], np.zeros(model.problem_count)).all())
