"""A dual problem's variables on a device, which ranks them and keeps their gradient."""

from math import inf

import numpy as np

from svmfast._core.smo.selection import BLOCK_TARGET_FRACTION, MIN_BLOCKS_FOR_RANDOMIZATION
from svmfast._core.smo.shrinking import MAX_ACTIVE_FRACTION, SHRINKING_MARGIN
from svmfast._core.smo.violators import VIOLATION_CAP
from svmfast.engine.backends.gpu.dataset import Tiling
from svmfast.engine.backends.gpu.libraries import Array, on_device
from svmfast.engine.data.matrices import Floats, Indices

# The host's work per move grows with the block's size, and the device's does not. So a block is
# large only if it can then hold every free variable, which solves an ill-conditioned problem in a
# few rounds.
MIN_BLOCK_SIZE = 1024
DEFAULT_BLOCK_SIZE = 2048
MAX_FREE_FOR_SMO = 3072
MAX_FREE_FOR_ACTIVE_SET = 6144  # the block's tile then takes 400 MB on the host

# A block is solved to BLOCK_TARGET_FRACTION of the store's target, or else to this fraction of its
# gap. On 12,000 to 30,000 rows, reduction factors of 0.03 to 0.35 changed the moves by under 10%.
GAP_REDUCTION_FACTOR = 0.1

# As in `violators.pyx`, the worst violators are close together, so few of them can move at once.
# The ranking is randomised after a block in which under MIN_MOVED_FRACTION of the variables moved,
# if the problem is larger than MIN_BLOCKS_FOR_RANDOMIZATION such blocks.
MIN_MOVED_FRACTION = 0.4
# A randomised ranking caps violations at VIOLATION_CAP of the gap, and breaks the ties with noise
# of NOISE_FRACTION of the gap for each block's worth of variables.
NOISE_FRACTION = 0.002


