"""Poses the problems of one linear model, and shares them among the threads."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from svmfast._core.runtime.monitor import Status
from svmfast.engine.data.matrices import Floats, Indices
from svmfast.engine.linear.problem import (
    Data,
    LinearOptions,
    crammer_singer_loss,
    hinge_loss,
    regression_loss,
)
from svmfast.engine.linear.solve import solve
from svmfast.engine.runtime.blas import serial_blas
from svmfast.engine.runtime.resources import require_memory

MIN_THREADED_VALUES = 50_000  # a smaller problem is mostly Python, which threads cannot share
OPERATIONS_PER_VALUE = 300  # in a whole solve: some tens of passes that are bound by memory
WORKING_COPIES = 8  # arrays that a solver holds, of each shape: a line per row, or per feature


@dataclass(frozen=True)
class Task:
    """`n_problems` independent problems of `n_outputs` scores each; `loss(i)` poses one.

    A problem that a stopped fit never began gives every row `default_score`.
    """

    loss: Callable[[int], Any]
    n_problems: int = 1
    n_outputs: int = 1
    default_score: float = 0.0


type ProblemFactory = Callable[[Floats], Task]
"""Gives the task for these costs, each C times a row's weight. A cost of 0 leaves a row out."""


@dataclass
class LinearFitResult:
    """`weights` has a line for each score. The other figures are the worst over the problems."""

    weights: Floats
    duals: Floats | None = None
    gap: float = 0.0
    n_iter: int = 0
    status: int = Status.OPTIMAL


def classification(
    labels: Indices, costs: Floats, class_factors: Floats, is_squared: bool, is_joint: bool
) -> Task:
    """One-vs-rest, or with `is_joint` Crammer and Singer's formulation."""
    n_classes, weighted = len(class_factors), costs * class_factors[labels]
    if n_classes == 2 and is_joint:
        # The two classes' weights are opposite, and their difference solves this problem.
        return Task(lambda _: hinge_loss(2 * weighted, labels == 1, False))
    if n_classes == 2:
        return Task(lambda _: hinge_loss(weighted, labels == 1, is_squared))
    if is_joint:
        return Task(lambda _: crammer_singer_loss(weighted, labels, n_classes), 1, n_classes)

    def against_rest(label: int) -> Any:
        is_own = labels == label
        return hinge_loss(np.where(is_own, weighted, costs), is_own, is_squared)

    return Task(against_rest, n_classes, default_score=-1.0)


def regression(targets: Floats, costs: Floats, epsilon: float, is_squared: bool) -> Task:
    """A problem for each column of `targets`. Errors of up to `epsilon` are free."""
    columns = targets.reshape(len(targets), -1).T
    return Task(lambda i: regression_loss(costs, columns[i], epsilon, is_squared), len(columns))


def train(
    data: Data,
    task: Task,
    settings: LinearOptions,
    start: LinearFitResult | None = None,
    keep_duals: bool = False,
) -> LinearFitResult:
    """Solve every problem. Whatever part of `start` has the right shape is used."""
    pool, monitor = data.pool, settings.monitor
    k, n_scores = task.n_outputs, task.n_problems * task.n_outputs
    n_values = data.n_rows * data.row_length
    operations = task.n_problems * n_values * OPERATIONS_PER_VALUE
    n_threads = pool.n_threads if n_values >= MIN_THREADED_VALUES else 1
    working = WORKING_COPIES * k * min(n_threads, task.n_problems) * (data.n_rows + data.width)
    kept = n_scores * (data.width + keep_duals * data.n_rows)
    require_memory(8 * (working + kept), "This linear model")
    fit = LinearFitResult(np.zeros((n_scores, data.width)))
    if keep_duals:
        fit.duals = np.zeros((n_scores, data.n_rows))
    if start is not None and start.weights.shape != fit.weights.shape:
        start = None
    figures = [(0.0, 0, 0)] * task.n_problems

    def solve_one(index: int) -> None:
        lines = slice(index * k, (index + 1) * k)
        weights = None if start is None else start.weights[lines]
        if monitor.stop_reason:
            fit.weights[lines, -1] = task.default_score / (data.bias or np.inf)
            if weights is not None:
                fit.weights[lines] = weights
            figures[index] = 1.0, 0, monitor.stop_reason
            return
        loss = task.loss(index)
        if start and start.duals is not None and start.duals.shape == (n_scores, data.n_rows):
            loss.adopt(np.ascontiguousarray(start.duals[lines].T))
        record = solve(data, loss, settings, weights)
        fit.weights[lines] = record.weights
        if fit.duals is not None:
            fit.duals[lines] = loss.duals.T
        figures[index] = float(record.relative_gap), record.n_iter, int(record.status)
        monitor.problems_done += 1

    with serial_blas(n_threads):
        pool.map(solve_one, task.n_problems, operations if n_threads > 1 else 0)
    fit.gap, fit.n_iter, fit.status = map(max, zip(*figures, strict=True))
    return fit


def train_path(
    data: Data, pose: ProblemFactory, weights: Floats, Cs: Iterable[float], settings: LinearOptions
) -> Iterator[LinearFitResult]:
    """Yield a fit for each C, started from the one before. Rising values are the quickest.

    For one fold, give the held-out rows a weight of 0, and score them with
    ``data.design.times(fit.weights, rows)``, which raises `loops.DeadlineExceeded` well after
    `max_time`. X is never copied.
    """
    fit = None
    for C in Cs:
        yield (fit := train(data, pose(C * weights), settings, fit, keep_duals=True))
