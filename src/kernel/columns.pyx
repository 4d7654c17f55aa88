"""Products with a few columns of a kernel matrix that has many rows."""

cimport cython
from libc.string cimport memcpy

from svmfast._core.data.samples cimport Index, Samples
from svmfast._core.kernel.evaluator cimport Evaluator, Workspace
from svmfast._core.kernel.packed_samples cimport PackedSamples
from svmfast._core.kernel.tile cimport PANEL, ACCUMULATION_BLOCK_SIZE
from svmfast._core.runtime.memory cimport Buffer, reserve_bytes, round_up

import numpy as np

# A sum over rows is split by the shape alone and added in order, so n_jobs changes no result.
cdef Py_ssize_t MAX_PARTS = 256
cdef Py_ssize_t PART_ENTRIES = 1 << 16

cdef enum Operation:
    TIMES
    COMBINE
    COPY

cdef struct ProcessRowsArgs:
    void* columns
    Operation operation
    const Index* indices  # among the rows, ascending; NULL for all
    Py_ssize_t n, n_parts
    const double* given
    double* out


@cython.final
cdef class Columns:
    """K(`rows` of `samples`, `points`) in float64, computed a tile at a time.

    As many rows as `cache_bytes` hold are kept from the first call of `times` for all.
    """

    cdef readonly Evaluator evaluator
    cdef Samples samples
    cdef PackedSamples points
    cdef const Index[::1] rows
    cdef Py_ssize_t width, stride, height, n_kept
    cdef Buffer kept
    cdef bint are_kept

    def __init__(self, Evaluator evaluator, Samples samples, const Index[::1] rows,
                 PackedSamples points, Py_ssize_t cache_bytes=0):
        if evaluator.itemsize != 8:
            raise TypeError("Columns needs a float64 evaluator")
        self.evaluator, self.samples, self.rows, self.points = evaluator, samples, rows, points
        self.width, self.stride = len(points), round_up(max(len(points), 1), PANEL)
        # Many queries spread the reading or laying out of a panel.
        self.height = (8 * ACCUMULATION_BLOCK_SIZE if evaluator.is_costly
                       or samples.matrix.columns != NULL else ACCUMULATION_BLOCK_SIZE)
        self.n_kept = min(rows.shape[0], cache_bytes // (8 * self.stride))
        reserve_bytes(&self.kept, 8 * self.stride * self.n_kept)

    def times(self, coef, const Index[::1] indices=None):
        """The expansion with these coefficients at each row, or only at `indices`."""
        padded, result = np.zeros(self.stride), np.zeros(self.count(indices))
        padded[:self.width] = coef
        self.run(TIMES, indices, padded, result)
        self.are_kept |= indices is None and not self.evaluator.monitor.has_exceeded_deadline()
        return result

    def combine(self, const double[::1] factors, const Index[::1] indices):
        """The sum of the rows at `indices`, each times its factor."""
        parts = np.zeros((self.count_parts(indices.shape[0]), self.stride))
        self.run(COMBINE, indices, factors, parts.ravel())
        return parts.sum(axis=0)[:self.width]

    def take(self, const Index[::1] indices):
        """The rows at `indices`."""
        result = np.empty((indices.shape[0], self.width))
        self.run(COPY, indices, None, result.ravel())
        return result

    cdef Py_ssize_t count(self, const Index[::1] indices) noexcept:
        return self.rows.shape[0] if indices is None else indices.shape[0]

    cdef Py_ssize_t count_parts(self, Py_ssize_t n) noexcept:
        return 1 + min(MAX_PARTS, n // max(self.height, PART_ENTRIES // self.stride))

    cdef run(self, Operation operation, const Index[::1] indices, const double[::1] given,
             double[::1] out):
        """If the monitor passes its deadline meanwhile, the result is unfinished."""
        cdef Py_ssize_t n = self.count(indices)
        if n == 0 or self.width == 0:
            return
        cdef ProcessRowsArgs args = ProcessRowsArgs(<void*> self, operation, NULL, n,
                                                    self.count_parts(n), NULL, &out[0])
        if indices is not None:
            args.indices = &indices[0]
        if given is not None:
            args.given = &given[0]
        with nogil:
            self.evaluator.pool.run_loop(run_part, &args, args.n_parts,
                                         self.evaluator.entry_cost * n * self.stride)
        self.evaluator.monitor.check()

    cdef int find_tile(self, Workspace* workspace, const Index* indices, Py_ssize_t first,
                       Py_ssize_t count) except -1 nogil:
        """Point `workspace.outputs` at these rows' values."""
        cdef Index ids[8 * ACCUMULATION_BLOCK_SIZE]
        cdef Py_ssize_t q, index, n_known = 0, row_bytes = 8 * self.stride
        cdef char* tile = reserve_bytes(&workspace.tile, count * row_bytes)
        workspace.outputs.resize(count)
        for q in range(count):
            index = first + q if indices == NULL else indices[first + q]
            ids[q], workspace.outputs[q] = self.rows[index], tile + q * row_bytes
            if index < self.n_kept and (self.are_kept or indices == NULL):
                workspace.outputs[q] = <char*> self.kept.data() + index * row_bytes
                n_known += self.are_kept
        if n_known < count:
            self.evaluator.stage(&workspace.queries, &self.samples.matrix, ids + n_known,
                                 count - n_known)
            self.evaluator.fill(workspace, &self.samples.matrix, workspace.queries.rows.data(),
                                count - n_known, self.points, 0, self.width,
                                workspace.outputs.data() + n_known)
        return 0

    cdef int do_part(self, const ProcessRowsArgs* args, Py_ssize_t part,
                     Workspace* workspace) except -1 nogil:
        cdef Py_ssize_t q, count, first = args.n * part // args.n_parts
        cdef Py_ssize_t stop = args.n * (part + 1) // args.n_parts
        workspace.totals.resize(self.height)
        while first < stop and not (self.evaluator.monitor.poll()
                                    or self.evaluator.monitor.has_exceeded_deadline()):
            count = min(self.height, stop - first)
            self.find_tile(workspace, args.indices, first, count)
            if args.operation == TIMES:
                for q in range(count):
                    workspace.totals[q] = args.out + first + q
                self.evaluator.sums.project(workspace.outputs.data(), count, 0, self.stride,
                                            args.given, self.stride, 1, workspace.totals.data())
            elif args.operation == COMBINE:
                self.evaluator.sums.accumulate(workspace.outputs.data(), args.given + first, count,
                                               self.stride, True, args.out + part * self.stride)
            else:
                for q in range(count):
                    memcpy(args.out + (first + q) * self.width, workspace.outputs[q],
                           8 * self.width)
            first += count
        return 0


cdef int run_part(void* raw_args, Py_ssize_t part, int thread) except -1 nogil:
    cdef ProcessRowsArgs* args = <ProcessRowsArgs*> raw_args
    return (<Columns> args.columns).do_part(
        args, part, &(<Columns> args.columns).evaluator.workspaces[thread])
