"""The kernel matrix of a set of points."""

from cython cimport floating
from libc.math cimport INFINITY
from libcpp.vector cimport vector

from svmfast._core.data.samples cimport Index, Matrix, Samples
from svmfast._core.kernel.evaluator cimport FormulaEvaluator, Workspace
from svmfast._core.kernel.tile cimport CHUNK, Formula, Query
from svmfast._core.runtime.memory cimport Buffer, reserve_bytes, round_up

import numpy as np

cdef Py_ssize_t SLAB = 4 * CHUNK  # features of very wide rows that are staged at a time

cdef struct FillSquareArgs:
    void* evaluator
    void* points
    char* values
    Py_ssize_t n
    bint lower_only
    double* totals  # to which the values are added, or NULL


def gram_matrix(FormulaEvaluator evaluator, PackedSamples points):
    """The float64 matrix. The points have no leaves."""
    cdef Py_ssize_t n = points.ids.size()
    if evaluator.itemsize != 8:
        raise TypeError("gram_matrix needs a float64 evaluator")
    cdef bint by_slabs = (points.matrix.columns == NULL and points.matrix.n_features > 4 * SLAB
                          and evaluator.far_norm == INFINITY)
    result = (np.zeros if by_slabs else np.empty)((n, stride_for(n)))
    cdef double[:, ::1] out = result
    cdef FillSquareArgs args = FillSquareArgs(<void*> evaluator, <void*> points, <char*> &out[0, 0],
                                              n, True, &out[0, 0])
    with nogil:
        if by_slabs:
            sum_slabs(evaluator, points, args)
            mirror(evaluator, &args)
        else:
            fill_square(evaluator, points, args.values, False)
    evaluator.monitor.check()
    return result[:, :n]


def compute_cross_matrix(Evaluator evaluator, PackedSamples points, Samples samples):
    """Return the float64 kernel values between each row of `samples` and the packed points."""
    cdef Py_ssize_t i, n = samples.matrix.n_rows, n_points = points.ids.size()
    cdef Workspace* workspace = &evaluator.workspaces[0]
    cdef const Index[::1] ids = np.arange(n)
    result = np.empty((n, round_up(n_points, PANEL)))
    cdef double[:, ::1] out = result
    with nogil:
        workspace.outputs.resize(n)
        for i in range(n):
            workspace.outputs[i] = <char*> &out[i, 0]
        evaluator.stage(&workspace.queries, &samples.matrix, &ids[0], n)
        evaluator.fill(workspace, &samples.matrix, workspace.queries.rows.data(), n, points, 0,
                       n_points, workspace.outputs.data())
    evaluator.monitor.check()
    return result[:, :n_points]


def store_square(Evaluator evaluator, PackedSamples points):
    """Compute the kernel matrix of one class's points, for the tiles of all its pairs."""
    cdef Py_ssize_t n = points.ids.size()
    with nogil:
        fill_square(evaluator, points,
                    reserve_bytes(&points.square, n * stride_for(n) * evaluator.itemsize), False)
    evaluator.monitor.check()
    points.has_square = True


