"""Finds the variables that violate the KKT conditions most."""

from libc.math cimport INFINITY
from libcpp.algorithm cimport iter_swap, min_element, sort

from svmfast._core.runtime.memory cimport reserve_bytes, round_up
from svmfast._core.runtime.random cimport draw_index, draw_uint32
from svmfast._core.smo.block cimport DOWN, MAX_BUCKETS, UP
from svmfast._core.smo.block cimport Buckets, Extremes, Randomization, Scan, Variables, is_free

from svmfast._core.runtime import simd

cdef Scan SCAN = <Scan> <size_t> simd.load("smo.loops").SCAN
cdef double SCAN_COST = 375  # operations per variable and round; memory bandwidth is the limit
cdef enum:
    VARIABLES_PER_TASK = 16384
    MAX_TASKS = 16

# A randomised ranking caps each violation at VIOLATION_CAP gaps from the midpoint. It then
# subtracts uniform noise of up to RANKING_JITTER gaps, times the variables per list entry.
cdef double VIOLATION_CAP = 0.04
cdef double RANKING_JITTER = 0.005
globals().update(VIOLATION_CAP=VIOLATION_CAP)

cdef struct ScanArgs:
    const Variables* x
    Py_ssize_t start
    Py_ssize_t n_variables
    Py_ssize_t n_tasks
    const Randomization* randomization
    Buckets* buckets    # one for each task, like `n_free`
    Py_ssize_t* n_free


cdef double rank_violators(GradientStore store, Ranking* ranking, Py_ssize_t list_size,
                           bint is_randomized) except? -1 nogil:
    """List each group's best variables to increase and to decrease, and return the gap.

    Each list starts with its exact extreme. About `2 * list_size` others follow, unordered: the
    best of each bucket or, if `is_randomized`, a random sample of the violators above the cap.
    """
    cdef double gap = 0, group_gap, cap, midpoint
    cdef vector[Candidate]* best
    cdef Randomization randomization
    cdef uint32_t hash_multiplier
    cdef int group
    ranking.best.resize(4)
    store.n_free = 0
    store.operations += SCAN_COST * store.n
    for group in range(store.x.n_groups):
        best = &ranking.best[2 * group]
        best[UP].clear()
        best[DOWN].clear()
        randomization = Randomization([INFINITY, INFINITY], 0, 0)
        store.n_free += extend_lists(store, ranking, group, 1 if is_randomized else list_size,
                                     &randomization)
        store.extremes[group] = Extremes(INFINITY if best[UP].empty() else best[UP][0].first,
                                         -INFINITY if best[DOWN].empty() else -best[DOWN][0].first)
        group_gap = store.extremes[group].highest - store.extremes[group].lowest
        gap = max(gap, group_gap)
        if is_randomized and group_gap > 0:
            # An odd multiplier gives each variable a different hash.
            hash_multiplier = draw_uint32(&ranking.random_state) | 1u
            cap = VIOLATION_CAP * group_gap
            midpoint = get_midpoint(store, group)
            randomization = Randomization([cap - midpoint, cap + midpoint],
                                          RANKING_JITTER * group_gap * store.n / (2 * list_size),
                                          hash_multiplier)
            extend_lists(store, ranking, group, list_size, &randomization)
    return gap


cdef int scan_task(void* raw_args, Py_ssize_t task, int _thread) except -1 nogil:
    cdef ScanArgs* args = <ScanArgs*> raw_args
    cdef Py_ssize_t start = args.start + task * args.n_variables // args.n_tasks
    cdef Py_ssize_t stop = args.start + (task + 1) * args.n_variables // args.n_tasks
    args.n_free[task] = SCAN(args.x, start, stop, args.randomization, &args.buckets[task])
    return 0


