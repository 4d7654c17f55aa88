"""Kernel expansions: weighted sums of kernel rows, which are cached, computed or skipped."""

from cython cimport floating
from libc.math cimport INFINITY
from libc.string cimport memset

from svmfast._core.data.samples cimport Samples
from svmfast._core.kernel.cache cimport ABSENT, HIT, VACANT
from svmfast._core.kernel.evaluator cimport OBSERVED, UNLIKELY, FormulaEvaluator, Tile, Workspace
from svmfast._core.kernel.leaves cimport fill_leaf, find_near, pack_leaves, transpose_queries
from svmfast._core.kernel.packed_samples cimport Leaf
from svmfast._core.kernel.sparse cimport SPAN, lay_out
from svmfast._core.kernel.tile cimport LANES, PANEL, ACCUMULATION_BLOCK_SIZE, Query
from svmfast._core.runtime.memory cimport reserve_bytes, round_up, store_float

import numpy as np

# Terms staged at once: bounds the memory, and spreads the laying out of an unpacked panel.
cdef Py_ssize_t MAX_TERMS = 42 * ACCUMULATION_BLOCK_SIZE
cdef Py_ssize_t TOUCH_BYTES = 4 << 20  # two huge pages
cdef double COPY_COST = 12  # operations, for an entry that comes from the cache

cdef enum:
    # Sparse points that are evaluated against a panel of terms while it is in the cache.
    QUERIES = 4 * ACCUMULATION_BLOCK_SIZE

cdef struct ExpandArgs:
    void* evaluator
    void* points
    const WeightedSamples* terms
    Expansion* plan
    double* total
    double* skipped
    Py_ssize_t n_points
    Py_ssize_t width  # points in a task
    Py_ssize_t batch  # terms evaluated at a time


def pack(Evaluator evaluator, PackedSamples points, Py_ssize_t cache_bytes=0, bint packed=True):
    """Make points ready for any number of expansions in this evaluator's precision."""
    with nogil:
        prepare_points(evaluator, points, cache_bytes, packed)
    evaluator.monitor.check()
    return points


def expand_at(Evaluator evaluator, PackedSamples points, Samples samples, const Index[::1] ids,
              const double[::1] weights, double cutoff=0, const Index[::1] keys=None):
    """The expansion of rows `ids` of `samples` at the points, a bound on what was skipped at each,
    and the operations spent. With `keys`, the rows are cached under those.
    """
    cdef double[:, ::1] out = np.zeros((2, round_up(points.ids.size(), PANEL) + 1))
    cdef const char[::1] reuse = np.full(ids.shape[0], <int> OBSERVED, np.int8)
    cdef Expansion plan
    cdef WeightedSamples terms = WeightedSamples(&samples.matrix, &ids[0], &ids[0], &weights[0],
                                                 NULL, ids.shape[0])
    if keys is not None:
        terms.keys, terms.reuse = &keys[0], &reuse[0]
    plan.superset.layout = NULL
    plan.caches_rows = evaluator.caches_rows
    plan.counts = KernelCounts(0, 0)
    plan.keeps_largest, plan.may_interpolate = False, True
    plan.cutoff, plan.may_overrun, plan.has_timed_out, plan.operations = cutoff, True, False, 0
    with nogil:
        expand(evaluator, points, &terms, &plan, &out[0, 0], &out[1, 0])
    evaluator.monitor.check()
    return *np.asarray(out)[:, points.indices], plan.operations


cdef int prepare_points(Evaluator evaluator, PackedSamples points, Py_ssize_t cache_bytes,
                        bint packed) except -1 nogil:
    if not points.leaves.empty():
        return pack_leaves(<FormulaEvaluator> evaluator, points)
    points.cache.reset(round_up(points.ids.size(), PANEL) * evaluator.itemsize,
                       cache_bytes if evaluator.may_cache_rows() else 0)
    return evaluator.pack(points) if packed else 0


