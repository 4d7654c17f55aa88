"""Averaged stochastic gradient descent on the hinge loss, one class against the rest.

Step t has the length 1 / (alpha * (delay + t)). The model is the mean of all iterates, the t-th
weighted by delay + t, so that the early and poor ones fade.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from svmfast._core.data.samples import Samples
from svmfast._core.linear.online import hinge_pass
from svmfast.engine.data.matrices import Floats, Indices, all_finite
from svmfast.engine.linear.problem import OVERFLOW, Data, positive_median
from svmfast.engine.runtime.resources import create_thread_pool, require_memory

# How far the first step moves a typical row's score. Averaging absorbs the overshoot, and rare
# features need it: on text, 1 was two points of accuracy behind, and 16 no better.
FIRST_STEP = 8.0
# A row with over this many times the typical squared norm steps no further than one at the limit.
OUTLIER = 1e3
OPERATIONS_PER_VALUE = 20  # a pass in random order is bound by memory


@dataclass(frozen=True)
class Stream:
    """All that is remembered of past rows. `sums` is (2, n_problems, width): see `hinge_pass`."""

    sums: Floats
    first_step: float
    n_steps: int = 0

    @classmethod
    def begin(cls, data: Data, weights: Floats, n_classes: int) -> Stream:
        """Size the steps by these first rows."""
        shape = 2, 1 if n_classes == 2 else n_classes, data.width
        require_memory(8 * 3 * np.prod(shape, dtype=float), "This linear model")
        squares, is_used = data.row_squares, weights > 0
        is_typical = is_used & (squares <= OUTLIER * positive_median(squares, is_used))
        typical = float(np.mean(weights * squares, where=is_typical)) or 1.0
        return cls(np.zeros(shape), FIRST_STEP / typical)


def learn(
    stream: Stream,
    data: Data,
    labels: Indices,
    weights: Floats,
    orders: Iterable[Indices],
    alpha: float,
    n_threads: int,
) -> tuple[Stream, Floats]:
    """Step on the rows of each order in turn; return the new stream and the averaged weights."""
    if stream.sums.shape[2] != data.width:
        raise ValueError("X does not have the features that this stream began with")
    samples, delay = Samples(data.X), 1 / (alpha * stream.first_step)
    sums, n_steps = stream.sums.copy(), stream.n_steps
    # Averaging would take for ever to undo one step along a row that holds a huge value.
    limit = OUTLIER * FIRST_STEP / stream.first_step / min(positive_median(weights), 1)
    if data.longest_square > limit:
        weights = weights * np.sqrt(limit / np.maximum(data.row_squares, limit))
    n_problems = sums.shape[1]
    operations = OPERATIONS_PER_VALUE * n_problems * data.n_rows * data.row_length

    def learn_class(line: int) -> None:
        rows, positive = (samples, data.bias, order, labels, weights), line + (n_problems == 1)
        total, dated_total = sums[:, line]
        hinge_pass(*rows, positive, alpha, delay, n_steps, total, dated_total, pool.monitor)

    with create_thread_pool(n_threads) as pool:
        for order in orders:
            pool.map(learn_class, n_problems, operations)
            n_steps += len(order)
    average = sums[1] / -n_steps
    average += sums[0]
    average /= alpha * (delay + (n_steps + 1) / 2)
    if not all_finite(average):
        raise ValueError(OVERFLOW)
    return Stream(sums, stream.first_step, n_steps), average
