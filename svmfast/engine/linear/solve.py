"""Chooses the solvers for one problem by its shape."""

from typing import Any

import numpy as np

from svmfast._core.runtime.monitor import Status
from svmfast.engine.data.matrices import Floats
from svmfast.engine.linear import newton
from svmfast.engine.linear.convergence import ConvergenceTracker
from svmfast.engine.linear.descent import descend
from svmfast.engine.linear.directions import MAX_UNKNOWNS
from svmfast.engine.linear.problem import Data, LinearOptions, loops

FEW_FEATURES = 64  # a factorisation then takes no longer than the Python around it
MIN_PASSES = 20  # descent seldom finishes in fewer
MAX_PASSES = 1000  # a problem that needs more is badly conditioned: conjugate gradients do better


def _newton_cost(data: Data, loss: Any) -> float:
    """Roughly what a second-order solve costs, in passes of coordinate descent over X."""
    unknowns = data.width * loss.n_outputs
    if unknowns > MAX_UNKNOWNS:
        return MAX_PASSES
    # BLAS does about 20 operations in the time that descent takes for one stored value.
    gram = data.row_length / (20 if data.is_dense else 2)
    factors = unknowns**3 / 12 / (data.n_rows * data.row_length * loss.n_outputs)
    return min((gram + factors) * (1 if loss.is_squared else 4), MAX_PASSES)


def solve(
    data: Data, loss: Any, settings: LinearOptions, start: Floats | None = None
) -> ConvergenceTracker:
    """Minimise the penalty plus `loss`, from the weights `start` and from `loss.duals`."""
    weights = np.zeros((loss.n_outputs, data.width)) if start is None else start
    record = ConvergenceTracker(data, loss, settings, weights)
    try:
        with np.errstate(all="ignore"):  # an overflow shows in the objective
            _run_solvers(data, loss, record)
    except loops.DeadlineExceeded:
        record.status = settings.monitor.stop_reason
    return record


def _run_solvers(data: Data, loss: Any, record: ConvergenceTracker) -> None:
    is_l1 = record.options.is_l1
    # Descent may spend what Newton would, so a wrong guess at most doubles the time.
    passes = _newton_cost(data, loss) if data.width > FEW_FEATURES and not is_l1 else 0
    if passes >= MIN_PASSES and descend(data, loss, record, passes):
        return
    minimize = newton.minimize_l1 if is_l1 else newton.minimize_l2
    if record.long_rows is not None:
        minimize(data, loss, record, record.long_rows.costs)
    # Long rows that contradict each other are no constraints, and need their true curvature.
    if record.status == Status.STALLED:
        minimize(data, loss, record, None)
