from libc.stdint cimport uint32_t
from libcpp.vector cimport vector

from svmfast._core.data.samples cimport Index
from svmfast._core.smo.block_tile cimport BlockTile
from svmfast._core.smo.store cimport GradientStore
from svmfast._core.smo.violators cimport Candidate, Ranking


cdef class NeighborSets:
    cdef vector[vector[Index]] sets
    cdef double max_seed_similarity  # a limit on K(a, b) / K(a, a) for two seeds a and b

    cdef double levels[2]  # each group's estimated multiplier
    cdef double max_violation
    cdef vector[Candidate] regions
    cdef vector[Index] seeds
    cdef vector[vector[Candidate]] candidates
    cdef vector[double] similarities  # each variable's largest kernel value with a seed
    cdef vector[char] is_assigned
    cdef BlockTile seed_tile
    cdef uint32_t random_state

    cdef void start_problem(self) noexcept nogil
    cdef Py_ssize_t select_sets(self, GradientStore store, Ranking* ranking, Py_ssize_t set_size,
                                Py_ssize_t max_sets) except -1 nogil
    cdef void adapt_separation(self, double gain, double predicted_gain) noexcept nogil
    cdef void estimate_levels(self, GradientStore store) noexcept nogil
    cdef int select_seeds(self, GradientStore store, Py_ssize_t max_sets) except -1 nogil
    cdef int assign_variable(self, Py_ssize_t set_index, Index v) except -1 nogil
