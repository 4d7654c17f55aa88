"""Classification in which `nu` bounds the fraction of margin errors."""

from dataclasses import dataclass, replace
from math import ceil, floor, log10
from typing import Any

import numpy as np
from numpy.typing import NDArray

from svmfast._core.runtime.monitor import Status
from svmfast.engine.data.matrices import Floats
from svmfast.engine.data.targets import WeightedTargets
from svmfast.engine.formulations.base import ProblemSolver
from svmfast.engine.formulations.c_svc import CSvcFormulation
from svmfast.engine.formulations.problems import (
    COEF,
    LINEAR,
    LOWER,
    UPPER,
    DualProblems,
    ProblemInputs,
)
from svmfast.engine.prediction.model import KernelModel

# Each refinement divides tol by at most this factor. Together they pass all digits of float64.
MAX_TOL_REDUCTION = 300
MAX_REFINEMENTS = 8
MAX_GAP_TO_MARGIN_RATIO = 0.1  # with a larger KKT gap, the scaled scores are meaningless
MIN_MARGIN_TO_ROUNDING_RATIO = 1e3  # needed to meet the default tol after scaling
REFERENCE_C = 100  # over the typical cost and kernel value: large, but still quick to solve


@dataclass(frozen=True)
class NuSvcFormulation(CSvcFormulation):
    """The variables of C-SVC without a linear term, and with each class's sum fixed by `nu`.

    The solution is divided by its margin, so that the free support vectors score -1 and 1.
    """

    nu: float = 0.5

    model_kind = "NuSVC"
    supports_int16 = False

    def check_classes(self, class_costs: Floats, targets: WeightedTargets) -> None:
        if np.count_nonzero(class_costs) == 1:
            raise ValueError(
                "Invalid input - all samples with positive weights belong to the same class, "
                "so the specified nu is infeasible"
            )
        super().check_classes(class_costs, targets)
        max_nu = compute_max_nu(class_costs)
        if self.nu > max(max_nu, compute_max_nu(np.bincount(targets.y, targets.weights))):
            raise ValueError(
                "specified nu is infeasible: the largest and the smallest class allow at most "
                f"nu={np.floor(max_nu * 1e6) / 1e6:g}"
            )

    def build_problems(self, inputs: ProblemInputs) -> DualProblems:
        problems, capacities = self.build_pair_problems(inputs)
        records = problems.records
        # Class weights, or a fold, can make nu require more of the lighter class than it has.
        required_sums = self.nu * capacities.sum(axis=0) / 2
        sums = np.minimum(required_sums, capacities.min(axis=0))
        records["total"] = sums
        records["tol"] *= np.where(sums > 0, np.minimum(sums, 1), 1)  # no score exceeds the sum
        group_sizes = list(map(len, inputs.groups))
        records["split"] = np.array(group_sizes)[inputs.tasks[:, 0]]
        problems.variables[LINEAR] = 0
        attainable_fractions = capacities / np.where(required_sums, required_sums, 1)
        problems.deficits = 1 - np.minimum(attainable_fractions, 1)
        return problems

    def refine_solution(self, solved: DualProblems, solver: ProblemSolver) -> None:
        """Tighten the tolerance until the gap meets `tol` after the division by the margin."""
        records = solved.records
        status = records["status"]
        for _ in range(MAX_REFINEMENTS):
            margins = _compute_margins(solved)
            target_tol = solver.tol * margins
            is_pending = (
                (status == Status.OPTIMAL)
                & (records["tol"] > target_tol)
                & (margins > -10 * records["tol"])
            )
            # |w|^2 can only fall, and it is twice the sum times the support vectors' mean margin.
            least_norm = (
                MIN_MARGIN_TO_ROUNDING_RATIO
                * 2
                * records["total"]
                * records["rounding_error_bound"]
            )
            is_lost = (records["squared_norm"] < least_norm) & ~_has_clear_margin(solved)
            status[is_pending & is_lost] = Status.STALLED
            indices = (is_pending & ~is_lost).nonzero()[0]
            if not len(indices):
                break
            next_tol = np.maximum(0.9 * target_tol, records["tol"] / MAX_TOL_REDUCTION)
            records["tol"][indices] = next_tol[indices]
            solver.resume(self, solved, indices)
        meets_tol = records["gap"] + records[
            "rounding_error_bound"
        ] <= solver.tol * _compute_margins(solved)
        status[(status == Status.STALLED) & meets_tol] = Status.OPTIMAL
        status[(status == Status.OPTIMAL) & ~(meets_tol | solved.is_trivial)] = Status.STALLED

    def validate_solution(
        self, solved: DualProblems, inputs: ProblemInputs, solver: ProblemSolver
    ) -> str | None:
        """Refuse a `nu` that leaves no margin, or raise it for the pairs where it leaves none."""
        lacks_margin = solved.records["status"] == Status.STALLED
        if lacks_margin.any():
            lacks_margin &= ~_has_clear_margin(solved)
        if not lacks_margin.any():
            return None
        inputs = inputs._replace(tasks=inputs.tasks[lacks_margin])
        nu = _find_nu_with_margin(inputs, solver)
        advice = f"Use nu={nu:.2g} or more, or SVC."
        if not self.nu < nu <= compute_max_nu(np.bincount(inputs.y, inputs.costs)):
            advice = "A larger nu, or another kernel, may leave one; SVC needs none."
        elif not lacks_margin.all():
            fallback = replace(self, nu=nu)
            replacement = fallback.build_problems(inputs)
            solver.solve(fallback, replacement)
            if not (replacement.records["status"] == Status.STALLED).any():
                replacement.records["status"] = Status.STALLED  # the given nu was not solved
                solved.replace_problems(lacks_margin, replacement)
                return (
                    f"nu={self.nu:g} leaves no margin between some pairs of classes with this "
                    f"kernel, so those were fitted with nu={nu:.2g}. {advice}"
                )
        if cause := solver.describe_oversized_column():
            advice = f"{cause} Otherwise: {advice}"
        raise ValueError(
            f"nu={self.nu:g} leaves no margin between the classes with this kernel, as far as "
            f"float64 can tell, so the model would be noise. {advice}"
        )

    def compute_intercepts(self, solved: DualProblems) -> Floats:
        return _compute_multipliers(solved).sum(axis=0) / 2 + solved.offsets

    def compute_scales(self, solved: DualProblems) -> Floats:
        margins = _compute_margins(solved)  # not yet positive if the fit was stopped early
        error_bounds: Floats = solved.records["rounding_error_bound"]
        fallback_scales = np.fmax(-margins, error_bounds)
        scales = np.where(margins > 0, margins, fallback_scales)
        return np.where(scales > 1e-290, scales, 1)

    def convert_warm_start(self, model: KernelModel, scales: Floats, fitted_C: float) -> Floats:
        class_count = len(model.n_support)
        pair_scales = np.zeros((class_count, class_count))
        pair_scales[np.triu_indices(class_count, 1)] = scales
        is_other_class = ~np.eye(class_count, dtype=bool)
        class_scales = (pair_scales + pair_scales.T)[is_other_class].reshape(class_count, -1)
        return model.dual_coef * class_scales.T.repeat(model.n_support, axis=1)


