"""From the sums of each class's support vectors to the scores of the pairs, and their votes."""

from libcpp.algorithm cimport fill, max_element
from libcpp.vector cimport vector

from svmfast._core.data.samples cimport Index

import numpy as np


def compute_pair_scores(const double[:, :, :] sums, const double[::1] intercept):
    """Return each pair's score: the sums of its two classes plus its intercept."""
    cdef Py_ssize_t q, i, j, pair, n_classes = sums.shape[1]
    result = np.empty((sums.shape[0], intercept.shape[0]))
    cdef double[:, ::1] scores = result
    with nogil:
        for q in range(sums.shape[0]):
            pair = 0
            for i in range(n_classes):
                for j in range(i + 1, n_classes):
                    scores[q, pair] = sums[q, i, j - 1] + sums[q, j, i] + intercept[pair]
                    pair += 1
    return result


cdef void tally_votes(const double* scores, Py_ssize_t n_classes, const double* pair_error,
                      double row_error, double* votes) noexcept nogil:
    """Write the votes that each class keeps if the scores move against it by their errors.

    `votes` has room for twice the classes.
    """
    cdef Py_ssize_t i, j
    cdef double error
    fill(votes, votes + n_classes, 0.0)
    for i in range(n_classes):
        for j in range(i + 1, n_classes):
            error = pair_error[j - i - 1] * row_error if row_error else 0
            votes[j] += 1.0 if scores[j - i - 1] <= -error else 0.0
            votes[n_classes + j] = 1.0 if scores[j - i - 1] > error else 0.0
        votes[i] += sum_values(votes + n_classes + i + 1, n_classes - i - 1)
        scores += n_classes - i - 1
        pair_error += n_classes - i - 1 if row_error else 0


cdef inline double sum_values(const double* values, Py_ssize_t n) noexcept nogil:
    """Return the sum of `n` values, with four independent accumulators."""
    cdef double a = 0, b = 0, c = 0, d = 0
    cdef Py_ssize_t i
    for i in range(n // 4):
        a, b = a + values[4 * i], b + values[4 * i + 1]
        c, d = c + values[4 * i + 2], d + values[4 * i + 3]
    for i in range(n - n % 4, n):
        a += values[i]
    return (a + c) + (b + d)


def count_votes(const double[:, ::1] scores, Py_ssize_t n_classes,
                const double[::1] pair_error=None, const double[::1] row_error=None):
    """Return each row's class index, the lowest on a tie, or -1 if errors could change it.

    A score may be wrong by pair_error * row_error.
    """
    cdef Py_ssize_t q, i, best, tie_bonus
    result = np.empty(scores.shape[0], np.intp)
    cdef Index[::1] class_indices = result
    cdef vector[double] min_votes = vector[double](2 * n_classes), max_votes = min_votes
    cdef bint has_nan, is_exact = pair_error is None
    cdef const double* errors = NULL
    if not is_exact:
        errors = &pair_error[0]
    with nogil:
        for q in range(scores.shape[0]):
            tally_votes(&scores[q, 0], n_classes, errors, 0 if is_exact else row_error[q],
                        min_votes.data())
            best = max_element(min_votes.begin(), min_votes.begin() + n_classes) - min_votes.begin()
            class_indices[q] = best
            if is_exact or min_votes[best] == n_classes - 1:
                continue
            tally_votes(&scores[q, 0], n_classes, errors, -row_error[q], max_votes.data())
            has_nan = (sum_values(min_votes.data(), n_classes)
                       + sum_values(max_votes.data(), n_classes) < n_classes * (n_classes - 1))
            for i in range(n_classes):
                tie_bonus = 1 if i < best else 0
                if has_nan or (i != best and max_votes[i] + tie_bonus > min_votes[best]):
                    class_indices[q] = -1
    return result


def compute_ovr_scores(const double[:, ::1] scores, Py_ssize_t n_classes):
    """Return each class's votes, plus the sum of its scores mapped into (-1/3, 1/3)."""
    cdef Py_ssize_t q, i, j, n
    result = np.zeros((scores.shape[0], n_classes))
    cdef double[:, ::1] out = result
    cdef vector[double] score_sums, losses = vector[double](n_classes)
    cdef const double* pair_scores
    cdef double* votes
    cdef double* score_sum
    with nogil:
        for q in range(scores.shape[0]):
            score_sums.assign(n_classes, 0.0)
            pair_scores = &scores[q, 0]
            votes = &out[q, 0]
            score_sum = score_sums.data()
            for i in range(n_classes):
                n = n_classes - i - 1
                for j in range(n):
                    losses[j] = 1.0 if pair_scores[j] < 0 else 0.0
                    votes[i + 1 + j] += losses[j]
                    score_sum[i + 1 + j] -= pair_scores[j]
                score_sum[i] += sum_values(pair_scores, n)
                votes[i] += n - sum_values(losses.data(), n)
                votes[i] += score_sum[i] / (3 * (abs(score_sum[i]) + 1))
                pair_scores += n
    return result
