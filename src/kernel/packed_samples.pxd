cimport cython
from libc.stdint cimport int32_t
from libcpp.vector cimport vector

from svmfast._core.data.samples cimport Index, Matrix
from svmfast._core.kernel.cache cimport RowCache
from svmfast._core.kernel.tile cimport PANEL, Ball, Query
from svmfast._core.runtime.memory cimport Buffer

cdef enum:
    LEAF_SIZE = 8 * PANEL  # points per leaf; its bound then costs a hundredth of its tile


# Rows of a matrix, converted so that they can be evaluated against points.
cdef cppclass Queries:
    vector[Query] rows
    Buffer values
    Buffer panels         # the same rows transposed, if they are evaluated against leaves
    vector[double] sizes  # the absolute values of their weights, padded with zeros


# Neighbouring points. `start` is a multiple of PANEL.
cdef struct Leaf:
    Py_ssize_t start
    Py_ssize_t stop
    Ball ball
    char* panels
    bint by_norms    # the panels hold the points minus the ball's centre
    Py_ssize_t rank  # the number of skeleton points; 0 without interpolation
    char* skeleton   # the panel of the skeleton points
    char* weights    # for each skeleton point, its interpolation weights over the leaf


@cython.final
cdef class PackedSamples:
    cdef object owners
    cdef const Matrix* matrix
    cdef const int32_t* cells
    cdef vector[Index] ids        # the row at each position; a leaf's padding repeats its last
    cdef vector[Index] positions  # of the rows, in the order in which they were given
    cdef vector[Leaf] leaves
    cdef RowCache cache

    # What an evaluator prepares for many uses: dense points as panels, and sparse ones as queries
    cdef bint is_packed, is_staged
    cdef Buffer panels, balls
    cdef vector[Buffer] skeletons
    cdef Queries staged
    cdef Buffer square  # the points' own kernel matrix, if `has_square`
    cdef bint has_square

    cdef int assign_rows(self, const Matrix* matrix, const Index* rows, Py_ssize_t n,
                         const int32_t* cells) except -1 nogil
