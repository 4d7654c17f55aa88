"""Inner loops of the solver: the SMO step on one working set, and the scan for the next.

SMO works on `descent`: minus the gradient, shifted, in the tile's precision.
Each arg-max is an integer maximum over a key whose low bits are the variable's index. That makes
it approximate, so only the exact extremes in `rebase` can end the solve.
"""

from libc.float cimport DBL_EPSILON, DBL_MIN, FLT_EPSILON
from libc.math cimport INFINITY, fabs
from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint32_t
from libc.string cimport memcpy, memset

from svmfast._core.kernel.arithmetic cimport lane_sum
from svmfast._core.kernel.tile cimport LANES
from svmfast._core.runtime.bits cimport to_bits, from_bits, integer, real
from svmfast._core.smo.block cimport MAX_BUCKETS, Block, Randomization, Buckets, Extremes, Variables
from svmfast._core.smo.block cimport is_free, compute_kkt_gap

# float32 keys keep 11 bits of a value, which still rank it to 2% once the gap is this much smaller.
# Wide keys keep 20.
cdef double GAP_REDUCTION_PER_REBASE = 32, WIDE_GAP_REDUCTION_PER_REBASE = 4096
# A step overshoots its pair's minimum by this fraction times their correlation squared. That saves
# a fifth of the steps among close neighbours, and would add as many on a nearly diagonal matrix.
cdef double OVERRELAXATION = 0.4


cdef inline integer index_mask(integer _zero) noexcept nogil:
    """A working set has at most 4,096 variables. Wide keys drop more bits than that needs, so
    that ties stay ties under the rounding that tells a kernel from its precomputed matrix."""
    return <integer> (0xFFF if integer is int32_t else 0xFFFFFFFF)


cdef inline integer update_descent(real* descent, const real* row_i, const real* row_j, real step,
                                   const real* up_mask, integer start, integer stop) noexcept nogil:
    """Apply a step, and return the variable that gains most by increasing."""
    cdef integer v, best = 0, mask = index_mask(start)
    for v in range(start, stop):
        descent[v] -= step * (row_i[v] - row_j[v])
        best = max(best, (to_bits(<real> (descent[v] + up_mask[v]), v) & ~mask) | v)
    return max(best & mask, start)


cdef inline integer best_partner(const real* descent, const real* row_i, const real* diagonal,
                                 const real* down_mask, integer i, real flat, integer start,
                                 integer stop, real* gap) noexcept nogil:
    """The key of the partner with the largest gain, excess^2 / curvature.

    A float's bits are its logarithm to within 6%, so no division is needed.
    """
    cdef integer v, excess, curvature, widest = 0, zero = 0, mask = index_mask(i)
    cdef integer best = -to_bits(<real> INFINITY, i), least = to_bits(flat, i)
    cdef real top = descent[i], own = diagonal[i]
    for v in range(start, stop):
        excess = max(to_bits(<real> (top - (descent[v] + down_mask[v])), v), zero)
        curvature = max(to_bits(<real> ((own + diagonal[v]) - <real> 2 * row_i[v]), v), least)
        widest = max(widest, excess)
        best = max(best, ((excess - (curvature >> 1) + (mask >> 2)) & ~mask) | v)
    gap[0] = max(gap[0], from_bits(widest, top))
    return best


cdef inline double rebase(const Variables* x, real* descent, double* base) noexcept nogil:
    """Return the exact gap, and shift the descents so that violators' are small and positive."""
    cdef Extremes extremes[2]
    cdef double gap = compute_kkt_gap(x, NULL, extremes)
    cdef Py_ssize_t g, v
    for g in range(x.n_groups):
        # 0.73 is no short binary fraction, so tied gradients do not straddle two keys.
        base[g] = extremes[g].highest + 0.73 * gap if extremes[g].highest > -INFINITY else 0
        for v in range(x.edges[g], x.edges[g + 1]):
            descent[v] = <real> (base[g] - x.gradient[v])
    return gap


cdef inline double moved(double coef, double step, double bound) noexcept nogil:
    """coef + step, or the bound if only rounding would be left between the two."""
    if fabs(bound - coef) - fabs(step) <= 4 * DBL_EPSILON * max(fabs(coef), fabs(step)):
        return bound
    return coef + step


cdef inline void set_masks(const Variables* x, Py_ssize_t v, real* up_mask,
                           real* down_mask) noexcept nogil:
    up_mask[v] = 0 if x.coef[v] < x.upper[v] else -INFINITY
    down_mask[v] = 0 if x.coef[v] > x.lower[v] else INFINITY


include "extrapolation.pxi"


