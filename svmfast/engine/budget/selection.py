"""Chooses rows for the basis, by what each would take off the objective."""

import numpy as np

from svmfast.engine.budget.objective import RestrictedObjective
from svmfast.engine.budget.partition import Basis, DataPartition
from svmfast.engine.data.matrices import Floats

ROUNDED = 1e-11  # a curvature that falls to this share of itself is lost in rounding
# A row whose squared distance from the basis's span is under this share of its own gains next to
# nothing, unless the costs are huge, and needs coefficients that float32 formats cannot hold.
DEPENDENT = 1e-6


class _Schur:
    """The Schur complement of a matrix, as its pivots are chosen."""

    def __init__(self, matrix: Floats, least: Floats, count: int) -> None:
        self.matrix, self.least, self.diagonal = matrix, least, matrix.diagonal().copy()
        self.factor = np.empty((count, len(matrix)))

    def eliminate(self, step: int, pivot: int) -> Floats:
        """Return the next row of the Cholesky factor."""
        known, row = self.factor[:step], self.factor[step]
        row[:] = (self.matrix[pivot] - known[:, pivot] @ known) / self.diagonal[pivot] ** 0.5
        self.diagonal -= row * row
        self.diagonal[pivot] = -np.inf
        return row


def gains(
    objective: RestrictedObjective,
    weights: Floats,
    candidates: Basis,
    with_basis: Floats,
    with_each_other: Floats,
    count: int,
) -> Floats:
    """The gains of the best `count` candidates, each added after the better ones; otherwise 0.

    They come from the objective's quadratic model, with all weights free to follow. The two
    matrices are the kernel's, with a column for each candidate.
    """
    width, found = len(weights), np.zeros(len(candidates.ids))
    features = np.vstack([objective.inverse_root @ with_basis, found])
    objective.factor()
    sums = objective.total(DataPartition.sum_candidate_columns, candidates)
    border = features + sums[1 : width + 1] / objective.smoothing
    corner = with_each_other + sums[width + 1 :] / objective.smoothing
    following = objective.solve(border)
    gradient = weights @ features - sums[0] - objective.gradient(weights) @ following
    hessian = _Schur(corner - border.T @ following, ROUNDED * abs(corner.diagonal()), count)
    sizes = abs(with_each_other.diagonal())
    least = np.minimum(DEPENDENT * sizes, np.maximum(1 / objective.cost, ROUNDED * sizes))
    kernel = _Schur(with_each_other - features.T @ features, least, count)
    for step in range(count):
        is_new = (hessian.diagonal > hessian.least) & (kernel.diagonal > kernel.least)
        promise = np.where(is_new, gradient**2 / (2 * hessian.diagonal), 0)
        best = int(promise.argmax())
        if not promise[best] > 0:
            break
        found[best], row = promise[best], hessian.eliminate(step, best)
        gradient -= row * (gradient[best] / row[best])
        kernel.eliminate(step, best)
    return found
