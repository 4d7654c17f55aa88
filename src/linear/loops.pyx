"""The inner loops of the linear solvers; `svmfast.engine.linear` drives them."""

import numpy as np

cimport cython
from libc.math cimport INFINITY, copysign, fabs, sqrt
from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset

from svmfast._core.data.rows cimport add_scaled_row
from svmfast._core.data.samples cimport (
    FLOAT32, FLOAT64, INT8, Matrix, Row, Samples, get_row, get_value
)
from svmfast._core.linear.rows cimport (
    LOOKAHEAD, POLL_ROWS, add_with_bias, column_at, is_late, prefetch, prefetch_rows, score,
    shuffle, square
)
from svmfast._core.runtime.monitor cimport Monitor
from svmfast._core.runtime.thread_pool cimport Task, ThreadPool

cdef double GRACE_SECONDS = 0.15  # after max_time, in which to judge the last point

include "design.pxi"
include "losses.pxi"
include "smoothing.pxi"

# A row leaves the active set when its slack is this many typical steps of the last pass.
cdef double SHRINK_STEPS = 1.0
# A sweep that gains over this part of the last one's gain calls for `focus`. On text at C=10 that
# cuts the passes to a third.
cdef double SLOW_SWEEP = 0.5
# Stands in for the squared norm of an empty row, whose duals then go straight to their bound.
cdef double TINY_NORM = 1e-100


cdef struct Sweep:
    Py_ssize_t n_kept
    double gap           # the sum of the rows' gaps, each before its step
    double gain          # the sum of the squared steps of the weights: about twice the dual's gain
    double typical_step  # of a score


