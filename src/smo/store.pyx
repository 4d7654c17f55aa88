"""The two interfaces of the solver's loop: the gradient store, and the selection of its variables.

A gradient store holds the variables of a dual problem and their float64 gradient, K coef + linear.
Its subclasses differ in where the rows of K are computed: see `local.pyx`, `remote.pyx` and
`device.pyx`.
"""

from svmfast._core.kernel.evaluator cimport LIKELY, OBSERVED, UNLIKELY, Reuse
from svmfast._core.smo.block cimport is_free

cdef Py_ssize_t ARRAY_PADDING = 24  # keeps a store's four arrays in different cache sets


cdef class Selection:
    """Decides which variables a round improves."""

    cdef double rank_variables(self, GradientStore store) except? -1 nogil:
        """Return the store's KKT gap, and set `store.n_free`."""
        with gil:
            raise NotImplementedError

    cdef bint select_subproblem(self, GradientStore store, const RoundContext* context,
                                double* subproblem_target_gap) except -1 nogil:
        """Return whether the round solves a subproblem instead of working sets.

        If so, set `store.active`, `store.has_block` and `subproblem_target_gap`.
        """
        return False


cdef class GradientStore:
    cdef int resize(self, Py_ssize_t n, int n_groups, Py_ssize_t split) except -1 nogil:
        """Allocate `n` variables. If `n_groups` is 2, the second group starts at `split`."""
        cdef Py_ssize_t stride = n + ARRAY_PADDING
        self.values.resize(4 * stride)
        self.row.resize(n)
        cdef double* values = self.values.data()
        self.x = Variables(n_groups, [0, split if n_groups == 2 else n, n], values,
                           values + stride, values + 2 * stride, values + 3 * stride)
        self.n = n
        self.is_stale = False
        self.squared_moves = 0
        return 0

    cdef int set_coefficient(self, Index v, double coef) except -1 nogil:
        """Set variable `v` to `coef`, and record the move for the next `update_gradient`."""
        cdef double scaled_change, change = coef - self.x.coef[v]
        if change == 0:
            return 0
        if self.x.coef[v] == 0:
            self.n_support += 1
        elif coef == 0:
            self.n_support -= 1
        cdef Reuse reuse = OBSERVED if is_free(&self.x, v) else LIKELY
        self.x.coef[v] = coef
        if self.kernel_scales != NULL:
            scaled_change = change * self.kernel_scales[self.row[v]]
            self.squared_moves += scaled_change * scaled_change
        self.moves.rows.push_back(self.row[v])
        self.moves.changes.push_back(change)
        self.moves.reuse.push_back(reuse if is_free(&self.x, v) else UNLIKELY)
        return 0

    cdef int update_gradient(self) except -1 nogil:
        """Apply the recorded moves: gradient += K[:, moved] @ changes."""
        cdef WeightedSamples terms = self.get_pending_terms()
        if terms.n and not self.is_stale:
            self.add_expansion(&terms, self.x.gradient, UPDATE, self.cutoff)
        self.clear_moves()
        return 0

    cdef WeightedSamples get_pending_terms(self) noexcept nogil:
        return WeightedSamples(NULL, self.moves.rows.data(), self.moves.rows.data(),
                               self.moves.changes.data(), self.moves.reuse.data(),
                               self.moves.rows.size())

    cdef void clear_moves(self) noexcept nogil:
        self.moves.rows.clear()
        self.moves.changes.clear()
        self.moves.reuse.clear()

    cdef int copy_active_variables(self) except -1 nogil:
        """Copy the `active` variables into the `shrunk` store."""
        cdef Py_ssize_t v, source, split = 0
        for source in self.active:
            if source < self.x.edges[1]:
                split += 1
        self.shrunk.resize(self.active.size(), self.x.n_groups, split)
        self.shrunk.n_support = self.n_support
        self.shrunk.n_free = self.n_free
        self.shrunk.cutoff = self.cutoff
        cdef Variables* x = &self.shrunk.x
        for v in range(self.shrunk.n):
            source = self.active[v]
            x.coef[v] = self.x.coef[source]
            x.gradient[v] = self.x.gradient[source]
            x.lower[v], x.upper[v] = self.x.lower[source], self.x.upper[source]
            self.shrunk.row[v] = self.row[source]
        return 0

    cdef int copy_shrunk_coefficients(self) except -1 nogil:
        """Record the net change of each `active` variable as one move."""
        cdef Py_ssize_t v
        for v in range(self.shrunk.n):
            if self.shrunk.x.coef[v] != self.x.coef[self.active[v]]:
                self.set_coefficient(self.active[v], self.shrunk.x.coef[v])
        return 0

    cdef int unshrink(self) except -1 nogil:
        """Apply the subproblem's solution, at the cost of one kernel row per net change."""
        self.copy_shrunk_coefficients()
        return self.update_gradient()

    cdef int end_rounds(self) except -1 nogil:
        """Bring `x.gradient` up to date, if the rounds kept the gradient in other memory."""
        return 0

    cdef int open_problem(self, Index first, Index second,
                          int variables_per_sample) except -1 nogil:
        """Set `row` to the rows of the groups `first` and `second`, `variables_per_sample` times.

        `second` is -1 in a problem of one group.
        """
        with gil:
            raise NotImplementedError

    cdef int close_problem(self) except -1 nogil:
        """Release what only the current problem needs."""
        return 0

    cdef int add_expansion(self, WeightedSamples* terms, double* totals, ExpansionMode mode,
                           double cutoff) except -1 nogil:
        """Add the expansion of `terms` at each variable to `totals`."""
        with gil:
            raise NotImplementedError

    cdef bint evaluate_expansion(self, WeightedSamples* terms, const vector[Index]& variables,
                                 double cutoff, bint may_overrun, double* totals) except -1 nogil:
        """Write the float64 expansion of `terms` at `variables`; return False on a timeout."""
        with gil:
            raise NotImplementedError

    cdef int use_float64(self) except -1 nogil:
        """Compute kernel values in float64 until the next `open_problem`."""
        with gil:
            raise NotImplementedError

    cdef int shrink(self) except -1 nogil:
        """Set `shrunk` to a store of the `active` variables."""
        with gil:
            raise NotImplementedError

    cdef int fill_tile(self, BlockTile tile, bint lower_only) except -1 nogil:
        """Compute the kernel matrix of `tile.variables`. Threads may fill different tiles."""
        with gil:
            raise NotImplementedError

    cdef int update_gradient_from_tile(self, char** moved_rows,
                                       const vector[Index]& variables) except -1 nogil:
        """Apply the recorded moves, given their rows in a tile that covers the whole store.

        `variables` has the variable of each column of the tile, or -1 for padding.
        """
        with gil:
            raise NotImplementedError
