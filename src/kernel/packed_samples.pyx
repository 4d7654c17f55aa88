"""A subset of a matrix's rows, packed to be the columns of kernel tiles."""

cimport cython

from svmfast._core.data.samples cimport Samples
from svmfast._core.runtime.memory cimport round_up

import numpy as np


@cython.final
cdef class PackedSamples:
    """`cells` has a label for every row of `samples`, from the ball tree. Consecutive points
    of one cell then form leaves, in which a decaying kernel can skip distant queries.
    """

    def __init__(self, Samples samples=None, const Index[::1] rows=None,
                 const int32_t[::1] cells=None):
        self.cache = RowCache()
        if samples is not None:
            self.owners = samples, cells
            if cells is not None:
                self.cells = &cells[0]
            self.assign_rows(&samples.matrix, &rows[0], rows.shape[0], self.cells)

    def __len__(self):
        """Return the number of points, including padding."""
        return self.ids.size()

    @property
    def indices(self):
        """The index among the points of each row that the constructor received."""
        cdef Py_ssize_t n = self.positions.size()
        return np.array(<Index[:n]> self.positions.data()) if n else np.empty(0, np.intp)

    @property
    def is_interpolated(self):
        """Whether any leaf has a skeleton."""
        return any([self.leaves[i].rank for i in range(self.leaves.size())])

    cdef int assign_rows(self, const Matrix* matrix, const Index* rows, Py_ssize_t n,
                         const int32_t* cells) except -1 nogil:
        cdef Py_ssize_t i, n_cells = 1
        cdef Leaf leaf
        self.matrix = matrix
        self.cells = cells
        self.is_packed = self.is_staged = False
        if cells != NULL:
            for i in range(1, n):
                if cells[rows[i]] != cells[rows[i - 1]]:
                    n_cells += 1
        if n < n_cells * (PANEL // 4):  # most of each leaf would be padding
            cells = NULL
        self.ids.clear()
        self.leaves.clear()
        self.positions.resize(n)
        leaf.start = 0
        for i in range(n):
            self.positions[i] = self.ids.size()
            self.ids.push_back(rows[i])
            leaf.stop = self.ids.size()
            if cells != NULL and (i + 1 == n or leaf.stop - leaf.start == LEAF_SIZE
                                  or cells[rows[i + 1]] != cells[rows[i]]):
                self.leaves.push_back(leaf)
                leaf.start = round_up(leaf.stop, PANEL)
                self.ids.resize(leaf.start, rows[i])
        return 0
