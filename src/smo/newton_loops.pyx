"""The per-variable work of the interior-point and active-set methods."""

from libc.math cimport fabs, sqrt

import numpy as np

cdef enum:
    LANES = 32  # independent partial sums, which let a dot product vectorise without fast-math

# Variables that reach their bounds together, but for rounding, all land on them.
cdef double TIE = 1 + 4e-15

# The interior-point loops take `state`, whose rows are each variable's distance above its lower
# bound, its distance below its upper bound, and the prices (multipliers) of those two bounds.
# A variable that cannot move has unit distances and zero prices.


def weigh(const double[:, ::1] state, double[::1] weights):
    """Write the inverse of the barrier's curvature."""
    cdef Py_ssize_t v
    cdef double stiffness, weight
    with nogil:
        for v in range(state.shape[1]):
            stiffness = state[2, v] * state[1, v] + state[3, v] * state[0, v]
            weight = state[0, v] * state[1, v] / stiffness
            weights[v] = weight if stiffness > 0 else 0


def predict(const double[:, ::1] state, const double[::1] guess, double[::1] scratch):
    """For the step that aims at no complementarity: its longest length, its second-order term."""
    cdef Py_ssize_t v
    cdef double rise, fall
    with nogil:
        for v in range(state.shape[1]):
            rise, fall = guess[v] / state[0, v], -guess[v] / state[1, v]
            scratch[v] = max(1 + max(rise, fall), -min(rise, fall))
    length = 1 / np.asarray(scratch).max()
    with nogil:
        for v in range(state.shape[1]):
            rise, fall = guess[v] / state[0, v], -guess[v] / state[1, v]
            scratch[v] = state[2, v] * (1 + rise) - state[3, v] * (1 + fall)
    return length, -np.dot(scratch, guess)


def correct(
    const double[:, ::1] state, const double[::1] guess, double target, double[:, ::1] aims
):
    """Write the prices that give each bound a complementarity of `target`, to second order."""
    cdef Py_ssize_t side, v
    cdef double inverse, move, price, aim
    with nogil:
        for side in range(2):
            for v in range(state.shape[1]):
                inverse, price = 1 / state[side, v], state[2 + side, v]
                move = (1 - 2 * side) * guess[v]
                aim = (target + price * move * (1 + move * inverse)) * inverse
                aims[side, v] = aim if price > 0 else 0


def advance(
    double[:, ::1] state, const double[::1] step, double[:, ::1] aims, double reach,
    double[::1] scratch,
):
    """Go `reach` of the way to the boundary, a whole step at most; return the length."""
    cdef Py_ssize_t side, v
    cdef double rise, price, drop, length
    with nogil:
        scratch[:] = reach
        for side in range(2):
            for v in range(state.shape[1]):
                rise, price = (1 - 2 * side) * step[v] / state[side, v], state[2 + side, v]
                aims[side, v] -= price * (1 + rise)
                drop = -aims[side, v] / price
                scratch[v] = max(scratch[v], max(-rise, drop if price > 0 else 0))
    length = reach / np.asarray(scratch).max()
    with nogil:
        for side in range(2):
            for v in range(state.shape[1]):
                state[side, v] += length * (1 - 2 * side) * step[v]
                state[2 + side, v] += length * aims[side, v]
    return length


