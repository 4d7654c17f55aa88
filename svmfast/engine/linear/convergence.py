"""The best point found for one problem, its duality gap, and the stopping test."""

from functools import cached_property
from typing import Any

import numpy as np

from svmfast._core.runtime.monitor import Status
from svmfast.engine.data.matrices import Floats
from svmfast.engine.linear.huge_values import LongRows, cancel_column
from svmfast.engine.linear.problem import OVERFLOW, Data, LinearOptions

type Totals = tuple[float, float, float]
"""The result of `Loss.totals`: the loss, the capped loss, and the rows' part of the gap."""

# A gap below this fraction of the terms that it is computed from is only rounding error.
NEGLIGIBLE_RELATIVE_GAP = 1e-12


def _compute_half_squared_norm(values: Floats) -> float:
    return float(np.vdot(values, values)) / 2


class BestPoint:
    """The best weights so far and the best lower bound, which need not come from one step.

    `gap` is absolute. It is stored separately from `objective`, in whose rounding error one huge
    target would hide it, and is compared with `scale`: the objective with each row's loss capped.
    """

    baseline_objective: float
    """The minimum objective when all weights are zero."""
    may_stagnate = True
    """Whether steps can decrease the objective by too little ever to converge."""

    def __init__(self, options: LinearOptions, weights: Floats, relative_error: float) -> None:
        self.options = options
        self.weights = weights
        self.relative_error = relative_error
        self.objective = self.gap = np.inf
        self.bound = self.scale = self.gain = 0.0
        self.n_iter = 0
        self.status: int = Status.STALLED

    @property
    def relative_gap(self) -> float:
        """An upper bound on the objective's excess over its minimum, as a fraction of `scale`."""
        return self.gap / max(self.scale, self.gap) if 0 < self.gap < np.inf else min(self.gap, 1)

    def compute_gap_tolerance(self) -> float:
        """Return the absolute gap at which the problem counts as solved.

        At a tiny C, weights of zero are within `tol` of the minimum and yet predict nothing. So the
        gap must also be small relative to `gain`, the decrease from `baseline_objective`, if any.
        """
        target_gap = self.options.tol**0.5 * self.gain
        negligible_gap = self.compute_negligible_gap(target_gap)
        return min(self.options.tol * self.scale, max(target_gap, negligible_gap))

    def compute_negligible_gap(self, target_gap: float) -> float:
        """Return the gap that is accepted as zero even if `target_gap` is smaller."""
        raise NotImplementedError

    def add_point(
        self,
        weights: Floats,
        penalty: float,
        total_loss: float,
        capped_loss: float,
        gap: float | None,
    ) -> None:
        """Update the lower bound, and keep `weights` if their gap is the smallest so far.

        If `gap` is None, it is computed from the best lower bound.
        """
        relative_error = self.relative_error
        objective = penalty + total_loss
        if gap is None:
            gap = objective - self.bound
        if not gap + min(objective, self.objective) < np.inf:
            raise ValueError(OVERFLOW)
        self.bound = max(self.bound, objective * (1 - relative_error) - gap)
        gap = max(min(gap, objective * (1 + relative_error) - self.bound), 0.0)
        self.gap = max(min(self.gap, self.objective * (1 + relative_error) - self.bound), 0.0)
        if gap <= self.gap:
            self.weights = weights.copy()
            self.objective = objective
            self.gap = gap
            self.scale = penalty + capped_loss
            # Near the minimum, the gain is at least the L2 penalty, which rounding cannot hide.
            gain = self.baseline_objective * (1 - 2 * relative_error) - objective
            self.gain = max(gain, 0.0 if self.options.is_l1 else penalty)

    def should_stop(self) -> bool:
        """Return whether to stop, and if so set `status` to the reason."""
        options = self.options
        is_stop_requested = options.monitor.should_stop(self.relative_gap, self.n_iter)
        if self.n_iter >= options.max_iter:
            self.status = Status.MAX_ITER
        elif self.gap <= self.compute_gap_tolerance():
            self.status = Status.OPTIMAL
        elif is_stop_requested:
            self.status = options.monitor.stop_reason
        else:
            return False
        return True


class ConvergenceTracker(BestPoint):
    """The best point of a linear model's problem, with corrections for huge feature values."""

    def __init__(self, data: Data, loss: Any, options: LinearOptions, weights: Floats) -> None:
        super().__init__(options, weights, data.rounding)
        self.data = data
        self.loss = loss

    @cached_property
    def long_rows(self) -> LongRows | None:
        return LongRows.find(self.data, self.loss)

    @cached_property
    def baseline_objective(self) -> float:  # type: ignore[override]
        return self.loss.totals(np.zeros(self.loss.duals.shape), self.data.pool)[0]

    @property
    def may_stagnate(self) -> bool:  # type: ignore[override]
        return self.long_rows is not None

    def compute_negligible_gap(self, target_gap: float) -> float:
        rounding_error_bound = NEGLIGIBLE_RELATIVE_GAP * self.scale
        if target_gap < self.gap <= rounding_error_bound and not self.options.is_l1:
            term_scale = np.square(self.loss.duals).sum(axis=1) @ self.data.row_squares
            return min(rounding_error_bound, NEGLIGIBLE_RELATIVE_GAP * term_scale)
        return rounding_error_bound

    def add_l2_point(self, weights: Floats, totals: Totals, dual_weights: Floats) -> float:
        """Add a point of an L2 problem. `dual_weights` are the weights of `loss.duals`.

        Return the part of the gap that is due to the distance of `weights` from `dual_weights`.
        """
        shrunk = cancel_column(self.data, self.loss, dual_weights)
        distances = []
        for point, (total_loss, capped_loss, row_gap) in self._list_candidates(weights, totals):
            distance = (
                0.0 if point is dual_weights else _compute_half_squared_norm(point - dual_weights)
            )
            if shrunk is not None:
                shrunk_distance = _compute_half_squared_norm(
                    np.abs(point - shrunk.weights) + shrunk.errors
                )
                distance = min(distance, shrunk_distance + 2 * shrunk.share * total_loss)
            self._add_candidate(point, total_loss, capped_loss, distance + row_gap)
            distances.append(distance)
        return distances[0]

    def add_point_with_bound(self, weights: Floats, totals: Totals, bound: float = 0.0) -> None:
        """Add a point, and `bound` as a lower bound on the minimum objective."""
        self.bound = max(self.bound, bound)
        for point, (total_loss, capped_loss, _) in self._list_candidates(weights, totals):
            self._add_candidate(point, total_loss, capped_loss, None)

    def _list_candidates(self, weights: Floats, totals: Totals) -> list[tuple[Floats, Totals]]:
        """Return `weights`, or their variants for `long_rows`, each with its totals."""
        if self.long_rows is None:
            return [(weights, totals)]
        points = self.long_rows.points(weights)
        return [(point, self.loss.totals(scores, self.data.pool)) for point, scores in points]

    def _add_candidate(
        self, weights: Floats, total_loss: float, capped_loss: float, gap: float | None
    ) -> None:
        penalty = (
            np.abs(weights).sum() if self.options.is_l1 else _compute_half_squared_norm(weights)
        )
        self.add_point(weights, penalty, total_loss, capped_loss, gap)
