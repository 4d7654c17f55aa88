"""Working set selection: the worst violators or sets of neighbours, whichever gains more.

The constants were tuned together on data sets of 1,400 to 1,000,000 rows.
"""

from libc.math cimport sqrt

from svmfast._core.kernel.tile cimport PANEL
from svmfast._core.runtime.memory cimport round_up
from svmfast._core.smo.block cimport Extremes, compute_kkt_gap, is_free
from svmfast._core.smo.shrinking cimport select_active_variables, should_shrink
from svmfast._core.smo.store cimport RoundContext
from svmfast._core.smo.violators cimport Candidate, partition_best, rank_violators
from svmfast._core.smo.violators cimport select_free_and_violators, truncate_to_best

# The minimum block size is this factor times sqrt(n), up to 3 * MAX_BLOCK_SIZE. Its tile then costs
# as much as a few full kernel rows.
cdef double BLOCK_SIZE_FACTOR = 4
# A block grows to BLOCK_SIZE_PER_FREE times its free variables, up to a cap. The cap rises while
# blocks take over HIGH_STEP_RATE steps per variable, and falls while they take under LOW_STEP_RATE,
# where a larger block gains nothing. Above MAX_BLOCK_SIZE the tile leaves the L2 cache.
cdef Py_ssize_t BLOCK_SIZE_PER_FREE = 3
cdef Py_ssize_t MIN_BLOCK_SIZE_CAP = 384
cdef Py_ssize_t MAX_BLOCK_SIZE = 1024
cdef double HIGH_STEP_RATE = 0.9, LOW_STEP_RATE = 0.55
# A store up to this size is one block: its whole tile costs less than the rounds that avoid it.
cdef Py_ssize_t MAX_SINGLE_BLOCK_SIZE = 400
# The same for a pair of classes that have squares, of whose tile a quarter is computed. With costly
# entries, the limit is MAX_BLOCK_SIZE. Beyond, a pair with few support vectors takes twice as long.
cdef Py_ssize_t MAX_SHARED_BLOCK_SIZE = 512

# A block is solved to GAP_REDUCTION_FACTOR * sqrt(n / block size) times the store's gap, since in a
# large store each free variable that moves again costs a full kernel row.
cdef double GAP_REDUCTION_FACTOR = 0.04, MAX_GAP_REDUCTION_FACTOR = 0.3
# A block's target gap is at least this fraction of the store's. Nearer to 1, the last rounds move
# very little.
cdef double BLOCK_TARGET_FRACTION = 0.7

# The worst violators are close to each other, so few of them can move. While less than this
# fraction of a block moves, the ranking is randomised, which saves a quarter of the moves. The
# threshold is higher if most support vectors are bounded, as most violators then end at a bound.
cdef double MIN_MOVED_FRACTION = 0.3, MIN_MOVED_FRACTION_IF_BOUNDED = 0.7
cdef Py_ssize_t MIN_BLOCKS_FOR_RANDOMIZATION = 8  # the store's size, in blocks

# Halving or doubling the size or the factor changed the time by under a tenth.
cdef Py_ssize_t NEIGHBOR_SET_SIZE = 768
cdef double NEIGHBOR_GAP_REDUCTION_FACTOR = 0.05
cdef Py_ssize_t MAX_NEIGHBOR_SETS = 16
# The rule that is not preferred gets one trial round per interval, which grows whenever it loses.
cdef Py_ssize_t MIN_TRIAL_INTERVAL = 2, MAX_TRIAL_INTERVAL = 64, TRIAL_INTERVAL_GROWTH = 4

# The active-set method takes all free variables and `n_bounded` others. `n_bounded` doubles if over
# MAX_FREED_FRACTION of them move, and every ROUNDS_PER_DOUBLING rounds (two or three are usual).
cdef double MAX_FREED_FRACTION = 0.25
cdef Py_ssize_t ROUNDS_PER_DOUBLING = 8
cdef Py_ssize_t ACTIVE_SET_BLOCK_SIZE = 3000  # the tile and its factors then take 220 MB

