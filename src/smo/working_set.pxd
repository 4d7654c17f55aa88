from libc.stdint cimport int64_t
from libcpp.vector cimport vector

from svmfast._core.data.samples cimport Index
from svmfast._core.runtime.memory cimport Buffer
from svmfast._core.smo.block cimport Block
from svmfast._core.smo.block_tile cimport BlockTile
from svmfast._core.smo.store cimport GradientStore


cdef class WorkingSet:
    cdef vector[Index] members     # in the order of selection
    cdef bint covers_store         # every variable is a member, so the tile stays valid
    cdef Block block
    cdef BlockTile tile
    cdef vector[Index] variables   # the variable at each index of the block; -1 pads a group
    cdef vector[double] values
    cdef double* initial_gradient  # of the block, before it was solved
    cdef double* changes
    cdef vector[char*] moved_rows
    cdef Buffer scratch

    # Results of the last round. `n_freed` counts the variables that left a bound.
    cdef int64_t n_steps
    cdef Py_ssize_t n_moved, n_free, n_freed
    cdef double operations

    cdef int load_block(self, GradientStore store) except -1 nogil
    cdef int arrange_members(self, GradientStore store) except -1 nogil
    cdef int build_tile(self, GradientStore store) except -1 nogil
    cdef int write_coefficients(self, GradientStore store) except -1 nogil
    cdef double compute_gain(self, const double* gradient) noexcept nogil
