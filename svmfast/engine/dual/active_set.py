"""A primal active-set method for a dense block of a dual problem, from any feasible start.

A round adds a batch of violators to the face of free variables, then takes Newton steps on the
face. Each step ends at the face's minimum, or at a bound whose variable then leaves the face. The
Cholesky factor is updated, so a step costs the square of the face's size, whatever C is.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.blas import dsyrk, dtrsm

from svmfast._core.runtime import simd
from svmfast._core.runtime.monitor import Monitor
from svmfast._core.smo.block_solvers import find_group_extremes
from svmfast._core.smo.stopping import MAX_ROUNDING_TO_TOL_RATIO
from svmfast.engine.data.matrices import Floats, Indices, all_finite
from svmfast.engine.runtime.blas import factor_with_ridge

_loops = simd.load("smo.newton_loops")

EPSILON = float(np.finfo(float).eps)
# Ridges are relative to the diagonal. The smallest just exceeds a singular block's rounding error.
MIN_RIDGE = 1e-14
# Rounding error never needs a larger ridge than this, so a block that does is indefinite.
MAX_SEMIDEFINITE_RIDGE = 1e-9
# An indefinite block's group offset, relative to its largest entry. It masks negative curvature
# in the directions that the equality constraints forbid anyway.
INDEFINITE_OFFSET_FACTOR = 1e3
# Violators added per round in each direction: a round's overhead equals about 30 small steps.
MIN_BATCH_SIZE = 16
# The batch size relative to the face's size. Of a larger batch, most variables leave again.
BATCH_FRACTION = 0.125
# Initially free variables added per round, which takes a third of the time of adding all at once.
INITIAL_BATCH_SIZE = 256
# Variables factored between two checks of the monitor, which keeps the interval under 0.1 s.
# On a face of over FULL_PANEL_FACE_SIZE variables, the panel shrinks with the square of the size.
MAX_PANEL_SIZE = 512
FULL_PANEL_FACE_SIZE = 3000
# Rounds without a smaller gap, in which the objective's decrease or the gap is only rounding error.
MAX_STALLED_ROUNDS = 8
# Rounds without a smaller gap, while rounding error exceeds MAX_ROUNDING_TO_TOL_RATIO times tol.
MAX_UNRESOLVABLE_ROUNDS = 100
# A safety limit: solves of whole problems take fewer rounds than they have variables.
MAX_ROUNDS_PER_VARIABLE = 10


@dataclass(frozen=True)
class ActiveSetResult:
    """A feasible point whose objective is at most the initial one, and its gap on the block."""

    coef: Floats
    is_unbounded: bool
    pivot_count: int
    gap: float


def compute_gap_and_residuals(
    gradient: Floats, coef: Floats, lower: Floats, upper: Floats, groups: Sequence[slice]
) -> tuple[float, Floats]:
    """Return the KKT gap, and for each variable its group's multiplier minus its gradient."""
    gap = 0.0
    residuals = np.zeros(len(coef))
    is_free = (lower < coef) & (coef < upper)
    for group in groups:
        lowest, highest = find_group_extremes(gradient, coef, lower, upper, group)
        if lowest == np.inf or highest == -np.inf:
            continue
        gap = max(gap, highest - lowest)
        free_gradients = gradient[group][is_free[group]]
        multiplier = free_gradients.mean() if len(free_gradients) else (lowest + highest) / 2
        residuals[group] = multiplier - gradient[group]
    return gap, residuals