globals().update(
    MAX_SINGLE_BLOCK_SIZE=MAX_SINGLE_BLOCK_SIZE,
    MAX_SHARED_BLOCK_SIZE=MAX_SHARED_BLOCK_SIZE,
    BLOCK_TARGET_FRACTION=BLOCK_TARGET_FRACTION,
    MIN_BLOCKS_FOR_RANDOMIZATION=MIN_BLOCKS_FOR_RANDOMIZATION,
)


cpdef Py_ssize_t get_max_shared_block_size(bint is_costly) noexcept nogil:
    """Return the size up to which a pair of classes that have squares is one block."""
    return MAX_BLOCK_SIZE if is_costly else MAX_SHARED_BLOCK_SIZE


cdef Py_ssize_t compute_min_block_size(Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t size = <Py_ssize_t> (BLOCK_SIZE_FACTOR * sqrt(<double> n)) + 1
    return min(round_up(size, PANEL), 3 * MAX_BLOCK_SIZE)


cdef class WorkingSetSelection(Selection):
    """A round calls `rank_variables`, `select_working_sets` and, once updated, `record_round`."""

    def __init__(self):
        self.first_set = WorkingSet()
        self.working_sets = [self.first_set]
        self.sets.push_back(<void*> self.first_set)
        self.neighbor_sets = NeighborSets()

    cdef void start_problem(self) noexcept nogil:
        """Reset all state, so that no result depends on the previous problem."""
        self.ranking.random_state = 2654435769u
        self.first_set.n_free = 0
        self.neighbor_sets.start_problem()
        self.reset_working_set()

    cdef void reset_working_set(self) noexcept nogil:
        """Discard the last working set, whose indices refer to another store."""
        self.first_set.members.clear()
        self.first_set.covers_store = False
        self.is_randomized = False

    cdef double rank_variables(self, GradientStore store) except? -1 nogil:
        self.gap = rank_violators(store, &self.ranking, 1, False)
        return self.gap

    cdef int select_working_sets(self, GradientStore store) except -1 nogil:
        """Set `n_sets`, and the disjoint members of that many working sets."""
        with gil:
            raise NotImplementedError

    cdef double compute_block_target(self, GradientStore store, WorkingSet working_set,
                                     double target_gap) noexcept nogil:
        """Return the gap to which `working_set` is solved, given the store's `target_gap`."""
        return target_gap

    cdef void record_round(self, GradientStore store, double operations) noexcept nogil:
        """Adapt the next selection to the results of a round that cost `operations`."""

    cdef int select_neighbors(self, GradientStore store, Py_ssize_t max_sets) except -1 nogil:
        cdef Py_ssize_t i
        self.n_sets = self.neighbor_sets.select_sets(store, &self.ranking, self.block_size,
                                                     max_sets)
        if <Py_ssize_t> self.sets.size() < self.n_sets:
            with gil:
                while len(self.working_sets) < self.n_sets:
                    self.working_sets.append(WorkingSet())
                    self.sets.push_back(<void*> self.working_sets[len(self.working_sets) - 1])
        for i in range(self.n_sets):
            (<WorkingSet> self.sets[i]).members.swap(self.neighbor_sets.sets[i])
            (<WorkingSet> self.sets[i]).covers_store = False
        return 0


cdef class SmoSelection(WorkingSetSelection):
    def __init__(self, bint uses_neighbor_sets, bint randomizes_ranking):
        super().__init__()
        self.uses_neighbor_sets = uses_neighbor_sets
        self.randomizes_ranking = randomizes_ranking

    cdef void start_problem(self) noexcept nogil:
        WorkingSetSelection.start_problem(self)
        self.block_size_cap = MIN_BLOCK_SIZE_CAP
        self.is_neighbor_round = self.prefers_neighbors = False
        self.rounds_since_trial = 0
        self.trial_interval = MIN_TRIAL_INTERVAL

    cdef double rank_variables(self, GradientStore store) except? -1 nogil:
        cdef Py_ssize_t v
        cdef Py_ssize_t size = min(self.block_size_cap, BLOCK_SIZE_PER_FREE * self.first_set.n_free)
        size = max(compute_min_block_size(store.n), round_up(size, PANEL))
        if store.n <= max(MAX_SINGLE_BLOCK_SIZE, size + size // 2):
            size = store.n
        elif store.has_class_squares and store.n <= get_max_shared_block_size(store.is_costly):
            size = store.n
        elif store.n <= MAX_BLOCK_SIZE and store.is_linear and store.is_costly:
            size = store.n  # a linear kernel caches no rows, so each new tile would be computed
        self.block_size = size
        if size == store.n:  # every variable is selected, so only the gap is needed
            self.gap = compute_kkt_gap(&store.x, NULL, store.extremes)
            store.n_free = 0
            for v in range(store.n):
                store.n_free += is_free(&store.x, v)  # branch-free count
        else:
            self.gap = rank_violators(store, &self.ranking, size // (2 * store.x.n_groups),
                                      self.is_randomized)
        return self.gap

    cdef bint select_subproblem(self, GradientStore store, const RoundContext* context,
                                double* subproblem_target_gap) except -1 nogil:
        if (not (context.may_shrink
                 and should_shrink(store, self.block_size, context.is_warm_start))):
            return False
        select_active_variables(store)
        subproblem_target_gap[0] = context.target_gap
        return True

    cdef int select_working_sets(self, GradientStore store) except -1 nogil:
        cdef Index v
        cdef bint is_trial
        self.n_sets = 1
        self.is_neighbor_round = False
        if self.block_size == store.n:
            self.first_set.members.resize(store.n)
            for v in range(store.n):
                self.first_set.members[v] = v
            return 0
        self.first_set.covers_store = False
        if self.uses_neighbor_sets and store.n_free > MAX_BLOCK_SIZE and not store.is_linear:
            self.rounds_since_trial += 1
            is_trial = self.rounds_since_trial > self.trial_interval
            self.is_neighbor_round = self.prefers_neighbors != is_trial
        if self.is_neighbor_round:
            self.block_size = NEIGHBOR_SET_SIZE
            return self.select_neighbors(store, MAX_NEIGHBOR_SETS)
        return self.select_violators(store)

    cdef int select_violators(self, GradientStore store) except -1 nogil:
        """Fill up to half the block with its newest free members, and the rest from the ranking."""
        cdef vector[Index]* members = &self.first_set.members
        cdef vector[Candidate]* best
        cdef Py_ssize_t rank, i, n_lists = 2 * store.x.n_groups, size = self.block_size
        cdef Index v
        self.is_member.resize(store.n)
        self.retained.clear()
        for v in members[0]:
            if <Py_ssize_t> self.retained.size() < size // 2 and is_free(&store.x, v):
                self.retained.push_back(v)
                self.is_member[v] = True
        members.clear()
        for i in range(n_lists):  # the candidates that are certain to fit go first
            best = &self.ranking.best[i]
            truncate_to_best(best, size // n_lists)
            if best.size() and self.retained.size():
                partition_best(best.data() + 1, best.size() - 1,
                               (size - self.retained.size()) // n_lists)
        for rank in range(size):
            if <Py_ssize_t> (members.size() + self.retained.size()) + n_lists > size:
                break
            for i in range(n_lists):
                best = &self.ranking.best[i]
                if rank < <Py_ssize_t> best.size() and not self.is_member[best[0][rank].second]:
                    members.push_back(best[0][rank].second)
                    self.is_member[members.back()] = True
        members.insert(members.end(), self.retained.begin(), self.retained.end())
        for v in members[0]:
            self.is_member[v] = False
        return 0

    cdef double compute_block_target(self, GradientStore store, WorkingSet working_set,
                                     double target_gap) noexcept nogil:
        cdef Extremes extremes[2]
        cdef double gap, factor
        if self.block_size == store.n:
            return target_gap
        if self.is_neighbor_round:
            gap = compute_kkt_gap(&working_set.block.variables, NULL, extremes)
            factor = NEIGHBOR_GAP_REDUCTION_FACTOR
        else:
            gap = self.gap
            factor = min(MAX_GAP_REDUCTION_FACTOR,
                         GAP_REDUCTION_FACTOR * sqrt(<double> store.n / self.block_size))
        return max(BLOCK_TARGET_FRACTION * target_gap, factor * gap)

    cdef void record_round(self, GradientStore store, double operations) noexcept nogil:
        self.is_randomized = False
        if not self.is_neighbor_round:
            self.adapt_block(store)
        if self.rounds_since_trial:
            self.compare_rules(store, operations)

    cdef void adapt_block(self, GradientStore store) noexcept nogil:
        """Set the size cap and the randomisation of the next block of violators."""
        cdef double min_moved_fraction = MIN_MOVED_FRACTION
        if self.first_set.n_steps > HIGH_STEP_RATE * self.block_size:
            self.block_size_cap = min(self.block_size_cap * 3 // 2, MAX_BLOCK_SIZE)
        elif self.first_set.n_steps < LOW_STEP_RATE * self.block_size:
            self.block_size_cap = max(self.block_size_cap * 4 // 5, MIN_BLOCK_SIZE_CAP)
        if 3 * store.n_free < store.n_support:
            min_moved_fraction = MIN_MOVED_FRACTION_IF_BOUNDED
        self.is_randomized = (self.randomizes_ranking
                              and self.first_set.n_moved < min_moved_fraction * self.block_size
                              and store.n > MIN_BLOCKS_FOR_RANDOMIZATION * self.block_size)

    cdef void compare_rules(self, GradientStore store, double operations) noexcept nogil:
        """Record this round's gain per operation; after a trial round, prefer the better rule."""
        cdef double gain = 0, predicted_gain = 0
        cdef Py_ssize_t i
        for i in range(self.n_sets):
            gain += (<WorkingSet> self.sets[i]).compute_gain(store.x.gradient)
            predicted_gain += (<WorkingSet> self.sets[i]).compute_gain(NULL)
        if self.is_neighbor_round:
            self.neighbor_sets.adapt_separation(gain, predicted_gain)
            self.neighbor_gain_rate = gain / operations
        else:
            self.violator_gain_rate = gain / operations
        if self.is_neighbor_round == self.prefers_neighbors:
            return
        self.rounds_since_trial = 0
        if (self.neighbor_gain_rate > self.violator_gain_rate) == self.prefers_neighbors:
            self.trial_interval = min(TRIAL_INTERVAL_GROWTH * self.trial_interval,
                                      MAX_TRIAL_INTERVAL)
        else:
            self.prefers_neighbors = self.is_neighbor_round
            self.trial_interval = MIN_TRIAL_INTERVAL


cdef class ActiveSetSelection(WorkingSetSelection):
    """Selects all free variables and, initially, `n_bounded` others.

    With more than `max_free` free variables, it selects one set of neighbours instead.
    """

    def __init__(self, Py_ssize_t max_free, Py_ssize_t n_bounded):
        super().__init__()
        self.max_free = max_free
        self.initial_n_bounded = n_bounded

    cdef void start_problem(self) noexcept nogil:
        WorkingSetSelection.start_problem(self)
        self.n_bounded = self.initial_n_bounded
        self.n_rounds = 0

    cdef int select_working_sets(self, GradientStore store) except -1 nogil:
        cdef Py_ssize_t max_bounded = max(ACTIVE_SET_BLOCK_SIZE - store.n_free,
                                          self.initial_n_bounded)
        self.n_sets = 1
        self.block_size = ACTIVE_SET_BLOCK_SIZE
        self.first_set.covers_store = False
        if store.n_free > self.max_free:
            return self.select_neighbors(store, 1)
        return select_free_and_violators(store, store.n_free, min(self.n_bounded, max_bounded), 0,
                                         &self.first_set.members)

    cdef double compute_block_target(self, GradientStore store, WorkingSet working_set,
                                     double target_gap) noexcept nogil:
        return target_gap / 4

    cdef void record_round(self, GradientStore store, double operations) noexcept nogil:
        self.n_rounds += 1
        if (self.first_set.n_freed > MAX_FREED_FRACTION * self.n_bounded
                or self.n_rounds % ROUNDS_PER_DOUBLING == 0):
            self.n_bounded = min(2 * self.n_bounded, ACTIVE_SET_BLOCK_SIZE)
