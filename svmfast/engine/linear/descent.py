"""Dual coordinate descent: the cheapest steps, and the first choice for wide data."""

from typing import Any

import numpy as np

from svmfast.engine.linear.convergence import ConvergenceTracker
from svmfast.engine.linear.problem import Data, loops

ROUND_PASSES = 10  # work between two selections, in passes over X; a selection costs under one
ROUND_GAIN = 0.03  # a round cuts the gap to this share before it looks for rows it left out


def descend(data: Data, loss: Any, record: ConvergenceTracker, max_passes: float) -> bool:
    """Improve `loss.duals`; return False if `max_passes` over X were not enough to finish."""
    settings, weights = record.options, data.design.combine(loss.duals)
    descent = loops.DualDescent(
        data.design, loss, data.row_squares, weights, settings.seed, settings.monitor
    )
    while True:
        square = float(np.vdot(weights, weights))
        totals = descent.select(square == 0)
        if totals is None:  # no time is left to judge the last round, which seldom does harm
            record.weights, record.gap, record.objective = weights, np.inf, np.inf
            return record.should_stop()
        record.add_l2_point(weights, totals, weights)
        gap = totals[2] if record.long_rows is None else record.gap
        if record.should_stop():
            return True
        if descent.visits + record.n_iter * data.n_rows >= max_passes * data.n_rows:
            return False
        # The sweeps' estimate can fall short of the gap, so always ask for real progress.
        target = max(
            ROUND_GAIN * min(gap, square or gap), min(record.compute_gap_tolerance(), gap / 3)
        )
        descent.descend(target, ROUND_PASSES * data.n_rows)
        record.n_iter += 1
