"""Grows a basis on ever larger samples of the rows, and then solves every problem on all."""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from math import ceil, isinf
from typing import Any

import numpy as np

from svmfast._core.runtime.monitor import Status
from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast.engine.backends.base import Backend, MapPartitions
from svmfast.engine.budget import selection
from svmfast.engine.budget.objective import (
    Certificate,
    RestrictedObjective,
    factor_basis,
)
from svmfast.engine.budget.partition import (
    Basis,
    DataPartition,
    RowMetadata,
    create_uncentered_dataset,
)
from svmfast.engine.budget.problems import Solution, describe_rows, pose
from svmfast.engine.data.matrices import Floats, Indices, take_rows, to_dense
from svmfast.engine.data.targets import WeightedTargets
from svmfast.engine.dual.model_builder import KernelFitResult, take_support_vectors
from svmfast.engine.dual.plan import SolverPlan
from svmfast.engine.formulations import Formulation
from svmfast.engine.held_out import predict_held_out
from svmfast.engine.kernel.formulas import Kernel
from svmfast.engine.linear import problem as linear
from svmfast.engine.linear.newton import minimize_smoothed
from svmfast.engine.options import Budget, SmoOptions
from svmfast.engine.prediction import calibration
from svmfast.engine.prediction.model import KernelModel
from svmfast.engine.runtime.blas import serial_blas
from svmfast.engine.runtime.diagnostics import describe_restricted_stop, require_meaningful_model
from svmfast.engine.runtime.resources import require_memory

ROUNDS = 8  # of choosing rows
CANDIDATES, LEAST_CANDIDATES = 8, 256  # for each row that a round adds, and in all
ROUND_STEPS = 3  # of Newton's method, before a round chooses
ROUND_SMOOTHING = 2.0  # times the mean miss; at half of it, the steps and the choices were worse
# A round's sample has this many rows for each of the basis: more while they are cheap.
SAMPLE_ROWS, SAMPLE_RANGE = (20, 100), (10_000, 50_000)
GROWTH = 6  # from one sample to the next, once the basis is chosen
MATRICES = 20  # of the budget's square, held at once; and 4 for each thread
ATTEMPTS = 5  # at a problem that a worker loses


class ProblemLostError(RuntimeError):
    """A worker no longer has the open problem."""


def check_budget(formulation: Formulation, budget: Budget, groups: list[Indices]) -> None:
    """Raise ValueError if the budget cannot apply to this formulation and these classes."""
    class_count = sum(len(rows) > 0 for rows in groups)
    if budget.max_support < class_count:
        raise ValueError(
            f"max_support={budget.max_support} is too small for {class_count} classes: each needs "
            "a support vector"
        )
    if isinf(formulation.C):
        raise ValueError("max_support needs a finite C: few rows can seldom make a hard margin")


def train_restricted(
    X: Any,
    targets: WeightedTargets,
    groups: list[Indices],
    formulation: Formulation,
    kernel: Kernel,
    options: SmoOptions,
    backend: Backend,
    plan: SolverPlan,
    pool: ThreadPool,
) -> KernelFitResult:
    """Fit a model under `options.budget`. Of a warm start, only the support is used."""
    assert options.budget
    size, seed = options.budget
    require_memory(8.0 * size**2 * (MATRICES + 4 * pool.n_threads), f"max_support={size}")
    folds = np.empty(0, np.intp)
    if options.probability_seed is not None:
        folds = calibration.assign_calibration_folds(
            X, targets.y, targets.weights, options.probability_seed
        )
    with serial_blas(pool.n_threads), np.errstate(all="ignore"):
        rows = describe_rows(targets, groups, folds, seed)
        kernel, map_partitions = backend.build_partitions(X, kernel, rows, plan, pool)
        trainer = _Trainer(formulation, X, rows, groups, kernel, map_partitions, options, pool)
        if options.initial_coef is not None:
            was_support = np.any(options.initial_coef, axis=0)
            if np.count_nonzero(was_support) <= size:
                trainer.ids = (was_support & (rows.probabilities > 0)).nonzero()[0]
        with suppress(linear.loops.DeadlineExceeded):
            trainer.grow_basis()
            trainer.solve_all()
        sigmoids = trainer.calibrate() if len(folds) else ()
        return trainer.fit(options, *sigmoids)


