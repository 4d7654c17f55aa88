# Arithmetic that vectorises without fast-math, and gives the same bits in every loop.

from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t

from svmfast._core.kernel.tile cimport LANES
from svmfast._core.runtime.bits cimport to_bits, from_bits, integer, real

cdef extern from *:
    """
    #include <cmath>
    /* Left to itself, a compiler fuses in one sparse loop and not in the other, and then a kernel
       value depends on how many rows were asked for with it. */
    template <class T> static inline T multiply_add(T a, T b, T c) {
    #if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
        return std::fma(a, b, c);
    #else
        return a * b + c;
    #endif
    }
    #define LOG2_E 1.4426950408889634
    """
    const double LOG2_E
    float multiply_add(float a, float b, float c) nogil
    double multiply_add(double a, double b, double c) nogil
    float root "std::sqrt"(float x) nogil
    double root "std::sqrt"(double x) nogil


cdef inline real add_exponent(real x, real low_bits, integer zero) noexcept nogil:
    if real is float:  # unsigned, because the high bits are meant to fall off
        return from_bits(<integer> (<uint32_t> to_bits(x, zero)
                                    + (<uint32_t> to_bits(low_bits, zero) << 23)), x)
    else:
        return from_bits(<integer> (<uint64_t> to_bits(x, zero)
                                    + (<uint64_t> to_bits(low_bits, zero) << 52)), x)


cdef inline real two_to_minus(real t, real less, integer zero) noexcept nogil:
    """2**-t - less, to the last bit or two, for a t from about 0 to what `capped` allows."""
    cdef real magic = 1.5 * 2.0 ** 23 if real is float else 1.5 * 2.0 ** 52
    cdef real series, power, rounded = magic - t  # the low bits now hold the exponent
    cdef real r = (magic - rounded) - t
    # Chebyshev fits of (2**r - 1) / r on [-1/2, 1/2]
    if real is float:
        series = 0.000154531629
        series = series * r + <real> 0.00133908634
        series = series * r + <real> 0.00961808256
        series = series * r + <real> 0.0555035711
        series = series * r + <real> 0.240226508
        series = series * r + <real> 0.693147188
    else:
        series = 4.4549605981865186e-10
        series = series * r + 7.072585949269223e-09
        series = series * r + 1.0178062445845774e-07
        series = series * r + 1.321544258792169e-06
        series = series * r + 1.525273382983612e-05
        series = series * r + 0.0001540353044173605
        series = series * r + 0.0013333558146416936
        series = series * r + 0.009618129107606888
        series = series * r + 0.0555041086648216
        series = series * r + 0.24022650695910097
        series = series * r + 0.6931471805599453
    if not less:
        return add_exponent(<real> (series * r + <real> 1), rounded, zero)
    power = add_exponent(<real> 1, rounded, zero)
    return (power - less) + power * (r * series)


cdef inline real capped(real t) noexcept nogil:
    """An exponent for `decay`, which keeps its result far from the slow subnormal numbers."""
    cdef real limit = 60 if real is float else 500
    return t if t < limit else limit


cdef inline real decay(real t, real less) noexcept nogil:
    if real is float:
        return two_to_minus(t, less, <int32_t> 0)
    else:
        return two_to_minus(t, less, <int64_t> 0)


cdef inline real lane_sum(real* lanes) noexcept nogil:
    cdef int p
    for p in range(LANES // 2):
        lanes[p] += lanes[p + LANES // 2]
    for p in range(LANES // 4):
        lanes[p] += lanes[p + LANES // 4]
    return (lanes[0] + lanes[2]) + (lanes[1] + lanes[3])
