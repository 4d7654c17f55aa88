"""A primal-dual interior-point method for a linear kernel on few features.

It minimises ``a'Ka/2 + linear'a`` over ``lower <= a <= upper``, with each group's sum fixed. The
weights ``w = X'a`` and one multiplier per group are separate unknowns, so that a Newton step
solves one small system. The number of steps hardly depends on C or on the columns' scales.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.linalg.lapack import dpotrs

from svmfast._core.runtime import simd
from svmfast._core.runtime.monitor import Monitor
from svmfast.engine.data.matrices import Floats, Matrix, to_dense
from svmfast.engine.runtime.blas import factor_with_ridge

_loops = simd.load("smo.newton_loops")

BLOCK_ENTRIES = 2**16  # a block of X and its scaled copy fit in a 1 MB cache
MIN_BLOCK_ROWS = 512  # with fewer rows, updating the d x d result dominates the BLAS call
MAX_CACHED_ENTRIES = 2**22  # up to 32 MB of converted blocks are kept between passes
MAX_ITERATIONS = 200  # 10 to 60 are usual
FRACTION_TO_BOUNDARY = 0.995  # a step covers at most this fraction of the distance to a bound
MAX_STALLED_ITERATIONS = 12  # after this many without a smaller gap, rounding error dominates
# At a mean complementarity of this fraction of tol, the active bounds can be identified.
COMPLEMENTARITY_TO_TOL_RATIO = 1e-5


class _CentredMatrix:
    """X minus its column means. Iteration yields row slices and their transposed float64 blocks."""

    def __init__(self, X: Matrix, monitor: Monitor) -> None:
        self.X = X
        self.monitor = monitor
        self.row_count, self.feature_count = X.shape
        block_rows = max(BLOCK_ENTRIES // self.feature_count, MIN_BLOCK_ROWS)
        self.row_slices = [
            slice(start, min(start + block_rows, self.row_count))
            for start in range(0, self.row_count, block_rows)
        ]
        self.centre = np.zeros(self.feature_count)
        self.cached_blocks: list[Floats] = []
        if self.row_count * self.feature_count <= MAX_CACHED_ENTRIES:
            self.cached_blocks = [
                np.ascontiguousarray(self._read_block(rows)) for rows in self.row_slices
            ]
        self.centre = self.compute_weights(np.ones(self.row_count)) / self.row_count
        for block in self.cached_blocks:
            block -= self.centre[:, None]

    def _read_block(self, rows: slice) -> Floats:
        return (to_dense(self.X[rows]) - self.centre).T

    def __iter__(self) -> Iterator[tuple[slice, Floats]]:
        for index, rows in enumerate(self.row_slices):
            self.monitor.check()
            yield rows, self.cached_blocks[index] if self.cached_blocks else self._read_block(rows)

    def sum_by_row(self, values: Floats) -> Floats:
        """Return the sum of `values` over each row's one or two variables."""
        if len(values) == self.row_count:
            return values
        return values[: self.row_count] + values[self.row_count :]

    def compute_weights(self, coef: Floats) -> Floats:
        """Return the sum of the centred rows, each multiplied by its variables' `coef`."""
        row_coef = self.sum_by_row(coef)
        weights = np.zeros(self.feature_count)
        for rows, block in self:
            weights += block @ row_coef[rows]
        return weights

    def subtract_scores(self, values: Floats, weights: Floats) -> Floats:
        """Subtract each row's product with `weights` from its variables' `values`, in place."""
        values_by_row = values.reshape(-1, self.row_count)
        for rows, block in self:
            values_by_row[:, rows] -= weights @ block
        return values


