"""A gradient store whose kernel rows are computed by Python code, such as on a cluster."""

from libcpp.vector cimport vector

from svmfast._core.kernel.evaluator cimport WeightedSamples
from svmfast._core.runtime.thread_pool cimport ThreadPool
from svmfast._core.smo.local cimport LocalStore
from svmfast._core.smo.shrinking cimport estimate_active_fraction, select_active_variables
from svmfast._core.smo.store cimport UPDATE, ExpansionMode, RoundContext, Selection
from svmfast._core.smo.violators cimport Ranking, rank_violators, select_free_and_violators

import numpy as np

# A block has up to MAX_FREE_PER_BLOCK free variables and at least MIN_BOUNDED_PER_BLOCK others. On
# two data sets of 400,000 x 20, a third fewer bounded ones took a fifth more kernel values.
cdef Py_ssize_t MIN_BOUNDED_PER_BLOCK = 36_000
cdef Py_ssize_t MAX_FREE_PER_BLOCK = 1 << 17
cdef double GAP_REDUCTION_FACTOR = 0.1  # a block's target gap over the store's gap
cdef double RANKING_JITTER = 0.003      # noise in gaps, times the variables per selected one
cdef double MAX_ACTIVE_FRACTION = 0.5   # below this, only the active gradients are kept up to date
cdef Py_ssize_t MIN_MOVES_PER_ROUND_TRIP = 8192


cdef class RemoteSelection(Selection):
    """Always selects a subproblem: a block to solve locally, or the active variables."""

    cdef Ranking ranking
    cdef bint may_shrink  # the store `shrinks`, and the previous round solved a block

    cdef double rank_variables(self, GradientStore store) except? -1 nogil:
        return rank_violators(store, &self.ranking, 1, False)

    cdef bint select_subproblem(self, GradientStore store, const RoundContext* context,
                                double* subproblem_target_gap) except -1 nogil:
        cdef Py_ssize_t n_bounded = max(MIN_BOUNDED_PER_BLOCK,
                                        2 * min(store.n_free, MAX_FREE_PER_BLOCK))
        cdef double jitter = 0
        if (context.uses_smo and self.may_shrink and store.n > n_bounded + store.n_free
                and estimate_active_fraction(store) < MAX_ACTIVE_FRACTION):
            select_active_variables(store)
            self.may_shrink = False
            subproblem_target_gap[0] = context.target_gap
            return True
        if context.randomizes_ranking:
            jitter = RANKING_JITTER * context.gap * store.n / n_bounded
        select_free_and_violators(store, MAX_FREE_PER_BLOCK, n_bounded, jitter, &store.active)
        store.has_block = True
        self.may_shrink = (<RemoteStore> store).shrinks
        subproblem_target_gap[0] = 0.9 * context.target_gap
        if context.gap > 100 * context.target_gap:
            subproblem_target_gap[0] = GAP_REDUCTION_FACTOR * context.gap
        return True


