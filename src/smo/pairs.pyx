"""Lays out the dual problems of pairs of classes, and collects their solutions.

NumPy would take longer over this than the solver takes over small problems.
"""

from libc.math cimport sqrt
from libc.stdint cimport int32_t
from libcpp.vector cimport vector

from svmfast._core.data.samples cimport Index
from svmfast._core.smo.problem cimport KNOWN, LINEAR, LOWER, UPPER, Problem, get_problems

import numpy as np

from svmfast._core.smo.problem import PROBLEM


def list_class_pairs(Py_ssize_t n_classes):
    """The rows (0, 1), (0, 2), ..., (1, 2), ..."""
    result = np.empty((n_classes * (n_classes - 1) // 2, 2), np.intp)
    cdef Index[:, ::1] pairs = result
    cdef Py_ssize_t i, j, pair = 0
    for i in range(n_classes):
        for j in range(i + 1, n_classes):
            pairs[pair, 0], pairs[pair, 1] = i, j
            pair += 1
    return result


def group_by_class(const Index[:] classes, const double[:] costs, Py_ssize_t n_classes):
    """Each class's rows whose cost is not 0."""
    cdef vector[Index] ends = vector[Index](n_classes + 1)
    cdef Py_ssize_t row, i
    for row in range(classes.shape[0]):
        ends[classes[row] + 1] += costs[row] != 0
    for i in range(n_classes):
        ends[i + 1] += ends[i]
    result = np.empty(ends[n_classes], np.intp)
    groups = [result[ends[i]:ends[i + 1]] for i in range(n_classes)]
    cdef Index[::1] rows = result
    for row in range(classes.shape[0]):
        if costs[row] != 0:
            rows[ends[classes[row]]] = row
            ends[classes[row]] += 1
    return groups


cpdef double compute_constant_score(double positive_weight, double negative_weight) noexcept nogil:
    """0 where both classes have weight, and otherwise the score of the one that is left."""
    return negative_weight == 0 if positive_weight > 0 else -1


def lay_out_pairs(list groups, const Index[:, :] pairs, const double[::1] bounds, double tol):
    """The problems and their variables as `SVC` has them; each variable's sample and its row of the
    dual coefficients; and each pair's two sums of bounds and its `compute_constant_score`.
    """
    cdef const Index[::1] members = np.concatenate(groups)
    cdef vector[Index] edges = vector[Index](len(groups) + 1)
    cdef Py_ssize_t i, side, p, own, row, v = 0
    records = np.zeros(pairs.shape[0], PROBLEM)
    cdef Problem* problems = get_problems(records)
    for i in range(len(groups)):
        edges[i + 1] = edges[i] + len(groups[i])
    for i in range(pairs.shape[0]):
        problems[i].first, problems[i].second, problems[i].start = pairs[i, 0], pairs[i, 1], v
        for side in range(2):
            v += edges[pairs[i, side] + 1] - edges[pairs[i, side]]
        problems[i].size, problems[i].tol = v - problems[i].start, tol
    result = (records, np.zeros((<int> KNOWN + 1, v)), np.empty(v, np.intp), np.empty(v, np.intp),
              np.zeros((3, pairs.shape[0])))
    cdef double[:, ::1] variables = result[1], totals = result[4]
    cdef Index[::1] rows = result[2], coef_rows = result[3]
    v = 0
    with nogil:
        for i in range(pairs.shape[0]):
            for side in range(2):
                own = pairs[i, side]
                for p in range(edges[own], edges[own + 1]):
                    rows[v] = row = members[p]
                    coef_rows[v] = pairs[i, 1 - side] - 1 + side
                    variables[<int> LINEAR, v] = 2 * side - 1
                    variables[<int> (LOWER if side else UPPER), v] = (1 - 2 * side) * bounds[row]
                    totals[side, i] += bounds[row]
                    v += 1
            totals[2, i] = compute_constant_score(totals[0, i], totals[1, i])
    return result


def add_coefficients(double[:, ::1] dual_coef, const Index[:] coef_rows, const Index[:] rows,
                     const double[:] coef):
    """`np.add.at(dual_coef, (coef_rows, rows), coef)`"""
    cdef Py_ssize_t v
    for v in range(coef.shape[0]):
        dual_coef[coef_rows[v], rows[v]] += coef[v]


def find_support(const double[:, ::1] dual_coef, list groups):
    """The groups' rows that have a coefficient, end to end, and how many each group has."""
    members, counts = np.concatenate(groups), np.zeros(len(groups), np.int32)
    cdef Index[::1] rows = members
    cdef int32_t[::1] n_support = counts
    cdef vector[char] is_support = vector[char](dual_coef.shape[1])
    cdef Py_ssize_t coef_row, g, p, stop = 0, n = 0
    for coef_row in range(dual_coef.shape[0]):
        for p in range(dual_coef.shape[1]):
            is_support[p] |= dual_coef[coef_row, p] != 0
    for g in range(len(groups)):
        for p in range(stop, stop + len(groups[g])):
            rows[n] = rows[p]
            n_support[g] += is_support[rows[p]]
            n += is_support[rows[p]]
        stop += len(groups[g])
    return members[:n], counts


def compute_gaps_and_margins(records, const double[::1] scales):
    """Those of solved problems whose coefficients are divided by `scales`."""
    cdef Problem* problems = get_problems(records)
    result = np.empty(len(records)), np.empty(len(records))
    cdef double[::1] gaps = result[0], margins = result[1]
    cdef Py_ssize_t i
    for i in range(gaps.shape[0]):
        gaps[i] = problems[i].gap / scales[i]
        margins[i] = 2 / sqrt(problems[i].squared_norm / scales[i] / scales[i])
    return result
