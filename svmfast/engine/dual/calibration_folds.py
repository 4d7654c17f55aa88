"""The held-out scores from which a kernel classifier's probabilities are fitted."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from svmfast._core.runtime.monitor import Status
from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast.engine.data.matrices import Floats, Indices
from svmfast.engine.data.targets import WeightedTargets
from svmfast.engine.dual.batch import BatchSolver
from svmfast.engine.dual.training_set import TrainingSet
from svmfast.engine.formulations import Formulation
from svmfast.engine.formulations.problems import UPPER, DualProblems
from svmfast.engine.held_out import predict_held_out
from svmfast.engine.prediction import calibration

MIN_SIZE_FOR_WARM_START = (
    32  # variables; fewer are solved in less time than a start takes to repair
)
# All folds form one batch if the threads would otherwise have fewer problems than this each.
MIN_PROBLEMS_PER_THREAD = 4
MAX_JOINT_VARIABLES = 2**16  # in one fold of such a batch
# For each row of a pair, a standard deviation of its training scores may span these log odds. Under
# a narrow kernel, a few held-out rows can all score far below later rows, which would saturate.
MAX_LOG_ODDS_PER_ROW = 10


class CalibrationScores:
    """Collects one model's held-out scores, in the layout of its dual coefficients."""

    def __init__(
        self, training_set: TrainingSet, targets: WeightedTargets, seed: int, pool: ThreadPool
    ) -> None:
        self.training_set = training_set
        self.targets = targets
        self.pool = pool
        self.folds = calibration.assign_calibration_folds(
            training_set.X, targets.y, targets.weights, seed
        )
        self.is_scored = self.folds != calibration.UNSCORED
        self.columns = self.is_scored.cumsum() - 1  # of `scores`, for each scored row
        coef_row_count = max(len(training_set.groups) - 1, targets.output_count)
        self.scores = np.zeros((coef_row_count, self.columns[-1] + 1))
        group_count = len(training_set.groups)
        problem_count = max(group_count * (group_count - 1) // 2, targets.output_count)
        self.max_slopes = np.full(problem_count, np.inf)
        self.prior_log_odds = np.zeros(problem_count)

    def add_batch(
        self,
        formulation: Formulation,
        solved: DualProblems,
        indices: Indices,
        build_problems: Callable[[NDArray[np.bool_]], DualProblems],
        solver: BatchSolver,
    ) -> list[NDArray[Any]]:
        """Score the rows of these solved problems by folds, and return the folds' records.

        `indices` are their positions in the model. `build_problems(mask)` returns the same problems
        with only the masked rows' weights.
        """
        rows = solved.rows
        variables: Any = slice(None)
        if (duplicates := self.training_set.duplicates) is not None:
            rows, variables = duplicates.expand_rows(rows)
        problem_count = len(solved.records)
        problem_indices = np.arange(problem_count).repeat(solved.sizes)[variables]
        full_scores = formulation.compute_scores(solved)[variables]
        is_positive = solved.variables[UPPER][variables] > 0
        self.max_slopes[indices], self.prior_log_odds[indices] = _compute_slope_limits(
            full_scores, is_positive, self.targets.weights[rows], problem_indices, problem_count
        )
        is_warm = len(solved.rows) > MIN_SIZE_FOR_WARM_START * problem_count
        is_joint = (
            problem_count < MIN_PROBLEMS_PER_THREAD * self.pool.n_threads
            and len(rows) < MAX_JOINT_VARIABLES
        )
        records: list[NDArray[Any]] = []
        pending_scores: dict[int, Floats] = {}

        def solve_folds(folds: range) -> None:
            batches = [build_problems(self.folds != fold) for fold in folds]
            problems = DualProblems.concatenate(batches)
            if is_warm:
                problems.start_from_solution(solved)
            solver.solve(formulation, problems)
            records.append(problems.records)
            scores = formulation.compute_scores(problems).reshape(len(folds), -1)
            pending_scores.update(zip(folds, scores, strict=True))

        def score_fold(fold: int, held_out: Indices) -> Floats | None:
            if fold not in pending_scores:
                if self.pool.monitor.is_deadline_exceeded:
                    return None
                solve_folds(range(fold, self.folds.max() + 1 if is_joint else fold + 1))
            scores = pending_scores.pop(fold)[variables]
            # Under a small C, one row more or less can move the intercept by far more than the
            # scores vary. So a fold's mean score on its training rows is made the full model's.
            is_trained = np.ones(len(scores), bool)
            is_trained[held_out] = False
            shifts = np.bincount(problem_indices, (full_scores - scores) * is_trained)
            shifts /= np.bincount(problem_indices, is_trained).clip(min=1)
            return scores[held_out] + shifts[problem_indices[held_out]]

        held_out_scores = full_scores.copy()
        if not predict_held_out(self.folds[rows], score_fold, held_out_scores):
            records.append(np.zeros_like(solved.records[:1]))
            records[-1]["status"] = Status.MAX_TIME
            records[-1]["gap"] = solved.records["gap"][0]
        is_scored = self.is_scored[rows]
        coef_rows = solved.coef_rows[variables][is_scored]
        self.scores[coef_rows, self.columns[rows[is_scored]]] = held_out_scores[is_scored]
        return records

    def fit_sigmoids(self) -> tuple[Floats, Floats]:
        """Return the model's `prob_a` and `prob_b`, once every batch has been added."""
        y, weights, _ = self.targets.take_rows(self.is_scored.nonzero()[0])
        groups = [self.columns[rows[self.is_scored[rows]]] for rows in self.training_set.groups]
        a, b = calibration.fit_model_sigmoids(self.scores, y, weights, groups, self.pool)
        return calibration.limit_slopes(a, b, self.max_slopes, self.prior_log_odds)


def _compute_slope_limits(
    scores: Floats,
    is_positive: NDArray[np.bool_],
    weights: Floats,
    problem_indices: Indices,
    problem_count: int,
) -> tuple[Floats, Floats]:
    """Return each problem's largest slope and its prior log odds, from its training scores."""

    def sum_by_problem(values: Floats | None) -> Any:
        return np.bincount(problem_indices, values, problem_count)

    counts = sum_by_problem(None).clip(min=1)  # both classes of a pair can be empty
    deviations = scores - (sum_by_problem(scores) / counts)[problem_indices]
    spreads = np.sqrt(sum_by_problem(deviations * deviations) / counts)
    weights = weights / weights.max(initial=0)
    positive = sum_by_problem(weights * is_positive).clip(min=1e-12)
    negative = sum_by_problem(weights * ~is_positive).clip(min=1e-12)
    return MAX_LOG_ODDS_PER_ROW * counts / spreads.clip(min=1e-100), np.log(positive / negative)