cdef int sum_slabs(FormulaEvaluator evaluator, PackedSamples points,
                   FillSquareArgs args) except -1 nogil:
    """Sum over ranges of the features, whose copies stay in the cache, and transform at the end."""
    cdef const Matrix* whole = points.matrix
    cdef const double* centre = evaluator.centre
    cdef Matrix slab = whole[0]
    cdef Formula formula = evaluator.formula
    cdef Py_ssize_t i, p, first = 0, stride = stride_for(args.n)
    cdef vector[double] norms = vector[double](stride)
    cdef Buffer sums
    cdef Query query
    args.values = reserve_bytes(&sums, args.n * stride * sizeof(double))
    points.matrix, evaluator.formula.transform = &slab, 0
    try:
        while first < whole.n_features and not evaluator.monitor.aborted:
            slab.values = whole.values + first * whole.itemsize
            slab.n_features = min(SLAB, whole.n_features - first)
            evaluator.centre = centre + first if centre != NULL else centre
            run_columns(evaluator, points, &args, slab.n_features)
            for i in range(args.n):
                norms[i] += points.staged.rows[i].norm
            first += SLAB
    finally:
        points.matrix, evaluator.formula, evaluator.centre = whole, formula, centre
    for i in range(args.n):
        query.norm, query.offset = norms[i], 0
        for p in range(i // PANEL + 1):
            evaluator.loops.finish(&formula, args.totals + i * stride + p * PANEL, &query,
                                   &norms[p * PANEL])
    return 0


cdef int fill_square(Evaluator evaluator, PackedSamples points, char* out,
                     bint lower_only) except -1 nogil:
    """Write the matrix, with rows `stride_for` their number apart."""
    cdef FillSquareArgs args = FillSquareArgs(<void*> evaluator, <void*> points, out,
                                              points.ids.size(), lower_only or evaluator.mirrors,
                                              NULL)
    run_columns(evaluator, points, &args, evaluator.entry_cost)
    return mirror(evaluator, &args) if args.lower_only and not lower_only else 0


cdef int run_columns(Evaluator evaluator, PackedSamples points, FillSquareArgs* args,
                     double cost) except -1 nogil:
    cdef Py_ssize_t width = width_of(evaluator)
    evaluator.stage(&points.staged, points.matrix, points.ids.data(), args.n)
    points.is_staged, points.is_packed = True, False
    return evaluator.pool.run_loop(fill_columns, args, (args.n + width - 1) // width,
                                   cost * args.n * args.n)


cdef inline Py_ssize_t width_of(Evaluator evaluator) noexcept nogil:
    return min(evaluator.span, 3 * PANEL)


cdef int fill_columns(void* raw_args, Py_ssize_t part, int thread) except -1 nogil:
    cdef FillSquareArgs* args = <FillSquareArgs*> raw_args
    cdef Workspace* workspace = &(<Evaluator> args.evaluator).workspaces[thread]
    cdef Py_ssize_t i, p, n = args.n, width = width_of(<Evaluator> args.evaluator)
    cdef Py_ssize_t start = part * width, first = start if args.lower_only else 0
    cdef Py_ssize_t itemsize = (<Evaluator> args.evaluator).itemsize
    workspace.outputs.resize(max(<size_t> n, workspace.outputs.size()))
    for i in range(first, n):
        workspace.outputs[i - first] = args.values + (i * stride_for(n) + start) * itemsize
    (<Evaluator> args.evaluator).fill(workspace, (<PackedSamples> args.points).matrix, &(
        <PackedSamples> args.points).staged.rows[first], n - first, <PackedSamples> args.points,
                                      start, min(n, start + width), workspace.outputs.data())
    for i in range(first, n if args.totals != NULL else 0):
        for p in range(PANEL):
            args.totals[i * stride_for(n) + start
                        + p] += (<double*> workspace.outputs[i - first])[p]
    return 0


cdef int mirror(Evaluator evaluator, FillSquareArgs* args) except -1 nogil:
    return evaluator.pool.run_loop(mirror_rows, args, (args.n - 1) // PANEL, 20.0 * args.n * args.n)


cdef int mirror_rows(void* raw_args, Py_ssize_t panel, int _thread) except -1 nogil:
    cdef FillSquareArgs* args = <FillSquareArgs*> raw_args
    if (<Evaluator> args.evaluator).itemsize == 4:
        copy_columns(<float*> args.values, args.n, panel * PANEL)
    else:
        copy_columns(<double*> args.values, args.n, panel * PANEL)
    return 0


cdef inline void copy_columns(floating* values, Py_ssize_t n, Py_ssize_t start) noexcept nogil:
    """Fill a panel's rows right of the diagonal, and their padding."""
    cdef Py_ssize_t i, j, first = start + PANEL, stride = stride_for(n)
    cdef const floating* sources[LANES]
    while first < round_up(n, PANEL):
        for j in range(LANES):
            sources[j] = values + min(first + j, n - 1) * stride
        for i in range(start, start + PANEL):
            for j in range(LANES):
                values[i * stride + first + j] = sources[j][i] if first < n else 0
        first += LANES
