"""Newton's method on the weights, with a nearly exact line search.

A loss with a corner, or with a very sharp bend, is smoothed around the present duals, and smoothed
again and less as they improve. That is the augmented Lagrangian method.
"""

from typing import Any, Protocol

import numpy as np

from svmfast.engine.data.matrices import Floats
from svmfast.engine.linear.convergence import BestPoint, ConvergenceTracker
from svmfast.engine.linear.directions import RidgeDirections
from svmfast.engine.linear.huge_values import LONG, cancel_column
from svmfast.engine.linear.lasso import LassoDirections
from svmfast.engine.linear.problem import OVERFLOW, Data, loops

SQUARED_SCALE = 2.0  # the second derivative of a square
SHARPENING = 0.3  # each smoothing is this share of the last; much less costs more Newton steps
GENTLE_CURVATURE = 1e4  # the loss's mean over the penalty's, at which steps are still long
SLOW_STEPS = 10  # on one smoothing: a sign of a nearly hard margin, where steps are tiny
TALL = 20  # rows for each column, above which an L1 model is well posed from the start
STAGE_GAIN = 0.05  # an L1 step that promises under this share of the objective ends its stage
NEGLIGIBLE = 1e-15  # a gain of this share of the objective is lost in rounding
PROGRESS = 0.99  # where a bound can creep for ever, a gap must fall to this share
PATIENCE = 20  # negligible steps without a better gap, after which the solver gives up


class StallDetector:
    """Tells when rounding has taken over."""

    def __init__(self, record: BestPoint) -> None:
        self.record, self.least, self.n_idle = record, np.inf, 0
        self.progress = PROGRESS if record.may_stagnate else 1.0

    def is_over(self, is_stuck: bool) -> bool:
        if self.record.gap < self.progress * self.least:
            self.least, self.n_idle = self.record.gap, 0
        else:
            self.n_idle += is_stuck
        return self.record.should_stop() or self.n_idle > PATIENCE


def first_smoothing(data: Data, loss: Any, scores: Floats) -> float:
    """A width in units of score: the mean miss, for a loss that needs any."""
    if loss.is_squared:
        return 0.0
    return loss.totals(scores, data.pool)[1] / (loss.terms[:, 0].sum() or 1) or 1.0


def _try_wider_margins(
    loss: Any, weights: Floats, scores: Floats, record: ConvergenceTracker
) -> None:
    """At a huge C the slightest miss is costly, and slightly longer weights leave none."""
    stretch = 1 + record.options.tol / 4
    record.add_point_with_bound(stretch * weights, loss.totals(stretch * scores, record.data.pool))


class Objective(Protocol):
    """An L2 penalty plus a smoothed loss, at one point. Its rows may lie anywhere."""

    def judge(self, weights: Floats) -> tuple[Floats, float, float]:
        """Record the point. Return the gradient, and its and the rows' shares of the gap."""

    def recentre(self, weights: Floats, smoothing: float, forgets_duals: bool) -> Floats:
        """Smooth the loss around its duals, or around zero, and return the gradient."""

    def drift(self) -> float:
        """See `SmoothedLoss.drift`."""

    def sharpening(self) -> float:
        """The next smoothing, as a share of the last."""

    def gentle_smoothing(self) -> float:
        """A width under which the problem is far from a hard margin."""

    def direction(self, gradient: Floats) -> Floats:
        """Newton's."""

    def advance(self, direction: Floats, derivative: float) -> float:
        """Move to the minimum along a direction, and return the step."""


def minimize_smoothed(
    objective: Objective,
    record: BestPoint,
    weights: Floats,
    smoothing: float,
    may_restart: bool = True,
    is_lowered: bool = False,
) -> float:
    """Move `weights`, at which the loss is smoothed already. Return the last smoothing."""
    patience, is_stuck, n_steps = StallDetector(record), False, 0
    while True:
        gradient, gradient_gap, row_gap = objective.judge(weights)
        if patience.is_over(is_stuck):
            return smoothing
        record.n_iter, n_steps = record.n_iter + 1, n_steps + 1
        if may_restart and n_steps > SLOW_STEPS and smoothing < objective.gentle_smoothing():
            smoothing, may_restart, n_steps = objective.gentle_smoothing(), False, 0
            gradient = objective.recentre(weights, smoothing, True)
        elif (smoothing or is_lowered) and (is_stuck or gradient_gap <= objective.drift()):
            # When rounding holds the gradient up, a sharper loss would make that worse.
            smoothing *= (
                1 / SHARPENING if is_stuck and gradient_gap > row_gap else objective.sharpening()
            )
            gradient, n_steps = objective.recentre(weights, smoothing, False), 0
        direction = objective.direction(gradient)
        derivative = float(np.vdot(gradient, direction))
        is_stuck = not derivative < -NEGLIGIBLE * np.vdot(weights, weights)
        if derivative < 0:
            weights += objective.advance(direction, derivative) * direction


def _advance(data: Data, smoothed: Any, direction: Floats, *derivatives: float) -> float:
    growth = smoothed.aim(data.design.times(direction))
    step = loops.line_search(smoothed.growth_over, growth, *derivatives, data.pool.monitor)
    smoothed.move(step)
    return step


