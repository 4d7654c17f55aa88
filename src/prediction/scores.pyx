"""A fitted model's kernel expansions, at any number of queries."""

from svmfast._core.data.samples cimport Index, Matrix, Samples
from svmfast._core.kernel.evaluator cimport Evaluator, FormulaEvaluator, Workspace
from svmfast._core.kernel.leaves cimport fill_leaf, find_near, transpose_queries
from svmfast._core.kernel.packed_samples cimport LEAF_SIZE, Leaf, PackedSamples
from svmfast._core.kernel.tile cimport LANES, MIN_ROWS_FOR_TRANSPOSED_COEF, PANEL
from svmfast._core.runtime.memory cimport reserve_bytes, round_up

import numpy as np

cdef Py_ssize_t SUPPORT_PER_TILE = 8 * PANEL  # a query's kernel values then stay in the L1 cache
cdef Py_ssize_t QUERIES_PER_TILE = 24  # their tile stays in the L1 cache too

cdef struct ScoreQueriesArgs:
    void* scorer
    void* evaluator
    const Matrix* matrix
    const Index* ids
    Py_ssize_t n
    Py_ssize_t queries_per_task
    double* out


def get_group_padding(n_coef_rows):
    """Return the multiple to which each group is padded, given the rows of coefficients."""
    return 1 if n_coef_rows >= MIN_ROWS_FOR_TRANSPOSED_COEF else LANES


def count_sum_roundings(n_coef_rows):
    """Return the maximum number of roundings of a term before its sum is in float64."""
    if n_coef_rows >= MIN_ROWS_FOR_TRANSPOSED_COEF:
        return PANEL
    return max(SUPPORT_PER_TILE, LEAF_SIZE) // PANEL + 9


