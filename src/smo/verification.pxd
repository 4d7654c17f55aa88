from libcpp.vector cimport vector

from svmfast._core.data.samples cimport Index
from svmfast._core.smo.block cimport Extremes
from svmfast._core.smo.store cimport GradientStore


cdef class Verifier:
    cdef const double[:, ::1] error_scales
    cdef double max_kernel_scale  # the largest entry of `error_scales[2]`
    cdef const double* linear
    cdef vector[double] checkpoint_coef, checkpoint_gradient  # at the last count of rounding
    cdef vector[Index] support, selected
    cdef vector[double] weights, values, pools
    cdef vector[char] is_recomputed
    cdef Extremes extremes[2]  # worst-case values from the last `verify_gap`
    cdef double rounding_error_bound  # the gap that float64's own rounding could hide

    cdef int set_checkpoint(self, GradientStore store, const double* linear) except -1 nogil
    cdef int add_rounding_errors(self, GradientStore store) except -1 nogil
    cdef void add_quantisation_errors(self, GradientStore store, double norm) noexcept nogil
    cdef double sum_pooled_squares(self, GradientStore store, const double* keys) except -1 nogil
    cdef double verify_gap(self, GradientStore store, double tol) except? -1 nogil
    cdef bint recompute_gradients(self, GradientStore store, double tol,
                                  bint may_overrun) except -1 nogil
    cdef int refresh_gradient(self, GradientStore store, double tol) except -1 nogil
    cdef double update_rounding_bound(self, GradientStore store) noexcept nogil
    cdef void snap_to_bounds(self, GradientStore store, double tol) noexcept nogil
