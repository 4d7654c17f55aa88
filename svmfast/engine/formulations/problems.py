"""The one dual problem that every formulation builds and the solver solves.

Minimise ``a'Ka/2 + linear'a`` over ``lower <= a <= upper``, with the sum of each group of variables
fixed. The coefficients are signed, so labels never enter K, and a score is ``K a + intercept``.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from svmfast._core.smo.problem import PROBLEM, Field
from svmfast.engine.data.matrices import Floats, Indices

LINEAR, LOWER, UPPER, COEF, GRADIENT, ERROR, KNOWN = map(int, Field)
FIELD_COUNT = len(Field)
# A warm start is scaled with C if this fraction of its support vectors is at a bound. Always
# scaling, or never, took up to a third longer.
MIN_BOUNDED_FRACTION = 0.75


class ProblemInputs(NamedTuple):
    """What a formulation builds a batch of problems from."""

    groups: list[Indices]
    """The rows of each class, or one group of all rows."""
    tasks: Indices
    """A row for each problem: a pair of classes, or (output, -1) if there is one group."""
    y: Any
    costs: Floats
    """Sample weights times class weights. A row of cost 0 keeps a variable, which is fixed at 0."""
    tol: float


@dataclass
class DualProblems:
    """A batch of independent problems, whose variables are concatenated."""

    records: NDArray[Any]
    """A `PROBLEM` record for each: the range of its variables and, once solved, its results."""
    variables: Floats
    """A row for each `Field`."""
    rows: Indices
    """Each variable's training row."""
    coef_rows: Indices
    """Each variable's row in the model's matrix of dual coefficients."""
    offsets: Floats
    """Added to each intercept: the targets' median, or the score of a trivial problem."""
    is_trivial: NDArray[np.bool_]
    """Whether one of a problem's classes has no weight, so that its score is constant."""
    variables_per_sample: int = 1
    has_gradient: bool = False
    """Whether the rows GRADIENT, ERROR and KNOWN of `variables` are valid."""
    deficits: Floats | None = None
    """The fraction of each of a problem's two sums that its bounds cannot hold, as a column."""

    @classmethod
    def allocate(
        cls, rows: Indices, output: int, tol: float, variables_per_sample: int = 1
    ) -> DualProblems:
        """Return one problem over these rows, with all its variables and sums at 0."""
        size = variables_per_sample * len(rows)
        records = np.zeros(1, PROBLEM)
        records["second"] = -1
        records["size"] = size
        records["tol"] = tol
        return cls(
            records,
            np.zeros((FIELD_COUNT, size)),
            np.concatenate([rows] * variables_per_sample),
            np.full(size, output, np.intp),
            np.zeros(1),
            np.zeros(1, bool),
            variables_per_sample,
        )

    @classmethod
    def concatenate(cls, batches: list[DualProblems]) -> DualProblems:
        """Return one batch with the problems of all, which must be over the same groups."""
        if len(batches) == 1:
            return batches[0]
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(batch, name) for batch in batches], axis=-1)
            for name, value in vars(batches[0]).items()
            if isinstance(value, np.ndarray)
        }
        sizes = arrays["records"]["size"]
        arrays["records"]["start"] = sizes.cumsum() - sizes
        return replace(batches[0], **arrays)

    @property
    def sizes(self) -> Indices:
        return self.records["size"]

    def replace_problems(self, mask: NDArray[np.bool_], other: DualProblems) -> None:
        """Overwrite the problems in `mask` with `other`, which is over the same rows."""
        other.records["start"] = self.records["start"][mask]
        self.variables[:, mask.repeat(self.sizes)] = other.variables
        self.records[mask] = other.records
        if self.deficits is not None:
            self.deficits[:, mask] = other.deficits

    def find_bounded_support(self) -> NDArray[np.bool_]:
        """Return whether each coefficient is at a nonzero bound."""
        lower, upper, coef = self.variables[LOWER : COEF + 1]
        return (coef != 0) & ((coef <= lower) | (coef >= upper))

    def start_from_coefficients(self, dual_coef: Floats) -> None:
        """Start at a model's dual coefficients, which have a column for every training row."""
        # Clipping also splits a regression coefficient between its two variables.
        coef = dual_coef[self.coef_rows, self.rows]
        self.variables[COEF] = coef.clip(self.variables[LOWER], self.variables[UPPER])
        self.has_gradient = False

    def start_from_solution(self, solved: DualProblems, bound_ratio: float = 1.0) -> None:
        """Start at the solution and the gradient of the same problems under other bounds.

        This batch may repeat the problems of `solved` any number of times.
        `bound_ratio` is the new C over the old one. Bounded coefficients follow C and free ones do
        not, so only a problem whose support vectors are mostly bounded is scaled.
        """
        old = solved.variables
        new = self.variables.reshape(FIELD_COUNT, -1, max(1, old.shape[1]))
        factor: Any = bound_ratio
        if bound_ratio > 1:
            excess = solved.find_bounded_support() - MIN_BOUNDED_FRACTION * (old[COEF] != 0)
            is_scaled = np.add.reduceat(np.append(excess, 0), solved.records["start"]) > 0
            factor = np.where(is_scaled, bound_ratio, 1).repeat(solved.sizes)
        new[COEF] = new[KNOWN] = factor * old[KNOWN]
        new[GRADIENT] = new[LINEAR] + factor * (old[GRADIENT] - old[LINEAR])
        new[ERROR] = factor * old[ERROR]
        self.has_gradient = True
