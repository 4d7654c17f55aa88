"""Leaf loops that sum or interpolate kernel values; `tile.pxd` says what each does."""

from libc.stdint cimport int64_t

from svmfast._core.data.samples cimport prefetch
from svmfast._core.kernel.arithmetic cimport LOG2_E, capped, decay, lane_sum, root
from svmfast._core.kernel.tile cimport LABEL_MASK, LANES, MIN_ROWS_FOR_TRANSPOSED_COEF, PANEL
from svmfast._core.kernel.tile cimport ACCUMULATION_BLOCK_SIZE, SumLoops
from svmfast._core.kernel.vectors cimport Vector, load, spread, store
from svmfast._core.runtime.bits cimport to_bits, from_bits, real

ctypedef fused summand:
    float
    double

cdef enum:
    HEIGHT = 6  # queries whose sums hide each other's latency


cdef inline void add_runs(real** rows, const double* weights, Py_ssize_t n, Py_ssize_t width,
                          double* total, summand zero) noexcept nogil:
    cdef summand sums[PANEL]
    cdef summand factors[ACCUMULATION_BLOCK_SIZE]
    cdef Py_ssize_t first = 0, count, panel, i, p
    while first < n:
        count = min(ACCUMULATION_BLOCK_SIZE, n - first)
        for i in range(count):
            factors[i] = <summand> weights[first + i]
        for panel in range(width // PANEL):
            for p in range(PANEL):
                sums[p] = zero
            for i in range(count):
                # Cached rows come from main memory.
                if summand is double and first + ACCUMULATION_BLOCK_SIZE + i < n:
                    for p in range(PANEL * sizeof(real) // 64):
                        prefetch(<char*> (rows[first + ACCUMULATION_BLOCK_SIZE + i] + panel * PANEL)
                                 + 64 * p)
                for p in range(PANEL):
                    sums[p] += factors[i] * rows[first + i][panel * PANEL + p]
            for p in range(PANEL):
                total[panel * PANEL + p] += sums[p]
        first += ACCUMULATION_BLOCK_SIZE


cdef void accumulate(real** rows, const double* weights, Py_ssize_t n, Py_ssize_t width,
                     bint in_float64, double* total) noexcept nogil:
    if real is double or in_float64:
        add_runs(rows, weights, n, width, total, <double> 0)
    else:
        add_runs(rows, weights, n, width, total, <float> 0)


cdef void keep_largest(real** rows, const double* labels, Py_ssize_t n, Py_ssize_t width,
                       bint _in_float64, double* total) noexcept nogil:
    cdef int64_t key, label, mask = LABEL_MASK
    cdef Py_ssize_t i, p
    for i in range(n):
        label = <int64_t> labels[i]
        for p in range(width):
            key = (to_bits(<double> rows[i][p], label) & ~mask) | label
            total[p] = from_bits(max(key, to_bits(total[p], label)), total[p])


cdef inline void along_points(const real* row, Py_ssize_t width, const real* line,
                              double* total) noexcept nogil:
    cdef real sums[PANEL]
    cdef Py_ssize_t step, p, whole = width - width % PANEL
    for p in range(PANEL):
        sums[p] = 0
    for step in range(whole // PANEL):
        for p in range(PANEL):
            sums[p] += row[step * PANEL + p] * line[step * PANEL + p]
    for p in range(LANES):
        sums[p] = (sums[p] + sums[LANES + p]) + (sums[2 * LANES + p] + sums[3 * LANES + p])
    for step in range(whole // LANES, width // LANES):
        for p in range(LANES):
            sums[p] += row[step * LANES + p] * line[step * LANES + p]
    total[0] += lane_sum(sums)


cdef void dot_panel(real** rows, Py_ssize_t offset, const real* weights, Py_ssize_t n,
                    double* total) noexcept nogil:
    """`along_points` would spend longer on its sums' start and end than on so few products."""
    cdef real partial_sums[ACCUMULATION_BLOCK_SIZE][LANES]
    cdef Vector[real] sums
    cdef int lanes = sizeof(Vector[real]) // sizeof(real), v, part
    cdef Py_ssize_t i, p
    for i in range(n):
        for v in range(LANES // lanes):
            sums = spread(<real> 0)
            for part in range(PANEL // LANES):
                p = part * LANES + v * lanes
                sums = sums + load(rows[i] + offset + p) * load(weights + p)
            store(&partial_sums[i][v * lanes], sums)
    for i in range(n):
        total[i] += lane_sum(partial_sums[i])


cdef inline void along_lines(real** rows, const int height, Py_ssize_t first, Py_ssize_t last,
                             const real* coef, Py_ssize_t stride, double** totals,
                             Py_ssize_t line) noexcept nogil:
    cdef Vector[real] sums[HEIGHT][LANES]
    cdef Vector[real] x
    cdef real done[HEIGHT][LANES]
    cdef const real* values
    cdef Py_ssize_t p
    cdef int q, i, lanes = sizeof(Vector[real]) // sizeof(real)
    for q in range(height):
        for i in range(LANES // lanes):
            sums[q][i] = spread(<real> 0)
    for p in range(first, last):
        values = coef + (p - first) * stride + line
        for q in range(height):
            x = spread(rows[q][p])
            for i in range(LANES // lanes):
                sums[q][i] = sums[q][i] + x * load(values + i * lanes)
    for q in range(height):
        for i in range(LANES // lanes):
            store(&done[q][i * lanes], sums[q][i])
    for q in range(height):
        for i in range(LANES):
            totals[q][line + i] += done[q][i]


cdef void project(real** rows, Py_ssize_t n, Py_ssize_t first, Py_ssize_t last, const real* coef,
                  Py_ssize_t stride, Py_ssize_t n_coef_rows, double** totals) noexcept nogil:
    cdef Py_ssize_t q, i, stop
    if n_coef_rows < MIN_ROWS_FOR_TRANSPOSED_COEF:
        for q in range(n):
            for i in range(n_coef_rows):
                along_points(rows[q] + first, last - first, coef + i * stride, totals[q] + i)
        return
    while first < last:
        stop, q = min(last, first + PANEL), 0
        while q < n:
            for i in range(n_coef_rows // LANES):
                if q + HEIGHT <= n:
                    along_lines(rows + q, HEIGHT, first, stop, coef, stride, totals + q, i * LANES)
                else:
                    along_lines(rows + q, 1, first, stop, coef, stride, totals + q, i * LANES)
            q += HEIGHT if q + HEIGHT <= n else 1
        coef += PANEL * stride
        first = stop


cdef inline void subtract_rows(double* line, const double* times, const double* others,
                               Py_ssize_t n, Py_ssize_t width) noexcept nogil:
    """line -= the n other lines, each times its factor."""
    cdef double sums[PANEL]
    cdef Py_ssize_t panel, j, p
    for panel in range(width // PANEL):
        for p in range(PANEL):
            sums[p] = line[panel * PANEL + p]
        for j in range(n):
            for p in range(PANEL):
                sums[p] -= times[j] * others[j * width + panel * PANEL + p]
        for p in range(PANEL):
            line[panel * PANEL + p] = sums[p]


cdef Py_ssize_t factor(const double* features, Py_ssize_t d, Py_ssize_t width, double gamma,
                       double least, Py_ssize_t most, double* factor_rows,
                       Py_ssize_t* pivots) noexcept nogil:
    cdef Py_ssize_t j, k, p, rank = 0, pivot = 0
    cdef double scale, x
    cdef double times[PANEL]
    cdef double* line
    cdef double* residuals = factor_rows + most * width
    cdef int64_t key, mask = 0xFFFF
    for p in range(width):
        residuals[p] = 1
    while residuals[pivot] > least:
        if rank == min(most, PANEL):
            return 0
        line, scale, pivots[rank] = factor_rows + rank * width, 1 / root(residuals[pivot]), pivot
        for p in range(width):
            line[p] = 0
        for j in range(d):
            x = features[j * width + pivot]
            for p in range(width):
                line[p] += (features[j * width + p] - x) * (features[j * width + p] - x)
        for p in range(width):
            line[p] = decay(capped(gamma * LOG2_E * line[p]), <double> 0)
        for j in range(rank):
            times[j] = factor_rows[j * width + pivot]
        subtract_rows(line, times, factor_rows, rank, width)
        key = 0
        for p in range(width):
            line[p] *= scale
            residuals[p] -= line[p] * line[p]
            key = max(key, (to_bits(residuals[p], key) & ~mask) | p)
        rank, pivot = rank + 1, key & mask
    for p in range(width):
        residuals[p] = 0
    for k in range(rank - 1, -1, -1):  # from Newton's basis to Lagrange's
        line = factor_rows + k * width
        scale = 1 / line[pivots[k]]
        for j in range(k + 1, rank):
            times[j] = line[pivots[j]]
        subtract_rows(line, times + k + 1, line + width, rank - k - 1, width)
        for p in range(width):
            line[p] *= scale
            residuals[p] += line[p] * line[p]
    return rank


cdef size_t fill(SumLoops* table, real _precision) noexcept:
    (<void**> &table.accumulate)[0] = <void*> accumulate[real]
    (<void**> &table.dot_panel)[0] = <void*> dot_panel[real]
    (<void**> &table.keep_largest)[0] = <void*> keep_largest[real]
    (<void**> &table.project)[0] = <void*> project[real]
    return <size_t> table


cdef SumLoops float32_table, float64_table
FACTOR = <size_t> &factor
TABLES = {4: fill(&float32_table, <float> 0), 8: fill(&float64_table, <double> 0)}
