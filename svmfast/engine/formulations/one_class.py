"""Outlier detection: the rows are separated from the origin of the feature space."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from svmfast.engine.data.matrices import Floats, Indices
from svmfast.engine.formulations.base import Formulation
from svmfast.engine.formulations.problems import UPPER, DualProblems
from svmfast.engine.prediction.model import KernelModel


@dataclass(frozen=True)
class OneClassFormulation(Formulation):
    """A row has a variable in [0, w], and their sum is `nu` times the total weight."""

    nu: float = 0.5

    model_kind = "OneClassSVM"
    is_shift_invariant = False

    def compute_bounds(self, costs: Floats) -> tuple[Floats, Floats]:
        return np.zeros_like(costs), costs

    def build_output_problem(
        self, rows: Indices, output: int, y: Any, costs: Floats, tol: float
    ) -> DualProblems:
        total = self.nu * costs.sum()
        problem = DualProblems.allocate(rows, output, tol * min(1.0, total))  # no score is larger
        problem.variables[UPPER] = costs
        problem.records["total"] = total
        return problem

    def compute_intercepts(self, solved: DualProblems) -> Floats:
        """Make every row below its bound score above 0. At most a fraction `nu` is at its bound."""
        records = solved.records
        if not np.isfinite(records["safe_bias"][0]):
            return super().compute_intercepts(solved)
        return (
            records["safe_bias"]
            + 1e-11 * abs(records["bias"])
            + 4 * records["rounding_error_bound"]
        )

    def estimate_score_size(self, y: Any, model: KernelModel) -> float:
        return abs(float(model.intercept[0]))