class _NewtonSystem:
    """The linear system of a step. `primal` holds the weights, then the groups' multipliers."""

    def __init__(
        self, matrix: _CentredMatrix, groups: Sequence[slice], totals: Sequence[float]
    ) -> None:
        self.matrix = matrix
        self.groups = groups
        self.totals = np.array(totals, float)
        self.scratch = np.empty_like(next(iter(matrix))[1])  # reused, to avoid page faults

    def _subtract_scores(self, values: Floats, primal: Floats) -> Floats:
        feature_count = self.matrix.feature_count
        for group, multiplier in zip(self.groups, primal[feature_count:], strict=True):
            values[group] -= multiplier
        return self.matrix.subtract_scores(values, primal[:feature_count])

    def compute_factor(self, inverse_curvatures: Floats) -> bool:
        """Compute the system's Cholesky factor. Return False if that fails in float64."""
        matrix = self.matrix
        feature_count = matrix.feature_count
        system = np.eye(feature_count + len(self.groups))
        row_weights = matrix.sum_by_row(inverse_curvatures)
        group_weights = [row_weights]
        if len(self.groups) > 1:
            is_first = np.arange(len(inverse_curvatures)) < self.groups[0].stop
            group_weights = [
                matrix.sum_by_row(inverse_curvatures * mask) for mask in (is_first, ~is_first)
            ]
        row_scales = np.sqrt(row_weights)
        for rows, block in matrix:
            scaled = np.multiply(block, row_scales[rows], out=self.scratch[:, : block.shape[1]])
            system[:feature_count, :feature_count] += scaled @ scaled.T
            for index, weights in enumerate(group_weights, feature_count):
                system[index, :feature_count] += block @ weights[rows]
        for index, weights in enumerate(group_weights, feature_count):
            system[index, index] = weights.sum() or 1
        self.inverse_curvatures = inverse_curvatures
        # The identity can be lost in the other term's rounding error. A relative ridge replaces it.
        self.factor = factor_with_ridge(system, (1e-15, 1e-13, 1e-10))
        return self.factor is not None

    def solve_step(
        self, right_hand_side: Floats, coef: Floats, primal: Floats
    ) -> tuple[Floats, Floats]:
        """Overwrite `right_hand_side` with the step of `coef`.

        Return the steps of `primal` and of the negative gradient.
        """
        feature_count = self.matrix.feature_count
        trial_coef = self.inverse_curvatures * right_hand_side
        trial_coef += coef
        sum_residuals = [trial_coef[group].sum() for group in self.groups] - self.totals
        weight_residuals = self.matrix.compute_weights(trial_coef) - primal[:feature_count]
        residuals = np.concatenate([weight_residuals, sum_residuals])
        primal_step = dpotrs(self.factor, residuals, lower=True)[0]
        gradient_step = trial_coef  # reuses the array
        gradient_step[:] = 0
        right_hand_side += self._subtract_scores(gradient_step, primal_step)
        right_hand_side *= self.inverse_curvatures
        return primal_step, gradient_step


class _Iterate:
    """A point strictly inside the bounds, which follows the central path to the optimum.

    `negative_gradient` has each group's multiplier subtracted. The rows of `state` are the slacks
    of the lower and upper bounds, then those bounds' multipliers.
    """

    def __init__(
        self, system: _NewtonSystem, negative_gradient: Floats, lower: Floats, upper: Floats
    ) -> None:
        variable_count = len(negative_gradient)
        self.system = system
        self.negative_gradient = negative_gradient
        self.state = np.empty((4, variable_count))
        slacks, multipliers = self.state[:2], self.state[2:]
        slacks[:] = (upper - lower) / 2
        for group, total in zip(system.groups, system.totals, strict=True):
            # `position` is 0 at the lower bounds and 2 at the upper bounds.
            half_range = slacks[0, group].sum()
            position = np.clip((total - lower[group].sum()) / half_range, 0, 2) if half_range else 0
            if min(position, 2 - position) < 1e-13:  # to rounding error, there is no interior
                position = round(position)
            slacks[:, group] *= [[position], [2 - position]]
        self.coef = np.where(slacks[1] > 0, lower + slacks[0], upper)
        self.primal = np.zeros(system.matrix.feature_count + len(system.groups))
        self.inverse_curvatures = np.empty(variable_count)
        self.target_multipliers = np.empty((2, variable_count))
        is_fixed = slacks.min(axis=0) <= 0
        self.bound_count = 2 * int(variable_count - is_fixed.sum())
        margin = np.median(np.abs(negative_gradient)) or np.abs(negative_gradient).mean() or 1.0
        multipliers[0] = np.maximum(-negative_gradient, 0) + margin
        multipliers[1] = np.maximum(negative_gradient, 0) + margin
        slacks[:, is_fixed] = 1
        multipliers[:, is_fixed] = 0

    def compute_complementarity(self) -> float:
        return float(np.vdot(self.state[:2], self.state[2:]))

    def compute_inverse_curvatures(self) -> Floats:
        """Return the inverse of the barrier's curvature for each variable, in a reused array."""
        _loops.weigh(self.state, self.inverse_curvatures)
        return self.inverse_curvatures

    def compute_affine_step(self) -> Floats:
        """Return the Newton step towards zero complementarity, using the latest factor."""
        step = self.negative_gradient.copy()
        self.system.solve_step(step, self.coef, self.primal)
        return step

    def take_step(self) -> bool:
        """Take one predictor-corrector step. Return False if no step is possible."""
        state = self.state
        targets = self.target_multipliers
        gap = self.compute_complementarity()
        if not (gap > 0 and self.system.compute_factor(self.compute_inverse_curvatures())):
            return False
        step = self.compute_affine_step()
        step_length, second_order = _loops.predict(state, step, targets[0])
        gap_ratio = min(max(1 - step_length + step_length**2 * second_order / gap, 0), 1)
        _loops.correct(state, step, gap_ratio**3 * gap / self.bound_count, targets)
        np.subtract(targets[0], targets[1], out=step)
        step += self.negative_gradient
        primal_step, gradient_step = self.system.solve_step(step, self.coef, self.primal)
        if not np.isfinite(primal_step).all():
            return False
        step_length = _loops.advance(
            state, step, targets, FRACTION_TO_BOUNDARY, self.inverse_curvatures
        )
        for values, delta in (
            (self.coef, step),
            (self.primal, primal_step),
            (self.negative_gradient, gradient_step),
        ):
            delta *= step_length
            values += delta
        return True


