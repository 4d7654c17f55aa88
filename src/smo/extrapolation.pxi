# Part of loops.pyx: the method of parallel tangents (Shah, Buehler and Kempthorne, 1964).
#
# Among many free variables SMO zigzags. After each window of steps, a line search continues the
# path from the point two windows back, which makes the windows' moves nearly conjugate. The
# gradient's change along it is known, so only a variable that meets a bound costs a kernel row.

# A window has LEAST_WINDOW steps, and one more for so many variables. Half or twice that changes
# the time by a few percent. A stiff block takes a third of the steps that it would without.
cdef int64_t LEAST_WINDOW = 16, VARIABLES_PER_STEP = 5
cdef double LONGEST = 32  # times the distance so far, whose rounding grows with it


cdef inline void end_window(Block* block, real* descent, int64_t index, real rounding,
                            integer zero) noexcept nogil:
    cdef Py_ssize_t n = block.variables.edges[block.variables.n_groups]
    cdef double* old_coef = <double*> block.scratch + (4 + index % 2 * 2) * block.stride
    cdef real* old_descent = <real*> (old_coef + block.stride)
    if index >= 2:
        extrapolate(block, descent, old_coef, old_descent, rounding, zero)
    memcpy(old_coef, block.variables.coef, n * sizeof(double))
    memcpy(old_descent, descent, n * sizeof(real))


cdef inline bint reassign(const Block* block, const real* descent, integer i, double* direction,
                          real* change) noexcept nogil:
    """Move i's component of `direction` to its group's nearest free variable, if any."""
    cdef Py_ssize_t stride = block.stride, group = i >= block.variables.edges[1]
    cdef const real* diagonal = descent + stride
    cdef const real* row = <const real*> block.tile + i * stride
    cdef integer v, j, key, zero = 0, mask = index_mask(i), none = to_bits(<real> INFINITY, i)
    cdef integer best = none
    cdef real component = <real> direction[i], own = diagonal[i]
    for v in range(<integer> block.variables.edges[group],
                   <integer> block.variables.edges[group + 1]):
        key = to_bits(<real> ((own + diagonal[v]) - <real> 2 * row[v]
                              + (descent[3 * stride + v] - descent[2 * stride + v])), v)
        best = min(best, (max(key, zero) & ~mask) | v)
    if best == none:
        return False
    j = best & mask
    cdef const real* other = <const real*> block.tile + j * stride
    for v in range(<integer> block.variables.edges[block.variables.n_groups]):
        change[v] += component * (other[v] - row[v])
    direction[j], direction[i] = direction[j] + direction[i], 0
    return True


cdef inline double line_minimum(const Variables* x, const real* descent, const real* diagonal,
                                const double* direction, const real* change,
                                real rounding) noexcept nogil:
    cdef double sums[3][LANES]
    cdef Py_ssize_t i, p, v
    memset(sums, 0, sizeof(sums))
    for i in range(x.edges[x.n_groups] // LANES):
        for p in range(LANES):
            v = i * LANES + p
            sums[0][p] += direction[v] * descent[v]
            sums[1][p] += direction[v] * change[v]
            sums[2][p] += direction[v] * direction[v] * fabs(diagonal[v])
    return lane_sum(sums[0]) / max(lane_sum(sums[1]), rounding * lane_sum(sums[2]))


cdef inline Py_ssize_t first_blocker(const Variables* x, const double* direction) noexcept nogil:
    cdef int64_t v, best = 0, mask = 0xFFF
    cdef double room
    for v in range(x.edges[x.n_groups]):
        room = (x.upper[v] if direction[v] > 0 else x.lower[v]) - x.coef[v]
        best = max(best, (to_bits(fabs(direction[v]) / (fabs(room) + DBL_MIN), v) & ~mask) | v)
    return best & mask


cdef inline void extrapolate(Block* block, real* descent, double* direction, real* change,
                             real rounding, integer zero) noexcept nogil:
    """`direction` and `change` come with the old coefficients and descents, and are overwritten."""
    cdef Variables x = block.variables
    cdef Py_ssize_t group, v, blocker, stride = block.stride, n = x.edges[x.n_groups]
    cdef double length, max_length, bound, total, left = LONGEST
    for v in range(n):
        direction[v], change[v] = x.coef[v] - direction[v], change[v] - descent[v]
    for group in range(x.n_groups):
        total, blocker = 0, -1
        for v in range(x.edges[group], x.edges[group + 1]):
            total += direction[v]
            blocker = v if direction[v] != 0 else blocker
        if blocker >= 0:  # or the sum's rounding would grow from window to window
            direction[blocker] -= total
    for v in range(n):
        if (direction[v] != 0) & (not is_free(&x, v)) and not reassign(
                block, descent, <integer> v, direction, change):
            return
    while True:
        length = min(line_minimum(&x, descent, descent + stride, direction, change, rounding), left)
        if not 0 < length <= left:
            return
        blocker = first_blocker(&x, direction)
        bound = x.upper[blocker] if direction[blocker] > 0 else x.lower[blocker]
        max_length = (bound - x.coef[blocker]) / direction[blocker]
        length = max_length if 0 <= max_length < length else length
        for v in range(n):
            x.coef[v] = min(max(x.coef[v] + length * direction[v], x.lower[v]), x.upper[v])
        for v in range(n):
            descent[v] -= <real> length * change[v]
        if length == max_length:
            x.coef[blocker], left = bound, left - length
        for v in range(n):
            set_masks(&x, v, descent + 2 * stride, descent + 3 * stride)
        if (length != max_length
                or not reassign(block, descent, <integer> blocker, direction, change)):
            return
