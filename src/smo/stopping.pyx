"""The stopping test, which also ends a block solver's phase and detects a stall."""

from libc.math cimport INFINITY, fabs, isfinite
from libc.stdint cimport INT64_MAX

from svmfast._core.runtime.monitor cimport MAX_ITER, MAX_TIME, OPTIMAL
from svmfast._core.smo.store cimport get_cached_entry_cost
from svmfast._core.smo.violators cimport estimate_violating_fraction

cdef double MIN_PHASE_OPERATIONS = 2e8  # about the fixed cost of calling Python and LAPACK
# Above this ratio the fit can only end in a warning, so a phase then counts as an improvement only
# if the objective falls by MIN_RELATIVE_DECREASE.
cdef double MAX_ROUNDING_TO_TOL_RATIO = 1e3
cdef double MIN_RELATIVE_DECREASE = 0.01
# Quantised tiles save up to half the time, but each free variable's gradient is then recomputed.
# That pays unless nearly all variables end free. The sign of that is over MAX_VIOLATING_FRACTION of
# violators once QUANTISATION_CHECK_FRACTION of the variables are support vectors.
cdef double QUANTISATION_CHECK_FRACTION = 1 / 16.0
cdef double MAX_VIOLATING_FRACTION = 0.8
globals().update(MAX_ROUNDING_TO_TOL_RATIO=MAX_ROUNDING_TO_TOL_RATIO,
                 NEEDS_FLOAT32=<int> NEEDS_FLOAT32)


cdef class StoppingCriterion:
    """`restart_cost` is the interior-point start's operations per variable; infinite if none."""

    def __init__(self, Monitor monitor, int64_t max_iter, double restart_cost):
        self.monitor = monitor
        self.restart_cost = restart_cost
        self.max_iter = INT64_MAX if max_iter < 0 else max_iter

    cdef void start_problem(self, Py_ssize_t n_variables, int64_t n_iter) noexcept nogil:
        self.n_variables = n_variables
        self.n_iter = n_iter
        self.operations = 0
        self.min_gap = self.min_objective = INFINITY
        self.reference_coef.clear()
        self.has_checked_quantisation = False
        self.start_phase(1)

    cdef void start_phase(self, double budget_factor) noexcept nogil:
        """Allow `budget_factor` times the alternative solver's cost; 0 allows one round."""
        self.phase_start_operations = self.operations
        self.phase_budget_factor = budget_factor
        self.has_moved = True

    cdef int check_status(self, GradientStore store, double gap, double target_gap) noexcept nogil:
        """Return RUNNING, SLOW, NEEDS_FLOAT32, or the `Status` with which the solve ends."""
        cdef double budget, alternative_solver_cost = self.restart_cost * self.n_variables
        if store.is_stale:
            self.monitor.report_progress(INFINITY, self.n_iter)
            return MAX_TIME
        if gap <= target_gap:
            return OPTIMAL
        if self.monitor.report_progress(gap, self.n_iter):
            return self.monitor.stop_reason or MAX_TIME  # after an abort, the status is unused
        if self.n_iter >= self.max_iter:
            return MAX_ITER
        if not (self.has_moved and isfinite(gap)):  # the steps are lost to rounding, or overflow
            return SLOW
        if (store.is_quantised and not self.has_checked_quantisation
                and store.n_support >= QUANTISATION_CHECK_FRACTION * store.n):
            self.has_checked_quantisation = True
            if (store.n == self.n_variables
                    and estimate_violating_fraction(store) > MAX_VIOLATING_FRACTION):
                return NEEDS_FLOAT32
        if alternative_solver_cost == INFINITY or not self.reference_coef.empty():
            # The second term is for the active-set method's float64 passes over all points.
            alternative_solver_cost = estimate_active_set_cost(store) + (
                12 * get_cached_entry_cost(store) * self.n_variables * store.n_support)
        if gap < 30 * target_gap:  # SMO is nearly done, and a switch would discard its progress
            alternative_solver_cost *= 3
        budget = self.phase_budget_factor * max(alternative_solver_cost, MIN_PHASE_OPERATIONS)
        return SLOW if self.operations - self.phase_start_operations > budget else RUNNING

    cdef bint has_improved(self, GradientStore store, double gap, double rounding_error_bound,
                           double tol) except -1 nogil:
        """Return whether the objective or `gap` is the best so far, by more than rounding.

        The objective is relative to the point of the first call, which removes a large constant.
        """
        cdef double objective = 0, coef_l1_norm = 0, relative_decrease = 1e-13, min_decrease
        cdef Py_ssize_t v
        if self.reference_coef.empty():
            self.reference_coef.assign(store.x.coef, store.x.coef + store.n)
            self.reference_gradient.assign(store.x.gradient, store.x.gradient + store.n)
        for v in range(store.n):
            objective += (store.x.coef[v] - self.reference_coef[v]) * (
                store.x.gradient[v] + self.reference_gradient[v]) / 2
            coef_l1_norm += fabs(store.x.coef[v])
        if rounding_error_bound > MAX_ROUNDING_TO_TOL_RATIO * tol:
            relative_decrease = MIN_RELATIVE_DECREASE
        min_decrease = rounding_error_bound * coef_l1_norm + fabs(objective) * relative_decrease
        cdef bint result = objective < self.min_objective - min_decrease or gap < self.min_gap / 2
        self.min_gap = min(gap, self.min_gap)
        self.min_objective = min(objective, self.min_objective)
        return result


cdef double estimate_active_set_cost(GradientStore store) noexcept nogil:
    """Estimate the operations of the active-set method's factorisations.

    A block holds the free variables and about 1,000 others, and the number of blocks grows with
    `store.n`. Above 2,600 free variables few bounded ones fit, and the method is far slower.
    """
    cdef double size = min(store.n_free + 1000, store.n) * (2 if store.n_free > 2600 else 1)
    return 1.25 * size * size * size * (1 + store.n / 3000.0)
