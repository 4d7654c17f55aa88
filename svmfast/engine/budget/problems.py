"""The binary problems of a fit under a budget, and the model that their solutions make."""

from dataclasses import dataclass, field

import numpy as np

from svmfast._core.runtime.monitor import Status
from svmfast._core.smo.pairs import compute_constant_score, list_class_pairs
from svmfast.engine.budget.partition import Problem, RowMetadata
from svmfast.engine.data.matrices import Floats, Indices
from svmfast.engine.data.targets import WeightedTargets
from svmfast.engine.formulations import Formulation, SvrFormulation
from svmfast.engine.linear.problem import loss_cap


@dataclass
class Solution:
    """What is known of one problem."""

    problem: Problem
    baseline_objective: float
    """The objective of the best constant, or nearly. If 0, there is nothing to solve."""
    bias: float = 0.0
    coef: Floats = field(default_factory=lambda: np.empty(0))
    """Of the first rows of the basis that it `owns`; any others have 0."""
    squared_norm: float = 0.0
    smoothing: float = 0.0
    objective: float = np.nan
    gap: float = 1.0
    n_iter: int = 0
    status: int | None = None
    """None until it has been solved on all rows."""

    def __post_init__(self) -> None:
        if not self.baseline_objective:
            self.objective, self.gap, self.status = 0.0, 0.0, Status.OPTIMAL

    def owns(self, y: Indices, ids: Indices) -> Indices:
        """The places among these rows of those that it may use: LIBSVM's layout has no others."""
        first, second = self.problem.task
        if second < 0:
            return np.arange(len(ids))
        return ((y[ids] == first) | (y[ids] == second)).nonzero()[0]

    def lines(self, y: Indices, ids: Indices) -> Indices | int:
        """The lines of the dual coefficients, for rows that it owns."""
        first, second = self.problem.task
        return first if second < 0 else np.where(y[ids] == first, second - 1, first)


def pose(
    formulation: Formulation, labels: WeightedTargets, groups: list[Indices]
) -> list[Solution]:
    """A problem for each pair of classes or each output, with a constant as its solution."""
    C, costs = formulation.C, labels.compute_costs()
    if isinstance(formulation, SvrFormulation):
        targets = labels.y.reshape(len(costs), -1).T
        return [_regression(formulation, i, line, costs) for i, line in enumerate(targets)]
    if len(groups) > 1:
        tasks = list_class_pairs(len(groups))
        totals = np.bincount(labels.y, costs)[tasks]
    else:
        tasks = np.array([(output, -1) for output in range(labels.output_count)])
        totals = np.column_stack([(costs * has).sum(axis=1) for has in (labels.y.T, ~labels.y.T)])
    return [
        Solution(Problem((first, second), C), 2 * C * min(both), compute_constant_score(*both))
        for (first, second), both in zip(tasks.tolist(), totals, strict=True)
    ]


def _regression(formulation: SvrFormulation, output: int, y: Floats, weights: Floats) -> Solution:
    y, weights, epsilon = y[weights > 0], weights[weights > 0], formulation.epsilon
    # An offset in the targets moves only the bias, and would round the scores away.
    offset = float(y.min() / 2 + y.max() / 2 if np.ptp(y) <= 2 * epsilon else np.median(y))
    misses = np.maximum(abs(y - offset) - epsilon, 0)
    problem = Problem((output, -1), formulation.C, epsilon, offset, loss_cap(misses))
    return Solution(problem, formulation.C * float(weights @ misses))


def describe_rows(
    labels: WeightedTargets, groups: list[Indices], folds: Indices, seed: int
) -> RowMetadata:
    """Samples take each class equally, and its rows by their weights."""
    n_rows = len(labels.weights)
    probabilities, filled = np.zeros(n_rows, np.float32), [rows for rows in groups if len(rows)]
    for rows in filled:
        weights = labels.weights[rows]
        probabilities[rows] = np.maximum(weights / (weights.sum() * len(filled)), 1e-30)
    sampling_keys = (1 - np.random.default_rng(seed).random(n_rows, np.float32)) / probabilities
    return RowMetadata(
        np.arange(n_rows, dtype=np.min_scalar_type(-n_rows)),
        labels,
        probabilities,
        sampling_keys,
        folds,
    )