def compute_max_nu(class_costs: NDArray[Any]) -> float:
    """Return the largest feasible nu for these totals, with an allowance for rounding."""
    present = class_costs[class_costs > 0]
    return float(2 / (1 + present.max() / present.min()) * (1 + 1e-12))


def _compute_multipliers(solved: DualProblems) -> Floats:
    """Return the Lagrange multipliers of each problem's first and second class.

    If a whole class is at its bound, any margin beyond its last row is optimal. The margin is
    then extended in proportion to the class's deficit, which favours the heavier class.
    """
    multipliers = np.array([solved.records["bias"], solved.records["second_bias"]])
    return multipliers + (multipliers - multipliers[::-1]) * solved.deficits


def _compute_margins(solved: DualProblems) -> Floats:
    """Return the absolute score of each problem's free support vectors, before scaling."""
    first, second = _compute_multipliers(solved)
    return np.where(solved.is_trivial, 1, (second - first) / 2)


def _has_clear_margin(solved: DualProblems) -> NDArray[np.bool_]:
    return solved.records["gap"] < MAX_GAP_TO_MARGIN_RATIO * _compute_margins(solved)


def _find_nu_with_margin(inputs: ProblemInputs, solver: ProblemSolver) -> float:
    """Return the largest nu of these pairs' C-SVC solutions, rounded up to two digits."""
    typical_cost = inputs.costs[inputs.costs > 0].mean()
    reference = CSvcFormulation(REFERENCE_C / (solver.estimate_kernel_diagonal() * typical_cost))
    problems = reference.build_problems(inputs)
    solver.solve(reference, problems)
    starts = problems.records["start"]
    ranges = problems.variables[UPPER] - problems.variables[LOWER]
    coef_sums = np.add.reduceat(abs(problems.variables[COEF]), starts)
    nu = (coef_sums / np.add.reduceat(ranges, starts)).max()
    unit = 10.0 ** (floor(log10(nu)) - 1)
    return ceil(nu / unit + 0.1) * unit
