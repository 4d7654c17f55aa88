"""Loads a dual problem into a gradient store at a feasible start, and writes its results back."""

from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, NAN, fabs, isfinite
from libcpp.algorithm cimport sort
from libcpp.vector cimport vector

from svmfast._core.kernel.tile cimport PANEL
from svmfast._core.runtime.monitor cimport OPTIMAL
from svmfast._core.smo.block cimport DOWN, UP, Extremes, Variables, is_free, compute_kkt_gap
from svmfast._core.smo.selection cimport compute_min_block_size
from svmfast._core.smo.violators cimport Candidate, truncate_to_best, rank_violators

import numpy as np

cdef Problem template_problem
PROBLEM = np.asarray(<Problem[:1]> &template_problem).dtype

# A term that changes a gradient by less than this fraction of tol is skipped and counted as error.
cdef double CUTOFF_FRACTION = 1e-3


cdef Problem* get_problems(records) except NULL:
    """Return the array's address. A typed view would cost microseconds to check every field."""
    if records.dtype != PROBLEM or not records.flags.carray:
        raise TypeError("problems must be a contiguous array of PROBLEM")
    cdef Py_buffer view
    PyObject_GetBuffer(records, &view, PyBUF_STRIDES)
    cdef Problem* problems = <Problem*> view.buf
    PyBuffer_Release(&view)
    return problems


cdef inline double* get_field(const Batch* batch, const Problem* problem, Field row) noexcept nogil:
    return batch.variables + <Py_ssize_t> row * batch.stride + problem.start


cdef int load_problem(GradientStore store, Verifier verifier, const Batch* batch,
                      const Problem* problem) except -1 nogil:
    """Load `problem` into `store`, starting at its coefficients clipped to their bounds."""
    cdef Py_ssize_t v
    cdef double coef
    cdef const double* start = get_field(batch, problem, COEF)
    store.resize(problem.size, 2 if problem.split > 0 else 1, problem.split)
    store.open_problem(problem.first, problem.second, batch.variables_per_sample)
    store.error.resize(store.n)
    store.n_support = 0
    store.cutoff = CUTOFF_FRACTION * problem.tol
    store.variables_per_sample = batch.variables_per_sample
    for v in range(store.n):
        store.x.lower[v] = get_field(batch, problem, LOWER)[v]
        store.x.upper[v] = get_field(batch, problem, UPPER)[v]
        store.x.gradient[v] = get_field(batch, problem,
                                        GRADIENT if batch.knows_gradient else LINEAR)[v]
        store.x.coef[v] = get_field(batch, problem, KNOWN)[v] if batch.knows_gradient else 0
        store.error[v] = get_field(batch, problem, ERROR)[v] if batch.knows_gradient else 0
        store.n_support += store.x.coef[v] != 0  # branch-free count
    verifier.set_checkpoint(store, get_field(batch, problem, LINEAR))
    for v in range(store.n):
        coef = min(max(start[v], store.x.lower[v]), store.x.upper[v])
        if coef != store.x.coef[v]:
            store.set_coefficient(v, coef)
    return store.update_gradient()


