"""Where a leaf is small beside the RBF kernel's width, a few of its points stand for all.

Every expansion f is then interpolated from its values at that skeleton. At a point x this errs by
at most |w| sqrt(residual(x)), where |w| is f's norm in feature space and the residual is what a
pivoted Cholesky factorisation leaves of K(x, x).
"""

from libcpp.vector cimport vector

from svmfast._core.kernel.packed_samples cimport Leaf
from svmfast._core.kernel.tile cimport PANEL, Factor
from svmfast._core.runtime.memory cimport Buffer, reserve_bytes, round_up

from svmfast._core.runtime import simd

cdef Factor FACTOR = <Factor> <size_t> simd.load("kernel.sum_loops").FACTOR

cdef double RESIDUAL = 1e-12  # so the error is about that of float32 values
cdef enum:
    MAX_RANK = 48
cdef double MAX_GROWTH = 4  # of the skeleton's rounding errors, as they are interpolated
ERROR_GROWTH = MAX_GROWTH


cdef bint may_have_low_rank(double gamma, const Leaf* leaf) noexcept nogil:
    """Count the terms of the kernel's Taylor series that matter at a typical point."""
    cdef double size = 1, n_terms = 1, scaled_radius = gamma * leaf.ball.radius * leaf.ball.radius
    cdef Py_ssize_t degree = 0
    while size > RESIDUAL and n_terms <= 2 * MAX_RANK:
        n_terms *= (degree + leaf.ball.n_varying) / <double> degree if degree else 1
        degree += 1
        size *= scaled_radius / degree
    return n_terms <= 2 * MAX_RANK and leaf.stop - leaf.start > 2 * PANEL


cdef int find_skeleton(FormulaEvaluator evaluator, PackedSamples points, Py_ssize_t index,
                       const Query* staged) except -1 nogil:
    """Give a float32 leaf a skeleton if it has one. `staged` are its points as in its panels."""
    cdef Leaf* leaf = &points.leaves[index]
    cdef Py_ssize_t k, p, n = leaf.stop - leaf.start, width = round_up(n, PANEL)
    cdef Py_ssize_t d = leaf.ball.n_varying, panel_size = (d + 1) * PANEL
    cdef Py_ssize_t[MAX_RANK] pivots
    cdef vector[Query] skeleton
    cdef Buffer scratch
    if not may_have_low_rank(evaluator.formula.gamma, leaf):
        return 0
    cdef double* factor_rows = <double*> reserve_bytes(&scratch,
                                                       (MAX_RANK + 1 + d) * width * sizeof(double))
    cdef double* features = factor_rows + (MAX_RANK + 1) * width
    for k in range(d):
        for p in range(width):
            features[k * width + p] = (<const float*> staged[min(p, n - 1)].row.values)[k]
    cdef Py_ssize_t rank = FACTOR(features, d, width, evaluator.formula.gamma, RESIDUAL, MAX_RANK,
                                  factor_rows, pivots)
    if not rank:
        return 0
    for p in range(width):
        if not factor_rows[MAX_RANK * width + p] <= MAX_GROWTH * MAX_GROWTH:
            return 0
    leaf.skeleton = reserve_bytes(&points.skeletons[index],
                                  (panel_size + rank * width) * sizeof(float))
    leaf.weights, leaf.rank = leaf.skeleton + panel_size * sizeof(float), rank
    for k in range(rank):
        skeleton.push_back(staged[min(pivots[k], n - 1)])  # the padding repeats the last point
        for p in range(width):
            (<float*> leaf.weights)[k * width + p] = <float> factor_rows[k * width + p]
    evaluator.direct.transpose(skeleton.data(), rank, leaf.skeleton)
    return 0
