"""Newton directions under the L1 penalty: a lasso on the loss's quadratic model."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from svmfast._core.data.samples import Samples
from svmfast._core.runtime.monitor import Monitor
from svmfast.engine.data.matrices import Floats, Indices, Matrix, to_dense
from svmfast.engine.linear.curvature import Gram
from svmfast.engine.linear.directions import MAX_UNKNOWNS, conjugate_gradients, solve_positive
from svmfast.engine.linear.problem import Data, interval_loss, loops

FORCING = 0.03  # the model's violations are cut to this share
SWEEPS = 30  # about the cost of one factorisation at a few hundred columns
FINE = 1e-10  # a step this small beside the weights has lost most of its digits
ROUNDS = 10  # of sweeps; a rough minimum of the model is still a direction of descent
MAX_DROPS = 20  # factorisations in one round
UNBOUNDED = 1e100  # a bound on the weights that never binds; infinity would give 0 * inf
WIDE_SWEEPS = 15  # between two subspace steps; 5 to 15 did about equally well on text
SUBSPACE_STEPS = 3  # for one model, whose rough minimum will do
CG_STEPS = 40  # of conjugate gradients; more are wasted while the signs still change
MIN_ENTERING = 100  # columns that may join at once, until more than that are in use


class LassoDirections:
    """Finds directions for one problem. The loss's Hessian is `scale` times its `Gram` matrix."""

    def __init__(self, data: Data, costs: Floats, monitor: Monitor) -> None:
        self.data, self.costs, self.monitor = data, costs, monitor
        self.gram = Gram(data, self.costs) if data.width <= MAX_UNKNOWNS else None

    def find(self, w: Floats, gradient: Floats, curved: NDArray[np.bool_], scale: float) -> Floats:
        """`gradient` is the loss's alone. Only columns in use and the worst of the rest move."""
        is_used = w != 0
        violations = np.abs(gradient + np.sign(w)) - ~is_used
        entering = (~is_used & (violations > 0)).nonzero()[0]
        room = max(MIN_ENTERING, int(is_used.sum()))
        if len(entering) > room:
            entering = entering[np.argpartition(violations[entering], -room)[-room:]]
        is_used[entering] = True
        columns, direction = is_used.nonzero()[0], np.zeros_like(w)
        if not len(columns):
            return direction
        model = gradient[columns], w[columns], FORCING * violations[columns]
        if self.gram is None:
            rows = curved.nonzero()[0]
            lines = self.scaled_columns(rows, columns, np.sqrt(scale * self.costs[rows]))
            self.on_columns(lines, *model)
        else:
            lower = self.gram.at(curved)[columns][:, columns] * scale
            self.on_matrix(np.where(columns[:, None] > columns, lower, lower.T).copy(), *model)
        direction[columns] = model[1] - w[columns]
        if self.gram is not None and w.any() and (np.abs(direction) <= FINE * np.abs(w)).all():
            # A difference of weights is too coarse now, though the scores and duals can still gain.
            used = w.nonzero()[0]
            lower = self.gram.lower[used][:, used]
            direction[used] = solve_positive(lower, scale, 0.0, -gradient[used] - np.sign(w[used]))
        return direction

    def scaled_columns(self, rows: Indices, columns: Indices, factors: Floats) -> Matrix:
        """These columns of X as rows, on `rows` alone, times a factor for each of those."""
        values, positions, offsets = self.data.design.columns(factors, rows, columns)
        if len(values) < 2**31:  # or SciPy would widen the positions to match
            offsets = offsets.astype(np.int32)
        return sp.csr_array((values, positions, offsets), (len(columns), max(len(rows), 1)))

    def on_columns(self, lines: Matrix, gradient: Floats, w: Floats, targets: Floats) -> None:
        """Minimise the model whose Hessian is ``lines @ lines.T``, by moving `w`.

        That is the dual of a regression on `lines`, with a tube of radius 1 and no bound.
        """
        design, start = loops.Design(Samples(lines), 0.0, self.data.pool), w.copy()
        loss = interval_loss(np.full(len(w), UNBOUNDED), -gradient - 1, 1 - gradient, False)
        loss.duals[:, 0], image = w, np.zeros((1, lines.shape[1] + 1))
        diagonal, is_small = design.row_squares(), len(w) <= MAX_UNKNOWNS
        descent = loops.DualDescent(design, loss, diagonal, image, 0, self.monitor)
        target = (targets**2 / diagonal)[diagonal > 0].sum()
        visits = len(w) * (SWEEPS if is_small else WIDE_SWEEPS)
        for n_steps in range(1 if is_small else SUBSPACE_STEPS + 1):
            if n_steps:
                _subspace_step(design, diagonal, gradient, loss.duals, image, self.monitor)
            descent.select(False)
            if met := descent.descend(target, visits, judges_gain=True):
                break
        w[:] = loss.duals[:, 0]
        if is_small and not met:
            hessian = np.ascontiguousarray(to_dense(lines @ lines.T))
            self.on_matrix(hessian, gradient + hessian @ (w - start), w, targets)

    def on_matrix(self, hessian: Floats, gradient: Floats, w: Floats, targets: Floats) -> None:
        """Sweeps find the signs; where columns are correlated, a direct solve finds the values."""
        samples, diagonal = Samples(hessian), hessian.diagonal().copy()
        for _ in range(ROUNDS):
            if loops.lasso_sweeps(
                samples, diagonal, gradient, w, targets.sum(), SWEEPS, self.monitor
            ):
                return
            for _ in range(MAX_DROPS):
                if self.monitor.should_stop(self.monitor.gap, self.monitor.n_iter):
                    return
                if not w.any() or _solve_with_signs_fixed(hessian, gradient, w):
                    break


def _subspace_step(
    design: Any, diagonal: Floats, gradient: Floats, w: Floats, image: Floats, monitor: Monitor
) -> None:
    """Move the weights in use together, along the valleys where single steps only zigzag.

    `w` is a column. The model's gradient is ``gradient + design.times(image)``; `image` moves too.
    """
    used = np.flatnonzero(w)
    old = w[used]
    reduced = gradient[used, None] + design.times(image, used) + np.sign(old)

    def times(direction: Floats) -> Floats:
        return design.times(design.combine(direction, used), used)

    preconditioner = 1 / diagonal[used, None]
    move = conjugate_gradients(times, preconditioner, -reduced, FORCING, monitor, CG_STEPS)
    for length in (1, 0.3, 0.1):  # weights stop at zero, which can spoil a long move
        step = np.where(length * move / old < -1, -old, length * move)
        change = design.combine(step, used)
        if np.vdot(reduced, step) + np.vdot(change, change) / 2 < 0:
            w[used] += step
            image += change
            return


def _solve_with_signs_fixed(hessian: Floats, gradient: Floats, w: Floats) -> bool:
    """Move towards the minimum until a weight reaches zero; return whether none did."""
    used = w.nonzero()[0]
    lines, old = hessian[used], w[used]
    move = solve_positive(lines[:, used], 1.0, 0.0, -gradient[used] - np.sign(old))
    overshoot = -move / old
    first = overshoot.argmax()
    if overshoot[first] > 1:
        move /= overshoot[first]
        move[first] = -old[first]
    w[used] += move
    gradient += move @ lines
    return bool(overshoot[first] <= 1)
