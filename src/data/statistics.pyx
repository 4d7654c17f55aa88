"""Passes over a matrix: its moments, its CSR form, and the check for NaN and infinity."""

from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy
from libcpp.vector cimport vector

from svmfast._core.data.samples cimport FLOAT32, FLOAT64, INT8
from svmfast._core.data.samples cimport Matrix, Samples, get_row, stored_value, get_value
from svmfast._core.runtime.thread_pool cimport ThreadPool

import numpy as np

ctypedef fused word:
    uint32_t
    uint64_t

cdef enum:
    N_PARTS = 16  # partial sums are per part, not per thread, so their order is fixed

cdef double READ_COST = 40  # operations, for a value from main memory

cdef struct AddMomentsArgs:
    const Matrix* matrix
    Py_ssize_t n_parts
    const double* origin
    double* out

cdef struct FindNonFiniteArgs:
    const Matrix* matrix
    bint has_non_finite


def compute_column_moments(Samples samples, ThreadPool pool):
    """Return the mean and the variance of each column of a dense matrix."""
    cdef const Matrix* matrix = &samples.matrix
    cdef Py_ssize_t part, f, n = matrix.n_rows, d = matrix.n_features
    cdef Py_ssize_t n_parts = min(N_PARTS, n // 128 + 1)
    cdef double[:, :, ::1] sums = np.zeros((n_parts, 2, d + 8))  # padded against false sharing
    moments = np.zeros((2, d))
    cdef double[:, ::1] out = moments
    cdef AddMomentsArgs args = AddMomentsArgs(matrix, n_parts, &out[0, 0], &sums[0, 0, 0])
    with nogil:
        for f in range(d):  # sums about the first row lose no digits to an offset
            out[0, f] = get_value(matrix, get_row(matrix, 0), f)
        pool.run_loop(add_moments_task, &args, n_parts, READ_COST * n * d)
        for f in range(d):
            for part in range(1, n_parts):
                sums[0, 0, f] += sums[part, 0, f]
                sums[0, 1, f] += sums[part, 1, f]
            out[0, f] += sums[0, 0, f] / n
            out[1, f] = max(sums[0, 1, f] / n - (sums[0, 0, f] / n) * (sums[0, 0, f] / n), 0.0)
    pool.monitor.check()
    return moments


def compute_pooled_variance(const double[:] means, const double[:] variances):
    """Return the variance of all entries, from the moments of their columns."""
    cdef Py_ssize_t f, d = means.shape[0]
    cdef double mean = 0, total = 0
    for f in range(d):
        mean += means[f]
    for f in range(d):
        total += variances[f] + (means[f] - mean / d) * (means[f] - mean / d)
    return total / d


cdef int add_moments_task(void* raw_args, Py_ssize_t part, int _thread) except -1 nogil:
    cdef AddMomentsArgs* args = <AddMomentsArgs*> raw_args
    cdef Py_ssize_t i, n = args.matrix.n_rows, d = args.matrix.n_features
    cdef double* sums = args.out + part * 2 * (d + 8)
    cdef const void* values
    for i in range(part * n // args.n_parts, (part + 1) * n // args.n_parts):
        values = get_row(args.matrix, i).values
        if args.matrix.dtype == FLOAT64:
            add_row_moments(<const double*> values, d, args.origin, sums, sums + d + 8)
        elif args.matrix.dtype == FLOAT32:
            add_row_moments(<const float*> values, d, args.origin, sums, sums + d + 8)
        elif args.matrix.dtype == INT8:
            add_row_moments(<const int8_t*> values, d, args.origin, sums, sums + d + 8)
        else:
            add_row_moments(<const uint8_t*> values, d, args.origin, sums, sums + d + 8)
    return 0


cdef inline void add_row_moments(const stored_value* values, Py_ssize_t d, const double* origin,
                                 double* sums, double* squares) noexcept nogil:
    cdef Py_ssize_t f
    cdef double x
    for f in range(d):
        x = values[f] - origin[f]
        sums[f] += x
        squares[f] += x * x


def convert_to_csr(Samples samples, const double[::1] origin=None):
    """Return the CSR values, columns and offsets of a dense matrix less `origin`, in float64.

    SciPy's conversion takes 8 times as long.
    """
    cdef const Matrix* matrix = &samples.matrix
    cdef const double* origin_values = NULL
    cdef Py_ssize_t i, count = 0
    cdef int64_t[::1] offsets = np.zeros(matrix.n_rows + 1, np.int64)
    cdef vector[double] values = vector[double](1)
    cdef vector[int32_t] columns = vector[int32_t](1)
    if origin is not None:
        origin_values = &origin[0]
    with nogil:
        for i in range(matrix.n_rows):
            if <Py_ssize_t> values.size() <= count + matrix.n_features:
                values.resize(2 * (count + matrix.n_features))
                columns.resize(values.size())
            count += compress_row(matrix, i, origin_values, &values[count], &columns[count])
            offsets[i + 1] = count
    return (np.array(<double[:count + 1]> values.data())[:count],
            np.array(<int32_t[:count + 1]> columns.data())[:count], np.asarray(offsets))


cdef Py_ssize_t compress_row(const Matrix* matrix, Py_ssize_t index, const double* origin,
                             double* values, int32_t* columns) noexcept nogil:
    """Write a row's nonzero differences from `origin`, which may be NULL; return their number."""
    cdef const void* row = get_row(matrix, index).values
    cdef Py_ssize_t n = matrix.n_features
    if matrix.dtype == FLOAT64:
        return compress_values(<const double*> row, n, origin, values, columns)
    if matrix.dtype == FLOAT32:
        return compress_values(<const float*> row, n, origin, values, columns)
    if matrix.dtype == INT8:
        return compress_values(<const int8_t*> row, n, origin, values, columns)
    return compress_values(<const uint8_t*> row, n, origin, values, columns)


cdef inline Py_ssize_t compress_values(const stored_value* row, Py_ssize_t n, const double* origin,
                                       double* values, int32_t* columns) noexcept nogil:
    cdef bint skips_words = sizeof(stored_value) == 1 and origin == NULL
    cdef Py_ssize_t f, first = 0, count = 0, step = 8 if skips_words else n
    cdef uint64_t bits
    cdef double x
    while first < n:
        bits = 1
        if skips_words and first + step <= n:  # most words of eight bytes are all zeros
            memcpy(&bits, row + first, 8)
        if bits:
            for f in range(first, min(first + step, n)):
                x = row[f] - (origin[f] if origin != NULL else 0)
                values[count] = x
                columns[count] = <int32_t> f
                count += x != 0  # branch-free compaction
        first += step
    return count


def all_finite(Samples samples, ThreadPool pool):
    """Return whether a dense matrix of floats has no NaN or infinity."""
    cdef FindNonFiniteArgs args = FindNonFiniteArgs(&samples.matrix, False)
    with nogil:
        pool.run_loop(find_non_finite_task, &args, N_PARTS,
                      READ_COST / 2 * args.matrix.n_rows * args.matrix.n_features)
    pool.monitor.check()
    return not args.has_non_finite


cdef int find_non_finite_task(void* raw_args, Py_ssize_t part, int _thread) except -1 nogil:
    cdef FindNonFiniteArgs* args = <FindNonFiniteArgs*> raw_args
    cdef Py_ssize_t size = args.matrix.n_rows * args.matrix.n_features
    cdef Py_ssize_t start = part * size // N_PARTS, stop = (part + 1) * size // N_PARTS
    if (contains_non_finite(<const uint32_t*> args.matrix.values,
                            start, stop, <uint32_t> 0xFF << 23) if args.matrix.dtype == FLOAT32
            else contains_non_finite(<const uint64_t*> args.matrix.values, start, stop,
                                     <uint64_t> 0x7FF << 52)):
        args.has_non_finite = True
    return 0


cdef inline int contains_non_finite(const word* bits, Py_ssize_t start, Py_ssize_t stop,
                                    word exponent) noexcept nogil:
    """Return whether any exponent is all ones: only then does adding 1 carry into the sign."""
    cdef word carries = 0, one = exponent & (~exponent + 1)
    cdef Py_ssize_t i
    for i in range(start, stop):
        carries |= (bits[i] & exponent) + one
    return carries >> (8 * sizeof(word) - 1)
