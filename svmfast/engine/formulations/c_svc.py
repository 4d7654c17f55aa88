"""Classification with the hinge loss: a problem for each pair of classes, or for each label."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from svmfast._core.smo.pairs import compute_constant_score, group_by_class, lay_out_pairs
from svmfast.engine.data.matrices import Floats, Indices
from svmfast.engine.data.targets import WeightedTargets
from svmfast.engine.formulations.base import Formulation
from svmfast.engine.formulations.problems import LINEAR, LOWER, UPPER, DualProblems, ProblemInputs
from svmfast.engine.prediction.model import ModelKind
from svmfast.engine.runtime.resources import require_memory

MAX_CLASS_COUNT = 20_000  # 200 million pairs


@dataclass(frozen=True)
class CSvcFormulation(Formulation):
    """A row of the positive class has a variable in [0, C w], and any other in [-C w, 0]."""

    model_kind: ClassVar[ModelKind] = "SVC"
    is_classifier = True
    supports_int16 = True
    hard_margin_failure = "classes are not separable"

    def group_rows(self, targets: WeightedTargets) -> list[Indices]:
        y = targets.y
        if y.ndim == 2:
            return super().group_rows(targets)
        costs = targets.compute_costs()
        self.check_costs(costs)
        class_costs: Any = np.bincount(y, costs)
        class_count = len(class_costs)
        if class_count > MAX_CLASS_COUNT:
            raise ValueError(
                f"y has {class_count:,} classes, and the limit is {MAX_CLASS_COUNT:,}, since a "
                "model is trained for every pair of them. If y is a quantity, use a regressor."
            )
        model_bytes = (16.0 * len(y) + 150.0 * class_count) * class_count
        require_memory(model_bytes, f"Training {class_count:,} classes")
        self.check_classes(class_costs, targets)
        return group_by_class(np.asarray(y, np.intp), costs, class_count)

    def check_classes(self, class_costs: Floats, targets: WeightedTargets) -> None:
        """Raise ValueError unless at least two classes have a positive total cost."""
        present_count = np.count_nonzero(class_costs)
        if present_count == 0:
            raise ValueError("Invalid input - all samples have zero or negative weights.")
        if present_count == 1:
            raise ValueError(
                "Invalid input - all samples with positive weights belong to the same class"
            )

    def build_problems(self, inputs: ProblemInputs) -> DualProblems:
        if len(inputs.groups) == 1:
            return super().build_problems(inputs)
        return self.build_pair_problems(inputs)[0]

    def build_pair_problems(self, inputs: ProblemInputs) -> tuple[DualProblems, Floats]:
        """Return the pairs' problems, and the sums of their first and second classes' bounds."""
        upper = self.compute_bounds(inputs.costs)[1]
        records, variables, rows, coef_rows, table = lay_out_pairs(
            inputs.groups, inputs.tasks, upper, inputs.tol
        )
        offsets = table[2]
        problems = DualProblems(records, variables, rows, coef_rows, offsets, offsets.astype(bool))
        return problems, table[:2]

    def build_output_problem(
        self, rows: Indices, output: int, y: Any, costs: Floats, tol: float
    ) -> DualProblems:
        problem = DualProblems.allocate(rows, output, tol)
        variables = problem.variables
        lower, upper = self.compute_bounds(costs)
        variables[LINEAR] = np.where(y, -1, 1)
        variables[UPPER, y] = upper[y]
        variables[LOWER, ~y] = lower[~y]
        problem.offsets[0] = compute_constant_score(variables[UPPER].max(), -variables[LOWER].min())
        problem.is_trivial[0] = problem.offsets[0] != 0
        return problem