cdef class Scorer:
    """Sums of kernel values times coefficients, separately for each group of support vectors.

    Group g starts at index `edges[g]` of `support`. Column j of `coef` is for index `indices[j]`.
    Leaves in which the kernel is below `cutoff` are skipped.
    """

    cdef PackedSamples support
    cdef const Index[::1] edges
    cdef const unsigned char[:, ::1] coef
    cdef Py_ssize_t n_coef_rows, n_padded_rows, stride, point_bytes, n_sums
    cdef double cutoff

    def __init__(self, PackedSamples support, const Index[::1] edges, coef, indices, dtype,
                 double cutoff):
        self.support = support
        self.edges = edges
        self.cutoff = cutoff
        self.n_coef_rows = len(coef)
        if self.n_coef_rows >= MIN_ROWS_FOR_TRANSPOSED_COEF:
            self.n_padded_rows = round_up(self.n_coef_rows, LANES)
            table = np.zeros((len(support), self.n_padded_rows), dtype)
            table[indices, :self.n_coef_rows] = coef.T
            self.point_bytes = table.strides[0]
        else:
            self.n_padded_rows = self.n_coef_rows
            table = np.zeros((self.n_coef_rows, len(support)), dtype)
            table[:, indices] = coef
            self.point_bytes = table.itemsize
        self.coef = table.view(np.uint8)
        self.stride = table.shape[1]
        self.n_sums = (edges.shape[0] - 1) * self.n_padded_rows

    def sums(self, Evaluator evaluator, Samples samples, const Index[::1] ids):
        """out[q, g, i] = the sum over group g's support vectors s of coef[i, s] K(ids[q], s)."""
        cdef Py_ssize_t n = ids.shape[0], n_support = self.support.ids.size()
        result = np.zeros((n, self.edges.shape[0] - 1, self.n_padded_rows))
        cdef double[:, :, ::1] out = result
        cdef ScoreQueriesArgs args = ScoreQueriesArgs(<void*> self, <void*> evaluator,
                                                      &samples.matrix, &ids[0], n, QUERIES_PER_TILE,
                                                      &out[0, 0, 0])
        # More queries amortise reading or packing a panel, as long as they stay in the cache.
        if not self.support.leaves.empty():
            args.queries_per_task = 32 * QUERIES_PER_TILE
        elif evaluator.is_costly or samples.matrix.columns != NULL:
            args.queries_per_task = (8 * QUERIES_PER_TILE if evaluator.entry_cost < 2000
                                     else 4 * QUERIES_PER_TILE)
        args.queries_per_task = min(args.queries_per_task,
                                    round_up(n // evaluator.pool.n_threads + 1, 6))
        with nogil:
            evaluator.pool.run_loop(score_queries_task,
                                    &args, (n + args.queries_per_task - 1) // args.queries_per_task,
                                    n * n_support * (evaluator.entry_cost + 2 * self.n_coef_rows))
        evaluator.monitor.check()
        return result[:, :, :self.n_coef_rows] if self.n_padded_rows > self.n_coef_rows else result

    cdef int add_tiles(self, Evaluator evaluator, Workspace* workspace, const Matrix* matrix,
                       double* out) except -1 nogil:
        cdef Py_ssize_t start = 0, stop, n = workspace.queries.rows.size(), q
        cdef Py_ssize_t n_support = self.support.ids.size()
        allocate_tile(workspace, n, SUPPORT_PER_TILE * evaluator.itemsize)
        while start < n_support and not evaluator.monitor.poll():
            stop = min(n_support, start + SUPPORT_PER_TILE)
            evaluator.fill(workspace, matrix, workspace.queries.rows.data(), n, self.support, start,
                           stop, workspace.outputs.data())
            for q in range(n):
                workspace.totals[q] = out + q * self.n_sums
            self.add_tile_sums(evaluator, workspace, n, start, stop)
            start = stop
        return 0

    cdef int add_leaves(self, FormulaEvaluator evaluator, Workspace* workspace,
                        double* out) except -1 nogil:
        cdef Py_ssize_t index, first, count, q
        cdef const Leaf* leaf
        transpose_queries(evaluator, &workspace.queries, NULL)
        allocate_tile(workspace, QUERIES_PER_TILE, LEAF_SIZE * evaluator.itemsize)
        for index in range(<Py_ssize_t> self.support.leaves.size()):
            leaf = &self.support.leaves[index]
            first = 0
            find_near(evaluator, workspace, &workspace.queries, self.cutoff, leaf)
            while first < <Py_ssize_t> workspace.near.rows.size():
                count = min(QUERIES_PER_TILE, <Py_ssize_t> workspace.near.rows.size() - first)
                fill_leaf(evaluator, &workspace.near.rows[first], count, leaf,
                          workspace.outputs.data())
                for q in range(count):
                    workspace.totals[q] = out + workspace.near.rows[first + q].id * self.n_sums
                self.add_tile_sums(evaluator, workspace, count, leaf.start,
                                   round_up(leaf.stop, LANES))
                first += QUERIES_PER_TILE
            if evaluator.monitor.poll():
                break
        return 0

    cdef void add_tile_sums(self, Evaluator evaluator, Workspace* workspace, Py_ssize_t n,
                            Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        """Add the tile's sums to `workspace.totals`, which initially point at group 0's."""
        cdef Py_ssize_t q, last, first = start, group = 0, n_passed_groups
        while first < stop:
            n_passed_groups = 0
            while self.edges[group + n_passed_groups + 1] <= first:
                n_passed_groups += 1
            group += n_passed_groups
            if n_passed_groups:
                for q in range(n):
                    workspace.totals[q] += n_passed_groups * self.n_padded_rows
            last = min(stop, self.edges[group + 1])
            evaluator.sums.project(workspace.outputs.data(), n, first - start, last - start,
                                   &self.coef[0, 0] + first * self.point_bytes, self.stride,
                                   self.n_padded_rows, workspace.totals.data())
            first = last


cdef int allocate_tile(Workspace* workspace, Py_ssize_t n, Py_ssize_t row_bytes) except -1 nogil:
    cdef char* tile = reserve_bytes(&workspace.tile, n * row_bytes)
    cdef Py_ssize_t q
    workspace.outputs.resize(n)
    workspace.totals.resize(n)
    for q in range(n):
        workspace.outputs[q] = tile + q * row_bytes
    return 0


cdef int score_queries_task(void* raw_args, Py_ssize_t task, int thread) except -1 nogil:
    cdef ScoreQueriesArgs* args = <ScoreQueriesArgs*> raw_args
    cdef Workspace* workspace = &(<Evaluator> args.evaluator).workspaces[thread]
    cdef Py_ssize_t first = task * args.queries_per_task
    cdef double* out = args.out + first * (<Scorer> args.scorer).n_sums
    (<Evaluator> args.evaluator).stage(&workspace.queries, args.matrix, args.ids + first,
                                       min(args.queries_per_task, args.n - first))
    if (<Scorer> args.scorer).support.leaves.empty():
        return (<Scorer> args.scorer).add_tiles(<Evaluator> args.evaluator, workspace, args.matrix,
                                                out)
    return (<Scorer> args.scorer).add_leaves(<FormulaEvaluator> args.evaluator, workspace, out)
