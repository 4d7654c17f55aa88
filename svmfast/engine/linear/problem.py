"""A linear SVM's data and losses."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from svmfast._core.data.samples import Samples
from svmfast._core.runtime import simd
from svmfast._core.runtime.monitor import Monitor
from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast.engine.data.matrices import Floats, Matrix, all_finite

loops = simd.load("linear.loops")

OVERFLOW = "The objective overflows float64. Scale X and y, or lower C."
LOSS_CAP = 100  # times the typical target: what an error beyond it adds to the loss is no measure


def positive_median(values: Floats, where: Any = True) -> float:
    """The lower median of the positive values, or 1 if there is none."""
    values = values[(values > 0) & where]
    if not len(values):
        return 1.0
    values.partition(middle := (len(values) - 1) // 2)
    return float(values[middle])


class Data:
    """X with a constant last column of value `bias`, which is 0 without an intercept.

    The `pool` shares the work on it.
    """

    def __init__(self, X: Matrix, bias: float, pool: ThreadPool | None = None) -> None:
        self.X, self.bias, self.is_dense = X, bias, isinstance(X, np.ndarray)
        self.n_rows, self.width = X.shape[0], X.shape[1] + 1
        self.rounding = self.n_rows * 2.0**-52  # the most that a sum over the rows can be off
        self.pool = pool or ThreadPool()
        self.design = loops.Design(Samples(X), bias, self.pool)

    @cached_property
    def row_squares(self) -> Floats:
        squares = self.design.row_squares()
        if not all_finite(squares):
            raise ValueError(OVERFLOW)
        return squares

    @cached_property
    def longest_square(self) -> float:
        return float(self.row_squares.max())

    @cached_property
    def row_length(self) -> float:
        """The mean number of stored values in a row."""
        return self.width if self.is_dense else self.X.nnz / self.n_rows + 1


def interval_loss(costs: Floats, low: Floats, high: Floats, is_squared: bool) -> Any:
    """Each row pays its cost times the (squared) distance from its score to [low, high]."""
    terms = np.empty((len(costs), 3))
    terms[:, 0], terms[:, 1], terms[:, 2] = costs, low, high
    return loops.IntervalLoss(terms, 1, is_squared)


def loss_cap(misses: Floats) -> float:
    """`Loss.cap` for an absolute loss, under which a far target pulls no harder than a near one."""
    return LOSS_CAP * positive_median(misses)


def regression_loss(costs: Floats, targets: Floats, epsilon: float, is_squared: bool) -> Any:
    """The `interval_loss` that asks for a score within `epsilon` of the target."""
    loss = interval_loss(costs, targets - epsilon, targets + epsilon, is_squared)
    if not is_squared:
        loss.cap = loss_cap((np.abs(targets) - epsilon) * (costs > 0))
    return loss


_HINGE_TERMS = np.array([[0, -np.inf, -1], [0, 1, np.inf]])


def hinge_loss(costs: Floats, is_positive: NDArray[np.bool_], is_squared: bool) -> Any:
    """The `interval_loss` that asks for a score of at least 1, or of at most -1."""
    terms = _HINGE_TERMS.take(is_positive.view(np.uint8), axis=0)
    terms[:, 0] = costs
    return loops.IntervalLoss(terms, 1, is_squared)


def crammer_singer_loss(costs: Floats, labels: NDArray[Any], n_classes: int) -> Any:
    """Each row asks its own class to outscore every other by 1."""
    return loops.CrammerSingerLoss(np.column_stack([costs, labels, labels]), n_classes, False)


@dataclass(frozen=True)
class LinearOptions:
    """What all problems of one fit share."""

    tol: float
    max_iter: int
    seed: int
    monitor: Monitor
    is_l1: bool = False
