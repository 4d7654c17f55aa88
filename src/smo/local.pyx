"""The gradient store of a problem whose rows are in this process, and of its shrunk problems."""

from libc.string cimport memset

from svmfast._core.kernel.evaluator cimport OBSERVED, WeightedSamples
from svmfast._core.kernel.expansion cimport expand, prepare_points, transfer_counts
from svmfast._core.kernel.tile cimport PANEL
from svmfast._core.runtime.memory cimport round_up
from svmfast._core.smo.block_tile cimport BlockTile
from svmfast._core.smo.store cimport NEAREST, UPDATE, ExpansionMode

cdef Py_ssize_t VALUES_PER_TASK = 16384
cdef double MEMORY_COST = 40  # operations per value from main memory
cdef double STREAMED_ENTRY_COST = 25  # operations per entry of a contiguous precomputed row
cdef Py_ssize_t PACKING_COST_IN_ENTRIES = 150  # packing one point costs this many kernel entries
# Rows of cheap entries are cached from the first round in which this fraction of the moves, and at
# least this many, leave a free variable free.
cdef double MIN_REPEATED_FRACTION = 0.4, MIN_REPEATED_MOVES = 32
cdef Py_ssize_t MAX_CHEAP_ENTRIES = 1 << 26  # in the free variables' rows: 256 MB in float32

cdef struct ClearTotalsArgs:
    Py_ssize_t n
    double* totals
    double* skipped  # may be NULL

# output[v] += totals[indices[v]], and errors[v] += skipped[indices[v]] unless `skipped` is NULL.
cdef struct AddTotalsArgs:
    Py_ssize_t n
    const Index* indices
    double* totals
    double* output
    double* skipped
    double* errors