cdef int expand(Evaluator evaluator, PackedSamples points, const WeightedSamples* terms,
                Expansion* plan, double* total, double* skipped) except -1 nogil:
    """total[p] += the sum of weight * K(term, point p), and skipped[p] += a bound on what that
    leaves out. Both are padded to whole panels; `skipped` may be NULL.
    """
    cdef WeightedSamples batch = terms[0]
    cdef bint by_columns = points.matrix.columns != NULL and not (
        plan.caches_rows or plan.keeps_largest)
    cdef Py_ssize_t first = 0, step = SPAN if by_columns else MAX_TERMS
    cdef ExpandArgs args = ExpandArgs(<void*> evaluator, <void*> points, &batch, plan, total,
                                      skipped, points.ids.size(), 0, 0)
    if points.ids.empty():
        return 0
    if evaluator.is_linear and not plan.keeps_largest:
        plan.operations += evaluator.entry_cost * (args.n_points + terms.n)
        plan.counts.entries += args.n_points + terms.n
        return evaluator.expand_linear(terms, points, &plan.weights, total)
    while first < terms.n and not must_stop(&args):
        batch.ids, batch.keys = terms.ids + first, terms.keys + first
        batch.weights, batch.n = terms.weights + first, min(step, terms.n - first)
        if terms.reuse != NULL:
            batch.reuse = terms.reuse + first
        if by_columns:
            add_columns(<FormulaEvaluator> evaluator, points, &args)
        elif points.leaves.empty():
            claim_rows(evaluator, points, &args)
            add_rows(evaluator, points, &args)
            release_rows(points, &batch, plan)
        else:
            add_leaves(<FormulaEvaluator> evaluator, points, &args)
        first += step
    return 0


cdef inline bint must_stop(ExpandArgs* args) noexcept nogil:
    if not args.plan.may_overrun and (<Evaluator> args.evaluator).monitor.has_exceeded_deadline():
        args.plan.has_timed_out = True
        return True
    return (<Evaluator> args.evaluator).monitor.aborted


cdef inline void reduce(Evaluator evaluator, ExpandArgs* args, char** rows, const double* weights,
                        Py_ssize_t n, Py_ssize_t width, bint in_float64,
                        double* total) noexcept nogil:
    (evaluator.sums.keep_largest if args.plan.keeps_largest else evaluator.sums.accumulate)(
        rows, weights, n, width, in_float64, total)


cdef int add_leaves(FormulaEvaluator evaluator, PackedSamples points,
                    ExpandArgs* args) except -1 nogil:
    cdef Py_ssize_t i
    evaluator.stage(&args.plan.staged, args.terms.matrix, args.terms.ids, args.terms.n)
    transpose_queries(evaluator, &args.plan.staged, args.terms.weights)
    args.plan.leaf_operations.assign(points.leaves.size(), 0.0)
    args.plan.leaf_entries.assign(points.leaves.size(), 0)
    evaluator.pool.run_loop(leaf_task, args, points.leaves.size(),
                            evaluator.entry_cost * args.terms.n * args.n_points / 4)
    for i in range(<Py_ssize_t> points.leaves.size()):
        args.plan.operations += args.plan.leaf_operations[i]
        args.plan.counts.entries += args.plan.leaf_entries[i]
    return 0


cdef int leaf_task(void* raw_args, Py_ssize_t index, int thread) except -1 nogil:
    cdef ExpandArgs* args = <ExpandArgs*> raw_args
    if must_stop(args):
        return 0
    return add_leaf(<FormulaEvaluator> args.evaluator, <PackedSamples> args.points, args, index,
                    thread)


cdef int add_leaf(FormulaEvaluator evaluator, PackedSamples points, ExpandArgs* args,
                  Py_ssize_t index, int thread) except -1 nogil:
    cdef Workspace* workspace = &evaluator.workspaces[thread]
    cdef Leaf leaf = points.leaves[index]
    cdef double skipped = find_near(evaluator, workspace, &args.plan.staged, args.plan.cutoff,
                                    &leaf)
    cdef Py_ssize_t i, n = workspace.near.rows.size()
    cdef Py_ssize_t width = round_up(leaf.stop - leaf.start, PANEL)
    cdef Py_ssize_t n_constant = leaf.ball.n_features - leaf.ball.n_varying
    cdef double at_skeleton[PANEL]
    cdef char* weight_rows[PANEL]
    for i in range(leaf.start, leaf.stop if args.skipped != NULL else 0):
        args.skipped[i] += skipped
    if leaf.rank and args.plan.may_interpolate:
        for i in range(PANEL):
            at_skeleton[i], weight_rows[i] = 0, leaf.weights + min(i, leaf.rank) * width * sizeof(
                float)
        leaf.panels, leaf.stop = leaf.skeleton, leaf.start + PANEL
        add_near(evaluator, workspace, args, &leaf, at_skeleton)
        evaluator.sums.accumulate(weight_rows, at_skeleton, leaf.rank, width, True,
                                  args.total + leaf.start)
    else:
        add_near(evaluator, workspace, args, &leaf, args.total + leaf.start)
    args.plan.leaf_entries[index] = n * (leaf.stop - leaf.start)
    args.plan.leaf_operations[index] = (
        4 * evaluator.entry_cost * args.terms.n + n * round_up(leaf.stop - leaf.start, PANEL)
        * (evaluator.entry_cost - n_constant * evaluator.itemsize / 4))
    return 0