class DeviceVariables:
    """A round calls `rank_variables`, `select_subproblem` and `apply_moves`.

    These transfer only the selected variables.

    `values` holds the coefficients, gradient, lower bounds and upper bounds, and `rows` each
    variable's row of X. The points stay packed if that takes at most `spare_bytes`.
    """

    def __init__(
        self,
        tiling: Tiling,
        rows: Indices,
        values: Floats,
        groups: list[slice],
        spare_bytes: int,
        may_shrink: bool,
    ) -> None:
        self.tiling = tiling
        self.device = device = tiling.device
        self.xp = xp = tiling.xp
        self.variable_count = len(rows)
        self.groups = [group for group in groups if group.start < group.stop]
        self.may_shrink = may_shrink
        self.was_last_round_block = False
        self.is_randomized = False
        self.rng = np.random.default_rng(0)
        self.previous_block = np.empty(0, np.intp)  # the most recently added variables come first
        # In a regression, two variables share each row.
        unique_rows, point_indices = np.unique(rows, return_inverse=True)
        packed_bytes = len(unique_rows) * (tiling.dataset.n_features + 2) * tiling.precision
        with device.activate():
            self.coef, self.gradient, self.lower, self.upper = map(device.copy_to_device, values)
            self.point_indices = device.copy_to_device(point_indices)
            self.all_indices = xp.arange(self.variable_count, dtype=xp.int64, device=device.handle)
            self.points = (
                list(tiling.pack_points(unique_rows))
                if packed_bytes <= spare_bytes
                else unique_rows
            )

    @on_device
    def rank_variables(self) -> tuple[float, int]:
        """Return the gap and the number of free variables."""
        xp = self.xp
        can_increase = self.coef < self.upper
        can_decrease = self.coef > self.lower
        self.is_free = can_increase & can_decrease
        # The objective's slope in each feasible direction; the steepest descent is the minimum.
        up = xp.where(can_increase, self.gradient, inf)
        down = xp.where(can_decrease, -self.gradient, inf)
        self.sides = [(slopes[group], group) for group in self.groups for slopes in (up, down)]
        reductions = [xp.min(slopes) for slopes, _ in self.sides]
        reductions.append(xp.sum(xp.astype(self.is_free, xp.float64)))
        *minima, free_count = self.device.copy_to_host(xp.stack(reductions))
        self.free_count = int(free_count)
        lowest = np.array(minima[::2])
        highest = -np.array(minima[1::2])
        midpoints = np.nan_to_num((lowest + highest) / 2, posinf=0, neginf=0)
        self.midpoints = np.outer(midpoints, [1, -1]).ravel().tolist()
        return float(np.max(highest - lowest, initial=0)), self.free_count

    @on_device
    def select_subproblem(
        self, gap: float, target_gap: float, uses_smo: bool
    ) -> tuple[Indices, Floats, float, bool]:
        """Return sorted variables, their gradient, their target gap, and whether they are a block.

        The host solves a block. Otherwise the variables are all that are still likely to move, and
        they form a shrunk problem on the device.
        """
        chosen = None
        if self.may_shrink and self.was_last_round_block and uses_smo:
            chosen = self._select_active_variables(gap)
        self.was_last_round_block = is_block = chosen is None
        if chosen is None:
            max_free = MAX_FREE_FOR_SMO if uses_smo else MAX_FREE_FOR_ACTIVE_SET
            chosen = self._select_block(gap, max_free)
            if len(chosen) < self.variable_count:
                target_gap = BLOCK_TARGET_FRACTION * target_gap
                if uses_smo:
                    target_gap = max(target_gap, GAP_REDUCTION_FACTOR * gap)
        self.chosen = self.device.copy_to_device(chosen)
        gradient = self.device.copy_to_host(self.xp.take(self.gradient, self.chosen))
        return chosen, gradient, target_gap, is_block

    def _compute_violations(self) -> list[Array]:
        """Return, for each of `sides`, how far each slope is below the group's midpoint."""
        return [
            midpoint - slopes
            for midpoint, (slopes, _) in zip(self.midpoints, self.sides, strict=True)
        ]

    def _select_active_variables(self, gap: float) -> Indices | None:
        """Return the variables that shrinking keeps, or None if there are none or too many."""
        xp = self.xp
        masks = [violations >= -SHRINKING_MARGIN * gap for violations in self._compute_violations()]
        is_active = xp.concat([up | down for up, down in zip(masks[::2], masks[1::2], strict=True)])
        active = xp.nonzero(is_active)[0]
        if 0 < active.shape[0] < MAX_ACTIVE_FRACTION * self.variable_count:
            return self.device.copy_to_host(active)
        return None

    def _select_block(self, gap: float, max_free: int) -> Indices:
        """Return the free variables, or the newest of them, and each side's worst violators."""
        xp = self.xp
        device = self.device
        holds_all_free = self.free_count <= max_free
        block_size = DEFAULT_BLOCK_SIZE
        if holds_all_free:
            block_size = max(MIN_BLOCK_SIZE, self.free_count + MIN_BLOCK_SIZE // 2)
        if self.variable_count <= block_size + MIN_BLOCK_SIZE // 2:
            return np.arange(self.variable_count)
        if holds_all_free:
            kept = device.copy_to_host(xp.nonzero(self.is_free)[0])
            is_kept = self.is_free
        else:
            is_free = xp.take(self.is_free, device.copy_to_device(self.previous_block))
            kept = self.previous_block[device.copy_to_host(is_free)][: block_size // 2]
            sorted_kept = np.append(np.sort(kept), self.variable_count)  # never empty
            is_kept = self._locate_variables(device.copy_to_device(sorted_kept))[0]
        count_per_side = (block_size - len(kept)) // len(self.sides)
        selected = []
        for violations, (slopes, group) in zip(self._compute_violations(), self.sides, strict=True):
            if self.is_randomized:
                noise = xp.astype(self.all_indices[group], xp.float64) * self.rng.uniform(0.2, 0.8)
                amplitude = NOISE_FRACTION * gap * self.variable_count / (2 * count_per_side)
                noise = amplitude * (noise - xp.floor(noise))
                cap = VIOLATION_CAP * gap
                violations = xp.where(violations > cap, cap + noise, violations)
            order = xp.argsort(xp.where(is_kept[group], inf, -violations))
            # Including the maximal violating pair guarantees progress.
            worst = xp.reshape(xp.argmin(slopes), (1,))
            count = min(count_per_side, order.shape[0])
            selected.append(group.start + xp.concat([worst, order[:count]]))
        added = self.rng.permutation(np.setdiff1d(device.copy_to_host(xp.concat(selected)), kept))
        self.previous_block = np.append(added, kept)
        return np.sort(self.previous_block)

    def _locate_variables(self, subset: Array) -> tuple[Array, Array]:
        """Return whether each variable is in the sorted `subset`, and its index there.

        This replaces a scatter operation, which the array API standard lacks.
        """
        indices = self.xp.searchsorted(subset, self.all_indices) % subset.shape[0]
        return self.xp.take(subset, indices) == self.all_indices, indices

    @on_device
    def apply_moves(self, coef: Floats, rows: Indices, changes: Floats) -> bool:
        """Store the chosen variables' `coef`, and update the gradient for `changes` at `rows`.

        Return False, with the gradient unchanged, if the deadline is exceeded.
        """
        xp = self.xp
        is_chosen, indices = self._locate_variables(self.chosen)
        new_coef = xp.take(self.device.copy_to_device(coef), indices)
        self.coef = xp.where(is_chosen, new_coef, self.coef)
        self.is_randomized = (
            len(rows) < MIN_MOVED_FRACTION * len(coef)
            and MIN_BLOCKS_FOR_RANDOMIZATION * len(coef) < self.variable_count
        )
        totals = self.tiling.compute_expansion(self.points, rows, changes, False)
        if totals is None:
            return False
        self.gradient += xp.take(totals, self.point_indices)
        return True

    @on_device
    def download_gradient(self) -> Floats:
        """Return the whole gradient on the host."""
        return self.device.copy_to_host(self.gradient)
