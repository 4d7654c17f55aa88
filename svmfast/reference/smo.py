"""Sequential minimal optimisation (SMO).

Every kernel SVM is one dual problem over signed coefficients ``a``::

    minimise a'Ka / 2 + linear'a,   lower <= a <= upper,   the sum of a over each group is fixed

Its gradient is ``Ka + linear``. The smallest move that keeps a sum fixed increases ``a[i]`` and
decreases ``a[j]`` of the same group by as much, which lowers the objective at the rate
``gradient[j] - gradient[i]``. SMO moves the pair with the greatest rate, the *maximal violating
pair*, over and over. That rate is the *gap*: when it is 0, the KKT conditions hold.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .inputs import Array

# Stands in for a curvature of zero (equal points) or less (an indefinite kernel).
SMALLEST_CURVATURE = 1e-12


@dataclass
class DualProblem:
    """The data of the problem above. The feasible `start` fixes the sum of each group."""

    linear: Array
    lower: Array
    upper: Array
    start: Array
    groups: list[Array]  # one mask over the variables for each sum constraint


@dataclass
class Solution:
    """The coefficients, and the Lagrange multiplier (`biases`) of each group's sum."""

    a: Array
    biases: list[float]
    objective: float
    gap: float
    n_steps: int


def solve(kernel_row: Callable[[int], Array], dual: DualProblem, tol: float) -> Solution:
    """Minimise until the gap is at most `tol`. ``kernel_row(i)`` is row i of K."""
    linear, lower, upper, groups = dual.linear, dual.lower, dual.upper, dual.groups
    a = dual.start.copy()
    gradient = linear + sum(a[i] * kernel_row(int(i)) for i in np.flatnonzero(a))
    n_steps = 0
    while True:
        can_up, can_down = a < upper, a > lower
        gap, i, j = max(
            violating_pair(gradient, can_up & group, can_down & group) for group in groups
        )
        if gap <= tol:
            break

        # Along the move the objective is a parabola: go to its bottom, or to the first bound.
        row_i, row_j = kernel_row(i), kernel_row(j)
        curvature = max(row_i[i] + row_j[j] - 2 * row_i[j], SMALLEST_CURVATURE)
        room_i, room_j = upper[i] - a[i], a[j] - lower[j]
        step = min(gap / curvature, room_i, room_j)
        a[i] = upper[i] if step == room_i else a[i] + step
        a[j] = lower[j] if step == room_j else a[j] - step
        gradient += step * (row_i - row_j)
        n_steps += 1

    biases = [bias(gradient, can_up & group, can_down & group) for group in groups]
    return Solution(a, biases, float(a @ (linear + gradient) / 2), max(gap, 0.0), n_steps)


def violating_pair(gradient: Array, can_up: Array, can_down: Array) -> tuple[float, int, int]:
    """Return the maximal violating pair: its gap, the variable to move up and the one down."""
    up, down = np.where(can_up, gradient, np.inf), np.where(can_down, gradient, -np.inf)
    i, j = int(up.argmin()), int(down.argmax())
    return float(down[j] - up[i]), i, j


def bias(gradient: Array, can_up: Array, can_down: Array) -> float:
    """Return minus the gradient that parts variables that can go up from the rest.

    Free variables can go both ways, so they lie on it. With none, any value between the two sets is
    optimal: take the middle, or the only end that the interval has.
    """
    free = can_up & can_down
    if free.any():
        return -float(gradient[free].mean())
    ends = np.array([gradient[can_up].min(initial=np.inf), gradient[can_down].max(initial=-np.inf)])
    ends = ends[np.isfinite(ends)]
    return -float(ends.mean()) if ends.size else 0.0


def fill(bounds: Array, total: float) -> Array:
    """Return values that sum to `total`, filling each to its bound in turn."""
    if total > bounds.sum() * (1 + 1e-12):  # the margin forgives the rounding of the sums
        raise ValueError("specified nu is infeasible")
    return np.clip(total - (np.cumsum(bounds) - bounds), 0, bounds)
