"""Sample storage: dense or CSR rows, of floats or bytes, read in place."""

from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer

import numpy as np

DTYPES = {"d": FLOAT64, "f": FLOAT32, "b": INT8, "B": UINT8, "?": UINT8}
cdef int32_t NO_COLUMN = 0  # keeps the rows of an empty sparse matrix recognisably sparse


cpdef aligned(array, dtype=None):
    """Return a C-ordered array, copied if it is unaligned, as one from a socket can be."""
    array = np.ascontiguousarray(array, dtype)
    return array if array.flags.aligned else array.copy()


cdef const char* get_address(array) except? NULL:
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_STRIDES)
    cdef const char* start = <const char*> view.buf
    PyBuffer_Release(&view)
    return start


cdef bint holds_only_ones(const Matrix* matrix) noexcept nogil:
    cdef Row values = Row(matrix.values, NULL, matrix.offsets[matrix.n_rows])
    cdef Py_ssize_t i
    for i in range(values.length):
        if get_value(matrix, values, i) != 1:
            return False
    return True


cdef class Samples:
    """A view of a matrix from the engine's `as_matrix`, or of a range of its columns.

    If `detects_binary`, one pass over a sparse matrix checks whether all its values are 1, for
    which kernel tiles have a faster loop.
    """

    def __init__(self, X, bint detects_binary=False):
        is_dense = isinstance(X, np.ndarray)
        values = X if is_dense else X.data
        dtype = values.dtype
        if not (dtype.char in DTYPES and dtype.isnative):
            raise TypeError("Samples needs float32, float64 or one-byte values")
        if not (is_dense and values.strides[1] == dtype.itemsize and values.flags.aligned):
            values = aligned(values)
        self.matrix.n_rows, self.matrix.n_features = X.shape
        self.matrix.dtype = DTYPES[dtype.char]
        self.matrix.itemsize = dtype.itemsize
        self.matrix.values = get_address(values)
        self.matrix.stride = values.strides[0] // dtype.itemsize
        self.arrays = [values]
        if not is_dense:
            columns = aligned(X.indices, np.int32)
            offsets = aligned(X.indptr, np.int64)
            self.matrix.columns = <const int32_t*> get_address(columns) if X.nnz else &NO_COLUMN
            self.matrix.offsets = <const int64_t*> get_address(offsets)
            self.arrays += [columns, offsets]
            self.matrix.is_binary = detects_binary and holds_only_ones(&self.matrix)

    @property
    def is_binary(self):
        """Whether `detects_binary` was set, the matrix is sparse, and every stored value is 1."""
        return self.matrix.is_binary
