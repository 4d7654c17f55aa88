"""Working sets of neighbours, for problems with more free variables than a block holds.

The moves of neighbours cancel unless they are optimised together. Each set surrounds a seed in a
region of large violations. Seeds are far apart, so that their sets can be solved in parallel.
"""

from libc.math cimport fabs, pow, sqrt
from libc.stdint cimport int64_t
from libcpp.algorithm cimport partial_sort

from svmfast._core.kernel.evaluator cimport WeightedSamples
from svmfast._core.kernel.expansion cimport transfer_counts
from svmfast._core.kernel.tile cimport LABEL_MASK
from svmfast._core.runtime.bits cimport to_bits
from svmfast._core.runtime.memory cimport load_float
from svmfast._core.runtime.random cimport draw_index
from svmfast._core.smo.block cimport get_group, is_free
from svmfast._core.smo.store cimport NEAREST
from svmfast._core.smo.violators cimport compute_violation, get_midpoint, partition_best

cdef Py_ssize_t REGION_SIZE = 128  # consecutive variables whose squared violations are summed
cdef Py_ssize_t MAX_REGIONS = 192  # seeds come from this many regions with the largest sums
cdef Py_ssize_t REGIONS_PER_TASK = 64
cdef Py_ssize_t LEVEL_SAMPLE_SIZE = 1024
# Fractions of the largest violation. A seed below the first would gain little, and a bounded
# variable within the second of violating may join a set.
cdef double MIN_SEED_VIOLATION = 0.4
cdef double VIOLATION_MARGIN = 0.1
cdef double MIN_SIMILARITY = 1e-4  # a point with a smaller kernel value is not a seed's neighbour
# Random free variables absorb the change of a set's sum, which the equality would otherwise block.
cdef Py_ssize_t N_RANDOM_MEMBERS = 16
# Limits on the sets' joint gain over the sum of their separate gains. Seeds move apart below the
# lower limit, and closer above the upper one.
cdef double LOW_GAIN_RATIO = 0.9, HIGH_GAIN_RATIO = 0.97

cdef struct ScoreRegionsArgs:
    void* neighbor_sets
    void* store

cdef struct AssignNearestArgs:
    void* neighbor_sets
    Py_ssize_t max_count


