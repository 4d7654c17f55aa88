"""What a fill value or a huge offset in X needs, so that rounding spoils no model and no gap."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from svmfast.engine.data.matrices import Floats, Indices
from svmfast.engine.linear.problem import Data, positive_median

LONG = 1e12  # times the median squared norm; shorter rows need no help
STIFFNESS = 1e3  # a long row's curvature over that of all the others, so that its dual is quick
DAMPING = 1e-6  # of the long rows' whole curvature
SMALL_SHRINK = 1e-3  # duals that must shrink by more are not near the optimum
SWEEPS = 12  # each gains 16 digits, of the 154 that a value with a finite square can have


@dataclass(frozen=True)
class LongRows:
    """Rows that are far longer than the rest. `costs` has every row's cost, lowered for these.

    The loss of such a row is in effect a constraint, and its dual is too small to be read from its
    score. So Newton's method gives it the curvature of a shorter row, and finds the dual as a
    multiplier. What is left of the violation is removed before a point is judged.
    """

    data: Data
    loss: Any
    rows: Indices
    costs: Floats

    @classmethod
    def find(cls, data: Data, loss: Any) -> LongRows | None:
        """None if the problem has no long row."""
        if data.longest_square / LONG <= data.row_squares.min():
            return None
        costs = loss.terms[:, 0]
        squares = np.where(costs > 0, data.row_squares, 0)
        median = positive_median(squares)
        if squares.max() <= LONG * median:
            return None
        limit = min(STIFFNESS * data.n_rows, LONG) * median
        lowered = costs * (limit / np.maximum(squares, limit))
        return cls(data, loss, np.flatnonzero(squares > limit), lowered)

    def damping(self) -> Floats:
        """A little curvature for each column, without which a step could fling the long rows."""
        costs = DAMPING * self.loss.terms[self.rows, 0]
        return self.data.design.column_sums(costs, self.rows, 2)

    def points(self, weights: Floats) -> Iterator[tuple[Floats, Floats]]:
        """Yield `weights`, then the nearest at which the long rows have no loss, with the scores.

        These rows' scores are the worst that their rounding allows.
        """
        design = self.data.design
        for n_sweeps in (0, SWEEPS):
            weights = design.arrange(weights).copy("K")
            worst = self.loss.satisfy(design, self.rows, weights, n_sweeps)
            scores = design.times(weights)
            scores[self.rows] = worst
            yield weights, scores


class ShrunkDuals(NamedTuple):
    """A feasible dual point, known only by its weights, give or take `errors`."""

    share: float
    weights: Floats
    errors: Floats


def cancel_column(data: Data, loss: Any, dual_weights: Floats) -> ShrunkDuals | None:
    """Shrink some duals by a tiny `share`, so that the largest column's weight is exactly zero.

    That weight is a sum of huge terms which should cancel, and no float64 duals make them. Real
    numbers do, and a bound needs only that they exist. None if there is no such column.
    """
    if data.longest_square <= LONG:
        return None
    rows = np.arange(data.n_rows)
    sizes = np.array([data.design.column_sums(np.abs(line), rows, 1) for line in loss.duals.T])
    column = sizes.sum(axis=0).argmax()
    own = sizes[sizes[:, column] > 0, column]
    if not len(own):
        return None
    # The terms with the sign of the sum make up at least half of its size.
    excess = np.abs(dual_weights[:, column]).sum() + data.rounding * own.sum()
    share = 2 * len(sizes) * excess / own.min()
    if not share < SMALL_SHRINK:
        return None
    weights, errors = dual_weights.copy(), share * sizes
    weights[:, column] = errors[:, column] = 0
    return ShrunkDuals(share, weights, errors)
