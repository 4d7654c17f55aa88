from libc.stdint cimport int32_t
from libcpp.vector cimport vector

from svmfast._core.data.samples cimport Index, Matrix
from svmfast._core.kernel.packed_samples cimport PackedSamples, Queries
from svmfast._core.kernel.sparse cimport Span
from svmfast._core.kernel.tile cimport Formula, KernelLoops, Query, SumLoops
from svmfast._core.runtime.memory cimport Buffer
from svmfast._core.runtime.monitor cimport Monitor
from svmfast._core.runtime.thread_pool cimport ThreadPool


# The evidence that a term's kernel row will be needed again.
cdef enum Reuse:
    UNLIKELY  # its variable is at a bound
    LIKELY    # its variable has become free
    OBSERVED  # its variable was free already


# Rows of a matrix with a weight each: the terms of a kernel expansion.
cdef struct WeightedSamples:
    const Matrix* matrix
    const Index* ids
    const Index* keys      # name the rows in the cache
    const double* weights
    const char* reuse      # a `Reuse` for each; NULL if no row will be needed again
    Py_ssize_t n


# Kernel values between n queries and `count` points, to be written at out[i] + offset.
cdef struct Tile:
    const Matrix* matrix
    const Query* queries
    Py_ssize_t n
    const Matrix* points
    const Index* ids
    Py_ssize_t count
    char** out
    Py_ssize_t offset
    bint has_far  # whether any query may be beyond `far_norm`


# One thread's scratch memory.
cdef cppclass Workspace:
    Queries points
    Queries queries
    Queries near
    Buffer panel
    Buffer tile
    Span span
    vector[char*] outputs
    vector[double*] totals
    vector[double] weights
    vector[double] dense_row  # all zeros between uses


cdef class Evaluator:
    cdef const SumLoops* sums
    cdef readonly Py_ssize_t itemsize
    cdef readonly double entry_cost  # in operations
    cdef public bint caches_rows, caches_reused_rows, interpolates, sums_in_float64
    cdef readonly bint is_costly
    cdef bint is_linear, is_quantised, mirrors
    cdef Py_ssize_t span  # the points that `fill` lays out at a time
    cdef readonly ThreadPool pool
    cdef Monitor monitor
    cdef vector[Workspace] workspaces

    cdef inline bint may_cache_rows(self) noexcept nogil:
        return self.caches_rows or self.caches_reused_rows

    cdef int stage(self, Queries* queries, const Matrix* matrix, const Index* ids,
                   Py_ssize_t n) except -1 nogil
    cdef int pack(self, PackedSamples points) except -1 nogil
    cdef int fill(self, Workspace* workspace, const Matrix* matrix, const Query* queries,
                  Py_ssize_t n, PackedSamples points, Py_ssize_t start, Py_ssize_t stop,
                  char** out) except -1 nogil
    cdef int expand_linear(self, const WeightedSamples* terms, PackedSamples points,
                           vector[double]* weights, double* total) except -1 nogil
    cdef bint streams_rows(self, const Matrix* matrix, Py_ssize_t n_points) noexcept nogil
    cdef int expand_whole(self, const WeightedSamples* terms, double* total) except -1 nogil


cdef class FormulaEvaluator(Evaluator):
    cdef Formula formula
    cdef const KernelLoops* loops     # those that the formula's tiles use
    cdef const KernelLoops* direct    # those of the kernel's own combination
    cdef const KernelLoops* products  # those for distances by norms; NULL if no faster
    cdef const double[::1] centre_values
    cdef const double* centre
    cdef bint uses_norms
    cdef double far_norm
    cdef const int32_t[::1] slots
    cdef Py_ssize_t n_lines

    cdef const Query* staged(self, Workspace* workspace, PackedSamples points, Py_ssize_t first,
                             Py_ssize_t count) except NULL nogil
    cdef void fill_span(self, Span* span, Tile tile, const char* weights,
                        double* totals) noexcept nogil
