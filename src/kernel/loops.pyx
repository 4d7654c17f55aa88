"""Leaf loops that compute kernel values; `tile.pxd` says what each does.

An entry's arithmetic does not depend on its neighbours or on which of its two points is the
query. That is what lets the cache, the thread count and the batch leave every bit unchanged.
"""

from libc.math cimport copysign, fabs, sqrt
from libc.stdint cimport int8_t, int16_t, int32_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport malloc
from libc.string cimport memcpy

from svmfast._core.data.samples cimport FLOAT32, FLOAT64, INT8, Dtype, Matrix, Row, stored_value
from svmfast._core.data.samples cimport get_value
from svmfast._core.kernel.arithmetic cimport LOG2_E, capped, decay, lane_sum, multiply_add, root
from svmfast._core.kernel.tile cimport CHUNK, GROUP, LANES, PANEL, ACCUMULATION_BLOCK_SIZE, WORDS
from svmfast._core.kernel.tile cimport Ball, Formula, KernelLoops, Panel, Postings, Query
from svmfast._core.kernel.vectors cimport Vector, load, magnitude, positive_or_one, smaller
from svmfast._core.kernel.vectors cimport spread, store
from svmfast._core.runtime.bits cimport to_bits, from_bits, real
from svmfast._core.runtime.memory cimport CacheLine

cdef extern from *:
    """
    #if defined(__AVX512F__)
    #define STRIP_BYTES 256
    #elif defined(__AVX2__) || defined(__aarch64__)
    #define STRIP_BYTES 64
    #else
    #define STRIP_BYTES 32
    #endif
    #define STRIP_VECTORS (STRIP_BYTES / sizeof(Vector<float>))
    """
    enum:
        STRIP_VECTORS
        STRIP_BYTES  # HEIGHT strips of sums fill three quarters of the vector registers

cdef enum:
    HEIGHT = 6
    BATCH = 16 * HEIGHT  # queries that use a chunk of a wide panel while it is in the cache

cdef CacheLine[8] ZEROS  # a line of them, in either precision

include "formulas.pxi"
include "quantised.pxi"


cdef inline real add_overlap(const combination* kind, real x, real y, real total) noexcept nogil:
    """Add what sparse rows sum, which is 0 unless both have the feature. A norm is a row's own."""
    if combination is Product:
        return multiply_add(x, y, total)
    elif metric_power(kind):
        return total + <real> 0.5 * ((combine(kind, x, <real> 0) + combine(kind, y, <real> 0))
                                     - combine(kind, x, y))
    else:
        return total + combine(kind, x, y)