class _Trainer:
    def __init__(
        self,
        formulation: Formulation,
        X: Any,
        rows: RowMetadata,
        groups: list[Indices],
        kernel: Kernel,
        map_partitions: MapPartitions,
        options: SmoOptions,
        pool: ThreadPool,
    ) -> None:
        assert options.budget
        self.X = X
        self.y = rows.targets.y
        self.rows = rows
        self.groups = groups
        self.kernel = kernel
        self.map_partitions = map_partitions
        self.pool = pool
        self.monitor = pool.monitor
        self.size, self.seed = options.budget
        self.kind = formulation.model_kind
        self.solutions = pose(formulation, rows.targets, groups)
        self.roots: tuple[Floats, Floats] | None = None
        self.statuses: list[int] = []  # of the calibration folds
        self.ids = np.empty(0, np.intp)
        max_iter = options.max_iter if options.max_iter >= 0 else sys.maxsize
        self.settings = linear.LinearOptions(options.tol, max_iter, self.seed, pool.monitor)

    def _sample_size(self, n_chosen: int) -> float:
        size = max(np.clip(SAMPLE_ROWS[1] * n_chosen, *SAMPLE_RANGE), SAMPLE_ROWS[0] * n_chosen)
        return float(size) if size < len(self.y) else np.inf

    def _unsolved(self) -> Iterator[Solution]:
        """The problems that have anything to solve, until the fit must stop."""
        for solution in self.solutions:
            if self.monitor.should_stop(self.monitor.gap, self.monitor.n_iter):
                return
            if solution.baseline_objective:
                yield solution

    def _fetch(self, ids: Indices) -> None:
        """Make these rows those that `_open` draws on. The basis comes first."""
        kernel, pool = self.kernel, self.pool
        if kernel.name == "precomputed":
            self.known, gram = Basis(ids, None), to_dense(self.X[np.ix_(ids, ids)]).astype(float)
        else:
            X = take_rows(self.X, ids)
            self.known = Basis(ids, None if kernel.is_user_supplied else X)
            dataset = create_uncentered_dataset(X, kernel, pool)
            gram = dataset.compute_gram_matrix(np.arange(len(ids)), pool)
        self.gram, self.roots = gram, None

    def _open(self, solution: Solution, is_whole: bool, **sample: Any) -> RestrictedObjective:
        """The problem's objective on a sample, at its solution so far."""
        places = solution.owns(self.y, self.ids)
        if self.roots is None or len(self.groups) > 2:
            self.roots = factor_basis(self.gram[np.ix_(places, places)])
        weights = np.append(solution.coef @ self.roots[0][: len(solution.coef)], solution.bias)
        record = Certificate(self.settings, weights, len(self.y), solution.baseline_objective)
        seed = (self.seed, len(self.ids), solution.problem.task[0], solution.problem.task[1] + 1)
        problem, basis = (
            solution.problem._replace(seed=seed, **sample),
            self.known.take_rows(places),
        )
        objective = RestrictedObjective(
            self.map_partitions, problem, basis, self.roots, record, is_whole
        )
        if is_whole or not solution.smoothing:
            wide = max(ROUND_SMOOTHING * objective.mean_miss, objective.gentle_smoothing())
            solution.smoothing = wide or 1.0
        objective.recentre(weights, solution.smoothing, True)
        return objective

    def grow_basis(self) -> None:
        """Choose the rows, some at a time. The candidates are drawn by the last round's duals."""
        sampling_keys, filled = self.rows.sampling_keys, [rows for rows in self.groups if len(rows)]
        n_drawn = self._n_candidates(self.size / ROUNDS)
        drawn = np.argpartition(sampling_keys, min(n_drawn, len(sampling_keys) - 1))[:n_drawn]
        drawn = np.append(
            [rows[sampling_keys[rows].argmin()] for rows in filled],
            drawn[sampling_keys[drawn] < np.inf],
        )
        for n_rounds in range(ROUNDS, 0, -1):
            count = max(
                ceil((self.size - len(self.ids)) / n_rounds), len(filled) * (not len(self.ids))
            )
            drawn = drawn[np.sort(np.unique(drawn, return_index=True)[1])]
            candidates = drawn[~np.isin(drawn, self.ids)][: self._n_candidates(count) + len(filled)]
            if not (count and len(candidates)):
                return
            self._fetch(np.append(self.ids, candidates))
            gains, draws = np.zeros(len(candidates)), []
            for solution in self._unsolved():
                draws.append(_retried(partial(self._weigh, solution, candidates, count, gains)))
            if self.monitor.stop_reason or not draws:
                return
            if not len(self.ids) and len(filled) > 1:  # so that every pair has rows
                order = np.argsort(-gains, kind="stable")
                gains[order[np.unique(self.y[candidates[order]], return_index=True)[1]]] = np.inf
            best = np.argsort(-gains, kind="stable")[:count]
            self.ids = np.append(self.ids, candidates[best[gains[best] > 0]])
            turns = np.concatenate([np.arange(len(ids)) for ids in draws])
            drawn = np.concatenate(draws)[turns.argsort(kind="stable")]

    def _n_candidates(self, count: float) -> int:
        return max(ceil(CANDIDATES * count), LEAST_CANDIDATES)

    def _weigh(self, solution: Solution, candidates: Indices, count: int, gains: Floats) -> Indices:
        """Improve the solution, add its gains from the candidates, and draw rows for the next."""
        n_chosen = len(self.ids)
        objective = self._open(solution, True, sample_size=self._sample_size(n_chosen + count))
        weights = objective.record.weights
        for _ in range(ROUND_STEPS):
            direction = objective.direction(gradient := objective.gradient(weights))
            if (derivative := float(gradient @ direction)) < 0:
                weights += objective.advance(direction, derivative) * direction
        _keep(solution, objective)
        found = np.hstack(
            self.map_partitions(
                DataPartition.draw_candidates, self._n_candidates(count) + n_chosen + count
            )
        )
        if len(own := solution.owns(self.y, candidates)):
            places, others = solution.owns(self.y, self.ids), n_chosen + own
            count = min(count, ceil(2 * count * len(own) / len(candidates)))
            gains[own] += selection.gains(
                objective, weights, self.known.take_rows(others), self.gram[np.ix_(places, others)],
                self.gram[np.ix_(others, others)], count,
            )  # fmt: skip
        return found[1, found[0].argsort()].astype(np.intp)

    def solve_all(self) -> None:
        """Solve each problem on ever larger samples, and last on all rows."""
        self._fetch(self.ids if len(self.ids) else np.zeros(1, np.intp))
        sizes, size = [np.inf], len(self.y) / GROWTH
        while 2 * size > self._sample_size(len(self.ids)):
            sizes, size = [size, *sizes], size / GROWTH
        for solution in self._unsolved():
            for size in sizes:
                if not self.monitor.stop_reason:
                    _retried(partial(self._solve, solution, size))
            self.monitor.problems_done += 1

    def _solve(self, solution: Solution, size: float) -> None:
        objective = self._open(solution, False, sample_size=size)
        record = objective.record
        try:
            last = _minimize(objective)
            solution.smoothing = min(max(objective.sufficient_smoothing(), last), 4 * last)
        except linear.loops.DeadlineExceeded:
            record.status = self.monitor.stop_reason
        finally:
            _keep(solution, objective)
        if isinf(size):
            solution.objective, solution.gap = record.objective, record.relative_gap
            solution.n_iter, solution.status = record.n_iter, record.status

    def calibrate(self) -> tuple[Floats, Floats]:
        """Fit the sigmoids on a sample of the rows."""
        rows, size = self.rows, self._sample_size(len(self.ids))
        sample = (rows.sampling_keys < size).nonzero()[0]
        folds = rows.folds[sample]
        coef_row_count = max(len(self.groups) - 1, rows.targets.output_count)

        def score_fold(fold: int, held_out: Indices) -> Floats:
            fold_scores = np.zeros((len(held_out), coef_row_count))
            with suppress(linear.loops.DeadlineExceeded):
                for solution in self._unsolved():
                    ids, values = _retried(partial(self._score_fold, solution, size, fold))
                    ids = ids.astype(np.intp)
                    indices = sample[held_out].searchsorted(ids)
                    fold_scores[indices, solution.lines(self.y, ids)] = values
                    self.monitor.problems_done += fold != calibration.NEVER_HELD_OUT
            return fold_scores

        scores = np.zeros((len(sample), coef_row_count))
        predict_held_out(folds, score_fold, scores)
        if len(unsplit := (folds == calibration.NEVER_HELD_OUT).nonzero()[0]):
            scores[unsplit] = score_fold(calibration.NEVER_HELD_OUT, unsplit)
        weights = rows.compute_sample_weights(sample, size) * (folds != calibration.UNSCORED)
        self.statuses.append(self.monitor.stop_reason)
        y = self.y[sample]
        groups = [(y == label).nonzero()[0] for label in range(len(self.groups)) if y.ndim == 1]
        groups = groups or [np.arange(len(sample))]
        return calibration.fit_model_sigmoids(scores.T, y, weights, groups, self.pool)

    def _score_fold(self, solution: Solution, size: float, fold: int) -> Floats:
        objective = self._open(solution, False, sample_size=size, held_out=fold)
        if fold != calibration.NEVER_HELD_OUT:
            _minimize(objective)
            self.statuses.append(objective.record.status)
        return np.hstack(
            self.map_partitions(DataPartition.score_held_out, objective.record.weights)
        )

    def fit(self, options: SmoOptions, *sigmoids: Floats) -> KernelFitResult:
        """Collect the solutions."""
        solutions, ids, n_groups = self.solutions, self.ids, len(self.groups)
        coef = np.zeros((max(n_groups - 1, self.rows.targets.output_count), len(ids)))
        for solution in solutions:
            places = solution.owns(self.y, ids)[: len(solution.coef)]
            coef[solution.lines(self.y, ids[places]), places] = solution.coef
        classes = self.y[ids] if n_groups > 1 else np.zeros(len(ids), np.intp)
        order = np.lexsort((ids, classes))
        order = order[np.count_nonzero(coef, axis=0)[order] > 0]
        model = KernelModel(
            self.kind,
            self.kernel,
            ids[order].astype(np.int32 if len(self.y) < 2**31 else np.int64),
            take_support_vectors(self.X, ids[order], self.kernel, self.pool),
            np.bincount(classes[order], minlength=n_groups).astype(np.int32),
            coef.take(order, axis=1),
            np.array([solution.bias + solution.problem.offset for solution in solutions]),
            *sigmoids,
        )
        n_iter, gap, objective, squared_norm = (
            np.array([getattr(solution, name) for solution in solutions])
            for name in ("n_iter", "gap", "objective", "squared_norm")
        )
        stopped = self.monitor.stop_reason or Status.MAX_TIME
        statuses = [stopped if each.status is None else each.status for each in solutions]
        status = int(max(statuses + self.statuses))
        if status == Status.STALLED and not self.kernel.is_user_supplied:
            require_meaningful_model(
                gap.max(), create_uncentered_dataset(self.known.X, self.kernel, self.pool), options
            )
        return KernelFitResult(
            model, n_iter, np.full(len(gap), np.nan), -objective, 2 / np.sqrt(squared_norm),
            np.ones(len(gap)), status, describe_restricted_stop(status, gap.max(), options), gap,
        )  # fmt: skip


def _minimize(objective: RestrictedObjective) -> float:
    record = objective.record
    return minimize_smoothed(objective, record, record.weights.copy(), objective.smoothing, False)


def _keep(solution: Solution, objective: RestrictedObjective) -> None:
    weights = objective.record.weights
    solution.coef, solution.bias = weights[:-1] @ objective.inverse_root, weights[-1]
    solution.squared_norm = float(weights[:-1] @ weights[:-1])


def _retried[Result](work: Callable[[], Result]) -> Result:
    for _ in range(ATTEMPTS - 1):
        with suppress(ProblemLostError):
            return work()
    return work()