cdef class LocalStore(GradientStore):
    """`groups` are `PackedSamples` of the `fast` evaluator; `exact` evaluates in float64.

    All problems that involve a class share that class's points and cached rows. Unless `keeps_rows`
    is set, cached rows that only a finished pair of classes could use are evicted.
    """

    def __init__(self, Evaluator fast, Evaluator exact, list groups, Py_ssize_t spare_bytes,
                 bint keeps_rows=False):
        self.fast, self.exact = fast, exact
        self.groups = groups
        self.pool = fast.pool
        self.spare_bytes = spare_bytes
        self.keeps_rows = keeps_rows
        self.own_points = PackedSamples()
        self.subset_points = PackedSamples()
        for points in groups:
            self.group_points.push_back(<void*> <PackedSamples?> points)
        self.set_evaluator(fast)

    cdef void set_evaluator(self, Evaluator evaluator) noexcept nogil:
        if <void*> evaluator != <void*> self.evaluator:
            with gil:
                self.evaluator = evaluator
        self.itemsize = evaluator.itemsize
        self.entry_cost = evaluator.entry_cost
        self.is_linear = evaluator.is_linear
        self.is_costly = evaluator.is_costly
        self.caches_rows = evaluator.caches_rows
        self.is_quantised = evaluator.is_quantised
        self.sums_in_float64 = evaluator.sums_in_float64

    cdef int open_problem(self, Index first, Index second,
                          int variables_per_sample) except -1 nogil:
        cdef Py_ssize_t part, p, v, n_samples = 0
        cdef vector[Index]* ids
        self.set_evaluator(self.fast)
        self.layout.n_parts = 2 if second >= 0 else 1
        self.layout.starts[0] = 0
        self.position.resize(self.n)
        self.n_free = 0
        for part in range(self.layout.n_parts):
            self.layout.parts[part] = self.group_points[second if part else first]
            ids = &(<PackedSamples> self.layout.parts[part]).ids
            self.layout.starts[part + 1] = self.layout.starts[part] + round_up(ids.size(), PANEL)
            for p in (<PackedSamples> self.layout.parts[part]).positions:
                self.position[n_samples] = self.layout.starts[part] + p
                self.row[n_samples] = ids[0][p]
                n_samples += 1
        self.has_class_squares = (second >= 0 and (<PackedSamples> self.layout.parts[0]).has_square
                                  and (<PackedSamples> self.layout.parts[1]).has_square)
        for v in range(n_samples, variables_per_sample * n_samples):
            self.position[v] = self.position[v - n_samples]
            self.row[v] = self.row[v - n_samples]
        return 0

    cdef int close_problem(self) except -1 nogil:
        cdef Py_ssize_t v, other_part
        if self.fast.may_cache_rows() and self.layout.n_parts == 2 and not self.keeps_rows:
            for v in range(self.n):  # no other pair needs one class's rows along the other class
                other_part = 1 if self.position[v] < self.layout.starts[1] else 0
                (<PackedSamples> self.layout.parts[other_part]).cache.evict_row(self.row[v])
        return 0

    cdef int add_expansion(self, WeightedSamples* terms, double* totals, ExpansionMode mode,
                           double cutoff) except -1 nogil:
        cdef Py_ssize_t part, start, size = self.layout.starts[self.layout.n_parts]
        cdef const Index* indices = self.position.data()
        cdef double* skipped = NULL
        cdef ClearTotalsArgs clear_args
        terms.matrix = (<PackedSamples> self.layout.parts[0]).matrix
        if mode != NEAREST and self.evaluator.streams_rows(terms.matrix, self.n):
            self.totals.assign(terms.matrix.n_rows, 0.0)
            self.evaluator.expand_whole(terms, self.totals.data())
            self.operations += STREAMED_ENTRY_COST * terms.n * terms.matrix.n_rows
            self.counts.entries += terms.n * terms.matrix.n_rows
            indices = self.row.data()
        else:
            if mode == UPDATE and self.error.size() > 0 and has_leaves(&self.layout):
                self.skipped.resize(size)
                skipped = self.skipped.data()
            self.totals.resize(size)
            clear_args = ClearTotalsArgs(size, self.totals.data(), skipped)
            self.pool.run_loop(clear_totals_task, &clear_args, count_tasks(size),
                               MEMORY_COST * size)
            if mode == UPDATE and self.evaluator.caches_reused_rows and not self.caches_rows:
                self.caches_rows = is_reuse_high(terms, size, self.n_free)
            self.expansion.caches_rows = self.caches_rows
            self.expansion.cutoff = cutoff
            self.expansion.keeps_largest = mode == NEAREST
            self.expansion.may_interpolate = mode == UPDATE
            self.expansion.may_overrun = mode != UPDATE
            self.expansion.has_timed_out = False
            self.expansion.operations = 0
            for part in range(self.layout.n_parts):
                start = self.layout.starts[part]
                expand(self.evaluator, <PackedSamples> self.layout.parts[part], terms,
                       &self.expansion, self.totals.data() + start,
                       skipped + start if skipped != NULL else skipped)
            self.operations += self.expansion.operations
            transfer_counts(&self.expansion.counts, &self.counts)
            self.is_stale |= self.expansion.has_timed_out
        cdef AddTotalsArgs args = AddTotalsArgs(self.n, indices, self.totals.data(), totals,
                                                skipped, self.error.data())
        return self.pool.run_loop(add_totals_task, &args, count_tasks(self.n),
                                  3 * MEMORY_COST * self.n)

    cdef bint evaluate_expansion(self, WeightedSamples* terms, const vector[Index]& variables,
                                 double cutoff, bint may_overrun, double* totals) except -1 nogil:
        cdef Py_ssize_t i
        self.expand_at_subset(self.exact, terms, &variables, cutoff, may_overrun)
        for i in range(<Py_ssize_t> variables.size()):
            totals[i] = self.totals[self.subset_indices[i]]
        return not self.subset_expansion.has_timed_out

    cdef int expand_at_subset(self, Evaluator evaluator,
                              WeightedSamples* terms, const vector[Index]* variables, double cutoff,
                              bint may_overrun) except -1 nogil:
        """Write the expansion of `terms` at `variables[i]` to `totals[subset_indices[i]]`."""
        cdef Expansion* expansion = &self.subset_expansion
        self.gather_points(variables, self.subset_points, &self.subset_indices)
        terms.matrix = self.subset_points.matrix
        prepare_points(evaluator, self.subset_points, 0, terms.matrix.columns != NULL)
        expansion.caches_rows = evaluator.caches_rows
        expansion.cutoff = cutoff
        expansion.may_overrun = may_overrun
        expansion.has_timed_out = False
        expansion.operations = 0
        self.totals.assign(round_up(self.subset_points.ids.size(), PANEL), 0.0)
        expand(evaluator, self.subset_points, terms, expansion, self.totals.data(), NULL)
        transfer_counts(&expansion.counts, &self.counts)
        return 0

    cdef int fill_tile(self, BlockTile tile, bint lower_only) except -1 nogil:
        cdef const Index* superset_positions = self.expansion.superset.positions
        cdef Py_ssize_t i, size = tile.variables.size()
        tile.rows.resize(size)
        tile.positions.resize(size)
        tile.superset_positions.resize(size)
        for i in range(size):
            tile.rows[i] = self.row[tile.variables[i]]
            tile.positions[i] = self.position[tile.variables[i]]
            if superset_positions != NULL:
                tile.superset_positions[i] = superset_positions[tile.positions[i]]
        return tile.fill_values(self.evaluator, &self.layout, self.expansion.superset.layout,
                                lower_only)

    cdef int update_gradient_from_tile(self, char** moved_rows,
                                       const vector[Index]& variables) except -1 nogil:
        cdef Py_ssize_t i, size = variables.size()
        self.totals.assign(round_up(size, PANEL), 0.0)
        self.evaluator.sums.accumulate(moved_rows, self.moves.changes.data(),
                                       self.moves.changes.size(), self.totals.size(),
                                       self.sums_in_float64, self.totals.data())
        for i in range(size):
            if variables[i] >= 0:
                self.x.gradient[variables[i]] += self.totals[i]
        self.clear_moves()
        return 0

    cdef int unshrink(self) except -1 nogil:
        """Where it saves work, copy the active gradients and update only the inactive ones."""
        cdef Py_ssize_t i, v, n_active = 0
        cdef vector[Index] inactive
        cdef void* first_part = self.layout.parts[0]
        self.copy_shrunk_coefficients()
        cdef WeightedSamples terms = self.get_pending_terms()
        if (terms.n * self.shrunk.n < PACKING_COST_IN_ENTRIES * self.n
                or self.is_stale or self.shrunk.is_stale or self.caches_rows or self.is_linear
                or self.evaluator.streams_rows((<PackedSamples> first_part).matrix, self.n)
                or (<PackedSamples> first_part).cells != NULL):
            return self.update_gradient()
        inactive.resize(self.n - self.shrunk.n + 1)
        for v in range(self.n):
            inactive[v - n_active] = v
            if n_active < self.shrunk.n and self.active[n_active] == v:
                self.x.gradient[v] = self.shrunk.x.gradient[n_active]
                n_active += 1
        inactive.pop_back()
        self.expand_at_subset(self.evaluator, &terms, &inactive, 0, False)
        for i in range(<Py_ssize_t> inactive.size()):
            self.x.gradient[inactive[i]] += self.totals[self.subset_indices[i]]
        self.squared_moves += self.shrunk.squared_moves
        self.operations += self.subset_expansion.operations
        self.is_stale = self.subset_expansion.has_timed_out
        self.clear_moves()
        return 0

    cdef int use_float64(self) except -1 nogil:
        cdef vector[Index] positions
        if self.itemsize == 8:
            return 0
        self.close_problem()
        self.set_evaluator(self.exact)
        self.gather_points(NULL, self.own_points, &positions)
        self.position.swap(positions)
        return self.pack_own_points(self.spare_bytes // 2)

    cdef int shrink(self) except -1 nogil:
        if self.shrunk is None:
            with gil:
                self.shrunk = LocalStore(self.fast, self.exact, [], self.spare_bytes // 3)
        self.copy_active_variables()
        self.shrunk.kernel_scales = self.kernel_scales
        return copy_active_points(<LocalStore> self.shrunk, self)

    cdef int gather_points(self, const vector[Index]* variables, PackedSamples points,
                           vector[Index]* indices) except -1 nogil:
        """Assign to `points` the points of `variables`, or of all if NULL, in the layout's order.

        `indices` receives each variable's index in `points`. A regression's two variables for one
        sample get the same index.
        """
        cdef Py_ssize_t i, v, p, n_rows = 0, n = self.n if variables == NULL else variables.size()
        # For each index in the layout: first its row or -1, then its index in `gathered_rows`.
        cdef vector[Index] lookup = vector[Index](self.layout.starts[self.layout.n_parts], -1)
        for i in range(n):
            v = i if variables == NULL else variables[0][i]
            lookup[self.position[v]] = self.row[v]
        self.gathered_rows.resize(n + 1)
        for p in range(<Py_ssize_t> lookup.size()):
            self.gathered_rows[n_rows] = lookup[p]
            lookup[p] = n_rows
            n_rows += self.gathered_rows[n_rows] >= 0  # branch-free compaction
        points.assign_rows((<PackedSamples> self.layout.parts[0]).matrix, self.gathered_rows.data(),
                           n_rows, (<PackedSamples> self.layout.parts[0]).cells)
        indices.resize(n)
        for i in range(n):
            v = i if variables == NULL else variables[0][i]
            indices[0][i] = points.positions[lookup[self.position[v]]]
        return 0

    cdef int pack_own_points(self, Py_ssize_t cache_bytes) except -1 nogil:
        """Make `own_points` the only part of the layout, with a cache of `cache_bytes`."""
        self.layout.parts[0] = <void*> self.own_points
        self.layout.n_parts = 1
        self.has_class_squares = False
        self.layout.starts[1] = round_up(self.own_points.ids.size(), PANEL)
        return prepare_points(self.evaluator, self.own_points, cache_bytes, False)


cdef bint is_reuse_high(const WeightedSamples* terms, Py_ssize_t n_points,
                        Py_ssize_t n_free) noexcept nogil:
    """Return whether a round's moves show that caching rows of cheap entries will pay."""
    cdef Py_ssize_t i, n_repeated = 0
    for i in range(terms.n):
        n_repeated += terms.reuse[i] == OBSERVED
    return (n_repeated >= max(MIN_REPEATED_FRACTION * terms.n, MIN_REPEATED_MOVES)
            and n_points * n_free <= MAX_CHEAP_ENTRIES)


cdef inline bint has_leaves(const Layout* layout) noexcept nogil:
    cdef int part
    for part in range(layout.n_parts):
        if not (<PackedSamples> layout.parts[part]).leaves.empty():
            return True
    return False


cdef inline Py_ssize_t count_tasks(Py_ssize_t n_values) noexcept nogil:
    return (n_values + VALUES_PER_TASK - 1) // VALUES_PER_TASK


cdef int clear_totals_task(void* raw_args, Py_ssize_t task, int _thread) except -1 nogil:
    cdef ClearTotalsArgs* args = <ClearTotalsArgs*> raw_args
    cdef Py_ssize_t start = task * VALUES_PER_TASK
    cdef size_t n_bytes = min(VALUES_PER_TASK, args.n - start) * sizeof(double)
    memset(args.totals + start, 0, n_bytes)
    if args.skipped != NULL:
        memset(args.skipped + start, 0, n_bytes)
    return 0


cdef int add_totals_task(void* raw_args, Py_ssize_t task, int _thread) except -1 nogil:
    cdef AddTotalsArgs args = (<AddTotalsArgs*> raw_args)[0]
    cdef Py_ssize_t v, start = task * VALUES_PER_TASK, stop = min(args.n, start + VALUES_PER_TASK)
    for v in range(start, stop):
        args.output[v] += args.totals[args.indices[v]]
    if args.skipped != NULL:
        for v in range(start, stop):
            args.errors[v] += args.skipped[args.indices[v]]
    return 0


cdef int copy_active_points(LocalStore shrunk, LocalStore parent) except -1 nogil:
    """Give `shrunk` its points, and their indices in the root store, whose cached rows it reads."""
    cdef Py_ssize_t v, p
    cdef bint is_parent_root = parent.expansion.superset.layout == NULL
    shrunk.set_evaluator(parent.evaluator)
    parent.gather_points(&parent.active, shrunk.own_points, &shrunk.position)
    shrunk.superset_positions.assign(shrunk.own_points.ids.size(), 0)
    for v in range(shrunk.n):
        p = parent.position[parent.active[v]]
        shrunk.superset_positions[shrunk.position[v]] = (
            p if is_parent_root else parent.superset_positions[p])
    shrunk.expansion.superset.positions = shrunk.superset_positions.data()
    shrunk.expansion.superset.layout = (
        &parent.layout if is_parent_root else parent.expansion.superset.layout)
    return shrunk.pack_own_points(parent.spare_bytes // 2)
