from libc.stdint cimport int64_t
from libcpp.vector cimport vector

from svmfast._core.data.samples cimport Index
from svmfast._core.kernel.evaluator cimport Evaluator, WeightedSamples
from svmfast._core.kernel.packed_samples cimport PackedSamples, Queries


# One or two sets of points end to end. A position counts from the start of the first; the second
# starts on a panel's edge.
cdef struct Layout:
    void* parts[2]  # borrowed references
    Py_ssize_t starts[3]
    int n_parts


# Where some points lie in a larger layout, whose cached rows they may copy from.
cdef struct Superset:
    Layout* layout  # NULL if there is none
    const Index* positions


# Statistics that steer no decision. Only the thread that owns a record writes it.
cdef struct KernelCounts:
    int64_t entries     # computed, or read from a precomputed matrix; rows, for a linear kernel
    int64_t cache_hits  # kernel rows, each along one `PackedSamples`, that a cache served


cdef inline void transfer_counts(KernelCounts* source, KernelCounts* destination) noexcept nogil:
    """Add `source` to `destination`, and reset `source`."""
    destination.entries += source.entries
    destination.cache_hits += source.cache_hits
    source[0] = KernelCounts(0, 0)


# The options and the scratch memory of `expand`.
cdef cppclass Expansion:
    Superset superset
    double cutoff           # a term is skipped in a leaf if it adds less than this to every point
    bint keeps_largest      # in place of the sum, as `SumLoops.keep_largest` does
    bint caches_rows
    bint may_interpolate
    bint may_overrun        # whether to go on after the monitor's deadline
    bint has_timed_out
    double operations       # the work so far
    KernelCounts counts
    vector[char*] rows      # each term's kernel row in the cache, or NULL
    vector[char] lookups
    vector[Index] vacant    # terms whose cached row is to be computed
    vector[Index] ids       # their rows in the matrix, then those of the uncached
    vector[double] weights, leaf_operations
    vector[int64_t] leaf_entries
    Queries staged
    vector[char] is_laid_out  # whether each thread's span holds the staged terms


cdef int prepare_points(Evaluator evaluator, PackedSamples points, Py_ssize_t cache_bytes,
                        bint packed) except -1 nogil
cdef bint gather_cached(const Layout* layout, Index key, const Index* positions, Py_ssize_t n,
                        Py_ssize_t itemsize, char* out) except -1 nogil
cdef int expand(Evaluator evaluator, PackedSamples points, const WeightedSamples* terms,
                Expansion* plan, double* total, double* skipped) except -1 nogil
