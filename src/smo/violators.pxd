from libc.stdint cimport uint32_t
from libcpp.utility cimport pair
from libcpp.vector cimport vector

from svmfast._core.data.samples cimport Index
from svmfast._core.runtime.memory cimport Buffer
from svmfast._core.smo.store cimport GradientStore

ctypedef pair[double, Index] Candidate  # (-priority, variable), so that the best sorts first

cdef enum:
    FRACTION_SAMPLE_SIZE = 256  # estimates a fraction of the variables to within 0.03


cdef cppclass Ranking:
    vector[vector[Candidate]] best  # the list for a group and a direction: 2 * group + direction
    uint32_t random_state
    Buffer buckets


cdef double rank_violators(GradientStore store, Ranking* ranking, Py_ssize_t list_size,
                           bint is_randomized) except? -1 nogil
cdef void partition_best(Candidate* items, Py_ssize_t n, Py_ssize_t n_best) noexcept nogil
cdef void truncate_to_best(vector[Candidate]* candidates, Py_ssize_t n) noexcept nogil
cdef double estimate_violating_fraction(GradientStore store) noexcept nogil
cdef int select_free_and_violators(GradientStore store, Py_ssize_t max_free, Py_ssize_t n_bounded,
                                   double jitter, vector[Index]* selected) except -1 nogil


cdef inline double compute_violation(GradientStore store, Index v, double level) noexcept nogil:
    """Return the objective's decrease per unit move of `v`, against a partner's gradient `level`.

    The result is negative if every feasible move of `v` increases the objective.
    """
    cdef double excess = store.x.gradient[v] - level
    return max(excess if store.x.coef[v] > store.x.lower[v] else -1e300,
               -excess if store.x.coef[v] < store.x.upper[v] else -1e300)


cdef inline double get_midpoint(GradientStore store, int group) noexcept nogil:
    """Return the mean gradient of the group's maximal violating pair."""
    return (store.extremes[group].lowest + store.extremes[group].highest) / 2
