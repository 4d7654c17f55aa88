"""Derivatives of kernel expansions by the features of their queries."""

from svmfast._core.data.samples cimport Index
from svmfast._core.runtime.thread_pool cimport ThreadPool

import numpy as np

cdef enum Combination:
    PRODUCT, SQUARED_DIFFERENCE, ABSOLUTE_DIFFERENCE, CHI_SQUARED, MINIMUM

COMBINATIONS = {"product": PRODUCT, "squared difference": SQUARED_DIFFERENCE,
                "absolute difference": ABSOLUTE_DIFFERENCE, "chi-squared": CHI_SQUARED,
                "minimum": MINIMUM}

cdef struct SumDerivativesArgs:
    Combination combination
    const double* queries
    const double* vectors
    const double* slopes
    const double* coef
    const Index* groups
    Py_ssize_t n_features, n_vectors, n_coef_rows, n_groups
    double* out


def sum_derivatives(str combine, const double[:, ::1] queries, const double[:, ::1] vectors,
                    const double[:, ::1] slopes, const double[:, ::1] coef,
                    const Index[::1] groups, Py_ssize_t n_groups, ThreadPool pool):
    """Return out[q, g, i, f], a sum over the vectors s whose entry of `groups` is g.

    Its terms are coef[i, s] * slopes[q, s] times the derivative of `combine` by queries[q, f].
    """
    result = np.zeros((queries.shape[0], n_groups, coef.shape[0], queries.shape[1]))
    cdef double[:, :, :, ::1] out = result
    cdef SumDerivativesArgs args = SumDerivativesArgs(
        COMBINATIONS[combine], &queries[0, 0], &vectors[0, 0], &slopes[0, 0], &coef[0, 0],
        &groups[0], queries.shape[1], vectors.shape[0], coef.shape[0], n_groups, &out[0, 0, 0, 0])
    with nogil:
        pool.run_loop(sum_derivatives_task, &args, queries.shape[0],
                      16.0 * queries.shape[0] * args.n_vectors * args.n_features)
    pool.monitor.check()
    return result


cdef int sum_derivatives_task(void* raw_args, Py_ssize_t query, int _thread) except -1 nogil:
    cdef SumDerivativesArgs* args = <SumDerivativesArgs*> raw_args
    cdef Py_ssize_t s, i, d = args.n_features
    cdef double weight
    cdef double* out
    for s in range(args.n_vectors):
        out = args.out + (query * args.n_groups + args.groups[s]) * args.n_coef_rows * d
        for i in range(args.n_coef_rows):
            weight = args.coef[i * args.n_vectors + s] * args.slopes[query * args.n_vectors + s]
            if weight != 0:
                add_derivatives(args.combination, args.queries + query * d, args.vectors + s * d, d,
                                weight, out + i * d)
    return 0


cdef inline void add_derivatives(Combination combination, const double* x, const double* y,
                                 Py_ssize_t n, double weight, double* out) noexcept nogil:
    """At a kink, add the mean of the two one-sided derivatives."""
    cdef Py_ssize_t f
    cdef double total
    if combination == PRODUCT:
        for f in range(n):
            out[f] += weight * y[f]
    elif combination == SQUARED_DIFFERENCE:
        for f in range(n):
            out[f] += 2 * weight * (x[f] - y[f])
    elif combination == ABSOLUTE_DIFFERENCE:
        for f in range(n):
            out[f] += (weight if x[f] > y[f] else 0) - (weight if x[f] < y[f] else 0)
    elif combination == CHI_SQUARED:  # at 0, only the derivative from above exists
        for f in range(n):
            total = x[f] + y[f]
            out[f] += weight * ((x[f] - y[f]) / total * (x[f] + 3 * y[f]) / total if total else 1)
    else:
        for f in range(n):
            out[f] += (weight / 2 if x[f] < y[f] else 0) + (weight / 2 if x[f] <= y[f] else 0)