cdef Py_ssize_t extend_lists(GradientStore store, Ranking* ranking, int group, Py_ssize_t list_size,
                             const Randomization* randomization) except -1 nogil:
    """Append candidates to the group's two lists, and return its number of free variables."""
    cdef Py_ssize_t direction, b, task, n_appended, old_size, start = store.x.edges[group]
    cdef Py_ssize_t n_variables = store.x.edges[group + 1] - start
    # With two buckets per list entry, the buckets' maxima include 80% of the true best.
    cdef Py_ssize_t n_buckets = max(1,
                                    min(round_up(2 * list_size, 16) + 8, MAX_BUCKETS, n_variables))
    cdef Py_ssize_t n_tasks = min(n_variables // VARIABLES_PER_TASK + 1, MAX_TASKS)
    cdef Py_ssize_t n_free[MAX_TASKS]
    cdef vector[Candidate]* best
    cdef Candidate* appended
    cdef double violation
    cdef double* violations
    cdef Index* variables
    cdef Buckets* buckets = <Buckets*> reserve_bytes(&ranking.buckets, n_tasks * sizeof(Buckets))
    cdef ScanArgs args = ScanArgs(&store.x, start, n_variables, n_tasks, randomization, buckets,
                                  &n_free[0])
    for task in range(n_tasks):
        buckets[task].size = n_buckets
    if n_tasks == 1:
        scan_task(&args, 0, 0)
    else:
        store.pool.run_loop(scan_task, &args, n_tasks, SCAN_COST * n_variables)
        if store.pool.monitor.aborted:
            return 0
    for direction in range(2):
        best = &ranking.best[2 * group + direction]
        old_size = best.size()
        best.resize(old_size + n_buckets)
        appended = best.data() + old_size
        violations = buckets[0].violation[direction]
        variables = buckets[0].variable[direction]
        # Both loops are branch-free, since their comparisons are unpredictable.
        for task in range(1, n_tasks):
            for b in range(n_buckets):
                violation = buckets[task].violation[direction][b]
                variables[b] += (violation > violations[b]) * (
                    buckets[task].variable[direction][b] - variables[b])
                violations[b] = max(violation, violations[b])
        n_appended = 0
        for b in range(n_buckets):
            appended[n_appended] = Candidate(-violations[b], variables[b])
            n_appended += violations[b] > -INFINITY
        if n_appended:
            iter_swap(appended, min_element(appended, appended + n_appended))
        best.resize(old_size + (n_appended if list_size > 1 else min(n_appended, 1)))
    for task in range(1, n_tasks):
        n_free[0] += n_free[task]
    return n_free[0]


cdef void partition_best(Candidate* items, Py_ssize_t n, Py_ssize_t n_best) noexcept nogil:
    """Move the `n_best` best of `n` items to the front, by quickselect.

    Unlike `nth_element`, the partitioning loop is branch-free, so nothing is mispredicted.
    """
    cdef Py_ssize_t i, split
    cdef uint32_t random_state = 1
    cdef Candidate pivot, item
    while 0 < n_best < n:
        iter_swap(items + draw_index(&random_state, n), items + n - 1)
        pivot = items[n - 1]
        split = 0
        for i in range(n - 1):
            item = items[i]
            items[i] = items[split]
            items[split] = item
            split += (item.first < pivot.first) | (
                (item.first == pivot.first) & (item.second < pivot.second))
        iter_swap(items + split, items + n - 1)
        if split < n_best:
            items += split + 1
            n -= split + 1
            n_best -= split + 1
        else:
            n = split


cdef void truncate_to_best(vector[Candidate]* candidates, Py_ssize_t n) noexcept nogil:
    """Keep the best `n >= 1` entries of a `Ranking` list, with its extreme still first."""
    if <Py_ssize_t> candidates.size() > n:
        partition_best(candidates.data() + 1, candidates.size() - 1, n - 1)
        candidates.erase(candidates.begin() + n, candidates.end())


cdef double estimate_violating_fraction(GradientStore store) noexcept nogil:
    """Estimate what fraction of the variables violate against the free ones' mean gradient."""
    cdef Py_ssize_t i, v, count = 0, sample_size = min(store.n, <Py_ssize_t> FRACTION_SAMPLE_SIZE)
    cdef double level = 0
    for v in range(store.n):
        if is_free(&store.x, v):
            level += store.x.gradient[v] / store.n_free
    for i in range(sample_size):
        if compute_violation(store, i * store.n // sample_size, level) >= 0:
            count += 1
    return <double> count / sample_size


cdef int select_free_and_violators(GradientStore store, Py_ssize_t max_free, Py_ssize_t n_bounded,
                                   double jitter, vector[Index]* selected) except -1 nogil:
    """Select up to `max_free` free and `n_bounded` bounded variables, by decreasing violation.

    A bounded violator gains pseudo-random noise of up to `jitter`. The result is ascending, and
    also has each group's maximal violating pair.
    """
    cdef vector[Candidate] free
    cdef vector[vector[Candidate]] bounded = vector[vector[Candidate]](2)
    cdef Py_ssize_t v, group, direction
    cdef double violation, extreme, bound, level
    cdef bint is_extreme
    cdef bint has_extreme[2]
    selected.clear()
    for group in range(store.x.n_groups):
        has_extreme[UP] = has_extreme[DOWN] = False
        level = get_midpoint(store, group)
        if not -INFINITY < level < INFINITY:
            level = 0
        for v in range(store.x.edges[group], store.x.edges[group + 1]):
            if not store.x.lower[v] < store.x.upper[v]:
                continue
            violation = compute_violation(store, v, level)
            is_extreme = False
            for direction in range(2):
                if direction == DOWN:
                    extreme = store.extremes[group].highest
                    bound = store.x.lower[v]
                else:
                    extreme = store.extremes[group].lowest
                    bound = store.x.upper[v]
                if (not has_extreme[direction] and store.x.gradient[v] == extreme
                        and store.x.coef[v] != bound):
                    is_extreme = has_extreme[direction] = True
            if is_extreme:
                selected.push_back(v)
            elif is_free(&store.x, v):
                free.push_back(Candidate(-violation, v))
            else:
                if violation > 0:
                    violation += jitter * (<uint32_t> v * 2654435769u) / 2.0 ** 32
                direction = DOWN if store.x.coef[v] == store.x.upper[v] else UP
                bounded[direction].push_back(Candidate(-violation, v))
        for direction in range(2):
            append_best(&bounded[direction], n_bounded // (2 * store.x.n_groups), selected)
    append_best(&free, max_free, selected)
    sort(selected.begin(), selected.end())
    return 0


cdef int append_best(vector[Candidate]* candidates, Py_ssize_t n,
                     vector[Index]* selected) except -1 nogil:
    """Append the variables of the best `n` candidates to `selected`, and clear `candidates`."""
    cdef Py_ssize_t i
    n = min(n, <Py_ssize_t> candidates.size())
    partition_best(candidates.data(), candidates.size(), n)
    for i in range(n):
        selected.push_back(candidates[0][i].second)
    candidates.clear()
    return 0
