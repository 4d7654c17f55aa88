"""Tiles of a kernel that decays with distance, against leaves of neighbouring points.

A leaf's ball bounds the kernel from above, so that far queries can be skipped. Its panels hold only
the features that vary within it; the others add one distance for each query.
"""

from libc.math cimport fabs
from libc.stdint cimport int32_t, uint64_t

from svmfast._core.kernel.interpolation cimport find_skeleton
from svmfast._core.kernel.tile cimport PANEL, Formula, KernelLoops, Panel
from svmfast._core.runtime.memory cimport load_float, reserve_bytes, round_up

# gamma * radius^2 up to which distances from the centre of a leaf are as exact as differences
cdef double COMPACT = 2
COMPACT_LEAF = COMPACT

cdef struct PackLeavesArgs:
    void* evaluator
    void* points


cdef inline Py_ssize_t ball_bytes(Py_ssize_t n_features) noexcept nogil:
    return n_features * (sizeof(double) + 2 * sizeof(int32_t))


cdef int pack_leaves(FormulaEvaluator evaluator, PackedSamples points) except -1 nogil:
    cdef PackLeavesArgs args = PackLeavesArgs(<void*> evaluator, <void*> points)
    cdef Py_ssize_t n_values = points.ids.size() * (points.matrix.n_features + 1)
    reserve_bytes(&points.panels, n_values * evaluator.itemsize)
    reserve_bytes(&points.balls, points.leaves.size() * ball_bytes(points.matrix.n_features))
    points.skeletons.resize(points.leaves.size())
    evaluator.pool.run_loop(pack_task, &args, points.leaves.size(), 100.0 * n_values)
    points.is_packed = not evaluator.monitor.aborted
    return 0


cdef int pack_task(void* args, Py_ssize_t index, int thread) except -1 nogil:
    return pack_leaf(<FormulaEvaluator> (<PackLeavesArgs*> args).evaluator,
                     <PackedSamples> (<PackLeavesArgs*> args).points, index, thread)


cdef int pack_leaf(FormulaEvaluator evaluator, PackedSamples points, Py_ssize_t index,
                   int thread) except -1 nogil:
    cdef Leaf* leaf = &points.leaves[index]
    cdef Py_ssize_t p, f, n = leaf.stop - leaf.start, d = points.matrix.n_features
    cdef Py_ssize_t size = evaluator.itemsize
    cdef Queries* staged = &evaluator.workspaces[thread].points
    cdef Query* point
    evaluator.stage(staged, points.matrix, &points.ids[leaf.start], n)
    leaf.ball.centre = <char*> points.balls.data() + index * ball_bytes(d)
    leaf.ball.features, leaf.ball.n_features = <int32_t*> (<double*> leaf.ball.centre + d), d
    leaf.panels, leaf.rank = <char*> points.panels.data() + leaf.start * (d + 1) * size, 0
    evaluator.direct.enclose(&evaluator.formula, staged.rows.data(), n, &leaf.ball,
                             leaf.ball.centre)
    leaf.by_norms = (evaluator.products != NULL
                     and evaluator.formula.gamma * leaf.ball.radius * leaf.ball.radius <= COMPACT)
    for p in range(n):  # in place, as the varying features are in ascending order
        point = &staged.rows[p]
        evaluator.direct.restrict_to(&leaf.ball, point.row.values, leaf.by_norms,
                                     <void*> point.row.values)
        point.row.length, point.norm = leaf.ball.n_varying, 0
        for f in range(point.row.length):
            point.norm += (load_float(point.row.values, f, size)
                           * load_float(point.row.values, f, size))
    for p in range(round_up(n, PANEL) // PANEL):
        evaluator.direct.transpose(
            &staged.rows[p * PANEL], min(PANEL, n - p * PANEL),
            leaf.panels + p * PANEL * (leaf.ball.n_varying + 1) * size)
    if evaluator.interpolates and size == 4 and leaf.by_norms:
        find_skeleton(evaluator, points, index, staged.rows.data())
    return 0


cdef int transpose_queries(FormulaEvaluator evaluator, Queries* queries,
                           const double* weights) except -1 nogil:
    """Prepare staged queries for `find_near`. `weights` may be NULL, for ones."""
    cdef Py_ssize_t p, n = queries.rows.size()
    cdef Py_ssize_t row_bytes = (queries.rows[0].row.length + 1) * evaluator.itemsize
    cdef char* panels = reserve_bytes(&queries.panels, round_up(n, PANEL) * row_bytes)
    queries.sizes.assign(round_up(n, PANEL), 0.0)
    for p in range(n):
        queries.sizes[p] = fabs(weights[p]) if weights != NULL else 1
    for p in range(round_up(n, PANEL) // PANEL):
        evaluator.direct.transpose(&queries.rows[p * PANEL], min(PANEL, n - p * PANEL),
                                   panels + p * PANEL * row_bytes)
    return 0


cdef double find_near(FormulaEvaluator evaluator, Workspace* workspace, Queries* queries,
                      double cutoff, const Leaf* leaf) except -1 nogil:
    """Put in `workspace.near` the queries whose |weight| times bound reaches `cutoff`, each with
    its index as its id. Return the sum of the others' products.
    """
    cdef Py_ssize_t p, first = 0, n = queries.rows.size(), size = evaluator.itemsize
    cdef Py_ssize_t row_bytes = leaf.ball.n_varying * size
    cdef double bounds[3][PANEL]
    cdef double skipped = 0
    cdef uint64_t near
    cdef char* values = reserve_bytes(&workspace.near.values, n * row_bytes)
    cdef Query query
    query.row.columns = NULL
    query.row.length = leaf.ball.n_varying
    workspace.near.rows.clear()
    for p in range(PANEL):
        bounds[0][p] = 0
    while first < n:
        near = evaluator.direct.bound(
            &evaluator.formula,
            <char*> queries.panels.data() + first * (leaf.ball.n_features + 1) * size, &leaf.ball,
            &queries.sizes[first], cutoff, &bounds[0][0])
        for p in range(min(PANEL, n - first) if near else 0):
            if near >> p & 1:
                evaluator.direct.restrict_to(&leaf.ball, queries.rows[first + p].row.values,
                                             leaf.by_norms, values)
                query.row.values, query.id = values, first + p
                query.offset, query.norm = bounds[1][p], bounds[1][p] + bounds[2][p]
                workspace.near.rows.push_back(query)
                values += row_bytes
        first += PANEL
    for p in range(PANEL):
        skipped += bounds[0][p]
    return skipped


cdef void fill_leaf(FormulaEvaluator evaluator, const Query* near, Py_ssize_t n, const Leaf* leaf,
                    char** out) noexcept nogil:
    """Write K(near query i, the leaf's points) at out[i], in whole panels."""
    cdef const KernelLoops* loops = evaluator.products if leaf.by_norms else evaluator.direct
    cdef Formula formula = evaluator.formula
    cdef Panel panel = Panel(leaf.panels, False, False, False)
    cdef Py_ssize_t p
    formula.by_norms = leaf.by_norms
    for p in range(round_up(leaf.stop - leaf.start, PANEL) // PANEL):
        loops.tile(&formula, &panel, near, n, out, p * PANEL)
        panel.norms = (<const char*> panel.norms
                       + PANEL * (leaf.ball.n_varying + 1) * evaluator.itemsize)
