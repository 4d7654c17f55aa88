from svmfast._core.smo.store cimport GradientStore


cdef bint should_shrink(GradientStore store, Py_ssize_t block_size,
                        bint is_warm_start) noexcept nogil
cdef double estimate_active_fraction(GradientStore store) noexcept nogil
cdef int select_active_variables(GradientStore store) except -1 nogil
