"""A stack of small matrices of one set of rows, each over its own columns and standardisation."""

from libc.float cimport DBL_EPSILON
from libc.math cimport sqrt
from libcpp.vector cimport vector

from svmfast._core.data.samples cimport FLOAT64, Index, Matrix, Row, Samples, get_row, get_value
from svmfast._core.kernel.evaluator cimport FormulaEvaluator
from svmfast._core.kernel.gram cimport fill_square, stride_for
from svmfast._core.kernel.packed_samples cimport PackedSamples

import numpy as np

# Dense rows, restricted to some columns, and standardised on the rows that have a count.
cdef struct View:
    const Matrix* matrix
    const Index* columns
    Py_ssize_t n_columns
    const double* counts  # NULL unless `centres` or `scales`
    bint centres
    bint scales

cdef struct FillStackArgs:
    void* evaluator
    View* views
    void** points             # a borrowed `PackedSamples` for each thread
    vector[double]* scratch   # one for each thread
    double* values
    double* moments


cdef View create_view(Samples samples, const Index[::1] columns, const double[::1] counts,
                      bint centres, bint scales):
    """The caller keeps the arrays alive."""
    cdef View view = View(&samples.matrix, &columns[0], columns.shape[0], NULL, centres, scales)
    if centres or scales:
        view.counts = &counts[0]
    return view


def compute_view(Samples samples, columns, counts, bint centres, bint scales):
    """Return these columns in float64, standardised on the rows weighted by `counts`."""
    cdef View view = create_view(samples, columns, counts, centres, scales)
    result = np.empty((samples.matrix.n_rows, view.n_columns))
    cdef double[:, ::1] values = result
    with nogil:
        fill_view(&view, &values[0, 0])
    return result


def compute_stack(FormulaEvaluator evaluator, Samples samples, list columns, list counts,
                  bint centres, bint scales, bint applies_transform):
    """Return a kernel matrix for each `compute_view`, and the mean and variance of its rows.

    Unless `applies_transform`, the matrices hold the sums over the features, to which any gamma can
    be applied. `evaluator` is float64, without a centre, and is modified.
    """
    cdef Py_ssize_t i, n = samples.matrix.n_rows, n_views = len(columns)
    cdef vector[View] views
    cdef vector[void*] point_pointers
    cdef vector[vector[double]] scratch = vector[vector[double]](evaluator.pool.n_threads)
    for i in range(n_views):
        views.push_back(create_view(samples, columns[i], counts[i], centres, scales))
    points = [PackedSamples(samples, np.arange(n)) for _ in range(scratch.size())]
    for thread_points in points:
        point_pointers.push_back(<void*> thread_points)
    result = np.empty((n_views, n, stride_for(n))), np.empty((n_views, 2, n))
    cdef double[:, :, ::1] values = result[0], moments = result[1]
    cdef FillStackArgs args = FillStackArgs(<void*> evaluator, views.data(), point_pointers.data(),
                                            scratch.data(), &values[0, 0, 0], &moments[0, 0, 0])
    if not applies_transform:
        evaluator.formula.transform = 0
    with nogil:
        evaluator.pool.run_loop(fill_stack_task, &args, n_views,
                                evaluator.entry_cost * n * n * n_views)
    evaluator.monitor.check()
    return result[0][:, :, :n], result[1]


cdef int fill_stack_task(void* raw_args, Py_ssize_t index, int thread) except -1 nogil:
    cdef FillStackArgs* args = <FillStackArgs*> raw_args
    cdef View* view = &args.views[index]
    cdef Py_ssize_t n = view.matrix.n_rows, d = view.n_columns
    args.scratch[thread].resize(n * d)
    cdef double* rows = args.scratch[thread].data()
    cdef Matrix matrix = Matrix(<char*> rows, NULL, NULL, n, d, d, sizeof(double), FLOAT64, False)
    fill_view(view, rows)
    write_row_moments(rows, n, d, args.moments + 2 * n * index)
    (<PackedSamples> args.points[thread]).matrix = &matrix
    return fill_square(<FormulaEvaluator> args.evaluator, <PackedSamples> args.points[thread],
                       <char*> (args.values + index * n * stride_for(n)), False)


cdef int fill_view(const View* view, double* rows) except -1 nogil:
    cdef Py_ssize_t i, f, d = view.n_columns
    cdef Row row
    for i in range(view.matrix.n_rows):
        row = get_row(view.matrix, i)
        for f in range(d):
            rows[i * d + f] = get_value(view.matrix, row, view.columns[f])
    return standardize_columns(view, rows) if view.counts != NULL else 0


cdef int standardize_columns(const View* view, double* rows) except -1 nogil:
    """Apply `StandardScaler`, which leaves a column unscaled if its variance is rounding error."""
    cdef Py_ssize_t i, f, n = view.matrix.n_rows, d = view.n_columns
    cdef vector[double] moments = vector[double](2 * d)
    cdef double* means = moments.data()
    cdef double* factors = means + d
    cdef double count, variance, rounding, total = 0
    for i in range(n):
        count = view.counts[i]
        total += count
        for f in range(d):
            means[f] += count * rows[i * d + f]
    for f in range(d):
        means[f] /= total
    for i in range(n):
        count = view.counts[i]
        if count > 0:
            for f in range(d):
                factors[f] += count * (rows[i * d + f] - means[f]) * (rows[i * d + f] - means[f])
    for f in range(d):
        variance = factors[f] / total
        rounding = total * means[f] * DBL_EPSILON
        factors[f] = 1 / sqrt(variance) if view.scales and variance > rounding * rounding else 1
        if not view.centres:
            means[f] = 0
    for i in range(n):
        for f in range(d):
            rows[i * d + f] = (rows[i * d + f] - means[f]) * factors[f]
    return 0


cdef void write_row_moments(const double* rows, Py_ssize_t n, Py_ssize_t d,
                            double* moments) noexcept nogil:
    """Write n means, and then n variances."""
    cdef Py_ssize_t i, f
    cdef double x, total, squares
    for i in range(n):
        total = squares = 0
        for f in range(d):  # sums about the first value lose no digits to an offset
            x = rows[i * d + f] - rows[i * d]
            total += x
            squares += x * x
        moments[i] = rows[i * d] + total / d
        moments[n + i] = max(squares / d - (total / d) * (total / d), 0.0)