@cython.final
cdef class DualDescent:
    """Dual coordinate descent on an active set of rows. It updates `weights` and the duals."""

    cdef Design design
    cdef Loss loss
    cdef Monitor monitor
    cdef const double[::1] squares
    cdef double[:, :] weights  # as `Design.arrange` lays them out
    cdef double[:, ::1] scratch
    cdef int64_t[::1] active
    cdef Py_ssize_t n_active
    cdef double max_slack  # rows with more slack than this are left out
    cdef uint64_t random_state
    cdef double[::1] gains  # of the dual objective, by the last step at each place in `active`
    cdef readonly int64_t visits

    def __init__(self, design, loss, squares, weights, seed, monitor):
        self.design, self.loss, self.squares, self.weights = design, loss, squares, weights
        self.random_state, self.monitor, self.max_slack = seed, monitor, INFINITY
        self.active = np.empty(loss.n_rows, np.int64)
        self.gains = np.empty(loss.n_rows)
        self.scratch = np.zeros((2, loss.n_outputs))

    def select(self, bint weights_are_zero):
        """Choose the active set among all rows; return `Loss.totals`, or None if time ran out."""
        cdef Py_ssize_t i, k = self.loss.n_outputs
        cdef Totals totals = Totals(0, 0, 0)
        cdef double* scores = &self.scratch[0, 0]
        self.n_active, self.scratch[0, :] = 0, 0
        with nogil:
            for i in range(self.loss.n_rows):
                if i % POLL_ROWS == 0 and is_late(self.monitor, GRACE_SECONDS):
                    with gil:
                        return None
                if self.loss.row_terms[i].cost == 0:
                    continue
                if not weights_are_zero:
                    self.design.score_row(i, &self.weights[0, 0], k, scores)
                self.active[self.n_active] = i
                self.n_active += count_row(self.loss, i, scores, &totals) <= self.max_slack
        return totals.loss, totals.capped, totals.gap

    def descend(self, double target, int64_t max_visits, bint judges_gain=False):
        """Sweep until `target` seems met, and return whether it was.

        It bounds the active rows' part of the gap, or with `judges_gain` a sweep's gain.
        """
        cdef bint is_met
        cdef Sweep sweep
        cdef double last_gain = INFINITY
        max_visits += self.visits
        with nogil:
            while True:
                sweep = self.sweep(self.n_active, self.max_slack)
                self.n_active, self.max_slack = sweep.n_kept, SHRINK_STEPS * sweep.typical_step
                is_met = not (sweep.gain if judges_gain else sweep.gap) > target
                if is_met or self.visits >= max_visits:
                    break
                if self.monitor.report_progress(self.monitor.gap, self.monitor.n_iter):
                    break
                if sweep.gain > SLOW_SWEEP * last_gain:
                    self.focus(self.n_active, sweep.gain)
                last_gain = sweep.gain
        return is_met

    cdef void focus(self, Py_ssize_t count, double gain) noexcept nogil:
        """Revisit the rows with an above-average part of `gain`, while that pays better.

        At a large C a few rows, such as near copies with different labels, need far more steps
        than the rest.
        """
        cdef Py_ssize_t position, n_hot = 0
        cdef double hot_gain, last_gain = INFINITY
        for position in range(count):
            if self.gains[position] * count > gain:
                self.active[n_hot], self.active[position] = (
                    self.active[position], self.active[n_hot]
                )
                n_hot += 1
        cdef int64_t max_visits = self.visits + count  # at worst, this doubles the work
        while n_hot and self.visits < max_visits:
            hot_gain = self.sweep(n_hot, INFINITY).gain
            if not hot_gain * count > gain * n_hot:
                break
            if hot_gain > SLOW_SWEEP * last_gain:
                self.focus(n_hot, hot_gain)
            last_gain = hot_gain

    cdef Sweep sweep(self, Py_ssize_t count, double max_slack) noexcept nogil:
        """Step once on each of the first `count` active rows; keep those within `max_slack`."""
        cdef Py_ssize_t position, i, c, n_kept = 0, n_moved = 0, k = self.loss.n_outputs
        cdef double gap = 0, gain = 0, moved = 0, step, length
        cdef double* scores = &self.scratch[0, 0]
        cdef double* best = &self.scratch[1, 0]
        cdef double* duals
        cdef RowState state
        shuffle(&self.active[0], count, &self.random_state)
        self.visits += count
        for position in range(count):
            if position % POLL_ROWS == 0 and is_late(self.monitor, 0):
                return Sweep(0, 0, 0, 0)
            if position + 2 * LOOKAHEAD < count:
                prefetch_rows(self.design.matrix, &self.active[position])
                i = self.active[position + LOOKAHEAD]
                prefetch(self.loss.row_terms + i)
                prefetch(self.loss.row_duals + i * k)
                prefetch(&self.squares[i])
            i = self.active[position]
            duals = self.loss.row_duals + i * k
            self.design.score_row(i, &self.weights[0, 0], k, scores)
            state = self.loss.evaluate(self.loss.row_terms[i], scores, duals)
            self.active[n_kept], self.gains[n_kept] = i, 0
            n_kept += not state.slack > max_slack
            if state.slack > 0:
                continue
            gap += state.gap
            self.loss.respond(
                self.loss.row_terms[i], scores, duals, max(self.squares[i], TINY_NORM), best
            )
            length = 0
            for c in range(k):
                step = best[c] - duals[c]
                duals[c], best[c] = best[c], step
                length += step * step * self.squares[i]
            self.gains[n_kept - 1] = length
            gain += length
            moved += length * self.squares[i]
            n_moved += 1
            self.design.add_row(i, best, k, &self.weights[0, 0])
        return Sweep(n_kept, gap, gain, sqrt(moved / max(n_moved, 1)))


def lasso_sweeps(
    Samples hessian, const double[::1] diagonal, double[::1] gradient,
    double[::1] weights, double target, int max_sweeps, Monitor monitor,
):
    """Coordinate descent on a quadratic model plus the L1 norm; return whether it met `target`.

    `gradient` is kept current. The target bounds the sum of the coordinates' violations.
    """
    cdef const Matrix* matrix = &hessian.matrix
    cdef int64_t[::1] order = np.arange(matrix.n_rows, dtype=np.int64)
    cdef uint64_t random_state = 0
    cdef Py_ssize_t position, j
    cdef double best, violation = INFINITY
    cdef int _sweep
    with nogil:
        for _sweep in range(max_sweeps):
            if violation <= target or monitor.poll():
                break
            violation = 0
            shuffle(&order[0], matrix.n_rows, &random_state)
            for position in range(matrix.n_rows):
                j = order[position]
                best = weights[j] * diagonal[j] - gradient[j]
                best = (best - min(max(best, -1.0), 1.0)) / diagonal[j] if diagonal[j] > 0 else 0
                if best != weights[j]:
                    violation += fabs(best - weights[j]) * diagonal[j]
                    add_scaled_row(matrix, get_row(matrix, j), NULL, best - weights[j],
                                   &gradient[0])
                    weights[j] = best
    return violation <= target
