"""Finds a matrix's equal rows, by a hash table."""

from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memcmp
from libcpp.vector cimport vector

from svmfast._core.data.samples cimport Index, Matrix, Row, Samples, get_row, get_value
from svmfast._core.runtime.bits cimport to_bits
from svmfast._core.runtime.thread_pool cimport ThreadPool

import numpy as np

cdef Py_ssize_t ROWS_PER_TASK = 1024
cdef double ROW_COST = 2000  # a lower bound on the operations per row

cdef struct HashRowsArgs:
    const Matrix* matrix
    const Index* rows
    const double* targets
    Py_ssize_t n
    uint64_t* keys


def hash_rows(Samples samples, const Index[::1] rows, const double[::1] targets, ThreadPool pool):
    """Return a key for each of `rows` and its target. Equal values of any dtype have equal keys."""
    result = np.empty(rows.shape[0], np.uint64)
    cdef uint64_t[::1] keys = result
    cdef Py_ssize_t n = rows.shape[0]
    cdef HashRowsArgs args = HashRowsArgs(&samples.matrix, &rows[0], &targets[0], n, &keys[0])
    with nogil:
        pool.run_loop(hash_rows_task, &args, (n + ROWS_PER_TASK - 1) // ROWS_PER_TASK, ROW_COST * n)
    pool.monitor.check()
    return result


def find_first_equal_rows(Samples samples, const Index[::1] rows, const double[::1] targets,
                          ThreadPool pool):
    """For each of `rows`, return the first of `rows` with the same values and target."""
    cdef Py_ssize_t i, slot, n = rows.shape[0]
    cdef int shift = 63 - int(n).bit_length()
    cdef vector[Index] table = vector[Index](<size_t> 1 << (64 - shift), -1)
    cdef uint64_t[::1] keys = hash_rows(samples, rows, targets, pool)
    cdef HashRowsArgs args = HashRowsArgs(&samples.matrix, &rows[0], &targets[0], n, &keys[0])
    result = np.empty(n, np.intp)
    cdef Index[::1] first_rows = result
    with nogil:
        for i in range(n):
            slot = keys[i] >> shift
            while table[slot] >= 0 and not are_rows_equal(&args, i, table[slot]):
                slot = (slot + 1) & (table.size() - 1)
            if table[slot] < 0:
                table[slot] = i
            first_rows[i] = rows[table[slot]]
    return result


cdef int hash_rows_task(void* raw_args, Py_ssize_t task, int _thread) except -1 nogil:
    cdef HashRowsArgs args = (<HashRowsArgs*> raw_args)[0]
    cdef Py_ssize_t i, f
    cdef uint64_t key, bits
    cdef Row row
    for i in range(task * ROWS_PER_TASK, min(args.n, (task + 1) * ROWS_PER_TASK)):
        row = get_row(args.matrix, args.rows[i])
        key = to_bits(args.targets[args.rows[i]], <int64_t> 0)
        for f in range(row.length):
            bits = to_bits(get_value(args.matrix, row, f), <int64_t> 0)
            bits = (bits ^ (bits >> 32)) + (row.columns[f] if row.columns != NULL else f)
            bits *= 0x9E3779B97F4A7C15ULL
            key += (bits ^ (bits >> 29)) * bits  # a sum, so the terms have no serial dependency
        args.keys[i] = (key ^ (key >> 32)) * 0x9E3779B97F4A7C15ULL
    return 0


cdef inline bint are_rows_equal(const HashRowsArgs* args, Py_ssize_t i,
                                Py_ssize_t j) noexcept nogil:
    if args.keys[i] != args.keys[j] or args.targets[args.rows[i]] != args.targets[args.rows[j]]:
        return False
    cdef Row a = get_row(args.matrix, args.rows[i]), b = get_row(args.matrix, args.rows[j])
    return (a.length == b.length and not memcmp(a.values, b.values, a.length * args.matrix.itemsize)
            and (a.columns == NULL or not memcmp(a.columns, b.columns, a.length * sizeof(int32_t))))