cdef int add_near(FormulaEvaluator evaluator, Workspace* workspace, ExpandArgs* args,
                  const Leaf* leaf, double* total) except -1 nogil:
    cdef Py_ssize_t i, count, first = 0, n = workspace.near.rows.size()
    cdef Py_ssize_t width = round_up(leaf.stop - leaf.start, PANEL)
    cdef Py_ssize_t row_bytes = PANEL * evaluator.itemsize
    cdef char* tile = reserve_bytes(&workspace.tile, ACCUMULATION_BLOCK_SIZE * row_bytes)
    cdef char* rows[ACCUMULATION_BLOCK_SIZE]
    cdef double weights[ACCUMULATION_BLOCK_SIZE]
    cdef Leaf panel = leaf[0]
    for i in range(ACCUMULATION_BLOCK_SIZE):
        rows[i] = tile + i * row_bytes
    panel.stop = panel.start + PANEL
    while first < n:
        count, panel.panels = min(ACCUMULATION_BLOCK_SIZE, n - first), leaf.panels
        for i in range(count):
            weights[i] = args.terms.weights[workspace.near.rows[first + i].id]
        for i in range(width // PANEL):  # a panel at a time stays in the first-level cache
            fill_leaf(evaluator, &workspace.near.rows[first], count, &panel, rows)
            reduce(evaluator, args, rows, weights, count, PANEL, False, total + i * PANEL)
            panel.panels += (leaf.ball.n_varying + 1) * row_bytes
        first += ACCUMULATION_BLOCK_SIZE
    return 0


cdef int add_columns(FormulaEvaluator evaluator, PackedSamples points,
                     ExpandArgs* args) except -1 nogil:
    """Laying out a sparse row costs as much as 150 entries, so the few terms are laid out, and the
    many points are the queries.
    """
    cdef Expansion* plan = args.plan
    cdef const WeightedSamples* terms = args.terms
    cdef Py_ssize_t i
    if plan.superset.layout != NULL and not points.is_packed:
        evaluator.pack(points)
    evaluator.stage(&plan.staged, terms.matrix, terms.ids, terms.n)
    if evaluator.monitor.aborted:
        return 0
    plan.is_laid_out.assign(evaluator.pool.n_threads, False)
    plan.weights.assign(round_up(terms.n, PANEL), 0.0)
    for i in range(terms.n):
        store_float(plan.weights.data(), i, evaluator.itemsize, terms.weights[i])
    plan.operations += min(evaluator.entry_cost, 3 * COPY_COST) * args.n_points * terms.n
    plan.counts.entries += args.n_points * terms.n
    return evaluator.pool.run_loop(column_task, args, (args.n_points + QUERIES - 1) // QUERIES,
                                   evaluator.entry_cost * args.n_points * plan.weights.size())


cdef int column_task(void* raw_args, Py_ssize_t part, int thread) except -1 nogil:
    cdef ExpandArgs* args = <ExpandArgs*> raw_args
    if must_stop(args):
        return 0
    return add_queries(<FormulaEvaluator> args.evaluator, <PackedSamples> args.points, args,
                       part * QUERIES, thread)


cdef int add_queries(FormulaEvaluator evaluator, PackedSamples points, ExpandArgs* args,
                     Py_ssize_t start, int thread) except -1 nogil:
    cdef Workspace* workspace = &evaluator.workspaces[thread]
    cdef Py_ssize_t i, n = min(QUERIES, args.n_points - start), width = args.plan.weights.size()
    cdef Py_ssize_t row_bytes = (width + LANES) * evaluator.itemsize
    cdef char* values = reserve_bytes(&workspace.tile, n * row_bytes)
    cdef char* rows[QUERIES]
    cdef const Query* queries = evaluator.staged(workspace, points, start, n)
    if evaluator.monitor.aborted:
        return 0
    if not args.plan.is_laid_out[thread]:  # another core's copy would be read a line at a time
        lay_out(&workspace.span, args.plan.staged.rows.data(),
                args.terms.n, args.terms.matrix.n_features, evaluator.n_lines, evaluator.itemsize,
                args.terms.matrix.is_binary and points.matrix.is_binary)
        args.plan.is_laid_out[thread] = True
    for i in range(n):
        rows[i] = values + i * row_bytes
    evaluator.fill_span(&workspace.span, Tile(
        points.matrix, queries, n, args.terms.matrix, args.terms.ids, args.terms.n, &rows[0], 0,
        evaluator.far_norm < INFINITY), <char*> args.plan.weights.data(), args.total + start)
    return 0


cdef int claim_rows(Evaluator evaluator, PackedSamples points, ExpandArgs* args) except -1 nogil:
    cdef const WeightedSamples* terms = args.terms
    cdef Expansion* plan = args.plan
    cdef Py_ssize_t i
    plan.rows.assign(terms.n, <char*> NULL)
    plan.lookups.assign(terms.n, ABSENT)
    if plan.caches_rows:
        for i in range(terms.n):  # hits first, so that making room evicts none of them
            plan.lookups[i] = points.cache.claim(terms.keys[i], False, &plan.rows[i])
        for i in range(terms.n):
            if plan.lookups[i] == ABSENT and terms.reuse != NULL:
                plan.lookups[i] = points.cache.claim(terms.keys[i], True, &plan.rows[i])
        # Threads that fill a row together would wait for the same fresh pages, one after another.
        args.batch = TOUCH_BYTES // (args.n_points * evaluator.itemsize) + 1
        if terms.n >= 2 * args.batch and evaluator.pool.n_threads > 1:
            evaluator.pool.run_loop(touch_rows, args, (terms.n + args.batch - 1) // args.batch,
                                    COPY_COST * terms.n * args.n_points)
        if evaluator.is_costly and plan.superset.layout != NULL:
            evaluator.pool.run_loop(copy_row, args, terms.n,
                                    10 * COPY_COST * terms.n * args.n_points)
    plan.vacant.clear()
    plan.ids.clear()
    for i in range(terms.n):
        if plan.lookups[i] == VACANT:
            plan.vacant.push_back(i)
            plan.ids.push_back(terms.ids[i])
    for i in range(terms.n):
        if plan.lookups[i] == ABSENT:
            plan.ids.push_back(terms.ids[i])
    if plan.superset.layout != NULL and not plan.ids.empty() and not points.is_packed:
        evaluator.pack(points)  # not before, as the superset may have every row
    return evaluator.stage(&plan.staged, terms.matrix, plan.ids.data(), plan.ids.size())


cdef int touch_rows(void* raw_args, Py_ssize_t part, int _thread) except -1 nogil:
    cdef ExpandArgs* args = <ExpandArgs*> raw_args
    cdef Py_ssize_t i, page
    for i in range(part * args.batch, min((part + 1) * args.batch, args.terms.n)):
        if args.plan.lookups[i] == VACANT:
            for page in range(args.n_points * (<Evaluator> args.evaluator).itemsize // 4096):
                args.plan.rows[i][4096 * page] = 0
    return 0


cdef int copy_row(void* raw_args, Py_ssize_t i, int _thread) except -1 nogil:
    cdef ExpandArgs* args = <ExpandArgs*> raw_args
    cdef Expansion* plan = args.plan
    cdef Py_ssize_t n = args.n_points, size = (<Evaluator> args.evaluator).itemsize
    if plan.lookups[i] == VACANT and gather_cached(
            plan.superset.layout, args.terms.keys[i], plan.superset.positions, n, size,
            plan.rows[i]):
        memset(plan.rows[i] + n * size, 0, (round_up(n, PANEL) - n) * size)
        plan.lookups[i] = HIT
    return 0


cdef void release_rows(PackedSamples points, const WeightedSamples* terms,
                       Expansion* plan) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(terms.n):
        if plan.lookups[i] != ABSENT:
            points.cache.release(terms.keys[i],
                                 terms.reuse == NULL or terms.reuse[i] != UNLIKELY)
            if plan.has_timed_out:  # the row may be unfinished
                points.cache.evict_row(terms.keys[i])


cdef int add_rows(Evaluator evaluator, PackedSamples points, ExpandArgs* args) except -1 nogil:
    """Threads take parts of the points. No sum's order depends on the parts or the batches."""
    cdef Py_ssize_t n = args.n_points
    args.width, args.batch = 4 * PANEL, ACCUMULATION_BLOCK_SIZE  # the tile stays in the L1 cache
    if args.plan.caches_rows or evaluator.is_costly:  # long pieces of rows stream from memory
        args.width = min(16 * PANEL, round_up(n // (6 * evaluator.pool.n_threads) + 1, PANEL))
        args.batch = 4 * ACCUMULATION_BLOCK_SIZE
    if points.matrix.columns != NULL or not points.is_packed:  # lay each panel out once
        args.batch = MAX_TERMS
        if not args.plan.caches_rows:
            args.width = evaluator.span
    # As if the cache held every costly row: no choice may depend on its size.
    args.plan.operations += min(evaluator.entry_cost, 3 * COPY_COST) * n * args.terms.n
    args.plan.counts.entries += n * args.plan.ids.size()
    args.plan.counts.cache_hits += args.terms.n - args.plan.ids.size()
    return evaluator.pool.run_loop(
        add_part, args, (n + args.width - 1) // args.width,
        n * (COPY_COST * args.terms.n + evaluator.entry_cost * args.plan.ids.size()))


cdef int add_part(void* raw_args, Py_ssize_t part, int thread) except -1 nogil:
    cdef ExpandArgs* args = <ExpandArgs*> raw_args
    if must_stop(args):
        return 0
    return add_range(<Evaluator> args.evaluator, <PackedSamples> args.points, args,
                     part * args.width, min((part + 1) * args.width, args.n_points), thread)


cdef int add_range(Evaluator evaluator, PackedSamples points, ExpandArgs* args, Py_ssize_t start,
                   Py_ssize_t stop, int thread) except -1 nogil:
    cdef Workspace* workspace = &evaluator.workspaces[thread]
    cdef const WeightedSamples* terms = args.terms
    cdef Expansion* plan = args.plan
    cdef Py_ssize_t i, count, n_uncached, first = 0, size = evaluator.itemsize
    cdef Py_ssize_t width = round_up(stop - start, PANEL), next_query = plan.vacant.size()
    cdef char* scratch = reserve_bytes(&workspace.tile, min(args.batch, terms.n) * width * size)
    workspace.outputs.resize(2 * MAX_TERMS)
    cdef char** outputs = workspace.outputs.data()
    cdef char** rows = outputs + MAX_TERMS
    for i in range(next_query):
        outputs[i] = plan.rows[plan.vacant[i]] + start * size
    evaluator.fill(workspace, terms.matrix, plan.staged.rows.data(), next_query, points, start,
                   stop, outputs)
    while first < terms.n:
        count, n_uncached = min(args.batch, terms.n - first), 0
        for i in range(count):
            if plan.rows[first + i] != NULL:
                rows[i] = plan.rows[first + i] + start * size
            else:
                rows[i] = outputs[n_uncached] = scratch + n_uncached * width * size
                n_uncached += 1
        evaluator.fill(workspace, terms.matrix, plan.staged.rows.data() + next_query, n_uncached,
                       points, start, stop, outputs)
        reduce(evaluator, args, rows, terms.weights + first, count, width,
               evaluator.sums_in_float64, args.total + start)
        next_query += n_uncached
        first += args.batch
    return 0


cdef inline void gather(const floating* first, const floating* second, Py_ssize_t boundary,
                        const Index* positions, Py_ssize_t n, floating* out) noexcept nogil:
    cdef const floating* rows[2]
    cdef Py_ssize_t i
    if second == NULL:
        for i in range(n):
            out[i] = first[positions[i]]
        return
    rows[0], rows[1] = first, second - boundary
    for i in range(n):
        out[i] = rows[positions[i] >= boundary][positions[i]]


cdef bint gather_cached(const Layout* layout, Index key, const Index* positions, Py_ssize_t n,
                        Py_ssize_t itemsize, char* out) except -1 nogil:
    """Copy a row's entries at `positions`, if every part has the row."""
    cdef char* rows[2]
    cdef int held = 0, i
    rows[1] = NULL
    while held < layout.n_parts and (<PackedSamples> layout.parts[held]).cache.claim(
            key, False, &rows[held]) == HIT:
        held += 1
    if held == layout.n_parts and itemsize == 4:
        gather(<float*> rows[0], <float*> rows[1], layout.starts[1], positions, n, <float*> out)
    elif held == layout.n_parts:
        gather(<double*> rows[0], <double*> rows[1], layout.starts[1], positions, n, <double*> out)
    for i in range(held):
        (<PackedSamples> layout.parts[i]).cache.release(key, True)
    return held == layout.n_parts
