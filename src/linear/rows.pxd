# What linear solvers do with one row. A weight vector has n_features + 1 entries; the last belongs
# to a constant feature, `bias`, that is stored nowhere.

from libc.stdint cimport int64_t, uint64_t

from svmfast._core.data.rows cimport LANES, add_scaled_row, dot_row
from svmfast._core.data.samples cimport Matrix, Row, prefetch, get_row, stored_value
from svmfast._core.runtime.monitor cimport Monitor, get_monotonic_seconds

cdef enum:
    LOOKAHEAD = 8    # rows between a prefetch and its use: about one trip to memory
    POLL_ROWS = 256  # rows between two looks at the clock


cdef inline bint is_late(Monitor monitor, double grace) noexcept nogil:
    """Whether the call was aborted, or is this many seconds past its time limit."""
    return monitor.poll() or get_monotonic_seconds() > monitor.deadline + grace


cdef inline double score(
    const Matrix* matrix, Row row, double bias, const double* weights
) noexcept nogil:
    return dot_row(matrix, row, NULL, weights) + bias * weights[matrix.n_features]


cdef inline void add_with_bias(
    const Matrix* matrix, Row row, double bias, double factor, double* out
) noexcept nogil:
    add_scaled_row(matrix, row, NULL, factor, out)
    out[matrix.n_features] += factor * bias


cdef inline double square(const stored_value* values, Py_ssize_t length) noexcept nogil:
    cdef double partial[LANES]
    cdef double total = 0
    cdef Py_ssize_t group, lane
    for lane in range(LANES):
        partial[lane] = 0
    for group in range(length // LANES):
        for lane in range(LANES):
            partial[lane] += (<double> values[group * LANES + lane]) ** 2
    for lane in range(length // LANES * LANES, length):
        total += (<double> values[lane]) ** 2
    for lane in range(LANES):
        total += partial[lane]
    return total


cdef inline Py_ssize_t column_at(Row row, Py_ssize_t position) noexcept nogil:
    return position if row.columns == NULL else row.columns[position]


cdef inline void prefetch_rows(const Matrix* matrix, const int64_t* coming) noexcept nogil:
    """Ask for what a walk in random order needs soon; `coming` has over 2 * LOOKAHEAD rows."""
    cdef Row row = get_row(matrix, coming[LOOKAHEAD])
    cdef int line
    for line in range(8):  # the hardware follows a longer row by itself
        prefetch(<const char*> row.values + 64 * line)
    if row.columns != NULL:
        for line in range(4):
            prefetch(row.columns + 16 * line)
        prefetch(matrix.offsets + coming[2 * LOOKAHEAD])


cdef inline void shuffle(int64_t* items, Py_ssize_t count, uint64_t* state) noexcept nogil:
    """Fisher-Yates on a linear congruential generator, of which the high bits are used."""
    cdef Py_ssize_t last, other
    for last in range(count - 1, 0, -1):
        state[0] = state[0] * 6364136223846793005ULL + 1442695040888963407ULL
        other = <Py_ssize_t> (<int64_t> (state[0] >> 12) * 2.0 ** -52 * (last + 1))
        items[last], items[other] = items[other], items[last]
