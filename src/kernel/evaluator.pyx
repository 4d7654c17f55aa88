"""Kernel values between queries and points, for every storage and every source of values."""

from libc.math cimport INFINITY, exp

from svmfast._core.data.rows cimport add_scaled_row, dot_row
from svmfast._core.data.samples cimport Row, Samples, prefetch_row, get_row
from svmfast._core.kernel.sparse cimport SPAN, lay_out, panel_of, sort_by_frequency
from svmfast._core.kernel.tile cimport CHUNK, PANEL, ACCUMULATION_BLOCK_SIZE, Panel, Quantise
from svmfast._core.runtime.memory cimport load_float, reserve_bytes, round_up, store_float
from svmfast._core.runtime.thread_pool cimport Task

import numpy as np

from svmfast._core.runtime import simd

LOOPS, SUM_TABLES = simd.load("kernel.loops"), simd.load("kernel.sum_loops").TABLES
FEATURES_SUMMED_AT_ONCE = CHUNK
CAN_QUANTISE, QUANTISATION_ERROR = LOOPS.CAN_QUANTISE, LOOPS.QUANTISATION_ERROR
cdef Quantise QUANTISE = <Quantise> <size_t> LOOPS.QUANTISE

# Costs are counted in operations: multiply-adds in one float32 lane. They steer choices, so they
# are never measured, or results would vary from run to run.
TRANSFORM_COST = 16
cdef double COSTLY = 150          # an entry that is dearer than this is copied where it can be
cdef double MIRRORED = 40         # from here, half of a square tile is copied from the other
cdef double MOVE_COST = 40        # of a value that comes from main memory
cdef Py_ssize_t FEW_QUERIES = 3   # up to here, laying out a sparse panel costs more than it saves
cdef Py_ssize_t PART_VALUES = 8192  # of a matrix, in one task
cdef Py_ssize_t AHEAD = 8           # rows between a prefetch and its use

cdef struct RowRangeArgs:
    void* evaluator
    const Matrix* matrix
    Py_ssize_t n
    Py_ssize_t step
    void* source
    double* weights
    double* out


cdef class Evaluator:
    """The interface. An evaluator serves all the threads of its pool."""

    def __init__(self, ThreadPool pool, Py_ssize_t itemsize, double entry_cost):
        self.sums = <const SumLoops*> <size_t> SUM_TABLES[itemsize]
        self.itemsize, self.entry_cost, self.is_costly = itemsize, entry_cost, entry_cost > COSTLY
        self.span = PANEL
        self.join(pool)

    def join(self, ThreadPool pool):
        """Serve another pool, with the scratch memory that is touched already."""
        self.pool, self.monitor = pool, pool.monitor
        self.workspaces.resize(max(<size_t> pool.n_threads, self.workspaces.size()))

    cdef int stage(self, Queries* queries, const Matrix* matrix, const Index* ids,
                   Py_ssize_t n) except -1 nogil:
        """Make these rows ready to be queries."""
        cdef Py_ssize_t i
        queries.rows.resize(n)
        for i in range(n):
            queries.rows[i].id = ids[i]
        return 0

    cdef int pack(self, PackedSamples points) except -1 nogil:
        """Prepare points that will be used many times."""
        points.is_packed = True
        return 0

    cdef int fill(self, Workspace* workspace, const Matrix* matrix, const Query* queries,
                  Py_ssize_t n, PackedSamples points, Py_ssize_t start, Py_ssize_t stop,
                  char** out) except -1 nogil:
        """Write K(query i, points start to stop) at out[i], in whole panels of finite values."""
        with gil:
            raise NotImplementedError

    cdef int expand_linear(self, const WeightedSamples* terms, PackedSamples points,
                           vector[double]* weights, double* total) except -1 nogil:
        """Add a linear kernel's expansion to `total`, through `weights`: zeros between uses."""
        with gil:
            raise NotImplementedError

    cdef bint streams_rows(self, const Matrix* matrix, Py_ssize_t n_points) noexcept nogil:
        """Whether `expand_whole` is the faster way to an expansion at this many points."""
        return False

    cdef int expand_whole(self, const WeightedSamples* terms, double* total) except -1 nogil:
        """Add the expansion at every row of the training set to `total`."""
        with gil:
            raise NotImplementedError


