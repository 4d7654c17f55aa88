"""The methods that take over when SMO is slow, as the compiled solver calls them."""

from collections.abc import Sequence
from math import inf, isqrt
from typing import Any

import numpy as np

from svmfast._core.runtime.monitor import Monitor
from svmfast.engine.data.matrices import Floats, Indices, to_dense
from svmfast.engine.dual.plan import SecondOrderSolver
from svmfast.engine.kernel.precomputed import PrecomputedKernel
from svmfast.engine.runtime.resources import get_memory_limit

MAX_FREE_VARIABLES = 6350  # in a block of the active-set method, which then takes 1.1 GB
INITIAL_BOUNDED_VARIABLES = 400  # that join the free ones in the first block


class UnboundedError(ArithmeticError):
    """The dual objective has no minimum, so the primal problem has no solution."""


class SecondOrderMethods:
    """The active-set method for blocks, and the interior-point method for a new start.

    Each is imported when it is first needed, since LAPACK takes 0.1 s to load.
    """

    def __init__(self, dataset: Any, solver: SecondOrderSolver, monitor: Monitor) -> None:
        self.dataset = dataset
        self.monitor = monitor
        self.restart_cost = inf
        if solver is SecondOrderSolver.INTERIOR_POINT:
            # Operations for each variable in three interior-point steps; a solve takes about 20.
            self.restart_cost = 6 * (1000 + dataset.X.shape[1] ** 2)

    def get_block_sizes(self) -> tuple[int, int]:
        """Return the most free variables in a block, and the bounded ones in the first block."""
        max_free = min(MAX_FREE_VARIABLES, max(1000, isqrt(get_memory_limit() // 8 // 24)))
        if self.restart_cost < inf:  # the interior-point method leaves few variables to move
            return max_free, min(INITIAL_BOUNDED_VARIABLES, 2 * self.dataset.X.shape[1] + 64)
        return max_free, INITIAL_BOUNDED_VARIABLES

    def solve_block(
        self,
        tile: Floats,
        gradient: Floats,
        coef: Floats,
        lower: Floats,
        upper: Floats,
        groups: Sequence[slice],
        tol: float,
    ) -> Floats:
        """Return the block's coefficients after the active-set method."""
        from svmfast.engine.dual import active_set
        from svmfast.engine.runtime.blas import serial_blas

        if isinstance(self.dataset, PrecomputedKernel):
            self.dataset.symmetrize(tile)
            if self.dataset.is_asymmetric:  # there is no objective, so no method converges
                return coef
        with serial_blas():
            result = active_set.minimize_block(
                tile, gradient, coef, lower, upper, groups, tol, self.monitor
            )
        if result.is_unbounded:
            raise UnboundedError
        return result.coef

    def compute_start(
        self,
        rows: Indices,
        linear: Floats,
        lower: Floats,
        upper: Floats,
        split: int,
        total: float,
        tol: float,
    ) -> Floats | None:
        """Return the interior-point method's coefficients for a whole problem, or None."""
        from svmfast.engine.dual import interior_point
        from svmfast.engine.runtime.blas import serial_blas

        if not np.isfinite(upper - lower).all():
            return None
        half = len(rows) // 2
        has_two_variables_per_row = np.array_equal(rows[:half], rows[half:])
        X = self.dataset.X[rows[:half] if has_two_variables_per_row else rows]
        if self.dataset.centre is not None:
            X = to_dense(X) - self.dataset.centre
        groups = [slice(0, split), slice(split, len(rows))] if split else [slice(0, len(rows))]
        totals = [total, -total][: len(groups)]
        with serial_blas():
            coef = interior_point.minimize_dual(
                X, linear, lower, upper, groups, totals, tol, self.monitor
            )
        return coef if np.isfinite(coef).all() else None