cdef class NeighborSets:
    def __init__(self):
        self.seed_tile = BlockTile()

    cdef void start_problem(self) noexcept nogil:
        self.max_seed_similarity = 1e-4
        self.random_state = 1

    cdef Py_ssize_t select_sets(self, GradientStore store, Ranking* ranking, Py_ssize_t set_size,
                                Py_ssize_t max_sets) except -1 nogil:
        """Fill up to `max_sets` sets of up to `set_size` variables, and return their number."""
        cdef Py_ssize_t i, n_sets, label, final_size, _attempt
        cdef Index v
        cdef vector[Index] rows
        cdef vector[double] labels
        self.estimate_levels(store)
        self.select_seeds(store, max_sets)
        n_sets = self.seeds.size()
        self.sets.resize(n_sets)
        self.candidates.resize(n_sets)
        self.is_assigned.assign(store.n, False)
        for i in range(n_sets):
            self.sets[i].clear()
            self.candidates[i].clear()
            rows.push_back(store.row[self.seeds[i]])
            labels.push_back(i + 1)
        for i in range(2 * store.x.n_groups):  # the maximal violating pair guarantees progress
            if not ranking.best[i].empty():
                self.assign_variable(0, ranking.best[i][0].second)

        cdef WeightedSamples terms = WeightedSamples(NULL, rows.data(), rows.data(), labels.data(),
                                                     NULL, n_sets)
        self.similarities.assign(store.n, 0.0)
        store.add_expansion(&terms, self.similarities.data(), NEAREST, MIN_SIMILARITY)
        for v in range(store.n):
            if (self.similarities[v] > MIN_SIMILARITY
                    and get_violation(self, store, v) > -VIOLATION_MARGIN * self.max_violation):
                label = to_bits(self.similarities[v], <int64_t> 0) & LABEL_MASK
                self.candidates[label - 1].push_back(Candidate(-self.similarities[v], v))
        # Four entries are reserved for the maximal violating pairs.
        cdef AssignNearestArgs args = AssignNearestArgs(<void*> self,
                                                        set_size - N_RANDOM_MEMBERS - 4)
        store.pool.run_loop(assign_nearest_task, &args, n_sets, 300.0 * store.n)

        for i in range(n_sets):
            final_size = self.sets[i].size() + N_RANDOM_MEMBERS
            for _attempt in range(16 * N_RANDOM_MEMBERS):
                v = draw_index(&self.random_state, store.n)
                if is_free(&store.x, v) and self.assign_variable(i, v) == final_size:
                    break
        return n_sets

    cdef void adapt_separation(self, double gain, double predicted_gain) noexcept nogil:
        """Adjust `max_seed_similarity` to how much the last round's sets interfered."""
        cdef double similarity = self.max_seed_similarity
        if gain < LOW_GAIN_RATIO * predicted_gain:
            similarity *= similarity if gain < 0 else sqrt(similarity)
            self.max_seed_similarity = max(similarity, 1e-30)
        elif gain > HIGH_GAIN_RATIO * predicted_gain:
            self.max_seed_similarity = min(pow(similarity, 0.9), 0.1)

    cdef void estimate_levels(self, GradientStore store) noexcept nogil:
        """Set each group's level to the mean gradient of a sample of its free variables."""
        cdef Py_ssize_t group, start, count, _draw
        cdef Index v
        cdef double total
        for group in range(store.x.n_groups):
            start = store.x.edges[group]
            total = get_midpoint(store, group)
            count = 1
            for _draw in range(LEVEL_SAMPLE_SIZE):
                v = start + draw_index(&self.random_state, store.x.edges[group + 1] - start)
                total += store.x.gradient[v] if is_free(&store.x, v) else 0
                count += is_free(&store.x, v)  # branch-free count
            self.levels[group] = total / count

    cdef int select_seeds(self, GradientStore store, Py_ssize_t max_sets) except -1 nogil:
        """Take each region's worst violator, by decreasing score, unless it is near a seed."""
        cdef Py_ssize_t i, j, row_start, n_regions = (store.n + REGION_SIZE - 1) // REGION_SIZE
        cdef ScoreRegionsArgs args = ScoreRegionsArgs(<void*> self, <void*> store)
        cdef vector[Index] seed_regions
        cdef Index v
        cdef double limit
        self.regions.resize(n_regions)
        store.pool.run_loop(score_regions_task, &args,
                            (n_regions + REGIONS_PER_TASK - 1) // REGIONS_PER_TASK, 100.0 * store.n)
        n_regions = min(n_regions, MAX_REGIONS if max_sets > 1 else 1)
        partial_sort(self.regions.begin(), self.regions.begin() + n_regions, self.regions.end())
        self.max_violation = 0
        self.seed_tile.variables.resize(n_regions)
        for i in range(n_regions):
            v = self.regions[i].second
            self.seed_tile.variables[i] = v
            self.max_violation = max(self.max_violation, get_violation(self, store, v))
        store.fill_tile(self.seed_tile, True)
        transfer_counts(&self.seed_tile.counts, &store.counts)

        cdef const char* tile = self.seed_tile.values
        self.seeds.clear()
        for i in range(n_regions):
            v = self.regions[i].second
            if i and get_violation(self, store, v) < MIN_SEED_VIOLATION * self.max_violation:
                continue
            row_start = i * self.seed_tile.stride
            limit = self.max_seed_similarity * load_float(tile, row_start + i, store.itemsize)
            for j in seed_regions:
                if fabs(load_float(tile, row_start + j, store.itemsize)) > limit:
                    break
            else:
                seed_regions.push_back(i)
                self.seeds.push_back(v)
            if <Py_ssize_t> seed_regions.size() == max_sets:
                break
        return 0

    cdef int assign_variable(self, Py_ssize_t set_index, Index v) except -1 nogil:
        """Add `v` to set `set_index` unless it is in any set; return the size of that set."""
        if not self.is_assigned[v]:
            self.is_assigned[v] = True
            self.sets[set_index].push_back(v)
        return self.sets[set_index].size()


cdef inline double get_violation(NeighborSets self, GradientStore store, Index v) noexcept nogil:
    return compute_violation(store, v, self.levels[get_group(&store.x, v)])


cdef int score_regions_task(void* raw_args, Py_ssize_t task, int _thread) except -1 nogil:
    cdef ScoreRegionsArgs* args = <ScoreRegionsArgs*> raw_args
    cdef Py_ssize_t region, n_regions = (<NeighborSets> args.neighbor_sets).regions.size()
    for region in range(task * REGIONS_PER_TASK, min(n_regions, (task + 1) * REGIONS_PER_TASK)):
        score_region(<NeighborSets> args.neighbor_sets, <GradientStore> args.store, region)
    return 0


cdef inline void score_region(NeighborSets self, GradientStore store,
                              Py_ssize_t region) noexcept nogil:
    """Store the region's sum of squared violations, with its worst violator."""
    cdef Index v, seed = region * REGION_SIZE
    cdef double violation, max_violation = 0, total = 0
    for v in range(region * REGION_SIZE, min(store.n, (region + 1) * REGION_SIZE)):
        violation = max(get_violation(self, store, v), 0.0)
        total += violation * violation
        seed = v if violation > max_violation else seed
        max_violation = max(max_violation, violation)
    self.regions[region] = Candidate(-total, seed)


cdef int assign_nearest_task(void* raw_args, Py_ssize_t set_index, int _thread) except -1 nogil:
    cdef AssignNearestArgs* args = <AssignNearestArgs*> raw_args
    cdef vector[Candidate]* candidates = &(<NeighborSets> args.neighbor_sets).candidates[set_index]
    cdef Py_ssize_t i, count = min(<Py_ssize_t> candidates.size(), args.max_count)
    partition_best(candidates.data(), candidates.size(), count)
    for i in range(count):
        (<NeighborSets> args.neighbor_sets).assign_variable(set_index, candidates[0][i].second)
    return 0
