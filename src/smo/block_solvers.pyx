"""Block solvers: each lowers a working set's objective until its gap is at most a target."""

from svmfast._core.smo.block cimport Block, Extremes, Smo, Variables, compute_kkt_gap

import numpy as np

from svmfast._core.runtime import simd

cdef Smo SMO = <Smo> <size_t> simd.load("smo.loops").SMO
# Operations in a step: a chain of dependent instructions, and two passes over the block.
cdef double STEP_COST = 5000, STEP_COST_PER_BYTE = 6


cdef class BlockSolver:
    cdef int solve_block(self, WorkingSet working_set, double target_gap,
                         int64_t max_steps) except -1 nogil:
        """Change the block's coefficients, and record the steps and the operations."""
        with gil:
            raise NotImplementedError


cdef class SmoSolver(BlockSolver):
    """SMO with second-order selection of the pair (Fan, Chen and Lin, 2005): see `loops.pyx`."""

    def __init__(self, bint accelerates_steps):
        self.accelerates_steps = accelerates_steps

    cdef int solve_block(self, WorkingSet working_set, double target_gap,
                         int64_t max_steps) except -1 nogil:
        working_set.block.accelerates_steps = self.accelerates_steps
        working_set.n_steps = SMO(&working_set.block, target_gap, max_steps)
        working_set.operations += working_set.n_steps * (
            STEP_COST
            + STEP_COST_PER_BYTE * working_set.block.itemsize * working_set.variables.size())
        return 0


cdef class ActiveSetSolver(BlockSolver):
    """`minimize(tile, gradient, coef, lower, upper, groups, target_gap)` returns the new `coef`."""

    def __init__(self, minimize):
        self.minimize = minimize

    cdef int solve_block(self, WorkingSet working_set, double target_gap,
                         int64_t _max_steps) except -1 nogil:
        cdef Block* block = &working_set.block
        cdef Py_ssize_t n = working_set.variables.size()
        with gil:
            tile = np.asarray(<double[:n, :block.stride]> <double*> block.tile)[:, :n]
            coef, gradient, lower, upper = np.asarray(<double[:4, :n]> block.variables.coef)
            groups = [slice(block.variables.edges[g], block.variables.edges[g + 1])
                      for g in range(block.variables.n_groups)]
            coef[:] = self.minimize(tile, gradient, coef, lower, upper, groups, target_gap)
        working_set.n_steps = 0
        working_set.operations += <double> n * n * n
        return 0


def find_group_extremes(const double[::1] gradient, const double[::1] coef, const double[::1] lower,
                        const double[::1] upper, group):
    """Return the `Extremes` of the slice `group`, as the tuple (lowest, highest)."""
    cdef Extremes extremes
    cdef Variables x = Variables(1, [group.start, group.stop, 0], <double*> &coef[0],
                                 <double*> &gradient[0], <double*> &lower[0], <double*> &upper[0])
    compute_kkt_gap(&x, NULL, &extremes)
    return extremes.lowest, extremes.highest
