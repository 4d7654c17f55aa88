"""Quantile regression with the pinball loss."""

from dataclasses import dataclass
from math import isinf
from typing import Any, ClassVar

from svmfast.engine.data.matrices import Floats, Indices
from svmfast.engine.formulations.base import Formulation
from svmfast.engine.formulations.problems import LINEAR, LOWER, UPPER, DualProblems
from svmfast.engine.formulations.svr import allocate_regression_problem, compute_target_spread
from svmfast.engine.prediction.model import KernelModel, ModelKind


@dataclass(frozen=True)
class QuantileFormulation(Formulation):
    """A row has one variable, which lies between the two slopes of the pinball loss times C."""

    quantile: float = 0.5

    model_kind: ClassVar[ModelKind] = "SVR"

    def compute_bounds(self, costs: Floats) -> tuple[Floats, Floats]:
        if isinf(self.C):
            raise ValueError("QuantileSVR needs a finite C: with C=inf, quantile has no effect")
        return self.C * (self.quantile - 1) * costs, self.C * self.quantile * costs

    def build_output_problem(
        self, rows: Indices, output: int, y: Any, costs: Floats, tol: float
    ) -> DualProblems:
        problem, centred_y = allocate_regression_problem(rows, output, y, costs, tol, 1)
        problem.variables[LINEAR] = -centred_y
        problem.variables[LOWER], problem.variables[UPPER] = self.compute_bounds(costs)
        return problem

    def estimate_score_size(self, y: Any, model: KernelModel) -> float:
        return compute_target_spread(y.ravel())
