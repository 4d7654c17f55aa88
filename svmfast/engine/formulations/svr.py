"""Regression with the epsilon-insensitive loss."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from svmfast.engine.data.matrices import Floats, Indices
from svmfast.engine.formulations.base import Formulation
from svmfast.engine.formulations.problems import LINEAR, LOWER, UPPER, DualProblems
from svmfast.engine.prediction.model import KernelModel, ModelKind

TARGET_ROUNDING = 1e-14  # a smaller relative difference between two targets is rounding error


@dataclass(frozen=True)
class SvrFormulation(Formulation):
    """A row has two variables: the positive and the negative part of its coefficient."""

    epsilon: float = 0.0

    model_kind: ClassVar[ModelKind] = "SVR"

    def build_output_problem(
        self, rows: Indices, output: int, y: Any, costs: Floats, tol: float
    ) -> DualProblems:
        problem, centred_y = allocate_regression_problem(rows, output, y, costs, tol, 2)
        variables = problem.variables
        row_count = len(rows)
        variables[LINEAR, :row_count] = self.epsilon - centred_y
        variables[LINEAR, row_count:] = -self.epsilon - centred_y
        variables[LOWER, row_count:], variables[UPPER, :row_count] = self.compute_bounds(costs)
        return problem

    def estimate_score_size(self, y: Any, model: KernelModel) -> float:
        return compute_target_spread(y.ravel())


def allocate_regression_problem(
    rows: Indices, output: int, y: Floats, costs: Floats, tol: float, variables_per_sample: int
) -> tuple[DualProblems, Floats]:
    """Return a problem whose tolerance follows small targets, and the targets less its offset."""
    tol *= min(1.0, compute_target_spread(y[costs > 0]))
    problem = DualProblems.allocate(rows, output, tol, variables_per_sample)
    # An offset in the targets moves only the intercept, and would round the gradient away.
    problem.offsets[0] = median = np.partition(y, len(y) // 2)[len(y) // 2]
    return problem, y - median


def compute_target_spread(y: Floats) -> float:
    """Return the standard deviation of the targets, or 1 if they are constant."""
    if not len(y):
        return 1.0
    deviations = y - y.sum() / len(y)
    largest = float(abs(deviations).max())
    if not TARGET_ROUNDING * abs(y[0]) < largest < np.inf:
        return 1.0
    deviations /= largest  # the squares could overflow or underflow
    return largest * float((deviations * deviations).sum() / len(y)) ** 0.5