class _Face:
    """The variables that may move, and the upper Cholesky factor of their block.

    A ridge makes a singular or indefinite block positive definite. It shortens the steps, but does
    not move the optimum. `group_offset` is added to the entries within each group, which has no
    effect on steps that keep the groups' sums.

    `member_groups` has the group of each of `members`, or a negative value for a member that has
    left the face but still has a row in `factor`.
    """

    def __init__(self, tile: Floats, groups: Sequence[slice], monitor: Monitor) -> None:
        self.tile = tile
        self.monitor = monitor
        self.group_count = len(groups)
        self.variable_groups = np.zeros(len(tile), np.intp)
        for group_index, group in enumerate(groups):
            self.variable_groups[group] = group_index
        diagonal = np.abs(tile.diagonal())
        positive = np.sort(diagonal[diagonal > 0])
        self.typical_diagonal = positive[len(positive) // 10] if len(positive) else 1.0
        self.group_offset = self.typical_diagonal
        self.ridge_scales = diagonal + self.group_offset
        self.ridge = MIN_RIDGE
        # The factor changes size in every round. Reusing two buffers avoids page faults.
        self.buffers = [np.empty(tile.size), np.empty(tile.size)]
        self.clear_members()

    def clear_members(self) -> None:
        self.members = np.empty(0, np.intp)
        self.member_groups = np.empty(0, np.intp)
        self.factor = np.empty((0, 0))

    def add_variables(self, variables: Indices) -> bool:
        """Extend the factor, raising the ridge as needed. Return False if the ridge overflows."""
        while len(variables):
            self.monitor.check()
            panel_size = int(MAX_PANEL_SIZE / max(1, len(self.members) / FULL_PANEL_FACE_SIZE) ** 2)
            if self._extend_factor(variables[:panel_size]):
                variables = variables[panel_size:]
                continue
            variables = np.concatenate([self.members, variables])
            self.clear_members()
            self.ridge *= 10
            if self.ridge > MAX_SEMIDEFINITE_RIDGE and self.group_offset == self.typical_diagonal:
                largest_entry = max(self.tile.max(), -self.tile.min())
                self.group_offset = INDEFINITE_OFFSET_FACTOR * largest_entry
            if not np.isfinite(self.ridge * self.ridge_scales.max()):
                return False
        return True

    def _gather_block(self, rows: Indices, columns: Indices) -> Floats:
        block = np.empty((len(rows), len(columns)))
        _loops.gather(self.tile, rows, columns, block)
        if self.group_count == 1:
            block += self.group_offset
        else:
            same_group_mask = self.variable_groups[rows, None] == self.variable_groups[columns]
            block += self.group_offset * same_group_mask
        return block

    def _resize_factor(self, size: int) -> None:
        """Copy the factor to a square of `size` in the other buffer, without removed members."""
        remaining = np.flatnonzero(self.member_groups >= 0)
        self.buffers.reverse()
        factor = self.buffers[0][: size * size].reshape(size, size)
        _loops.gather(self.factor, remaining, remaining, factor, True)
        self.factor = factor
        self.members = self.members[remaining]
        self.member_groups = self.member_groups[remaining]

    def _compact_factor(self) -> None:
        size = np.count_nonzero(self.member_groups >= 0)
        if size < len(self.member_groups):
            self._resize_factor(int(size))

    def _extend_factor(self, variables: Indices) -> bool:
        """Append `variables` to the factor. Return False if the block is not positive definite."""
        self._compact_factor()
        old_size = len(self.members)
        # LAPACK receives the transposes, so the upper factor here is its lower factor.
        corner = self._gather_block(variables, variables).T
        border = self._gather_block(self.members, variables).T
        if old_size:
            border = dtrsm(1, self.factor.T, border, side=1, lower=1, trans_a=1, overwrite_b=1)
            corner = dsyrk(-1, border, 1, corner, lower=1, overwrite_c=1)
        corner_factor = factor_with_ridge(corner, [self.ridge], self.ridge_scales[variables])
        if corner_factor is None:
            return False
        self._resize_factor(old_size + len(variables))
        self.factor[:old_size, old_size:] = border.T
        self.factor[old_size:, old_size:] = corner_factor.T
        self.members = np.concatenate([self.members, variables])
        self.member_groups = self.variable_groups[self.members]
        return True

    def compute_right_hand_sides(self, residuals: Floats) -> Floats:
        """Return the members' residuals and each group's indicator, after forward substitution."""
        indicators = self.member_groups == np.arange(self.group_count)[:, None]
        right_hand_sides = np.vstack([residuals[self.members], indicators])
        _loops.forward(self.factor, right_hand_sides, self.member_groups)
        return right_hand_sides


class _ActiveSetSolver:
    """The current point and its face. No accepted move increases the objective."""

    def __init__(
        self,
        tile: Floats,
        gradient: Floats,
        coef: Floats,
        lower: Floats,
        upper: Floats,
        groups: Sequence[slice],
        monitor: Monitor,
    ) -> None:
        self.tile = tile
        self.lower = lower
        self.upper = upper
        self.groups = groups
        self.monitor = monitor
        self.face = _Face(tile, groups, monitor)
        self.norms = np.sqrt(np.abs(tile.diagonal()))  # of the samples in feature space
        self.initial_coef = coef
        self.initial_gradient = gradient
        self.pivot_count = 0
        self.is_stopped = False
        self.is_pending = (coef > lower) & (coef < upper)  # initially free, and not yet added
        self._set_point(coef.copy(), gradient)

    def _set_point(self, coef: Floats, gradient: Floats) -> None:
        self.coef = coef
        self.gradient = gradient
        self.gap, self.residuals = compute_gap_and_residuals(
            gradient, coef, self.lower, self.upper, self.groups
        )

    def _compute_violations(self) -> Floats:
        """Return each variable's |residual|, or 0 if a bound blocks its direction of descent."""
        movable_mask = np.where(self.residuals > 0, self.coef < self.upper, self.coef > self.lower)
        return movable_mask * np.abs(self.residuals)

    def is_within_rounding_error(self) -> bool:
        """Return whether the gradient's rounding error could explain every violation."""
        coef_scale = self.norms @ (np.abs(self.coef) + np.abs(self.initial_coef))
        error_bounds = 2 * EPSILON * coef_scale * (self.norms + self.norms.mean())
        return bool((self._compute_violations() <= error_bounds).all())

    def is_tolerance_unresolvable(self, tol: float) -> bool:
        """Return whether a typical gradient's rounding error is far above `tol`.

        The verifier's error bound cannot decide this, because it was computed before this solve
        increased the coefficients.
        """
        coef_scale = np.linalg.norm(self.norms * self.coef)
        rounding_error = EPSILON * coef_scale * np.sqrt(self.face.typical_diagonal)
        return bool(rounding_error > MAX_ROUNDING_TO_TOL_RATIO * tol)

    def _select_entering_variables(self, tol: float) -> Indices:
        """Return free variables outside the face, then violators, with the likely leavers last."""
        face = self.face
        coef = self.coef
        is_outside = np.ones(len(coef), bool)
        is_outside[face.members[face.member_groups >= 0]] = False
        slacks = np.minimum(coef - self.lower, self.upper - coef)
        free = np.flatnonzero(is_outside & (slacks > 0))
        free = free[np.argsort(-slacks[free], kind="stable")]
        self.is_pending[free[self.is_pending[free]][:INITIAL_BATCH_SIZE]] = False
        self.is_pending &= slacks > 0
        if self.is_pending.any():
            return free[~self.is_pending[free]]
        batch_size = max(MIN_BATCH_SIZE, int(BATCH_FRACTION * np.count_nonzero(slacks)))
        violators = self._select_violators(is_outside & (slacks == 0), batch_size, tol)
        return np.concatenate([free, violators])

    def _select_violators(
        self, is_candidate: NDArray[np.bool_], batch_size: int, tol: float
    ) -> Indices:
        """Return up to `batch_size` of the worst candidates in each group and direction."""
        residuals = self.residuals
        violations = self._compute_violations()
        selected = []
        for group_index in range(len(self.groups)):
            is_in_group = is_candidate & (self.face.variable_groups == group_index)
            up = np.flatnonzero(is_in_group & (self.coef < self.upper))
            down = np.flatnonzero(is_in_group & (self.coef > self.lower))
            up = up[np.argsort(-residuals[up], kind="stable")[:batch_size]]
            down = down[np.argsort(residuals[down], kind="stable")[:batch_size]]
            # With the group's sum fixed, a variable can increase only if another decreases, so
            # both variables of every violating pair are selected.
            max_pairs = min(len(up), len(down))
            pair_count = (residuals[up[:max_pairs]] > residuals[down[:max_pairs]] + tol).sum()
            for side in (up, down):
                selected.append(side[: max(pair_count, (violations[side] > tol / 4).sum())])
        violators = np.concatenate(selected)
        return violators[np.argsort(-violations[violators], kind="stable")]

    def _minimize_on_face(self) -> tuple[Floats, Floats]:
        """Return the point that Newton steps on the face reach, and the last of those steps."""
        face = self.face
        members = face.members
        coef, lower, upper = self.coef[members], self.lower[members], self.upper[members]
        right_hand_sides = face.compute_right_hand_sides(self.residuals)
        step = np.empty(len(members))
        while len(members) and not self.is_stopped:
            self.pivot_count += 1
            _loops.direction(face.factor, right_hand_sides, face.member_groups, step)
            step_length, blocking_index = _loops.move(coef, step, lower, upper, 1.0)
            if blocking_index < 0:
                break
            right_hand_sides[0] *= 1 - step_length
            _loops.remove(face.factor, right_hand_sides, face.member_groups, blocking_index)
            self.is_stopped = self.monitor.should_stop(self.gap, self.monitor.n_iter)
        trial_coef = self.coef.copy()
        trial_coef[members] = coef
        last_step = np.zeros(len(self.coef))
        last_step[members] = step
        return trial_coef, last_step

    def run_round(self, tol: float) -> float:
        """Run one round. Return a move's decrease of the objective over its rounding error."""
        face = self.face
        self.is_stopped = self.monitor.should_stop(self.gap, self.monitor.n_iter)
        if face.ridge > MAX_SEMIDEFINITE_RIDGE:  # a smaller face may be convex
            face.ridge /= 100
            face.clear_members()
        if self.is_stopped or not face.add_variables(self._select_entering_variables(tol)):
            return 0.0
        trial_coef, step = self._minimize_on_face()
        initial_slope = self.residuals @ step
        decrease = self._try_point(trial_coef)
        if not decrease:  # rounding error spoiled the steps, or the vertex is degenerate
            face.clear_members()
        elif self.gap > tol and self.residuals @ step > 0.1 * initial_slope:
            # The ridge shortened the step, so the objective still decreases along it.
            decrease = max(decrease, self._try_point(self._search_line(step)))
        if self.gap > tol and decrease <= 1:
            decrease = self._try_point(self._search_line(self._compute_smo_direction()))
        return decrease

    def _compute_smo_direction(self) -> Floats:
        """Return the maximal violating pair's direction: a descent even at a degenerate vertex."""
        up = np.where(self.coef < self.upper, self.gradient, np.inf)
        down = np.where(self.coef > self.lower, self.gradient, -np.inf)
        step = np.zeros(len(up))
        nonempty_groups = [group for group in self.groups if len(step[group])]
        worst_group = max(nonempty_groups, key=lambda group: down[group].max() - up[group].min())
        step[worst_group][[up[worst_group].argmin(), down[worst_group].argmax()]] = 1, -1
        return step

    def _search_line(self, step: Floats) -> Floats:
        """Return the minimum along `step`, or a distant point if the curvature is negligible."""
        min_curvature = EPSILON * (self.face.ridge_scales @ step**2)
        curvature = max(step @ _loops.product(self.tile, step), min_curvature)
        step_length = self.residuals @ step / curvature
        trial_coef = self.coef.copy()
        if 0 < step_length < np.inf:
            _loops.move(trial_coef, step, self.lower, self.upper, step_length)
        return trial_coef

    def _try_point(self, trial_coef: Floats) -> float:
        """Move to `trial_coef` if that decreases the objective.

        Return the decrease divided by its rounding error, or 0 if the point is rejected.
        """
        step = trial_coef - self.coef
        gradient = self.initial_gradient + _loops.product(self.tile, trial_coef - self.initial_coef)
        decrease = step @ (self.residuals + (self.gradient - gradient) / 2)
        if not (0 < decrease < np.inf):
            return 0.0
        self._set_point(trial_coef, gradient)
        error_scales = self.norms * np.linalg.norm(self.norms * trial_coef) + np.abs(gradient)
        return float(decrease / (EPSILON * np.abs(step) @ error_scales))

    def is_unbounded(self) -> bool:
        """Return whether the net move so far is a feasible descent ray of negligible curvature."""
        ray = self.coef - self.initial_coef
        ray[np.isfinite(np.where(ray > 0, self.upper, self.lower))] = 0
        ray_norm = np.abs(ray).sum()
        if not ray_norm or any(abs(ray[group].sum()) > 1e-9 * ray_norm for group in self.groups):
            return False
        curvature = ray @ _loops.product(self.tile, ray)
        rounding_error_bound = 16 * EPSILON * np.square(self.norms * ray).sum()
        return bool(self.initial_gradient @ ray < 0 and curvature <= rounding_error_bound)


def minimize_block(
    tile: Floats,
    gradient: Floats,
    coef: Floats,
    lower: Floats,
    upper: Floats,
    groups: Sequence[slice],
    tol: float,
    monitor: Monitor,
) -> ActiveSetResult:
    """Minimise the objective from the feasible point `coef`, where its gradient is `gradient`.

    `tile` is the symmetric kernel block. `groups` partition the variables, and each keeps its sum.
    Stop when the gap is within `tol`, rounding error prevents progress, the objective is found to
    be unbounded, or `monitor` requests a stop. No argument is modified.
    """
    has_infinite_bound = not (all_finite(lower) and all_finite(upper))
    with np.errstate(all="ignore"):  # a step that overflows is rejected
        solver = _ActiveSetSolver(tile, gradient, coef, lower, upper, groups, monitor)
        is_unbounded = False
        best_gap = solver.gap
        # Rounds without a smaller gap, counted by their cause.
        no_decrease_rounds = 0
        rounding_error_rounds = 0
        unresolvable_rounds = 0
        for _ in range(MAX_ROUNDS_PER_VARIABLE * (len(coef) + MAX_STALLED_ROUNDS)):
            is_stalled = (
                max(no_decrease_rounds, rounding_error_rounds) >= MAX_STALLED_ROUNDS
                or unresolvable_rounds >= MAX_UNRESOLVABLE_ROUNDS
            )
            if not solver.gap > tol or is_unbounded or solver.is_stopped or is_stalled:
                break
            has_decreased = solver.run_round(tol) > 1
            if solver.gap < best_gap or solver.is_pending.any():
                no_decrease_rounds = 0
                best_gap = min(best_gap, solver.gap)
            else:
                no_decrease_rounds = 0 if has_decreased else no_decrease_rounds + 1
                if solver.is_within_rounding_error():
                    rounding_error_rounds += 1
                if solver.is_tolerance_unresolvable(tol):
                    unresolvable_rounds += 1
            is_unbounded = has_infinite_bound and solver.gap > tol and solver.is_unbounded()
    return ActiveSetResult(solver.coef, is_unbounded, solver.pivot_count, solver.gap)