def minimize_dual(
    X: Matrix,
    linear: Floats,
    lower: Floats,
    upper: Floats,
    groups: Sequence[slice],
    totals: Sequence[float],
    tol: float,
    monitor: Monitor,
) -> Floats:
    """Return coefficients within the bounds that nearly solve the dual with kernel ``X @ X.T``.

    There are n or 2n variables with finite bounds; variable v belongs to row ``v % n``. `groups`
    partition the variables, and `totals` are the groups' sums. The iteration stops once the active
    bounds can be identified.
    """
    matrix = _CentredMatrix(X, monitor)
    with np.errstate(all="ignore"):  # an overflow ends the iteration
        # With the sums fixed, centring adds only a linear term and a constant to the objective.
        negative_gradient = matrix.subtract_scores(-linear, sum(totals) * matrix.centre)
        iterate = _Iterate(_NewtonSystem(matrix, groups, totals), negative_gradient, lower, upper)
        target_gap = COMPLEMENTARITY_TO_TOL_RATIO * np.clip(tol, 1e-6, 1e-3)
        min_coef_norm = 1e-30 * np.abs(iterate.coef).sum()
        best_gap = np.inf
        best_iteration = 0
        for iteration in range(MAX_ITERATIONS):
            gap = iterate.compute_complementarity()
            coef_norm = np.abs(iterate.coef).sum() + min_coef_norm
            if gap < best_gap:
                best_gap = gap
                best_iteration = iteration
            if monitor.should_stop(gap / coef_norm if gap else 0, monitor.n_iter):
                break
            is_stalled = iteration - best_iteration == MAX_STALLED_ITERATIONS
            if gap <= target_gap * coef_norm or is_stalled or not iterate.take_step():
                break
        coef = _snap_to_bounds(iterate, lower, upper)
        for group, total in zip(groups, totals, strict=True):
            _restore_sum(coef[group], lower[group], upper[group], total)
        return coef


def _snap_to_bounds(iterate: _Iterate, lower: Floats, upper: Floats) -> Floats:
    """Set a variable to its bound if a Newton step would cover over half of its slack."""
    coef = iterate.coef
    inverse_curvatures = iterate.compute_inverse_curvatures()
    if iterate.system.compute_factor(inverse_curvatures):
        step = iterate.compute_affine_step()
        is_at_lower = step < -iterate.state[0] / 2
        is_at_upper = step > iterate.state[1] / 2
        del step
        coef[is_at_lower] = lower[is_at_lower]
        coef[is_at_upper] = upper[is_at_upper]
        inverse_curvatures[is_at_lower | is_at_upper] = 0
        if iterate.system.compute_factor(inverse_curvatures):  # the free variables compensate
            coef += np.nan_to_num(iterate.compute_affine_step(), copy=False, posinf=0, neginf=0)
    return np.clip(coef, lower, upper, out=coef)


def _restore_sum(coef: Floats, lower: Floats, upper: Floats, total: float) -> None:
    """Adjust the free variables in place so that `coef` sums to `total`, if their slacks allow."""
    slacks = np.minimum(coef - lower, upper - coef)
    residual = total - coef.sum()
    if slacks.sum() > abs(residual):
        coef += slacks * (residual / slacks.sum())
