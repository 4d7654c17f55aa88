# The interface of the solver's inner loops, and the KKT gap.
#
# Increasing one variable and decreasing another of its group lowers the objective if the first has
# the smaller gradient. The gap is the largest such difference: that of the maximal violating pair.

from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint32_t

cdef enum:
    MAX_BUCKETS = 2048
    SCRATCH_ROWS = 8  # arrays of `stride` doubles in a block's scratch memory

cdef enum:  # the directions in which a variable moves
    UP, DOWN

# A dual problem, or a part of one. Group g holds variables edges[g] to edges[g + 1].
cdef struct Variables:
    int n_groups
    Py_ssize_t edges[3]
    double* coef
    double* gradient
    double* lower
    double* upper

# The variables of a working set, whose edges are multiples of LANES, and their kernel matrix.
cdef struct Block:
    Variables variables
    const void* tile
    Py_ssize_t stride
    Py_ssize_t itemsize
    void* scratch
    bint accelerates_steps  # by over-relaxation and extrapolation

# The least gradient of a variable that can increase, and the greatest of one that can decrease.
cdef struct Extremes:
    double lowest
    double highest

# The best variable to move in each direction from each bucket; v is in bucket v % size.
cdef struct Buckets:
    Py_ssize_t size
    double violation[2][MAX_BUCKETS]  # objective decrease per unit step; -inf if none can move
    Py_ssize_t variable[2][MAX_BUCKETS]

# A ranking caps each violation at its direction's ceiling, and subtracts noise of up to `jitter`.
cdef struct Randomization:
    double ceilings[2]
    double jitter
    uint32_t hash_multiplier

# Fills the buckets from variables `first` to `stop`, and counts the free ones.
ctypedef Py_ssize_t (*Scan)(const Variables*, Py_ssize_t first, Py_ssize_t stop,
                            const Randomization*, Buckets*) noexcept nogil

# Runs SMO until the block's gap is at most `target`; returns the steps taken.
ctypedef int64_t (*Smo)(Block*, double target, int64_t max_steps) noexcept nogil


cdef inline bint is_free(const Variables* x, Py_ssize_t v) noexcept nogil:
    return (x.lower[v] < x.coef[v]) & (x.coef[v] < x.upper[v])


cdef inline int get_group(const Variables* x, Py_ssize_t v) noexcept nogil:
    return 1 if v >= x.edges[1] else 0


cdef inline double compute_kkt_gap(const Variables* x, const double* errors,
                                   Extremes* extremes) noexcept nogil:
    """Return the gap and write each group's `extremes`; worst-case ones unless `errors` is NULL."""
    cdef double lowest, highest, error, gap = 0
    cdef Py_ssize_t v
    cdef int g
    for g in range(x.n_groups):
        lowest, highest = INFINITY, -INFINITY
        for v in range(x.edges[g], x.edges[g + 1]):
            error = errors[v] if errors != NULL else 0
            lowest = min(lowest,
                         x.gradient[v] - error + (0 if x.coef[v] < x.upper[v] else INFINITY))
            highest = max(highest,
                          x.gradient[v] + error - (0 if x.coef[v] > x.lower[v] else INFINITY))
        extremes[g] = Extremes(lowest, highest)
        gap = max(gap, highest - lowest)
    return gap
