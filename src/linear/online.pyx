"""One pass of averaged stochastic gradient descent on the hinge loss."""

from libc.stdint cimport int64_t

from svmfast._core.data.samples cimport Matrix, Row, Samples, get_row
from svmfast._core.linear.rows cimport (
    LOOKAHEAD, POLL_ROWS, add_with_bias, prefetch, prefetch_rows, score
)
from svmfast._core.runtime.monitor cimport Monitor


def hinge_pass(
    Samples samples, double bias, const int64_t[::1] order, const int64_t[::1] labels,
    const double[::1] weights, int64_t positive, double alpha, double delay, int64_t n_steps,
    double[::1] total, double[::1] dated_total, Monitor monitor,
):
    """Step on the rows in `order`, for class `positive` against the rest.

    After t steps the iterate is total / (alpha * (delay + t)), where `total` sums the signed rows
    that broke their margin. `dated_total` sums them times the number of steps before each, from
    which the average follows. So a step touches only its row's features.
    """
    cdef const Matrix* matrix = &samples.matrix
    cdef Py_ssize_t position, i
    cdef double sign, date
    cdef Row row
    with nogil:
        for position in range(order.shape[0]):
            if position % POLL_ROWS == 0 and monitor.poll():
                break
            if position + 2 * LOOKAHEAD < order.shape[0]:
                prefetch_rows(matrix, &order[position])
                prefetch(&labels[order[position + LOOKAHEAD]])
            i, date = order[position], n_steps + position
            row, sign = get_row(matrix, i), 1 if labels[i] == positive else -1
            if sign * score(matrix, row, bias, &total[0]) < alpha * (delay + date):
                add_with_bias(matrix, row, bias, sign * weights[i], &total[0])
                add_with_bias(matrix, row, bias, sign * weights[i] * date, &dated_total[0])
