# Floats reinterpreted as integers. Positive floats order as their bits do, and integer maxima
# vectorise without fast-math.

from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

ctypedef fused real:
    float
    double

ctypedef fused integer:  # always the one as wide as `real`
    int32_t
    int64_t


cdef inline integer to_bits(real value, integer bits) noexcept nogil:
    """Return the bits of `value`. The argument `bits` only selects the result's type."""
    memcpy(&bits, &value, min(sizeof(bits), sizeof(value)))
    return bits


cdef inline real from_bits(integer bits, real value) noexcept nogil:
    memcpy(&value, &bits, min(sizeof(bits), sizeof(value)))
    return value
