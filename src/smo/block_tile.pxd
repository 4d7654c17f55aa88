cimport cython
from libcpp.vector cimport vector

from svmfast._core.data.samples cimport Index
from svmfast._core.kernel.evaluator cimport Evaluator
from svmfast._core.kernel.expansion cimport KernelCounts, Layout
from svmfast._core.kernel.packed_samples cimport PackedSamples
from svmfast._core.runtime.memory cimport Buffer


@cython.final
cdef class BlockTile:
    cdef vector[Index] variables  # set by the tile's owner

    # Set by the store, for each variable: its training row, and its point's index in two layouts.
    cdef vector[Index] rows, positions, superset_positions

    cdef char* values
    cdef Py_ssize_t stride, itemsize
    cdef KernelCounts counts

    cdef vector[char] is_cached
    cdef vector[Index] uncached_indices
    cdef vector[char*] output_rows
    cdef PackedSamples points
    cdef Buffer square, triangle

    cdef int fill_values(self, Evaluator evaluator, const Layout* layout, const Layout* superset,
                         bint lower_only) except -1 nogil
