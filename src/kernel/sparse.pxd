from libc.stdint cimport int32_t
from libcpp.vector cimport vector

from svmfast._core.data.samples cimport Matrix
from svmfast._core.kernel.tile cimport PANEL, Postings, Query
from svmfast._core.runtime.memory cimport Buffer

cdef enum:
    SPAN = 8 * PANEL  # points in one index: a query's sums over them stay in the first-level cache


# Some sparse points, laid out for many queries.
cdef cppclass Span:
    Buffer panels, values
    Py_ssize_t panel_bytes, lines_bytes
    bint is_binary
    Postings postings
    vector[int32_t] lists, starts, points
    vector[int32_t] features  # those that have a list


cdef void sort_by_frequency(const Matrix* matrix, const int32_t* slots, Py_ssize_t itemsize,
                            Query* query) noexcept nogil
cdef int lay_out(Span* span, const Query* points, Py_ssize_t n, Py_ssize_t n_features,
                 Py_ssize_t n_lines, Py_ssize_t itemsize, bint is_binary) except -1 nogil


cdef inline char* panel_of(Span* span, Py_ssize_t index) noexcept nogil:
    """Its norms, which follow its lines."""
    return <char*> span.panels.data() + index * span.panel_bytes + span.lines_bytes
