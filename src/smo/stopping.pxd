from libc.stdint cimport int64_t
from libcpp.vector cimport vector

from svmfast._core.runtime.monitor cimport Monitor
from svmfast._core.smo.store cimport GradientStore

# Internal statuses, in addition to the values of `Status`.
cdef enum:
    RUNNING = -1
    SLOW = -2    # the phase has used its budget or cannot move, so another solver is selected
    NEEDS_FLOAT32 = -3  # the problem must be solved again without quantisation


cdef class StoppingCriterion:
    cdef Monitor monitor
    cdef int64_t n_iter, max_iter
    cdef double operations  # spent on the current problem
    cdef double restart_cost
    cdef Py_ssize_t n_variables
    cdef bint has_moved, has_checked_quantisation

    # A phase is a sequence of rounds with one block solver.
    cdef double phase_start_operations
    cdef double phase_budget_factor

    # The point from which `has_improved` measures the objective, and the best values since.
    cdef vector[double] reference_coef, reference_gradient
    cdef double min_gap, min_objective

    cdef void start_problem(self, Py_ssize_t n_variables, int64_t n_iter) noexcept nogil
    cdef void start_phase(self, double budget_factor) noexcept nogil
    cdef int check_status(self, GradientStore store, double gap, double target_gap) noexcept nogil
    cdef bint has_improved(self, GradientStore store, double gap, double rounding_error_bound,
                           double tol) except -1 nogil
