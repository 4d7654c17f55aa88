"""The objective over a basis, from the sums that the shares of the rows return."""

from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg.lapack import dpotrs, dtrtri

from svmfast.engine.backends.base import MapPartitions
from svmfast.engine.budget.partition import Basis, DataPartition, Problem
from svmfast.engine.budget.risk import Risk
from svmfast.engine.data.matrices import Floats
from svmfast.engine.linear.convergence import BestPoint
from svmfast.engine.linear.directions import factor_positive
from svmfast.engine.linear.newton import GENTLE_CURVATURE, PROGRESS, SHARPENING
from svmfast.engine.linear.problem import LinearOptions, loops
from svmfast.engine.runtime.blas import factor_with_ridge

EPSILON = 2.0**-52
RIDGES = (1e-13, 1e-11, 1e-9, 1e-7, 1e-5)  # for the basis's kernel matrix, up to float32's rounding
BIAS_DAMPING = 1e-9  # of the curvature if all rows were curved: with none curved, it has none
# A sample of the curved rows can miss a whole region, so each row of the basis counts as this
# share of a sampled one. Without, Covertype took twice the steps.
PRIOR_ROWS = 0.3
MEMORY = 8  # steps that correct a sampled Hessian, as in L-BFGS; without, three times the steps
# With this many curved rows for each unknown, the loss is as good as smooth. Smoothing it evenly
# then moves the solution less than following the duals does.
MANY_CURVED = 4
SETTLED = 0.1  # the loss is sharpened once a step promises this share of the rows' gap
CREEPING_STEPS = 200  # without progress, beyond two for each unknown
NEAR = 10  # times the allowance: a step that promises less may be followed by shrinking
SHRUNK_STEPS = 12  # at most, before the rows that were set aside are looked at


def factor_basis(gram: Floats) -> tuple[Floats, Floats]:
    """The lower Cholesky factor of the basis's kernel matrix, and its inverse."""
    if not gram.size:
        return gram, gram
    root = factor_with_ridge(gram, RIDGES, np.abs(gram.diagonal()) + (gram.diagonal() == 0))
    if root is None:
        raise ValueError(
            "max_support needs a positive semi-definite kernel, and this one is not, on these "
            "rows. Use another, such as 'rbf', or max_support=None."
        )
    root = np.tril(root)
    return root, dtrtri(root.T, lower=False)[0].T


class Certificate(BestPoint):
    """The best point of one problem. `baseline_objective` is the objective of the best constant."""

    def __init__(
        self, settings: LinearOptions, weights: Floats, n_rows: int, baseline_objective: float
    ) -> None:
        super().__init__(settings, weights, n_rows * 2.0**-52)
        self.baseline_objective, self.milestone = baseline_objective, (0, np.inf, np.inf)

    def should_stop(self) -> bool:
        """At a huge C, steps can be too short ever to arrive, although each is a descent."""
        n_iter, scale, gap = self.milestone
        if self.scale < PROGRESS * scale or self.gap < PROGRESS * gap:
            self.milestone = self.n_iter, self.scale, self.gap
        max_iter = n_iter + CREEPING_STEPS + 2 * len(self.weights)
        return super().should_stop() or self.n_iter > max_iter

    def compute_negligible_gap(self, target_gap: float) -> float:
        """On noisy rows a constant is often best, and then nothing is gained over it."""
        return self.options.tol**2 * self.scale