cdef class RemoteStore(GradientStore):
    """Each gradient update is a round trip, so the solver works on local copies of a few rows.

    `groups` holds each group's training rows. If `shrinks` is set, the gradient of inactive
    variables is updated only when shrinking ends. A subclass defines the four Python methods.
    """

    def __init__(self, ThreadPool pool, list groups, Py_ssize_t itemsize, double entry_cost):
        self.pool = pool
        self.groups = groups
        self.fast_itemsize = itemsize
        self.entry_cost = entry_cost
        self.selection = RemoteSelection()
        self.min_moves_per_update = MIN_MOVES_PER_ROUND_TRIP

    def expand_at_groups(self, groups, rows, weights, itemsize, cutoff):
        """Return the expansion of `rows` at the rows of `groups`, and a bound on the skipped terms.

        Return None if the monitor's deadline is exceeded first.
        """
        raise NotImplementedError

    def expand_at(self, points, rows, weights, itemsize, cutoff):
        """Return the expansion of the training rows `rows` at the training rows `points`."""
        raise NotImplementedError

    def fetch_local_store(self, rows, itemsize):
        """Return a `LocalStore` with `rows` as its one group, and their order in that group."""
        raise NotImplementedError

    def create_shrunk_store(self):
        """Return another store over the same kernel matrix."""
        raise NotImplementedError

    cdef Py_ssize_t count_samples(self) noexcept nogil:
        """Return the length of a kernel row. A shrunk store counts each variable."""
        return self.n // max(self.variables_per_sample, 1)

    cdef int open_problem(self, Index first, Index second,
                          int variables_per_sample) except -1 nogil:
        self.itemsize = self.fast_itemsize
        with gil:
            self.open_groups = [first, second] if second >= 0 else [first]
            view_indices(self.row.data(), self.n)[:] = np.concatenate(
                list(map(self.groups.__getitem__, self.open_groups)) * variables_per_sample)
        return 0

    cdef int add_expansion(self, WeightedSamples* terms, double* totals, ExpansionMode mode,
                           double cutoff) except -1 nogil:
        self.counts.entries += terms.n * self.count_samples()
        with gil:
            output = np.asarray(<double[:self.n]> totals)
            if self.open_groups is None:  # the parent store accounts for errors and timeouts
                points = view_indices(self.row.data(), self.n)
                output += self.expand_at(points, *copy_terms(terms), self.itemsize, cutoff)
                return 0
            result = self.expand_at_groups(
                self.open_groups, *copy_terms(terms), self.itemsize, cutoff)
            if result is None:
                self.is_stale |= mode == UPDATE
                return 0
            output += np.tile(result[0], self.variables_per_sample)
            if mode == UPDATE:
                errors = np.asarray(<double[:self.n]> self.error.data())
                errors += np.tile(result[1], self.variables_per_sample)
        return 0

    cdef bint evaluate_expansion(self, WeightedSamples* terms, const vector[Index]& variables,
                                 double cutoff, bint _may_overrun, double* totals) except -1 nogil:
        self.counts.entries += terms.n * variables.size()
        with gil:
            indices = view_indices(variables.const_data(), variables.size())
            points = view_indices(self.row.data(), self.n)[indices]
            np.asarray(<double[:variables.size()]> totals)[:] = self.expand_at(
                points, *copy_terms(terms), 8, cutoff)
        return True

    cdef int use_float64(self) except -1 nogil:
        self.itemsize = 8
        return 0

    cdef int shrink(self) except -1 nogil:
        if not self.has_block:
            with gil:
                self.shrunk = self.create_shrunk_store()
            self.shrunk.itemsize = self.itemsize
            return self.copy_active_variables()
        with gil:
            active = view_indices(self.active.data(), self.active.size())
            distinct, inverse = np.unique(view_indices(self.row.data(), self.n)[active],
                                          return_inverse=True)
            self.shrunk, order = self.fetch_local_store(distinct, self.itemsize)
            load_block_store(self, self.shrunk, order.argsort()[inverse])
        return 0


cdef load_block_store(RemoteStore parent, LocalStore shrunk, const Index[::1] points):
    """Copy the active variables into `shrunk`, where variable v has the point `points[v]`."""
    cdef Py_ssize_t v
    shrunk.resize(np.max(points) + 1, 1, 0)
    shrunk.open_problem(0, -1, 1)
    cdef vector[Index] rows = shrunk.row
    cdef vector[Index] positions = shrunk.position
    parent.copy_active_variables()
    shrunk.position.resize(shrunk.n)
    for v in range(shrunk.n):
        shrunk.row[v] = rows[points[v]]
        shrunk.position[v] = positions[points[v]]


cdef view_indices(const Index* values, Py_ssize_t n):
    return np.asarray(<Index[:n]> <Index*> values)


cdef tuple copy_terms(const WeightedSamples* terms):
    """Return the rows and the weights of `terms` as new arrays."""
    return (view_indices(terms.ids, terms.n).copy(),
            np.array(<double[:terms.n]> <double*> terms.weights))
