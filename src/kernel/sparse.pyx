"""Sparse points: a dense line for each frequent feature, and an inverted index of the rare ones.

A feature is frequent or rare for the whole matrix, and every sum takes the rare ones first.
"""

from libc.stdint cimport uint32_t
from libc.string cimport memset

from svmfast._core.data.samples cimport Row, get_row, get_value
from svmfast._core.kernel.tile cimport GROUP, WORDS
from svmfast._core.runtime.memory cimport load_float, reserve_bytes, round_up, store_float


cdef void sort_by_frequency(const Matrix* matrix, const int32_t* slots, Py_ssize_t itemsize,
                            Query* query) noexcept nogil:
    """Write the query's entries as `Query` describes them. `slots` has each feature's column."""
    cdef Row row = get_row(matrix, query.id)
    cdef Py_ssize_t entry, index, n_rare = 0
    cdef int32_t slot
    for entry in range(row.length):
        slot = slots[row.columns[entry]]
        index = n_rare + (slot < 0) * (row.length - 1 - entry)  # text would mispredict a branch
        (<int32_t*> query.row.columns)[index] = slot
        store_float(<void*> query.row.values, index, itemsize, get_value(matrix, row, entry))
        n_rare += slot >= 0
    query.row.length, query.n_rare = row.length, n_rare


cdef int lay_out(Span* span, const Query* points, Py_ssize_t n, Py_ssize_t n_features,
                 Py_ssize_t n_lines, Py_ssize_t itemsize, bint is_binary) except -1 nogil:
    """If the points and their queries are binary, the lines hold bytes."""
    cdef Py_ssize_t p, n_panels = round_up(n, PANEL) // PANEL
    span.is_binary, span.lines_bytes = is_binary, n_lines * PANEL * (1 if is_binary else itemsize)
    span.panel_bytes = span.lines_bytes + PANEL * itemsize
    reserve_bytes(&span.panels, n_panels * span.panel_bytes)
    for p in range(n_panels):
        memset(panel_of(span, p) - span.lines_bytes, 0, span.lines_bytes)
        transpose(points + p * PANEL, min(PANEL, n - p * PANEL), itemsize, is_binary,
                  panel_of(span, p))
    return invert(span, points, n, n_features, itemsize)


cdef void transpose(const Query* points, Py_ssize_t n, Py_ssize_t itemsize, bint is_binary,
                    char* panel) noexcept nogil:
    cdef Py_ssize_t p, entry, line
    cdef Row row
    for p in range(PANEL):
        store_float(panel, p, itemsize, points[min(p, n - 1)].norm)
    for p in range(n):
        row = points[p].row
        for entry in range(points[p].n_rare, row.length):
            line = row.columns[entry]
            if is_binary:
                (<uint32_t*> panel)[line * WORDS + p % WORDS] |= 1u << 8 * (p // WORDS)
            else:
                store_float(panel, line * PANEL + p, itemsize,
                            load_float(row.values, entry, itemsize))


cdef int invert(Span* span, const Query* points, Py_ssize_t n, Py_ssize_t n_features,
                Py_ssize_t itemsize) except -1 nogil:
    """A counting sort of the rare entries by feature."""
    cdef Py_ssize_t p, entry, size = 0
    cdef int32_t feature, index, is_new, n_lists = 0
    for feature in span.features:
        span.lists[feature] = 0
    span.features.clear()
    for p in range(n):
        size += points[p].n_rare
    if not size:
        return 0
    span.lists.resize(n_features)
    span.starts.assign(size + 2, 0)
    span.points.resize(size + GROUP)
    cdef char* values = reserve_bytes(&span.values, (size + GROUP) * itemsize)
    span.features.resize(size + 1)
    cdef int32_t* features = span.features.data()
    cdef int32_t* lists = span.lists.data()
    cdef int32_t* starts = span.starts.data()
    for p in range(n):
        for entry in range(points[p].n_rare):  # without a branch, which text would mispredict
            feature = features[n_lists] = points[p].row.columns[entry]
            is_new = lists[feature] == 0
            n_lists += is_new
            index = lists[feature] = lists[feature] + is_new * n_lists
            starts[index] += 1
    span.features.resize(n_lists)
    for p in range(n_lists + 1):
        starts[p + 1] += starts[p]
    for p in range(n):
        for entry in range(points[p].n_rare):
            feature = points[p].row.columns[entry]
            index = starts[lists[feature]] = starts[lists[feature]] - 1
            span.points[index] = <int32_t> p
            store_float(values, index, itemsize, load_float(points[p].row.values, entry, itemsize))
    span.postings = Postings(lists, starts, span.points.data(), values)
    return 0