class _LinearObjective:
    def __init__(
        self, directions: RidgeDirections, record: ConvergenceTracker, weights: Floats
    ) -> None:
        self.directions, self.record, self.costs = directions, record, directions.costs
        self.data, self.loss = data, loss = directions.data, directions.loss
        self.smoothed = loops.SmoothedLoss(loss, data.design.times(weights), self.costs, data.pool)
        self.drift = self.smoothed.drift

    def judge(self, weights: Floats) -> tuple[Floats, float, float]:
        loss, record, scores = self.loss, self.record, self.smoothed.scores
        dual_weights = self.data.design.combine(loss.duals)
        totals = loss.totals(scores, self.data.pool)
        gradient_gap, row_gap = record.add_l2_point(weights, totals, dual_weights), totals[2]
        if gradient_gap < record.options.tol * record.bound < row_gap:
            _try_wider_margins(loss, weights, scores, record)
        return weights - dual_weights, gradient_gap, row_gap

    def smooth(self, smoothing: float) -> None:
        self.scale = 1 / (smoothing + self.loss.is_squared / SQUARED_SCALE)
        self.smoothed.recentre(smoothing)

    def recentre(self, weights: Floats, smoothing: float, forgets_duals: bool) -> Floats:
        if forgets_duals:
            self.loss.duals[:] = 0
        self.smooth(smoothing)
        return weights - self.data.design.combine(self.loss.duals)

    def sharpening(self) -> float:
        return SHARPENING

    def gentle_smoothing(self) -> float:
        data, costs = self.data, self.costs
        total = float(costs @ data.row_squares)
        if data.longest_square > LONG:  # one huge column makes no margin hard
            squares = data.design.column_sums(costs.copy(), np.arange(data.n_rows), 2)
            total = np.sort(squares)[:-1].sum()
        return total / data.width / GENTLE_CURVATURE

    def direction(self, gradient: Floats) -> Floats:
        return self.directions.find(gradient, self.smoothed.curved, self.scale)

    def advance(self, direction: Floats, derivative: float) -> float:
        curvature = float(np.vdot(direction, direction))
        return _advance(self.data, self.smoothed, direction, derivative, curvature)


def minimize_l2(data: Data, loss: Any, record: ConvergenceTracker, lowered: Floats | None) -> None:
    """Start from the record's weights, and from `loss.duals`. `lowered` is `LongRows.costs`."""
    weights, costs = record.weights.copy(), loss.terms[:, 0] if lowered is None else lowered
    directions = RidgeDirections(data, loss, costs, record.options.monitor)
    if lowered is None and record.long_rows is not None:
        directions.damping = record.long_rows.damping()
        weights[:] = loss.duals[:] = 0
    objective = _LinearObjective(directions, record, weights)
    smoothing = first_smoothing(data, loss, objective.smoothed.scores)
    if not directions.is_explicit:  # descent has failed, so the problem is known to be hard
        smoothing = max(smoothing, objective.gentle_smoothing())
    objective.smooth(smoothing)
    minimize_smoothed(
        objective, record, weights, smoothing, directions.is_explicit, lowered is not None
    )


def minimize_l1(data: Data, loss: Any, record: ConvergenceTracker, lowered: Floats | None) -> None:
    """As `minimize_l2`, for a squared hinge under the L1 penalty."""
    costs = loss.terms[:, 0] if lowered is None else lowered
    design, weights, patience = data.design, record.weights.copy(), StallDetector(record)
    directions = LassoDirections(data, costs, record.options.monitor)
    smoothed = loops.SmoothedLoss(loss, design.times(weights), costs, data.pool)
    smoothed.recentre(0.0)
    penalty, is_stuck = 1.0 if data.n_rows > TALL * data.width else np.inf, False
    while True:
        gradient = -design.combine(loss.duals)[0]
        totals = loss.totals(smoothed.scores, data.pool)
        total = totals[0]
        if lowered is not None:  # the dual problem's quadratic term is then not the loss
            total = np.sum(loss.duals[:, 0] ** 2 / loss.terms[:, 0], where=costs > 0) / 4
        # The duals are feasible once shrunk so that no entry of the gradient exceeds 1.
        steepest, earned = max(np.abs(gradient).max(), 1.0), np.abs(loss.duals).sum()
        if not steepest * steepest < np.inf:
            raise ValueError(OVERFLOW)
        bound = (earned - total / steepest) / steepest
        if shrunk := cancel_column(data, loss, -gradient[None]):
            steepest = max((np.abs(shrunk.weights) + shrunk.errors).max(), 1.0)
            bound = max(bound, (earned * (1 - shrunk.share) - total / steepest) / steepest)
        record.add_point_with_bound(weights, totals, bound)
        if patience.is_over(is_stuck):
            return
        record.n_iter += 1
        # A penalty that falls to 1 by stages keeps the models small and well posed.
        penalty = max(1.0, min(penalty, SHARPENING * steepest))
        model = gradient / penalty, smoothed.curved, SQUARED_SCALE / penalty
        direction = directions.find(weights[0], *model)[None]
        # The norm is convex, so its chord bounds it along the step.
        signs = np.sign(weights + direction)
        chord = np.vdot(signs, direction) + np.vdot(signs - np.sign(weights), weights)
        derivative = np.vdot(gradient, direction) + penalty * chord
        is_stuck = not derivative < -NEGLIGIBLE * record.objective
        if derivative < 0:
            weights += _advance(data, smoothed, direction, derivative, 0.0) * direction
        if lowered is not None and (is_stuck or -derivative <= smoothed.drift()):
            smoothed.recentre(0.0)
        # On wide data a few long columns keep `steepest` high well after a stage has done its work.
        if directions.gram is None and -derivative < STAGE_GAIN * total:
            penalty *= SHARPENING
