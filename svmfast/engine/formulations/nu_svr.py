"""Regression in which `nu` bounds the fraction of rows outside the tube."""

from dataclasses import dataclass
from math import isfinite
from typing import Any

from svmfast.engine.data.matrices import Floats, Indices
from svmfast.engine.formulations.problems import UPPER, DualProblems
from svmfast.engine.formulations.svr import SvrFormulation


@dataclass(frozen=True)
class NuSvrFormulation(SvrFormulation):
    """The variables of SVR, with the sum of each sign's fixed by `nu`. `epsilon` has no effect."""

    nu: float = 0.5

    model_kind = "NuSVR"

    def build_output_problem(
        self, rows: Indices, output: int, y: Any, costs: Floats, tol: float
    ) -> DualProblems:
        problem = SvrFormulation(self.C).build_output_problem(rows, output, y, costs, tol)
        total = self.nu * problem.variables[UPPER, : len(rows)].sum() / 2
        if not isfinite(total):
            raise ValueError("NuSVR needs a finite C, since C sets its coefficients' sum")
        problem.records["split"] = len(rows)
        problem.records["total"] = total
        return problem

    def compute_intercepts(self, solved: DualProblems) -> Floats:
        return (solved.records["bias"] + solved.records["second_bias"]) / 2 + solved.offsets
