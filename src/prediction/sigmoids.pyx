"""Platt's sigmoid for each pair of classes, by Newton's method, with leave-one-out log odds."""

from libc.math cimport exp, log, sqrt

from svmfast._core.data.samples cimport Index
from svmfast._core.runtime.thread_pool cimport ThreadPool

import numpy as np

cdef int MAX_NEWTON_STEPS = 100  # 4 to 8 are usual
cdef double FINAL_DECREMENT = 1e-3  # nats; the step from here squares the remaining error
cdef double RIDGE = 1e-9  # keeps the Hessian regular if the scores are constant or separable
cdef double MIN_SLOPE = 1e-3  # for standardised scores; noise must not invert a sigmoid
cdef double MIN_RELATIVE_DEVIATION = 1e-12  # a smaller spread of the scores is rounding error
cdef double MAX_LEVERAGE = 0.95  # a row that alone determines the sigmoid has a leverage of 1
cdef double MAX_LOG_ODDS = 16  # predicted pairwise probabilities are clipped at 1e-7
cdef double OPERATIONS_PER_SCORE = 5000

# The rows of one class in a pair. A margin is the score, signed in favour of the row's class.
cdef struct ClassRows:
    const double* margins
    const double* weights
    double* held_out_log_odds
    Py_ssize_t size
    double total_weight
    double smoothing  # the fraction of each row that is counted for the other class

cdef struct Pair:
    ClassRows classes[2]
    double mean  # with `inverse_deviation`, standardises the scores
    double inverse_deviation

# The first class has the log odds `slope * standardised score + offset`.
cdef struct Iterate:
    double slope
    double offset
    double loss
    double gradient[2]
    double hessian[3]  # slope-slope, slope-offset, offset-offset

cdef struct FitSigmoidsArgs:
    const double* margins
    const double* weights
    const Index* class_starts
    const double* class_weights
    Py_ssize_t class_count
    double* slopes
    double* offsets
    double* held_out_log_odds


cdef inline double standardize_margin(const Pair* pair, int side, Py_ssize_t i) noexcept nogil:
    return (pair.classes[side].margins[i] - (1 - 2 * side) * pair.mean) * pair.inverse_deviation


cdef void evaluate_loss(const Pair* pair, Iterate* iterate) noexcept nogil:
    """Set the loss, gradient and Hessian at the iterate's slope and offset."""
    cdef const ClassRows* rows
    cdef double sign, margin, log_odds, inverse_probability, probability, residual, curvature
    cdef Py_ssize_t i
    cdef int side
    iterate.loss = 0
    iterate.gradient = [0, 0]
    iterate.hessian = [RIDGE, 0, RIDGE]
    for side in range(2):
        rows = &pair.classes[side]
        sign = 1 - 2 * side
        for i in range(rows.size):
            margin = standardize_margin(pair, side, i)
            log_odds = min(max(iterate.slope * margin + sign * iterate.offset, -500.0), 500.0)
            inverse_probability = 1 + exp(-log_odds)
            probability = 1 / inverse_probability
            residual = rows.weights[i] * (probability + rows.smoothing - 1)
            curvature = rows.weights[i] * probability * (1 - probability)
            iterate.loss += rows.weights[i] * (log(inverse_probability) + rows.smoothing * log_odds)
            iterate.gradient[0] += residual * margin
            iterate.gradient[1] += residual * sign
            iterate.hessian[0] += curvature * margin * margin
            iterate.hessian[1] += curvature * margin * sign
            iterate.hessian[2] += curvature


cdef inline double compute_determinant(const double* hessian) noexcept nogil:
    return hessian[0] * hessian[2] - hessian[1] * hessian[1]


cdef Iterate minimize_loss(const Pair* pair, double initial_offset) noexcept nogil:
    """Return the minimiser, with the Hessian of the preceding iterate."""
    cdef Iterate current, trial
    cdef double determinant, slope_step, offset_step, decrement, step_length
    trial.slope = 0
    trial.offset = initial_offset
    evaluate_loss(pair, &trial)
    for _ in range(MAX_NEWTON_STEPS):
        current = trial
        determinant = compute_determinant(current.hessian)
        slope_step = (current.hessian[1] * current.gradient[1]
                      - current.hessian[2] * current.gradient[0]) / determinant
        offset_step = (current.hessian[1] * current.gradient[0]
                       - current.hessian[0] * current.gradient[1]) / determinant
        decrement = -(current.gradient[0] * slope_step + current.gradient[1] * offset_step)
        if not decrement > 0:
            break
        step_length = 1
        while True:
            trial.slope = current.slope + step_length * slope_step
            trial.offset = current.offset + step_length * offset_step
            if decrement <= FINAL_DECREMENT:
                return trial
            evaluate_loss(pair, &trial)
            if trial.loss <= current.loss - 1e-4 * step_length * decrement:
                break
            step_length /= 2
            if step_length < 1e-10:
                return current
    return trial


