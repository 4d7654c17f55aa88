"""Evaluators of user-supplied kernels: a precomputed matrix, or a Python function."""

from libc.string cimport memcpy, memset

from svmfast._core.data.samples cimport FLOAT64, Index, Matrix, Row, get_row, get_value
from svmfast._core.kernel.evaluator cimport Evaluator, WeightedSamples, Workspace
from svmfast._core.kernel.packed_samples cimport PackedSamples
from svmfast._core.kernel.tile cimport PANEL, ACCUMULATION_BLOCK_SIZE, Query
from svmfast._core.runtime.memory cimport round_up

import numpy as np

cdef enum:
    COLUMNS_PER_TASK = 16 * PANEL  # two memory pages of each row

cdef struct StreamRowsArgs:
    void* evaluator
    const WeightedSamples* terms
    double* total


cdef int stream_rows_task(void* raw_args, Py_ssize_t task, int _thread) except -1 nogil:
    """Add the weighted rows of a float64 matrix, in place, over one range of columns."""
    cdef const WeightedSamples* terms = (<StreamRowsArgs*> raw_args).terms
    cdef char* rows[ACCUMULATION_BLOCK_SIZE]
    cdef Py_ssize_t batch, i, p, n, start = task * COLUMNS_PER_TASK
    cdef Py_ssize_t width = min(COLUMNS_PER_TASK, terms.matrix.n_features - start)
    cdef double* total = (<StreamRowsArgs*> raw_args).total + start
    for batch in range((terms.n + ACCUMULATION_BLOCK_SIZE - 1) // ACCUMULATION_BLOCK_SIZE):
        n = min(ACCUMULATION_BLOCK_SIZE, terms.n - batch * ACCUMULATION_BLOCK_SIZE)
        for i in range(n):
            rows[i] = <char*> get_row(
                terms.matrix, terms.ids[batch * ACCUMULATION_BLOCK_SIZE + i]).values + 8 * start
            for p in range(width - width % PANEL, width):
                total[p] += terms.weights[batch * ACCUMULATION_BLOCK_SIZE
                                          + i] * (<double*> rows[i])[p]
        (<Evaluator> (<StreamRowsArgs*> raw_args).evaluator).sums.accumulate(
            rows, terms.weights + batch * ACCUMULATION_BLOCK_SIZE, n, width, True, total)
    return 0


cdef void zero_padding(char** out, Py_ssize_t n, Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t i
    if width % PANEL:
        for i in range(n):
            memset(out[i] + 8 * width, 0, 8 * (round_up(width, PANEL) - width))


cdef class PrecomputedEvaluator(Evaluator):
    """Reads K(query, point) from the query's row of the matrix, at column `points.ids[p]`."""

    def __init__(self, pool):
        super().__init__(pool, 8, 80)  # operations per value from main memory

    cdef bint streams_rows(self, const Matrix* matrix, Py_ssize_t n_points) noexcept nogil:
        return matrix.dtype == FLOAT64 and 16 * n_points > matrix.n_features

    cdef int expand_whole(self, const WeightedSamples* terms, double* total) except -1 nogil:
        cdef StreamRowsArgs args = StreamRowsArgs(<void*> self, terms, total)
        cdef Py_ssize_t width = terms.matrix.n_features
        return self.pool.run_loop(stream_rows_task, &args, (
            width + COLUMNS_PER_TASK - 1) // COLUMNS_PER_TASK, 25.0 * terms.n * width)

    cdef int fill(self, Workspace* workspace, const Matrix* matrix, const Query* queries,
                  Py_ssize_t n, PackedSamples points, Py_ssize_t start, Py_ssize_t stop,
                  char** out) except -1 nogil:
        cdef Py_ssize_t i, p, step, n_gathered
        cdef double gathered[8]
        cdef const Index* columns = &points.ids[start]
        cdef Row row
        cdef double* values
        for i in range(n):
            row = get_row(matrix, queries[i].id)
            values = <double*> out[i]
            n_gathered = (stop - start) // 8 * 8 if matrix.dtype == FLOAT64 else 0
            for step in range(n_gathered // 8):  # loading before storing avoids aliasing stalls
                for p in range(8):
                    gathered[p] = (<const double*> row.values)[columns[8 * step + p]]
                memcpy(values + 8 * step, gathered, sizeof(gathered))
            for p in range(n_gathered, stop - start):
                values[p] = get_value(matrix, row, columns[p])
        zero_padding(out, n, stop - start)
        return 0


cdef class CallableEvaluator(Evaluator):
    """`block(row_ids, point_ids)` returns their kernel values as a float64 matrix."""

    cdef object block

    def __init__(self, pool, block):
        super().__init__(pool, 8, 2500)  # operations per entry of a typical NumPy kernel
        self.block = block

    cdef int fill(self, Workspace* workspace, const Matrix* matrix, const Query* queries,
                  Py_ssize_t n, PackedSamples points, Py_ssize_t start, Py_ssize_t stop,
                  char** out) except -1 nogil:
        if n and not self.monitor.poll():
            with gil:
                call_kernel(self.block, queries, n, &points.ids[start], stop - start, out)
            zero_padding(out, n, stop - start)
        return 0


cdef call_kernel(block, const Query* queries, Py_ssize_t n, const Index* ids, Py_ssize_t width,
                 char** out):
    cdef Py_ssize_t i
    cdef const double[:, ::1] values = block(
        np.array([queries[i].id for i in range(n)]), np.array(<const Index[:width]> ids))
    if values.shape[0] != n or values.shape[1] != width:
        raise ValueError(f"the kernel block has the wrong shape: ({values.shape[0]}, "
                         f"{values.shape[1]}), but ({n}, {width}) was expected")
    for i in range(n):
        memcpy(out[i], &values[i, 0], 8 * width)
