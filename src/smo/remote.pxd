from svmfast._core.data.samples cimport Index
from svmfast._core.smo.store cimport GradientStore


cdef class RemoteStore(GradientStore):
    cdef list groups
    cdef list open_groups  # indices of the current problem's groups; None in a shrunk store
    cdef Py_ssize_t fast_itemsize
    cdef public bint shrinks

    cdef Py_ssize_t count_samples(self) noexcept nogil


cdef view_indices(const Index* values, Py_ssize_t n)
