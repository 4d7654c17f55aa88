from libcpp.vector cimport vector

from svmfast._core.data.samples cimport Index
from svmfast._core.smo.neighbours cimport NeighborSets
from svmfast._core.smo.store cimport GradientStore, Selection
from svmfast._core.smo.violators cimport Ranking
from svmfast._core.smo.working_set cimport WorkingSet


cdef class WorkingSetSelection(Selection):
    cdef list working_sets
    cdef vector[void*] sets    # borrowed references to `working_sets`, for use without the GIL
    cdef WorkingSet first_set
    cdef Py_ssize_t n_sets     # in use this round
    cdef Py_ssize_t block_size
    cdef double gap
    cdef bint is_randomized    # whether the next ranking is
    cdef Ranking ranking
    cdef NeighborSets neighbor_sets

    cdef void start_problem(self) noexcept nogil
    cdef void reset_working_set(self) noexcept nogil
    cdef int select_working_sets(self, GradientStore store) except -1 nogil
    cdef double compute_block_target(self, GradientStore store, WorkingSet working_set,
                                     double target_gap) noexcept nogil
    cdef void record_round(self, GradientStore store, double operations) noexcept nogil
    cdef int select_neighbors(self, GradientStore store, Py_ssize_t max_sets) except -1 nogil


cdef class SmoSelection(WorkingSetSelection):
    cdef bint uses_neighbor_sets, randomizes_ranking
    cdef Py_ssize_t block_size_cap
    cdef vector[char] is_member
    cdef vector[Index] retained

    # The comparison of the two rules, worst violators and neighbours.
    cdef bint is_neighbor_round, prefers_neighbors
    cdef Py_ssize_t rounds_since_trial, trial_interval
    cdef double violator_gain_rate, neighbor_gain_rate  # objective decrease per operation

    cdef int select_violators(self, GradientStore store) except -1 nogil
    cdef void adapt_block(self, GradientStore store) noexcept nogil
    cdef void compare_rules(self, GradientStore store, double operations) noexcept nogil


cdef class ActiveSetSelection(WorkingSetSelection):
    cdef Py_ssize_t max_free, initial_n_bounded, n_bounded, n_rounds


cdef Py_ssize_t compute_min_block_size(Py_ssize_t n) noexcept nogil
