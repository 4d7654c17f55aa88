from libcpp.vector cimport vector

from svmfast._core.data.samples cimport Index
from svmfast._core.kernel.evaluator cimport WeightedSamples
from svmfast._core.kernel.expansion cimport KernelCounts
from svmfast._core.runtime.thread_pool cimport ThreadPool
from svmfast._core.smo.block cimport Extremes, Variables
from svmfast._core.smo.block_tile cimport BlockTile


cdef enum ExpansionMode:
    UPDATE   # a gradient update: skipped terms count as error, and a timeout leaves the store stale
    PROBE    # only reads kernel values
    NEAREST  # the largest term instead of the sum, labelled by its weight; local stores only


# Coefficient changes that the gradient does not include yet.
cdef cppclass Moves:
    vector[Index] rows
    vector[double] changes
    vector[char] reuse


# The solver's state, as far as `Selection.select_subproblem` depends on it.
cdef struct RoundContext:
    double gap
    double target_gap
    bint may_shrink  # shrinking is enabled, and the previous round solved working sets
    bint uses_smo
    bint is_warm_start
    bint randomizes_ranking


cdef class Selection:
    cdef double rank_variables(self, GradientStore store) except? -1 nogil
    cdef bint select_subproblem(self, GradientStore store, const RoundContext* context,
                                double* subproblem_target_gap) except -1 nogil


cdef class GradientStore:
    cdef ThreadPool pool
    cdef Variables x               # points into `values`
    cdef Py_ssize_t n              # the number of variables
    cdef vector[double] values
    cdef vector[Index] row         # each variable's row in the training set
    cdef int variables_per_sample  # 2 in a regression, whose second half repeats the first's rows
    cdef Py_ssize_t n_support      # in the whole problem, also in a shrunk store
    cdef Py_ssize_t n_free         # set by the last ranking, like `extremes`
    cdef Extremes extremes[2]
    cdef Moves moves
    cdef Selection selection       # None if the solver's own selection applies

    cdef Py_ssize_t itemsize       # of the kernel values that update the gradient
    cdef double entry_cost         # operations per kernel entry
    cdef bint is_linear, is_costly, caches_rows, is_quantised, sums_in_float64  # see `Evaluator`
    cdef bint has_class_squares    # both classes have their own kernel matrix: see `BlockTile`
    cdef double cutoff             # see `Expansion`
    cdef Py_ssize_t min_moves_per_update  # fewer moves do not justify an optional gradient update
    cdef double operations         # not yet added to the solver's total
    cdef KernelCounts counts       # for the current problem

    # Inputs of `Verifier`. A shrunk store leaves `error` empty.
    cdef vector[double] error         # a bound on each gradient's error
    cdef const double* kernel_scales  # s for each training row, with |K(i, j)| <= s(i) s(j)
    cdef double squared_moves         # the sum of (coefficient change * kernel scale)^2
    cdef bint is_stale                # an update was dropped because the deadline had passed

    # The current subproblem.
    cdef GradientStore shrunk
    cdef vector[Index] active  # indices of its variables in this store, ascending
    cdef bint has_block        # it is a remote store's block, to be solved in local memory

    cdef int resize(self, Py_ssize_t n, int n_groups, Py_ssize_t split) except -1 nogil
    cdef int set_coefficient(self, Index v, double coef) except -1 nogil
    cdef int update_gradient(self) except -1 nogil
    cdef WeightedSamples get_pending_terms(self) noexcept nogil
    cdef void clear_moves(self) noexcept nogil
    cdef int copy_active_variables(self) except -1 nogil
    cdef int copy_shrunk_coefficients(self) except -1 nogil
    cdef int unshrink(self) except -1 nogil
    cdef int end_rounds(self) except -1 nogil

    # Every subclass implements these.
    cdef int open_problem(self, Index first, Index second, int variables_per_sample) except -1 nogil
    cdef int close_problem(self) except -1 nogil
    cdef int add_expansion(self, WeightedSamples* terms, double* totals, ExpansionMode mode,
                           double cutoff) except -1 nogil
    cdef bint evaluate_expansion(self, WeightedSamples* terms, const vector[Index]& variables,
                                 double cutoff, bint may_overrun, double* totals) except -1 nogil
    cdef int use_float64(self) except -1 nogil
    cdef int shrink(self) except -1 nogil

    # Working sets need these. A store whose `selection` always gives a subproblem omits them.
    cdef int fill_tile(self, BlockTile tile, bint lower_only) except -1 nogil
    cdef int update_gradient_from_tile(self, char** moved_rows,
                                       const vector[Index]& variables) except -1 nogil


cdef inline double get_cached_entry_cost(GradientStore store) noexcept nogil:
    """Return the operations per kernel entry, capped at the 36 of a gather from a cached row.

    The cap applies on a cache miss too, since no decision may depend on the cache's size.
    """
    return min(store.entry_cost, 36.0)
