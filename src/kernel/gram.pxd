from libc.stdint cimport int64_t

from svmfast._core.kernel.evaluator cimport Evaluator
from svmfast._core.kernel.packed_samples cimport PackedSamples
from svmfast._core.kernel.tile cimport LANES, PANEL
from svmfast._core.runtime.memory cimport round_up


cdef inline Py_ssize_t stride_for(Py_ssize_t size) noexcept nogil:
    """Whole panels, and a little more: a power of two would put a column in one cache set."""
    return round_up(size, PANEL) + LANES


cdef inline int64_t count_square_entries(int64_t size, bint lower_only) noexcept nogil:
    """Return how many entries of a square tile are computed and not mirrored."""
    return size * (size + 1) // 2 if lower_only else size * size


cdef int fill_square(Evaluator evaluator, PackedSamples points, char* out,
                     bint lower_only) except -1 nogil
