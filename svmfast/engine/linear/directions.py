"""Newton directions under the L2 penalty, by factorisation or by conjugate gradients."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.lapack import dpotrs

from svmfast._core.runtime.monitor import Monitor
from svmfast.engine.data.matrices import Floats
from svmfast.engine.linear.curvature import Gram, Operator
from svmfast.engine.linear.problem import OVERFLOW, Data
from svmfast.engine.runtime.blas import factor_with_ridge

MAX_UNKNOWNS = 2048  # for an explicit Hessian: 32 MB, and about 0.1 s to factor
FORCING = 0.1  # inexact solves cut their residual to this share
MAX_CG_STEPS = 500  # a truncated solve still gives a direction of descent


def factor_positive(lower: Floats, scale: float, ridge: float | Floats) -> Floats:
    """The lower Cholesky factor of scale * matrix + ridge * I, from the matrix's lower triangle."""
    system = np.multiply(lower, scale, order="C")
    system.ravel()[:: len(system) + 1] += ridge
    # The ridge can drown in the matrix's rounding, and then a relative one stands in.
    root = factor_with_ridge(system, (1e-14, 1e-11, 1e-8, 1e-4, 1.0))
    if root is None:
        raise ValueError(OVERFLOW)
    return root


def solve_positive(lower: Floats, scale: float, ridge: float | Floats, right: Floats) -> Floats:
    """Solve (scale * matrix + ridge * I) x = right."""
    return dpotrs(factor_positive(lower, scale, ridge).T, right)[0]


def conjugate_gradients(
    times: Callable[[Floats], Floats],
    preconditioner: Floats,
    right: Floats,
    forcing: float,
    monitor: Monitor,
    max_steps: int = MAX_CG_STEPS,
) -> Floats:
    """Solve times(x) = right, until the residual is cut to the share `forcing`."""
    solution, residual = np.zeros_like(right), right.copy()
    direction = residual * preconditioner
    size = np.vdot(residual, direction)
    target = size * forcing**2
    for _ in range(max_steps):
        if size <= target or monitor.should_stop(monitor.gap, monitor.n_iter):
            break
        image = times(direction)
        step = size / np.vdot(direction, image)
        solution += step * direction
        residual -= step * image
        scaled = residual * preconditioner
        size, previous = np.vdot(residual, scaled), size
        direction = scaled + size / previous * direction
    return solution


class RidgeDirections:
    """Finds directions for one problem. The loss's Hessian is `scale` times its `Gram` matrix."""

    def __init__(self, data: Data, loss: Any, costs: Floats, monitor: Monitor) -> None:
        self.data, self.loss, self.costs, self.monitor = data, loss, costs, monitor
        self.damping: float | Floats = 0.0  # more curvature, for each column
        self.is_explicit = data.width * loss.n_outputs <= MAX_UNKNOWNS
        if self.is_explicit and loss.n_outputs == 1:
            self.gram = Gram(data, costs)

    def find(self, gradient: Floats, curved: NDArray[np.bool_], scale: float) -> Floats:
        """`gradient` is the whole objective's."""
        ridge = 1 + scale * self.damping
        if self.is_explicit and self.loss.n_outputs == 1:
            return solve_positive(self.gram.at(curved), scale, ridge, -gradient[0])[None]
        operator = Operator(self.data, self.loss, self.costs, curved)
        if not self.is_explicit:
            # Text does better with no preconditioner and unscaled columns need one, so damp it.
            preconditioner = 1 / (ridge + 0.01 * scale * operator.diagonal())
            return conjugate_gradients(
                lambda v: scale * operator.times(v) + ridge * v, preconditioner, -gradient,
                FORCING, self.monitor,
            )  # fmt: skip
        ridges = np.broadcast_to(ridge, gradient.shape).ravel()
        flat = solve_positive(operator.class_matrix(), scale, ridges, -gradient.ravel())
        # The classes' weights sum to zero. Only the penalty says so, and rounding can drown it.
        direction = flat.reshape(gradient.shape)
        return direction - direction.sum(axis=0) / len(direction)