class RestrictedObjective:
    """An `Objective` whose last weight is the bias, and has no penalty. Call `recentre` first.

    While rows are being chosen, the Hessian `is_whole`, and no row is set aside.
    """

    def __init__(
        self,
        map_partitions: MapPartitions,
        problem: Problem,
        basis: Basis,
        roots: tuple[Floats, Floats],
        record: Certificate,
        is_whole: bool,
    ) -> None:
        self.map_partitions, self.record, self.is_whole = map_partitions, record, is_whole
        (self.root, self.inverse_root), self.is_sample = roots, problem.sample_size < np.inf
        found = map_partitions(
            DataPartition.open_problem, problem, basis, self.inverse_root, record.weights
        )
        losses, costs, sizes = zip(*found, strict=True)
        self.cost, self.max_value_scale = sum(costs), max(sizes)
        self.mean_miss = sum(losses) / (self.cost or 1)
        self.penalised = np.append(np.ones(len(self.root)), 0)
        self.score_error, self.cap = 0.0, problem.cap
        self.steps: deque[tuple[Floats, Floats]] = deque(maxlen=MEMORY)
        self.n_curved, self.n_shrunk_steps, self.decrement = np.inf, 0, np.inf

    def total(self, method: Callable[..., Any], *arguments: Any) -> Any:
        """Return the sum of `method` over the partitions."""
        first, *others = self.map_partitions(method, *arguments)
        return sum(others, first)

    def _adopt(self, sums: Floats) -> None:
        self.dual_sum, self.dual_size, *self.totals, self.n_curved = sums[:6].tolist()
        self.dual_weights = np.append(sums[6:], self.dual_sum)

    def gradient(self, weights: Floats) -> Floats:
        return self.penalised * weights - self.dual_weights

    def _gradient_gap(self, weights: Floats) -> float:
        """The duals are feasible once those of the heavier sign are shrunk until all sum to 0.

        This bound is far above what further steps can gain, so on a sample an estimate will do.
        """
        excess = abs(self.dual_sum)
        heavier, (loss, capped, _) = (self.dual_size + excess) / 2, self.totals
        lost = excess and excess / heavier * loss
        if heavier - capped / self.cap > excess:  # then rows with far targets can be left alone
            lost = min(lost, excess / (heavier - capped / self.cap) * capped)
        distance = np.linalg.norm(self.gradient(weights)[:-1]) + excess * self.max_value_scale
        gap = float(distance * distance / 2 + lost)
        return min(gap, self.decrement / SETTLED) if self.is_sample else gap

    def _needs_refresh(self, weights: Floats) -> bool:
        record = self.record
        if not self.n_shrunk_steps:  # the steps' rounding errors add up in the scores
            return self.score_error * self.cost > 0.01 * record.compute_gap_tolerance()
        return (
            self.n_shrunk_steps > SHRUNK_STEPS
            or record.n_iter >= record.options.max_iter
            or self.decrement <= self.drift()
            or self._gradient_gap(weights) + self.totals[2] <= record.compute_gap_tolerance()
        )

    def judge(self, weights: Floats) -> tuple[Floats, float, float]:
        record, before = self.record, self.dual_weights
        if self._needs_refresh(weights):
            self._adopt(self.total(Risk.refresh, weights))
            self.n_shrunk_steps, self.score_error = 0, 0.0
            if (before != self.dual_weights).any() and self.decrement < np.inf:
                gradient = self.gradient(weights)
                self.decrement = max(self.decrement, float(gradient @ self.solve(gradient)) / 2)
        gap, (loss, capped, row_gap) = self._gradient_gap(weights), self.totals
        if not self.n_shrunk_steps:
            record.add_point(
                weights, float(weights[:-1] @ weights[:-1]) / 2, loss, capped, gap + row_gap
            )
        return self.gradient(weights), min(gap, self.decrement), row_gap

    def recentre(self, weights: Floats, smoothing: float, forgets_duals: bool) -> Floats:
        self.smoothing, self.decrement = smoothing, np.inf
        self.steps.clear()
        forgets_duals |= self.n_curved > MANY_CURVED * len(weights)
        self._adopt(self.total(Risk.recentre, smoothing, forgets_duals))
        return self.gradient(weights)

    def drift(self) -> float:
        """Once the rows' share of the gap is small enough, the loss is sharpened no more."""
        row_gap = self.totals[2]
        return SETTLED * row_gap if row_gap > 0.8 * self.record.compute_gap_tolerance() else -1.0

    def sufficient_smoothing(self) -> float:
        """The rows' share of the gap falls as its square, and may take most of the allowance."""
        return (
            self.smoothing
            * (0.6 * self.record.compute_gap_tolerance() / (self.totals[2] or np.inf)) ** 0.5
        )

    def sharpening(self) -> float:
        if self.n_curved > MANY_CURVED * len(self.penalised):
            return min(max(self.sufficient_smoothing() / self.smoothing, SHARPENING), 0.9)
        return SHARPENING

    def gentle_smoothing(self) -> float:
        return self.cost * self.max_value_scale**2 / len(self.penalised) / GENTLE_CURVATURE

    def factor(self) -> bool:
        """Make `solve` use the present Hessian. Return whether it comes from a sample."""
        grams, thresholds = zip(*self.map_partitions(Risk.hessian, self.is_whole), strict=True)
        gram = sum(grams[1:], grams[0])
        if threshold := max(thresholds):
            rows = np.column_stack([self.root, np.ones(len(self.root))])
            gram = gram + PRIOR_ROWS * threshold * (rows.T @ rows)
        ridge = np.append(self.penalised[:-1], BIAS_DAMPING * self.cost / self.smoothing or 1)
        self.hessian_root = factor_positive(gram, 1 / self.smoothing, ridge)
        return bool(threshold)

    def solve(self, right: Floats) -> Floats:
        """The inverse of the Hessian, times a vector or a matrix."""
        return dpotrs(self.hessian_root.T, right)[0]

    def direction(self, gradient: Floats) -> Floats:
        steps, right, shares = list(self.steps) if self.factor() else [], -gradient, []
        for move, response in reversed(steps):
            shares.append(move @ right / (move @ response))
            right = right - shares[-1] * response
        direction = self.solve(right)
        for move, response in steps:
            direction += move * (shares.pop() - response @ direction / (move @ response))
        return direction

    def advance(self, direction: Floats, derivative: float) -> float:
        step: float = loops.line_search(
            lambda step: self.total(Risk.growth_over, step), self.total(Risk.aim, direction),
            derivative, direction[:-1] @ direction[:-1], self.record.options.monitor,
        )  # fmt: skip
        self.decrement = -derivative / 2
        # Far from the minimum, what is left of a shrunk problem may have none.
        may_shrink = (
            not self.is_whole and self.decrement < NEAR * self.record.compute_gap_tolerance()
        )
        before, sums = self.dual_weights, self.total(Risk.move, step, may_shrink)
        self._adopt(sums[:-2])
        self.n_shrunk_steps += bool(sums[-2]) + SHRUNK_STEPS * bool(sums[-1])
        move = step * direction
        coef_norm = np.linalg.norm(move[:-1] @ self.inverse_root)
        size = coef_norm * self.max_value_scale**2 + abs(move[-1])
        self.score_error += EPSILON * size
        response = self.penalised * move + before - self.dual_weights
        if move @ response > 0:
            self.steps.append((move, response))
        return step
