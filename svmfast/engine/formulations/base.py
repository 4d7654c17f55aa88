"""The interface of a formulation."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import isinf
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from svmfast.engine.data.matrices import Floats, Indices
from svmfast.engine.data.targets import WeightedTargets
from svmfast.engine.formulations.problems import GRADIENT, LINEAR, DualProblems, ProblemInputs
from svmfast.engine.prediction.model import KernelModel, ModelKind


class ProblemSolver(Protocol):
    """What a formulation may use to refine or to check a solution."""

    tol: float

    def solve(self, formulation: Formulation, problems: DualProblems) -> None:
        """Solve and refine the problems in place."""

    def resume(self, formulation: Formulation, problems: DualProblems, indices: Indices) -> None:
        """Continue with these solved problems, for instance to a smaller tolerance."""

    def estimate_kernel_diagonal(self) -> float:
        """Return a typical K(x, x)."""

    def describe_oversized_column(self) -> str | None:
        """Return advice on a column that is far too large for the kernel, if there is one."""


@dataclass(frozen=True)
class Formulation(ABC):
    """A loss and its parameters. A subclass must define `model_kind` and `build_output_problem`."""

    C: float = 1.0

    model_kind: ClassVar[ModelKind]
    """How the fitted model predicts, and its type in LIBSVM's files."""
    is_classifier: ClassVar[bool] = False
    is_shift_invariant: ClassVar[bool] = True
    """Whether the coefficients sum to 0, so that a linear kernel's rows may be centred."""
    supports_int16: ClassVar[bool] = False
    """Whether most rows end far from the margin, where quantized kernel values can screen them."""
    hard_margin_failure: ClassVar[str] = "targets do not fit within epsilon"
    """Why C=inf has no solution."""

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, Any]) -> Self:
        """Return the formulation with those of the parameters that it has."""
        names = cls.__match_args__
        return cls(**{name: float(parameters[name]) for name in names if name in parameters})

    def group_rows(self, targets: WeightedTargets) -> list[Indices]:
        """Return the rows of positive cost in groups, or raise ValueError if no fit can exist."""
        costs = targets.compute_costs()
        self.check_costs(costs)
        return [(targets.weights if costs.ndim == 2 else costs).nonzero()[0]]

    def check_costs(self, costs: Floats) -> None:
        largest = float(costs.max()) * (1 if isinf(self.C) else self.C)
        if not largest * costs.size < np.inf:
            raise ValueError("C times the weights overflows float64. Scale them down.")

    def compute_bounds(self, costs: Floats) -> tuple[Floats, Floats]:
        """Return the lower and the upper bound on the coefficient of a row with each cost."""
        upper = np.where(costs > 0, np.inf, 0) if isinf(self.C) else self.C * costs
        return -upper, upper

    def build_problems(self, inputs: ProblemInputs) -> DualProblems:
        """Return a problem for each task."""
        rows = inputs.groups[0]
        problems = []
        for output in inputs.tasks[:, 0].tolist():
            y = inputs.y
            if y is not None:
                y = y[rows, output] if y.ndim == 2 else y[rows]
            costs = inputs.costs[output] if inputs.costs.ndim == 2 else inputs.costs
            problems.append(self.build_output_problem(rows, output, y, costs[rows], inputs.tol))
        return DualProblems.concatenate(problems)

    @abstractmethod
    def build_output_problem(
        self, rows: Indices, output: int, y: Any, costs: Floats, tol: float
    ) -> DualProblems:
        """Return the problem of one output. `y` and `costs` have an entry for each of `rows`."""

    def refine_solution(self, solved: DualProblems, solver: ProblemSolver) -> None:
        """Continue solving, if the solver's stopping test is not enough for this formulation."""
        return

    def validate_solution(
        self, solved: DualProblems, inputs: ProblemInputs, solver: ProblemSolver
    ) -> str | None:
        """Refuse or replace a degenerate solution. Return a warning if it was replaced."""
        return None

    def compute_intercepts(self, solved: DualProblems) -> Floats:
        """Return each problem's intercept, before the division by its scale."""
        return solved.records["bias"] + solved.offsets

    def compute_scales(self, solved: DualProblems) -> Floats:
        """Return what each problem's coefficients and intercept are divided by in the model."""
        return np.ones(len(solved.records))

    def compute_scores(self, solved: DualProblems) -> Floats:
        """Return the score of each variable's row in its own problem, from the gradient."""
        sizes = solved.sizes
        sums = solved.variables[GRADIENT] - solved.variables[LINEAR]
        sums *= (~solved.is_trivial).repeat(sizes)
        intercepts = self.compute_intercepts(solved)
        return (sums + intercepts.repeat(sizes)) / self.compute_scales(solved).repeat(sizes)

    def estimate_score_size(self, y: Any, model: KernelModel) -> float:
        """Return the size of a typical score, against which a KKT gap is large or small."""
        return 1.0

    def convert_warm_start(self, model: KernelModel, scales: Floats, fitted_C: float) -> Floats:
        """Return a start for the support vectors of a model that was fitted with `fitted_C`."""
        ratio = self.C / fitted_C
        return model.dual_coef * (ratio if 0 < ratio < np.inf else 1)

    def is_solved_by(self, solved: DualProblems, other: Formulation) -> bool:
        """Return whether the solution of `other` is this one's too.

        It is if only C is larger, no sum depends on C, and no coefficient has reached its bound.
        """
        if self != replace(other, C=max(self.C, other.C)) or solved.records["total"].any():
            return False
        return not (solved.find_bounded_support().any() or solved.records["status"].any())
