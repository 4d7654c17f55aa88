from libcpp.vector cimport vector

from svmfast._core.data.samples cimport Index
from svmfast._core.kernel.evaluator cimport Evaluator, WeightedSamples
from svmfast._core.kernel.expansion cimport Expansion, Layout
from svmfast._core.kernel.packed_samples cimport PackedSamples
from svmfast._core.smo.store cimport GradientStore


cdef class LocalStore(GradientStore):
    cdef Evaluator evaluator  # one of the next two
    cdef Evaluator fast, exact
    cdef list groups
    cdef vector[void*] group_points  # borrowed references to `groups`, for use without the GIL
    cdef bint keeps_rows
    cdef Py_ssize_t spare_bytes      # the cache budget of `own_points` and of shrunk stores

    cdef Layout layout
    cdef vector[Index] position            # the index of each variable's point in `layout`
    cdef PackedSamples own_points          # the only part of `layout`, if shrunk or in float64
    cdef vector[Index] superset_positions  # the index of each own point in the root's layout
    cdef Expansion expansion
    cdef vector[double] totals, skipped

    # Scratch memory of `expand_at_subset` and `gather_points`.
    cdef PackedSamples subset_points
    cdef Expansion subset_expansion
    cdef vector[Index] subset_indices, gathered_rows

    cdef void set_evaluator(self, Evaluator evaluator) noexcept nogil
    cdef int expand_at_subset(self, Evaluator evaluator,
                              WeightedSamples* terms, const vector[Index]* variables, double cutoff,
                              bint may_overrun) except -1 nogil
    cdef int gather_points(self, const vector[Index]* variables, PackedSamples points,
                           vector[Index]* indices) except -1 nogil
    cdef int pack_own_points(self, Py_ssize_t cache_bytes) except -1 nogil