cdef inline int64_t take_steps(Block* block, real* descent, double target, int64_t max_steps,
                               integer zero) noexcept nogil:
    cdef Variables* x = &block.variables
    cdef const real* tile = <const real*> block.tile
    cdef Py_ssize_t stride = block.stride
    cdef real* diagonal = descent + stride
    cdef real* up_mask = descent + 2 * stride
    cdef real* down_mask = descent + 3 * stride
    cdef real rounding = 2 * FLT_EPSILON if real is float else 2 * DBL_EPSILON
    cdef real tiny = 1e-30 if real is float else 1e-280
    cdef integer i = 0, j = 0, key, best, start, stop
    cdef integer firsts[2]
    cdef real gap
    cdef double step = 0, curvature, correlation
    cdef int64_t n_steps = 0
    cdef int group
    cdef int64_t n_windows = 0, window = LEAST_WINDOW + stride // VARIABLES_PER_STEP
    cdef double overrelaxation = OVERRELAXATION
    if not block.accelerates_steps:
        overrelaxation = 0
        window = INT64_MAX
    while True:
        if n_steps == (n_windows + 1) * window:
            update_descent(descent, tile + i * stride, tile + j * stride, <real> step, up_mask,
                           zero, <integer> x.edges[x.n_groups])
            end_window(block, descent, n_windows, rounding, zero)
            step, n_windows = 0, n_windows + 1
        for group in range(x.n_groups):
            start, stop = <integer> x.edges[group], <integer> x.edges[group + 1]
            firsts[group] = update_descent(descent, tile + i * stride, tile + j * stride,
                                           <real> step, up_mask, start, stop)
        gap, best, i = 0, 0, -1
        for group in range(x.n_groups):
            start, stop = <integer> x.edges[group], <integer> x.edges[group + 1]
            if start == stop or up_mask[firsts[group]] < 0:
                continue
            key = best_partner(descent, tile + firsts[group] * stride, diagonal, down_mask,
                               firsts[group], <real> (rounding * fabs(diagonal[firsts[group]])
                                                      + tiny), start, stop, &gap)
            if i < 0 or key > best:
                best, i, j = key, firsts[group], key & index_mask(zero)
        if gap <= target or n_steps == max_steps or down_mask[j] > 0 or not descent[i] > descent[j]:
            return n_steps
        curvature = max(<double> diagonal[i] + diagonal[j] - 2.0 * tile[i * stride + j],
                        rounding * (fabs(diagonal[i]) + fabs(diagonal[j])) + tiny)
        correlation = max(0.0, 1 - curvature / (fabs(diagonal[i]) + fabs(diagonal[j]) + tiny))
        step = 1 + overrelaxation * correlation * correlation if n_steps else 1
        step = min(step * (descent[i] - descent[j]) / curvature,
                   x.upper[i] - x.coef[i], x.coef[j] - x.lower[j])
        x.coef[i] = moved(x.coef[i], step, x.upper[i])
        x.coef[j] = moved(x.coef[j], -step, x.lower[j])
        set_masks(x, i, up_mask, down_mask)
        set_masks(x, j, up_mask, down_mask)
        n_steps += 1


cdef inline int64_t solve(Block* block, real* descent, double target, int64_t max_steps,
                          integer zero) noexcept nogil:
    cdef Variables* x = &block.variables
    cdef Py_ssize_t group, v, stride = block.stride
    cdef int64_t n_steps = 0, taken = 1
    cdef double gap
    cdef double gap_reduction = (
        GAP_REDUCTION_PER_REBASE if real is float else WIDE_GAP_REDUCTION_PER_REBASE)
    cdef double base[2]
    for v in range(x.edges[x.n_groups]):
        descent[stride + v] = (<const real*> block.tile)[v * stride + v]
        set_masks(x, v, descent + 2 * stride, descent + 3 * stride)
    while taken and n_steps < max_steps:
        gap = rebase(x, descent, base)
        if not gap > target:
            break
        # A slightly lower target saves a last rebase that only the keys' rounding would cause.
        taken = take_steps(block, descent, max(0.97 * target, gap / gap_reduction),
                           max_steps - n_steps, zero)
        n_steps += taken
        for group in range(x.n_groups):
            for v in range(x.edges[group], x.edges[group + 1]):
                x.gradient[v] = base[group] - descent[v]
    return n_steps


cdef int64_t smo(Block* block, double target, int64_t max_steps) noexcept nogil:
    if block.itemsize == 4:
        return solve(block, <float*> block.scratch, target, max_steps, <int32_t> 0)
    return solve(block, <double*> block.scratch, target, max_steps, <int64_t> 0)


cdef Py_ssize_t scan(const Variables* x, Py_ssize_t first, Py_ssize_t stop,
                     const Randomization* randomization, Buckets* out) noexcept nogil:
    cdef double violation[2][MAX_BUCKETS]  # local, so that the loop need not fear aliasing
    cdef Py_ssize_t first_of[2][MAX_BUCKETS]
    cdef Py_ssize_t b, v, side, n_free = 0, size = out.size
    cdef const double* coef = x.coef
    cdef const double* gradient = x.gradient
    cdef const double* lower = x.lower
    cdef const double* upper = x.upper
    cdef double up, down, noise, jitter = randomization.jitter / 2.0 ** 31
    cdef double up_ceiling = randomization.ceilings[0], down_ceiling = randomization.ceilings[1]
    cdef uint32_t hash_multiplier = randomization.hash_multiplier
    for side in range(2):
        for b in range(size):
            violation[side][b], first_of[side][b] = -INFINITY, 0
    while first < stop:
        for b in range(min(size, stop - first)):
            v = first + b
            noise = jitter * <int32_t> ((<uint32_t> v * hash_multiplier) >> 1)
            up = min(-gradient[v], up_ceiling) - noise + (0 if coef[v] < upper[v] else -INFINITY)
            down = min(gradient[v], down_ceiling) - noise + (0 if coef[v] > lower[v] else -INFINITY)
            n_free += <Py_ssize_t> (coef[v] < upper[v]) & <Py_ssize_t> (coef[v] > lower[v])
            first_of[0][b] = first if up > violation[0][b] else first_of[0][b]
            first_of[1][b] = first if down > violation[1][b] else first_of[1][b]
            violation[0][b], violation[1][b] = max(violation[0][b], up), max(violation[1][b], down)
        first += size
    for side in range(2):
        for b in range(size):
            out.violation[side][b] = violation[side][b]
            out.variable[side][b] = first_of[side][b] + b
    return n_free


SCAN, SMO = <size_t> &scan, <size_t> &smo