cdef bint restore_sums(GradientStore store, Ranking* ranking, double total,
                       double error_factor) except -1 nogil:
    """Move the variables that gain most, a batch at a time, until each group's sum is right.

    Return whether any sum was off by over `error_factor` times its rounding error.
    Updating the gradient between batches starts the nu formulations near their solution.
    """
    cdef double shortfall, rounding
    cdef bint is_ranked = True, has_moved = False
    cdef vector[Candidate]* best
    cdef Candidate candidate
    cdef Py_ssize_t g, v
    while is_ranked:
        is_ranked = False
        for g in range(store.x.n_groups):
            shortfall = compute_shortfall(&store.x, g, -total if g else total, &rounding)
            if not fabs(shortfall) > error_factor * rounding or store.pool.monitor.poll():
                continue
            if store.is_stale:  # without a gradient, the variables cannot be ranked
                for v in range(store.x.edges[g], store.x.edges[g + 1]):
                    shortfall = reduce_shortfall(store, v, shortfall, rounding)
                continue
            if not is_ranked:
                rank_violators(store, ranking, compute_min_block_size(store.n) // 4, False)
            best = &ranking.best[2 * g + (UP if shortfall > 0 else DOWN)]
            is_ranked |= not best.empty()
            has_moved |= is_ranked
            truncate_to_best(best, compute_min_block_size(store.n) // 4)
            sort(best.begin(), best.end())
            for candidate in best[0]:
                shortfall = reduce_shortfall(store, candidate.second, shortfall, rounding)
        if not (is_ranked and <Py_ssize_t> store.moves.rows.size() < store.min_moves_per_update):
            store.update_gradient()
    return has_moved


cdef double compute_shortfall(const Variables* x, int group, double total,
                              double* rounding) noexcept nogil:
    """Return `total` minus the group's sum, and write a bound on the rounding of that."""
    cdef double term, compensation = 0, shortfall = total, size = fabs(total)
    cdef Py_ssize_t v
    for v in range(x.edges[group], x.edges[group + 1]):
        if x.coef[v] == 0:
            continue
        term = x.coef[v] + compensation  # Kahan summation, so that rounding is not a shortfall
        compensation = (shortfall - term - shortfall) + term
        shortfall -= term
        size += fabs(term)
    rounding[0] = 8 * DBL_EPSILON * size
    return shortfall


cdef double reduce_shortfall(GradientStore store, Py_ssize_t v, double shortfall,
                             double rounding) except? -1 nogil:
    """Move `v` within its bounds to cancel `shortfall`, and return the remainder."""
    cdef double coef = store.x.coef[v]
    cdef double bound = store.x.upper[v] if shortfall > 0 else store.x.lower[v]
    if not fabs(shortfall) > rounding:
        return 0
    if fabs(bound - coef) > fabs(shortfall) + rounding:
        store.set_coefficient(v, coef + shortfall)
        return 0
    store.set_coefficient(v, bound)
    return shortfall - (bound - coef)


cdef int write_results(GradientStore store, Verifier verifier, const Batch* batch,
                       Problem* problem) except -1 nogil:
    """Write the store's solution to `batch` and its results to `problem`; close the store."""
    cdef const double* linear = get_field(batch, problem, LINEAR)
    cdef Extremes extremes[2]
    cdef Py_ssize_t v
    if problem.status != OPTIMAL and not store.is_stale:
        verifier.add_rounding_errors(store)
        verifier.update_rounding_bound(store)
    verifier.snap_to_bounds(store, problem.tol)
    problem.objective = problem.squared_norm = 0
    for v in range(store.n):
        get_field(batch, problem, COEF)[v] = get_field(batch, problem, KNOWN)[v] = store.x.coef[v]
        get_field(batch, problem, GRADIENT)[v] = store.x.gradient[v]
        get_field(batch, problem, ERROR)[v] = INFINITY if store.is_stale else store.error[v]
        problem.objective += store.x.coef[v] * linear[v]
        problem.squared_norm += store.x.coef[v] * (store.x.gradient[v] - linear[v])
    problem.objective += problem.squared_norm / 2
    if store.is_stale:
        recompute_bias_sample(store, verifier, problem.tol)
    problem.rounding_error_bound = verifier.rounding_error_bound
    problem.gap = max(compute_kkt_gap(&store.x, NULL, extremes), problem.rounding_error_bound)
    problem.safe_bias = -(verifier.extremes[0] if problem.status == OPTIMAL else extremes[0]).lowest
    problem.bias = problem.second_bias = -compute_multiplier(&store.x, 0, extremes[0])
    if store.x.n_groups == 2:
        problem.second_bias = -compute_multiplier(&store.x, 1, extremes[1])
    if store.is_stale:
        problem.gap = INFINITY
        problem.objective = problem.squared_norm = NAN
    return store.close_problem()


cdef int recompute_bias_sample(GradientStore store, Verifier verifier, double tol) except -1 nogil:
    """Recompute a sample of the gradients to estimate the bias, and fix the other variables."""
    cdef Py_ssize_t v, n_free = 0, n_free_seen = 0, next_selected = 0
    for v in range(store.n):
        if is_free(&store.x, v):
            n_free += 1
    verifier.selected.clear()
    for v in range(store.n):
        if is_free(&store.x, v):
            n_free_seen += 1
        if v % (store.n // (PANEL // 2) + 1) == 0 or (
                is_free(&store.x, v) and n_free_seen % (n_free // (PANEL // 2) + 1) == 0):
            verifier.selected.push_back(v)
    verifier.recompute_gradients(store, tol, True)
    verifier.selected.push_back(store.n)
    for v in range(store.n):
        if v == verifier.selected[next_selected]:
            next_selected += 1
        else:
            store.x.lower[v] = store.x.upper[v] = store.x.coef[v]
    return 0


cdef double compute_multiplier(const Variables* x, int group, Extremes extremes) noexcept nogil:
    """Return the mean gradient of the group's free variables, or else the extremes' midpoint."""
    cdef double total = 0
    cdef Py_ssize_t v, n_free = 0
    for v in range(x.edges[group], x.edges[group + 1]):
        if is_free(x, v):
            total += x.gradient[v]
            n_free += 1
    if n_free:
        return total / n_free
    if isfinite(extremes.lowest) and isfinite(extremes.highest):
        return (extremes.lowest + extremes.highest) / 2
    if isfinite(extremes.lowest):
        return extremes.lowest
    return extremes.highest if isfinite(extremes.highest) else 0