cdef inline void sum_dense(const combination* kind, const real* panel, const real** rows,
                           const int height, Py_ssize_t first, Py_ssize_t last, const bint adds,
                           const bint in_pairs, real* out) noexcept nogil:
    """Sum features first to last for `height` queries, a strip of registers at a time."""
    cdef int lanes = sizeof(Vector[real]) // sizeof(real), width = STRIP_BYTES // sizeof(real)
    cdef int strip, q, v
    cdef Vector[real] sums[HEIGHT][STRIP_VECTORS]
    cdef Vector[real] x
    cdef const real* line
    cdef real* place
    cdef Py_ssize_t feature
    for strip in range(PANEL // width):
        for q in range(height):
            for v in range(width // lanes):
                sums[q][v] = spread(<real> 0)
        for feature in range(first, last):
            line = panel + feature * PANEL + strip * width
            for q in range(height):
                x = spread(rows[q][feature])
                for v in range(width // lanes):
                    if real is float and in_pairs:
                        sums[q][v] = add_pairs(sums[q][v], line + v * lanes, rows[q] + feature)
                    else:
                        sums[q][v] = sums[q][v] + combine(kind, load(line + v * lanes), x)
        for q in range(height):
            for v in range(width // lanes):
                place = out + q * PANEL + strip * width + v * lanes
                if real is float and in_pairs:
                    sums[q][v] = from_integers(sums[q][v])
                store(place, sums[q][v] + load(place) if adds else sums[q][v])


cdef inline void sum_chunk(const combination* kind, const real* panel, const Query* queries,
                           Py_ssize_t n, Py_ssize_t first, Py_ssize_t last, const bint adds,
                           const bint in_pairs, real* out) noexcept nogil:
    cdef int q, height = HEIGHT // 2  # which leaves registers for the differences
    cdef const real* rows[HEIGHT]
    cdef Py_ssize_t top = 0
    if combination is Product:
        height = HEIGHT
    while top < n:
        for q in range(height):  # a short last group repeats its last query
            rows[q] = <const real*> queries[min(top + q, n - 1)].row.values
        if top + 1 == n:
            sum_dense(kind, panel, rows, 1, first, last, adds, in_pairs, out + top * PANEL)
        else:
            sum_dense(kind, panel, rows, height, first, last, adds, in_pairs, out + top * PANEL)
        top += height


cdef inline void sum_chunks(const combination* kind, const real* panel, const Query* queries,
                            Py_ssize_t n, Py_ssize_t length, const bint in_pairs,
                            real* out) noexcept nogil:
    cdef Py_ssize_t chunk
    sum_chunk(kind, panel, queries, n, 0, min(length, CHUNK), False, in_pairs, out)
    for chunk in range(1, (length - 1) // CHUNK + 1):
        sum_chunk(kind, panel, queries, n, chunk * CHUNK, min(length, (chunk + 1) * CHUNK), True,
                  in_pairs, out)


cdef void sum_rare(const combination* kind, const Postings* postings, Py_ssize_t width,
                   const Query* queries, Py_ssize_t n, real** out,
                   Py_ssize_t offset) noexcept nogil:
    cdef int32_t lists[PANEL]
    cdef real values[PANEL]
    cdef const int32_t* list_of = postings.lists
    cdef real* sums
    cdef Row row
    cdef Py_ssize_t q, p, i, entry, count
    for q in range(n):
        row, sums = queries[q].row, out[q] + offset
        for i in range(width // PANEL):
            for p in range(PANEL):
                sums[i * PANEL + p] = 0
        for i in range((queries[q].n_rare + PANEL - 1) // PANEL):
            count = 0  # most lists are empty, and a branch on that would be mispredicted
            for entry in range(i * PANEL, min((i + 1) * PANEL, queries[q].n_rare)):
                lists[count] = list_of[row.columns[entry]]
                values[count] = (<const real*> row.values)[entry]
                count += lists[count] != 0
            add_lists(kind, postings[0], lists, values, count, sums)


cdef inline void add_lists(const combination* kind, Postings index, const int32_t* lists,
                           const real* own_values, Py_ssize_t n, real* sums) noexcept nogil:
    """The lists are copied end to end first, as a loop over each would mispredict its length."""
    cdef int32_t points[PANEL + GROUP]
    cdef real values[PANEL + GROUP]
    cdef real factors[PANEL + GROUP]
    cdef Py_ssize_t i, p, first, stop, count = 0
    for i in range(n):
        first, stop = index.starts[lists[i]], index.starts[lists[i] + 1]
        while first < stop:
            memcpy(points + count, index.points + first, GROUP * sizeof(int32_t))
            memcpy(values + count, <const real*> index.values + first, GROUP * sizeof(real))
            for p in range(GROUP):
                factors[count + p] = own_values[i]
            count, first = count + min(stop - first, GROUP), first + GROUP
            if count >= PANEL or i == n - 1:
                for p in range(count):
                    sums[points[p]] = add_overlap(kind, values[p], factors[p], sums[points[p]])
                count = 0


cdef inline void sum_frequent(const combination* kind, const real* panel, const Query* query,
                              const real* start, real* out) noexcept nogil:
    cdef real sums[PANEL]
    cdef const real* line
    cdef real x
    cdef Row row = query.row
    cdef Py_ssize_t entry, p
    for p in range(PANEL):
        sums[p] = start[p]
    for entry in range(query.n_rare, row.length):
        line = panel + <Py_ssize_t> row.columns[entry] * PANEL
        x = (<const real*> row.values)[entry]
        for p in range(PANEL):
            sums[p] = add_overlap(kind, line[p], x, sums[p])
    for p in range(PANEL):
        out[p] = sums[p]


cdef inline void add_bytes(uint32_t word, const real* start, real* out) noexcept nogil:
    out[0] = start[0] + <int32_t> (word & 255u)
    out[WORDS] = start[WORDS] + <int32_t> (word >> 8 & 255u)
    out[2 * WORDS] = start[2 * WORDS] + <int32_t> (word >> 16 & 255u)
    out[3 * WORDS] = start[3 * WORDS] + <int32_t> (word >> 24)


cdef inline void count_frequent(const uint32_t* panel, const Query* query, const real* start,
                                real* out) noexcept nogil:
    """Between rows of 0 and 1, every kernel's overlap is the number of common features."""
    cdef Vector[uint32_t] sums[WORDS]
    cdef uint32_t counts[WORDS]
    cdef real totals_by_point[PANEL]
    cdef const uint32_t* line
    cdef Py_ssize_t entry, first = query.n_rare
    cdef int w, lanes = sizeof(Vector[uint32_t]) // sizeof(uint32_t)
    cdef Row row = query.row
    while True:
        for w in range(WORDS // lanes):
            sums[w] = spread(<uint32_t> 0)
        for entry in range(first, min(row.length, first + 255)):  # so that no byte carries
            line = panel + <Py_ssize_t> row.columns[entry] * WORDS
            for w in range(WORDS // lanes):
                sums[w] = sums[w] + load(line + w * lanes)
        for w in range(WORDS // lanes):
            store(counts + w * lanes, sums[w])
        for w in range(WORDS):
            add_bytes(counts[w], start + w, totals_by_point + w)
        for w in range(PANEL):
            out[w] = totals_by_point[w]
        first, start = first + 255, out
        if first >= row.length:
            return


cdef void sum_sparse(const combination* kind, const Panel* panel, const Query* queries,
                     Py_ssize_t n, real** rare_sums, Py_ssize_t offset, real* out) noexcept nogil:
    cdef const real* start = <const real*> ZEROS
    cdef Py_ssize_t q
    for q in range(n):
        if panel.has_sums:
            start = rare_sums[q] + offset
        if panel.is_binary:
            count_frequent(<const uint32_t*> panel.norms, queries + q, start, out + q * PANEL)
        else:
            sum_frequent(kind, <const real*> panel.norms, queries + q, start, out + q * PANEL)


cdef void tile(const combination* kind, const Panel* panel, const Query* queries, Py_ssize_t n,
               real** out, Py_ssize_t offset) noexcept nogil:
    cdef CacheLine storage[8 * BATCH]  # a panel's line of float64 for each
    cdef real* sums = <real*> storage
    cdef const real* values = <const real*> panel.norms + PANEL
    cdef real unit
    cdef Py_ssize_t p, q, count, top = 0, length = queries[0].row.length
    cdef Formula formula = kind.formula  # this and `norms` are copies that no output can alias
    cdef real norms[PANEL]
    cdef bint is_sparse = queries[0].row.columns != NULL
    for q in range(PANEL):
        norms[q] = scaled_norm(&formula, (<const real*> panel.norms)[q])
    while top < n:
        count = min(BATCH if not is_sparse and length > CHUNK else ACCUMULATION_BLOCK_SIZE, n - top)
        if is_sparse:
            sum_sparse(kind, panel, queries + top, count, out + top, offset, sums)
        elif combination is Product and real is float and panel.is_quantised:
            sum_chunks(kind, values, queries + top, count, length - 1, True, sums)
            for q in range(count):
                unit = (<const real*> queries[top + q].row.values)[length - 1]
                for p in range(PANEL):
                    sums[q * PANEL + p] *= unit * values[(length - 1) * PANEL + p]
        else:
            sum_chunks(kind, values, queries + top, count, length, False, sums)
        transform(&formula, sums, queries + top, count, norms, out + top, offset)
        top += count


cdef void finish(const Formula* formula, real* sums, const Query* query,
                 const real* norms) noexcept nogil:
    cdef real scaled[PANEL]
    cdef int p
    for p in range(PANEL):
        scaled[p] = scaled_norm(formula, norms[p])
    transform(formula, sums, query, 1, scaled, &sums, 0)


cdef void sparse_row(const combination* kind, const Query* points, Py_ssize_t n,
                     const real* vector, const Query* query, real* out) noexcept nogil:
    cdef real sums[PANEL]
    cdef real norms[PANEL]
    cdef real total
    cdef Row row
    cdef Py_ssize_t p, entry
    for p in range(PANEL):
        row, total = points[min(p, n - 1)].row, 0
        for entry in range(row.length):
            total = add_overlap(kind, vector[row.columns[entry]],
                                (<const real*> row.values)[entry], total)
        sums[p], norms[p] = total, scaled_norm(&kind.formula, <real> points[min(p, n - 1)].norm)
    transform(&kind.formula, sums, query, 1, norms, &out, 0)


cdef double combine_rows(const combination* kind, const Matrix* left, Row a, const Matrix* right,
                         Row b) noexcept nogil:
    cdef Py_ssize_t p = 0, q = 0
    cdef double x, y, total = 0
    cdef bint in_a = True, in_b = True
    while p < a.length or q < b.length:
        if a.columns != NULL:
            in_a = q == b.length or (p < a.length and a.columns[p] <= b.columns[q])
            in_b = p == a.length or (q < b.length and b.columns[q] <= a.columns[p])
        x, y = get_value(left, a, p) if in_a else 0, get_value(right, b, q) if in_b else 0
        total += combine(kind, x, y)
        p += in_a
        q += in_b
    return total


cdef inline void copy_less(const stored_value* values, Py_ssize_t n, const double* centre,
                           real* out) noexcept nogil:
    cdef Py_ssize_t i
    if centre == NULL:
        for i in range(n):
            out[i] = <real> values[i]
    else:
        for i in range(n):
            out[i] = <real> (values[i] - centre[i])


cdef void convert(Dtype dtype, const void* values, Py_ssize_t n, const double* centre,
                  real* out) noexcept nogil:
    if dtype == FLOAT64:
        copy_less(<const double*> values, n, centre, out)
    elif dtype == FLOAT32:
        copy_less(<const float*> values, n, centre, out)
    elif dtype == INT8:
        copy_less(<const int8_t*> values, n, centre, out)
    else:
        copy_less(<const uint8_t*> values, n, centre, out)


cdef double norm_of(const combination* kind, const real* values, Py_ssize_t n) noexcept nogil:
    cdef double lanes[LANES]
    cdef double x, norm = 0
    cdef Py_ssize_t i, p, whole = n - n % LANES
    if whole:
        for p in range(LANES):
            lanes[p] = 0
        for i in range(whole // LANES):
            for p in range(LANES):
                x = values[i * LANES + p]
                lanes[p] = add_overlap(kind, x, x, lanes[p])
        norm = lane_sum(lanes)
    for i in range(whole, n):
        x = values[i]
        norm = add_overlap(kind, x, x, norm)
    return norm


cdef void transpose(const Query* points, Py_ssize_t n, real* norms) noexcept nogil:
    cdef Py_ssize_t p, part, entry, first = 0, length = points[0].row.length
    cdef real* values = norms + PANEL
    cdef const real* rows[PANEL]
    for p in range(PANEL):
        norms[p] = <real> points[min(p, n - 1)].norm
        rows[p] = <const real*> points[min(p, n - 1)].row.values
    while first < length:  # one block of features at a time stays in the L1 cache
        for part in range(PANEL // LANES):
            for entry in range(first, min(first + ACCUMULATION_BLOCK_SIZE, length)):
                for p in range(LANES):
                    values[entry * PANEL + part * LANES + p] = rows[part * LANES + p][entry]
        first += ACCUMULATION_BLOCK_SIZE


cdef void enclose(const combination* kind, const Query* points, Py_ssize_t n, Ball* ball,
                  real* centre) noexcept nogil:
    cdef const real* first = <const real*> points[0].row.values
    cdef const real* row
    cdef Py_ssize_t p, f, n_constant = 0, d = ball.n_features
    cdef int32_t* varies = ball.features + d
    cdef double distance, farthest = 0
    for f in range(d):
        centre[f], varies[f] = 0, 0
    for p in range(n):
        row = <const real*> points[p].row.values
        for f in range(d):
            centre[f] += row[f] - first[f]
            varies[f] |= row[f] != first[f]
    ball.n_varying = 0
    for f in range(d):
        centre[f] = first[f] + centre[f] / n
        ball.features[ball.n_varying if varies[f] else d - 1 - n_constant] = <int32_t> f
        ball.n_varying += varies[f]
        n_constant += 1 - varies[f]
    for p in range(n):
        row, distance = <const real*> points[p].row.values, 0
        for f in range(ball.n_varying):
            distance += combine(kind, row[ball.features[f]], centre[ball.features[f]])
        farthest = distance if not distance <= farthest else farthest
    # The margin covers the rounding of both distances in `bound`.
    ball.radius = 1.0001 * (sqrt(farthest) if metric_power(kind) == 2 else farthest)


cdef inline void distances(const combination* kind, const real* panel, const Ball* ball,
                           Py_ssize_t first, Py_ssize_t last, real* sums) noexcept nogil:
    cdef Py_ssize_t i, p, feature
    cdef real x
    for p in range(PANEL):
        sums[p] = 0
    for i in range(first, last):
        feature = ball.features[i]
        x = (<const real*> ball.centre)[feature]
        for p in range(PANEL):
            sums[p] += combine(kind, panel[(feature + 1) * PANEL + p], x)


cdef uint64_t bound(const combination* kind, const real* panel, const Ball* ball,
                    const double* weights, double cutoff, double* out) noexcept nogil:
    cdef real constant[PANEL]
    cdef real varying[PANEL]
    cdef real bounds[PANEL]
    cdef real beyond, radius = <real> ball.radius
    cdef real rate = <real> (0.999 * kind.formula.gamma * LOG2_E)
    cdef double term_bound
    cdef uint64_t p, near = 0
    distances(kind, panel, ball, ball.n_varying, ball.n_features, constant)
    distances(kind, panel, ball, 0, ball.n_varying, varying)
    for p in range(PANEL):
        beyond = (root(varying[p]) if metric_power(kind) == 2 else varying[p]) - radius
        beyond = beyond if beyond > 0 else <real> 0
        beyond = beyond * beyond if metric_power(kind) == 2 else beyond
        bounds[p] = decay(capped(rate * (constant[p] + beyond)), <real> 0)
    for p in range(PANEL):
        term_bound = weights[p] * bounds[p]
        near |= <uint64_t> (term_bound >= cutoff) << p
        out[p] += 0 if term_bound >= cutoff else term_bound
    for p in range(PANEL if near else 0):
        out[PANEL + p], out[2 * PANEL + p] = constant[p], varying[p]
    return near


cdef void restrict_to(const Ball* ball, const real* values, bint shifted, real* out) noexcept nogil:
    cdef Py_ssize_t i, feature
    for i in range(ball.n_varying):
        feature = ball.features[i]
        out[i] = values[feature] - ((<const real*> ball.centre)[feature] if shifted else <real> 0)


cdef size_t table_of(const combination* _kind, real _precision) except 0:
    cdef KernelLoops* table = <KernelLoops*> malloc(sizeof(KernelLoops))  # kept until the end
    (<void**> &table.convert)[0] = <void*> convert[real]
    (<void**> &table.norm)[0] = <void*> norm_of[combination, real]
    (<void**> &table.transpose)[0] = <void*> transpose[real]
    (<void**> &table.sum_rare)[0] = <void*> sum_rare[combination, real]
    (<void**> &table.tile)[0] = <void*> tile[combination, real]
    (<void**> &table.finish)[0] = <void*> finish[real]
    (<void**> &table.sparse_row)[0] = <void*> sparse_row[combination, real]
    (<void**> &table.combine_rows)[0] = <void*> combine_rows[combination]
    (<void**> &table.enclose)[0] = <void*> enclose[combination, real]
    (<void**> &table.bound)[0] = <void*> bound[combination, real]
    (<void**> &table.restrict_to)[0] = <void*> restrict_to[real]
    return <size_t> table


cdef dict tables_of(const combination* kind):
    return {4: table_of(kind, <float> 0), 8: table_of(kind, <double> 0)}


TABLES, QUANTISE = tables(), <size_t> &quantise