cdef inline double dot(const double* x, const double* y, Py_ssize_t size) noexcept nogil:
    cdef double sums[LANES]
    cdef double result = 0
    cdef Py_ssize_t i, lane, whole = size - size % LANES
    if whole:
        for lane in range(LANES):
            sums[lane] = 0
        for i in range(whole // LANES):
            for lane in range(LANES):
                sums[lane] += x[i * LANES + lane] * y[i * LANES + lane]
        for lane in range(LANES // 2):
            sums[lane] += sums[lane + LANES // 2]
        for lane in range(LANES // 2):
            result += sums[lane]
    for i in range(whole, size):
        result += x[i] * y[i]
    return result


cdef inline void add_multiple(
    double* x, double factor, const double* y, Py_ssize_t size
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(size):
        x[i] += factor * y[i]


cdef inline void rotate(
    double* x, double* y, double cosine, double sine, Py_ssize_t size
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(size):
        x[i], y[i] = cosine * x[i] + sine * y[i], cosine * y[i] - sine * x[i]


def product(const double[:, :] tile, const double[::1] coef):
    """`coef @ tile`, without reading the rows whose coefficient is zero."""
    cdef double[::1] result = np.zeros(tile.shape[1])
    cdef Py_ssize_t v
    with nogil:
        for v in range(tile.shape[0]):
            if coef[v] != 0:
                add_multiple(&result[0], coef[v], &tile[v, 0], tile.shape[1])
    return np.asarray(result)


def gather(
    const double[:, :] source, const Py_ssize_t[::1] rows, const Py_ssize_t[::1] columns,
    double[:, :] out, bint upper=False,
):
    """Copy a submatrix, or only its upper triangle, to the corner of `out`."""
    cdef Py_ssize_t i, j
    with nogil:
        for i in range(rows.shape[0]):
            for j in range(i if upper else 0, columns.shape[0]):
                out[i, j] = source[rows[i], columns[j]]


# The active-set loops work on a face, whose Hessian is R'R with R the upper triangle of `root`.
# The rows of `sides` are inverse(R') times: minus the gradient, then each group's indicator.
# `labels` holds each variable's group, or -1 once it has left the face, and its row of R is unused.


def direction(
    const double[:, ::1] root, double[:, ::1] sides, const Py_ssize_t[::1] labels, double[::1] step
):
    """Write the step to the face's minimum, which keeps the groups' sums."""
    cdef double[:, ::1] normals = np.array(sides[1:])
    cdef Py_ssize_t i, g, size = root.shape[0], n_groups = normals.shape[0]
    cdef Py_ssize_t members[2]
    cdef double lengths[2]
    cdef double sums[2]
    cdef double sizes[2]
    cdef double* descent = &sides[0, 0]
    with nogil:
        for g in range(2):
            members[g], sums[g], sizes[g] = 0, 0, 0
        for i in range(size):
            if labels[i] >= 0:
                members[labels[i]] += 1
        for g in range(n_groups):
            if not members[g]:
                continue
            if g and members[0]:
                add_multiple(
                    &normals[1, 0], -dot(&normals[0, 0], &normals[1, 0], size) / lengths[0],
                    &normals[0, 0], size,
                )
            lengths[g] = dot(&normals[g, 0], &normals[g, 0], size)
            add_multiple(
                descent, -dot(descent, &normals[g, 0], size) / lengths[g], &normals[g, 0], size
            )
        for i in range(size - 1, -1, -1):
            step[i] = 0
            if labels[i] >= 0:
                step[i] = descent[i] - dot(&root[i, i] + 1, &step[i] + 1, size - i - 1)
                step[i] /= root[i, i]
                sums[labels[i]] += step[i]
                sizes[labels[i]] += fabs(step[i])
        for i in range(size):
            if n_groups and step[i] != 0:
                step[i] -= fabs(step[i]) * (sums[labels[i]] / sizes[labels[i]])


def move(
    double[::1] coef, const double[::1] step, const double[::1] lower, const double[::1] upper,
    double length,
):
    """Go `length` along `step`, or to the first bound; return how far, and who blocked or -1."""
    cdef Py_ssize_t i, blocker = -1
    cdef double room, outward = 0
    with nogil:
        for i in range(coef.shape[0]):
            room = upper[i] - coef[i] if step[i] > 0 else coef[i] - lower[i]
            if room == 0 and fabs(step[i]) > outward:
                length, blocker, outward = 0, i, fabs(step[i])
            elif room < length * fabs(step[i]):
                length, blocker = room / fabs(step[i]), i
        for i in range(coef.shape[0]):
            room = upper[i] - coef[i] if step[i] > 0 else coef[i] - lower[i]
            if step[i] != 0 and (i == blocker or room <= TIE * length * fabs(step[i])):
                coef[i] = upper[i] if step[i] > 0 else lower[i]
            else:
                coef[i] = min(max(coef[i] + length * step[i], lower[i]), upper[i])
    return length, blocker


def remove(double[:, ::1] root, double[:, ::1] sides, Py_ssize_t[::1] labels, Py_ssize_t gone):
    """Take a variable off the face, by rotating its row of R into the rows below."""
    cdef Py_ssize_t i, side, size = root.shape[0]
    cdef double radius, cosine, sine
    with nogil:
        labels[gone] = -1
        for i in range(gone + 1, size):
            if labels[i] < 0:
                continue
            radius = sqrt(root[i, i] * root[i, i] + root[gone, i] * root[gone, i])
            cosine, sine = root[i, i] / radius, root[gone, i] / radius
            rotate(&root[i, i], &root[gone, i], cosine, sine, size - i)
            for side in range(sides.shape[0]):
                rotate(&sides[side, i], &sides[side, gone], cosine, sine, 1)
        sides[:, gone] = 0


def forward(const double[:, ::1] root, double[:, ::1] sides, const Py_ssize_t[::1] labels):
    """Multiply each row of `sides` by inverse(R'), in place."""
    cdef Py_ssize_t i, side, size = root.shape[0]
    with nogil:
        for i in range(size):
            for side in range(sides.shape[0]):
                if labels[i] < 0:
                    sides[side, i] = 0
                    continue
                sides[side, i] /= root[i, i]
                add_multiple(&sides[side, i] + 1, -sides[side, i], &root[i, i] + 1, size - i - 1)