cdef class FormulaEvaluator(Evaluator):
    """A built-in kernel, on dense or sparse rows that cost as much as `row_length` dense values.

    Dense rows are taken less `centre`. A distance `by_norms` is redone from the rows themselves
    when both norms exceed `far_norm`, since it would have lost too many digits. Sparse rows need
    `slots`: each feature's column in a `Query`.
    """

    def __init__(self, ThreadPool pool, kernel, Py_ssize_t itemsize, double row_length, centre=None,
                 bint by_norms=False, double far_norm=INFINITY, slots=None):
        super().__init__(pool, itemsize, (row_length + TRANSFORM_COST) * itemsize / 4)
        formula = kernel.formula
        self.formula = Formula(LOOPS.TRANSFORMS[formula.transform], kernel.gamma, kernel.coef0,
                               kernel.degree, by_norms)
        self.loops = self.direct = <KernelLoops*> <size_t> LOOPS.TABLES[formula.combine][itemsize]
        if formula.combine == "squared difference":
            self.products = <KernelLoops*> <size_t> LOOPS.TABLES["product"][itemsize]
            self.loops = self.products if by_norms else self.direct
        self.is_linear, self.far_norm = kernel.name == "linear", far_norm
        self.mirrors = self.entry_cost >= MIRRORED
        self.uses_norms = by_norms or formula.transform == "jaccard"
        if centre is not None:
            self.centre_values = centre
            self.centre = &self.centre_values[0]
        if slots is not None:
            self.slots, self.n_lines = slots, max(0, -slots.min())
            self.span = SPAN if self.n_lines < len(slots) else PANEL

    def quantise(self):
        """Take products in 16-bit integers: of dense rows, in float32 and by norms."""
        self.is_quantised = True

    def norms(self, Samples samples):
        """Each row's norm, and the sum of the squares of its chunks' norms. Needs float64."""
        result = np.zeros((2, samples.matrix.n_rows))
        cdef double[:, ::1] out = result
        cdef RowRangeArgs args = create_row_args(self, &samples.matrix, samples.matrix.n_rows)
        args.out = &out[0, 0]
        with nogil:
            run_rows(self, measure_rows, &args)
        self.monitor.check()
        return result

    cdef int stage(self, Queries* queries, const Matrix* matrix, const Index* ids,
                   Py_ssize_t n) except -1 nogil:
        cdef Py_ssize_t i, size = 0
        cdef char* values
        cdef RowRangeArgs args = create_row_args(self, matrix, n)
        Evaluator.stage(self, queries, matrix, ids, n)
        for i in range(n):
            queries.rows[i].row, queries.rows[i].offset = get_row(matrix, ids[i]), 0
            size += queries.rows[i].row.length
        values = reserve_bytes(&queries.values,
                               size * (self.itemsize + 4 * (matrix.columns != NULL)))
        cdef int32_t* columns = <int32_t*> (values + size * self.itemsize)
        for i in range(n):
            queries.rows[i].row.values = values
            values += queries.rows[i].row.length * self.itemsize
            if matrix.columns != NULL:  # empty until it is written, which an abort may prevent
                queries.rows[i].row.columns = columns
                columns += queries.rows[i].row.length
                queries.rows[i].row.length = queries.rows[i].n_rare = 0
            else:
                queries.rows[i].row.length = dense_length(self, matrix)
        args.source = queries.rows.data()
        return run_rows(self, convert_rows, &args)

    cdef int pack(self, PackedSamples points) except -1 nogil:
        cdef Py_ssize_t n = points.ids.size(), d = dense_length(self, points.matrix)
        cdef RowRangeArgs args = RowRangeArgs(<void*> self, points.matrix, n, PANEL, <void*> points,
                                              NULL, NULL)
        if self.is_linear:  # its expansions read the rows in place
            return 0
        if points.matrix.columns != NULL:
            self.stage(&points.staged, points.matrix, points.ids.data(), n)
            points.is_staged = True
        else:
            reserve_bytes(&points.panels, round_up(n, PANEL) * (d + 1) * self.itemsize)
            run_rows(self, pack_panel, &args)
        points.is_packed = not self.monitor.aborted
        return 0

    cdef const Query* staged(self, Workspace* workspace, PackedSamples points, Py_ssize_t first,
                             Py_ssize_t count) except NULL nogil:
        """These points as queries."""
        if points.is_staged:
            return &points.staged.rows[first]
        self.stage(&workspace.points, points.matrix, &points.ids[first], count)
        return workspace.points.rows.data()

    cdef int fill(self, Workspace* workspace, const Matrix* matrix, const Query* queries,
                  Py_ssize_t n, PackedSamples points, Py_ssize_t start, Py_ssize_t stop,
                  char** out) except -1 nogil:
        cdef Py_ssize_t count, first = start, d = dense_length(self, points.matrix)
        cdef Py_ssize_t panel_bytes = (d + 1) * PANEL * self.itemsize
        cdef bint is_sparse = points.matrix.columns != NULL
        cdef Tile tile = Tile(matrix, queries, n, points.matrix, NULL, 0, out, 0,
                              any_far(self, queries, n))
        cdef Panel panel = Panel(NULL, False, False, self.is_quantised)
        while n and first < stop and not (self.is_costly and self.monitor.poll()):
            count = min(self.span, stop - first)
            tile.ids, tile.count, tile.offset = &points.ids[first], count, first - start
            if is_sparse and n <= FEW_QUERIES and not tile.has_far:
                fill_rows(self, workspace, &tile, self.staged(workspace, points, first, count))
            elif is_sparse:
                lay_out(&workspace.span, self.staged(workspace, points, first, count), count, d,
                        self.n_lines, self.itemsize, matrix.is_binary and points.matrix.is_binary)
                self.fill_span(&workspace.span, tile, NULL, NULL)
            elif points.is_packed:
                panel.norms = <char*> points.panels.data() + first // PANEL * panel_bytes
                fill_panel(self, &panel, &tile)
            else:
                panel.norms = reserve_bytes(&workspace.panel, panel_bytes)
                self.loops.transpose(self.staged(workspace, points, first, count), count,
                                     <void*> panel.norms)
                fill_panel(self, &panel, &tile)
            first += count
        return 0

    cdef void fill_span(self, Span* span, Tile tile, const char* weights,
                        double* totals) noexcept nogil:
        """Fill a tile whose points are laid out in `span`; or if there are `weights` for those, add
        each query's weighted sum to `totals`, while its values are in the first-level cache.
        """
        cdef Py_ssize_t p, i, step = tile.n if weights == NULL else ACCUMULATION_BLOCK_SIZE
        cdef Panel panel = Panel(NULL, not span.features.empty(), span.is_binary, False)
        cdef bint keeps_values = weights == NULL or panel.has_sums
        cdef Tile part = tile
        if panel.has_sums:
            self.loops.sum_rare(&self.formula, &span.postings, round_up(tile.count, PANEL),
                                tile.queries, tile.n, tile.out, tile.offset)
        for p in range(round_up(tile.count, PANEL) // PANEL):
            panel.norms = panel_of(span, p)
            part.ids, part.count = tile.ids + p * PANEL, min(PANEL, tile.count - p * PANEL)
            part.offset = tile.offset + p * PANEL * keeps_values
            for i in range((tile.n + step - 1) // step):
                part.queries, part.n = tile.queries + i * step, min(step, tile.n - i * step)
                part.out = tile.out + i * step * keeps_values
                fill_panel(self, &panel, &part)
                if weights != NULL:
                    self.sums.dot_panel(part.out, part.offset, weights + p * PANEL * self.itemsize,
                                        part.n, totals + i * step)

    cdef int expand_linear(self, const WeightedSamples* terms, PackedSamples points,
                           vector[double]* weights, double* total) except -1 nogil:
        cdef Py_ssize_t i
        cdef RowRangeArgs args = create_row_args(self, points.matrix, points.ids.size())
        weights.resize(points.matrix.n_features)
        for i in range(terms.n):
            add_scaled_row(terms.matrix, get_row(terms.matrix, terms.ids[i]), self.centre,
                           terms.weights[i], weights.data())
        args.source, args.weights, args.out = points.ids.data(), weights.data(), total
        run_rows(self, multiply_rows, &args)
        if terms.matrix.columns == NULL:
            weights.clear()
            return 0
        for i in range(terms.n):
            scatter(get_row(terms.matrix, terms.ids[i]), weights.data(), 8, False)
        return 0


cdef inline Py_ssize_t dense_length(Evaluator self, const Matrix* matrix) noexcept nogil:
    return (matrix.n_features + 1) // 2 + 1 if self.is_quantised else matrix.n_features


cdef inline double row_cost(Evaluator self, const Matrix* matrix) noexcept nogil:
    return min(self.entry_cost, matrix.n_features + 16.0)


cdef inline RowRangeArgs create_row_args(Evaluator self, const Matrix* matrix,
                                         Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t step = 1 + <Py_ssize_t> (PART_VALUES / row_cost(self, matrix))
    return RowRangeArgs(<void*> self, matrix, n, step, NULL, NULL, NULL)


cdef inline int run_rows(Evaluator self, Task task, RowRangeArgs* args) except -1 nogil:
    return self.pool.run_loop(task, args, (args.n + args.step - 1) // args.step,
                              MOVE_COST * args.n * row_cost(self, args.matrix))


cdef int convert_rows(void* raw_args, Py_ssize_t part, int _thread) except -1 nogil:
    cdef RowRangeArgs* args = <RowRangeArgs*> raw_args
    convert(<FormulaEvaluator> args.evaluator, args.matrix, <Query*> args.source + part * args.step,
            min(args.step, args.n - part * args.step))
    return 0


cdef void convert(FormulaEvaluator self, const Matrix* matrix, Query* queries,
                  Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    cdef Row row
    for i in range(min(n, AHEAD)):
        prefetch_row(matrix, get_row(matrix, queries[i].id))
    for i in range(n):
        if i + AHEAD < n:
            prefetch_row(matrix, get_row(matrix, queries[i + AHEAD].id))
        if matrix.columns == NULL:
            self.loops.convert(matrix.dtype, get_row(matrix, queries[i].id).values,
                               matrix.n_features, self.centre, <void*> queries[i].row.values)
        else:
            sort_by_frequency(matrix, &self.slots[0], self.itemsize, &queries[i])
    for i in range(n):  # apart, since reading values that were just written would stall
        row = queries[i].row
        if self.is_quantised:
            queries[i].norm = QUANTISE(<float*> row.values, matrix.n_features, queries[i].id)
        else:
            queries[i].norm = self.loops.norm(NULL, row.values,
                                              row.length if self.uses_norms else 0)


cdef int measure_rows(void* raw_args, Py_ssize_t part, int _thread) except -1 nogil:
    cdef RowRangeArgs* args = <RowRangeArgs*> raw_args
    cdef const double* centre = (<FormulaEvaluator> args.evaluator).centre
    cdef const KernelLoops* loops = (<FormulaEvaluator> args.evaluator).loops
    cdef double converted[CHUNK]
    cdef double norm
    cdef Py_ssize_t i, n, first
    cdef Row row
    for i in range(part * args.step, min(args.n, (part + 1) * args.step)):
        row, first = get_row(args.matrix, i), 0
        while first < row.length:
            n = min(CHUNK, row.length - first)
            loops.convert(args.matrix.dtype,
                          <const char*> row.values + first * args.matrix.itemsize, n,
                          centre + first if centre != NULL else NULL, converted)
            norm = loops.norm(NULL, converted, n)
            args.out[i] += norm
            args.out[args.n + i] += norm * norm
            first += CHUNK
    return 0


cdef int multiply_rows(void* raw_args, Py_ssize_t part, int _thread) except -1 nogil:
    cdef RowRangeArgs* args = <RowRangeArgs*> raw_args
    cdef Py_ssize_t i
    for i in range(part * args.step, min(args.n, (part + 1) * args.step)):
        args.out[i] += dot_row(args.matrix, get_row(args.matrix, (<Index*> args.source)[i]),
                               (<FormulaEvaluator> args.evaluator).centre, args.weights)
    return 0


cdef int pack_panel(void* raw_args, Py_ssize_t panel, int thread) except -1 nogil:
    cdef RowRangeArgs* args = <RowRangeArgs*> raw_args
    cdef Queries* staged = &(<Evaluator> args.evaluator).workspaces[thread].points
    cdef Py_ssize_t count = min(PANEL, args.n - panel * PANEL)
    cdef Py_ssize_t size = (<Evaluator> args.evaluator).itemsize * PANEL * (
        dense_length(<Evaluator> args.evaluator, args.matrix) + 1)
    (<Evaluator> args.evaluator).stage(staged, args.matrix,
                                       &(<PackedSamples> args.source).ids[panel * PANEL], count)
    (<FormulaEvaluator> args.evaluator).loops.transpose(staged.rows.data(), count, <char*> (
        <PackedSamples> args.source).panels.data() + panel * size)
    return 0


cdef inline void scatter(Row row, void* vector, Py_ssize_t itemsize, bint values) noexcept nogil:
    """Write a staged sparse row's values, or zeros in their place, into a dense vector."""
    cdef Py_ssize_t entry
    for entry in range(row.length):
        store_float(vector, row.columns[entry], itemsize,
                    load_float(row.values, entry, itemsize) if values else 0)


cdef int fill_rows(FormulaEvaluator self, Workspace* workspace, const Tile* tile,
                   const Query* points) except -1 nogil:
    cdef Py_ssize_t i, p
    workspace.dense_row.resize(self.n_lines + tile.points.n_features)
    cdef double* dense_row = workspace.dense_row.data() + self.n_lines
    for i in range(tile.n):
        scatter(tile.queries[i].row, dense_row, self.itemsize, True)
        for p in range(round_up(tile.count, PANEL) // PANEL):
            self.loops.sparse_row(
                &self.formula, points + p * PANEL, min(PANEL, tile.count - p * PANEL), dense_row,
                &tile.queries[i], tile.out[i] + (tile.offset + p * PANEL) * self.itemsize)
        scatter(tile.queries[i].row, dense_row, self.itemsize, False)
    return 0


cdef inline bint is_far(FormulaEvaluator self, double norm) noexcept nogil:
    """A panel holds its norms in the tile's precision, and both sides must judge alike."""
    return (<float> norm if self.itemsize == 4 else norm) > self.far_norm


cdef bint any_far(FormulaEvaluator self, const Query* queries, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n if self.far_norm < INFINITY else 0):
        if is_far(self, queries[i].norm):
            return True
    return False


cdef void fill_panel(FormulaEvaluator self, const Panel* panel, const Tile* tile) noexcept nogil:
    """The tile's values, of which those between two far rows are redone from the rows."""
    cdef Py_ssize_t i, k, p, n_far = 0, size = self.itemsize
    cdef Py_ssize_t far[PANEL]
    cdef double norm, distance, negligible = 1e-9 if size == 4 else 1e-18
    # Up to this norm, the exponent is still right to within 1, so a negligible value stays so.
    cdef double sure_norm = self.far_norm * (1e3 if size == 4 else 1e9)
    self.loops.tile(&self.formula, panel, tile.queries, tile.n, tile.out, tile.offset)
    for p in range(tile.count if tile.has_far else 0):
        far[n_far] = p
        n_far += load_float(panel.norms, p, size) > self.far_norm
    for i in range(tile.n if n_far else 0):
        for k in range(n_far if is_far(self, tile.queries[i].norm) else 0):
            p = far[k]
            norm = max(load_float(panel.norms, p, size), tile.queries[i].norm)
            if norm > sure_norm or load_float(tile.out[i], tile.offset + p, size) > negligible:
                distance = self.direct.combine_rows(
                    &self.formula, tile.matrix, get_row(tile.matrix, tile.queries[i].id),
                    tile.points, get_row(tile.points, tile.ids[p]))
                store_float(tile.out[i], tile.offset + p, size, exp(-self.formula.gamma * distance))
