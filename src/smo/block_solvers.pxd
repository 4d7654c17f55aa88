from libc.stdint cimport int64_t

from svmfast._core.smo.working_set cimport WorkingSet


cdef class BlockSolver:
    cdef int solve_block(self, WorkingSet working_set, double target_gap,
                         int64_t max_steps) except -1 nogil


cdef class SmoSolver(BlockSolver):
    cdef bint accelerates_steps


cdef class ActiveSetSolver(BlockSolver):
    cdef object minimize
