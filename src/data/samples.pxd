from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t

cdef extern from *:
    """
    #if defined(__GNUC__)
    /* Without the empty statement, GCC drops calls to a function that does nothing else. */
    #define prefetch(address) do { __builtin_prefetch(address); __asm__ volatile(""); } while (0)
    #else
    #define prefetch(address) ((void) 0)
    #endif
    """
    void prefetch(const void* address) nogil


ctypedef Py_ssize_t Index

cdef enum Dtype:
    FLOAT64, FLOAT32, INT8, UINT8

ctypedef fused stored_value:  # a loop over values is written once for these, and called by `dtype`
    double
    float
    int8_t
    uint8_t


cdef struct Row:
    const void* values      # of the matrix's dtype
    const int32_t* columns  # NULL in a dense row
    Py_ssize_t length


cdef struct Matrix:
    const char* values
    const int32_t* columns  # NULL in a dense matrix, like `offsets`
    const int64_t* offsets
    Py_ssize_t n_rows
    Py_ssize_t n_features
    Py_ssize_t stride       # values from one dense row to the next
    Py_ssize_t itemsize
    Dtype dtype
    bint is_binary          # known to be sparse with every stored value 1


cdef inline Row get_row(const Matrix* matrix, Py_ssize_t index) noexcept nogil:
    cdef Row row
    cdef Py_ssize_t start = index * matrix.stride
    row.columns = NULL
    row.length = matrix.n_features
    if matrix.offsets != NULL:
        start = matrix.offsets[index]
        row.columns = matrix.columns + start
        row.length = matrix.offsets[index + 1] - start
    row.values = matrix.values + start * matrix.itemsize
    return row


cdef inline double get_value(const Matrix* matrix, Row row, Py_ssize_t position) noexcept nogil:
    if matrix.dtype == FLOAT64:
        return (<const double*> row.values)[position]
    if matrix.dtype == FLOAT32:
        return (<const float*> row.values)[position]
    if matrix.dtype == INT8:
        return (<const int8_t*> row.values)[position]
    return (<const uint8_t*> row.values)[position]


cdef inline void prefetch_row(const Matrix* matrix, Row row) noexcept nogil:
    """Prefetch a row's first cache lines; the hardware prefetcher continues a longer row."""
    cdef Py_ssize_t cache_line
    for cache_line in range(min(row.length * matrix.itemsize // 64 + 2, 6)):
        prefetch(<const char*> row.values + 64 * cache_line)
    prefetch(row.columns)


cdef class Samples:
    cdef Matrix matrix
    cdef object arrays