cdef void write_held_out_log_odds(const Pair* pair, const Iterate* fit) noexcept nogil:
    """Write each row's log odds under the sigmoid without that row, by one Newton step."""
    cdef const ClassRows* rows
    cdef const double* hessian = &fit.hessian[0]
    cdef double sign, margin, log_odds, probability, influence, leverage
    cdef double determinant = max(compute_determinant(hessian), RIDGE * RIDGE)
    cdef Py_ssize_t i
    cdef int side
    for side in range(2):
        rows = &pair.classes[side]
        sign = 1 - 2 * side
        for i in range(rows.size):
            margin = standardize_margin(pair, side, i)
            log_odds = fit.slope * margin + sign * fit.offset
            if fit.slope > 0:
                probability = 1 / (1 + exp(min(-log_odds, 500.0)))
                influence = rows.weights[i] / determinant * (
                    hessian[2] * margin * margin - 2 * hessian[1] * margin * sign + hessian[0])
                leverage = min(influence * probability * (1 - probability), MAX_LEVERAGE)
                log_odds += influence * (probability + rows.smoothing - 1) / (1 - leverage)
            rows.held_out_log_odds[i] = min(max(log_odds, -MAX_LOG_ODDS), MAX_LOG_ODDS)


cdef double measure_scores(Pair* pair) noexcept nogil:
    """Set the pair's standardisation, and return the root mean square of its scores."""
    cdef double total = 0, squares = 0, deviation, size
    cdef double row_count = pair.classes[0].size + pair.classes[1].size
    cdef Py_ssize_t i
    cdef int side
    for side in range(2):
        for i in range(pair.classes[side].size):
            total += (1 - 2 * side) * pair.classes[side].margins[i]
    pair.mean = total / row_count
    pair.inverse_deviation = 1
    for side in range(2):
        for i in range(pair.classes[side].size):
            deviation = standardize_margin(pair, side, i)
            squares += deviation * deviation
    deviation = sqrt(squares / row_count)
    size = sqrt(squares / row_count + pair.mean * pair.mean)
    pair.inverse_deviation = 1 / deviation if deviation > MIN_RELATIVE_DEVIATION * size else 0
    return size if size > 0 else 1


cdef void fit_pair(Pair* pair, double* slope, double* offset) noexcept nogil:
    """Fit the pair's sigmoid, and write its slope and offset for the raw scores."""
    cdef ClassRows* first = &pair.classes[0]
    cdef ClassRows* second = &pair.classes[1]
    # Platt's targets add one row of each class. It has the mean weight of the lighter class, so
    # that heavy rows count as repeated rows, and the scale of the weights does not matter.
    cdef double unit = min(first.total_weight / first.size, second.total_weight / second.size)
    cdef double prior_log_odds = log((first.total_weight + unit) / (second.total_weight + unit))
    cdef double score_size = measure_scores(pair)
    first.smoothing = unit / (first.total_weight + 2 * unit)
    second.smoothing = unit / (second.total_weight + 2 * unit)
    cdef Iterate fit = minimize_loss(pair, prior_log_odds)
    if fit.slope >= MIN_SLOPE:
        slope[0] = fit.slope * pair.inverse_deviation
        offset[0] = fit.offset - slope[0] * pair.mean
    else:
        fit.slope = 0
        fit.offset = offset[0] = prior_log_odds
        slope[0] = MIN_SLOPE / score_size
    write_held_out_log_odds(pair, &fit)


cdef ClassRows get_class_rows(const FitSigmoidsArgs* args, Py_ssize_t label,
                              Py_ssize_t score_row) noexcept nogil:
    cdef Py_ssize_t start = args.class_starts[label]
    cdef Py_ssize_t index = score_row * args.class_starts[args.class_count] + start
    return ClassRows(args.margins + index, args.weights + start, args.held_out_log_odds + index,
                     args.class_starts[label + 1] - start, args.class_weights[label], 0)


cdef int fit_pairs_of_class(void* raw_args, Py_ssize_t first, int _thread) except -1 nogil:
    cdef const FitSigmoidsArgs* args = <FitSigmoidsArgs*> raw_args
    cdef Py_ssize_t second, index = first * (2 * args.class_count - first - 1) // 2
    cdef Pair pair
    for second in range(first + 1, args.class_count):
        pair.classes[0] = get_class_rows(args, first, second - 1)
        pair.classes[1] = get_class_rows(args, second, first)
        if pair.classes[0].size and pair.classes[1].size:
            fit_pair(&pair, &args.slopes[index], &args.offsets[index])
        index += 1
    return 0


def fit_sigmoids(const double[:, ::1] margins, const double[::1] weights, counts, ThreadPool pool):
    """Return each pair's slope and offset, and each margin's leave-one-out log odds.

    `margins` has the layout of the dual coefficients. Its columns are grouped by class, with
    `counts` in each, and their `weights` are positive. A pair with an empty class gets zeros.
    """
    cdef Py_ssize_t class_count = len(counts), pair_count = class_count * (class_count - 1) // 2
    cdef const Index[::1] class_starts = np.concatenate([[0], np.cumsum(counts)]).astype(np.intp)
    cdef const double[::1] class_weights = np.bincount(
        np.arange(class_count).repeat(counts), weights, class_count)
    result = np.zeros(pair_count), np.zeros(pair_count), np.zeros_like(margins)
    cdef double[::1] slopes = result[0], offsets = result[1]
    cdef double[:, ::1] held_out_log_odds = result[2]
    cdef FitSigmoidsArgs args = FitSigmoidsArgs(
        &margins[0, 0], &weights[0], &class_starts[0], &class_weights[0], class_count, &slopes[0],
        &offsets[0], &held_out_log_odds[0, 0])
    with nogil:
        pool.run_loop(fit_pairs_of_class, &args, class_count - 1,
                      OPERATIONS_PER_SCORE * margins.shape[0] * margins.shape[1], True)
    pool.monitor.check()
    return result
