# The kernel solver's pseudo-random generator. Each user owns a state, which it seeds with a
# constant for each problem, so that no result depends on the threads.

from libc.stdint cimport uint32_t, uint64_t


cdef inline uint32_t draw_uint32(uint32_t* state) noexcept nogil:
    """Advance a linear congruential generator of period 2^32, and return its new state."""
    state[0] = state[0] * 1664525u + 1013904223u  # the constants of Numerical Recipes
    return state[0]


cdef inline Py_ssize_t draw_index(uint32_t* state, Py_ssize_t n) noexcept nogil:
    """Return an index below `n <= 2^32`, from the high bits: the low ones have short periods."""
    return <Py_ssize_t> (<uint64_t> draw_uint32(state) * <uint64_t> n >> 32)
