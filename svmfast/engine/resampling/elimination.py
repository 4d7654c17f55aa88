"""Recursive feature elimination under a linear kernel, on one Gram matrix that is downdated."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast._core.smo.pairs import add_coefficients
from svmfast.engine.data.matrices import Floats, Indices, to_dense
from svmfast.engine.data.statistics import estimate_column_modes
from svmfast.engine.formulations.problems import COEF
from svmfast.engine.resampling.folds import FoldBatch, FoldModel
from svmfast.engine.resampling.separate_route import transform_rows
from svmfast.engine.resampling.stacked_route import (
    MatrixStack,
    build_fold_problems,
    solve_fold_problems,
)

# The matrix is computed again once its diagonal has fallen by this factor, so that subtracting
# dropped features loses at most three of float64's digits.
MAX_CANCELLATION = 1e3


class FailedStepError(ValueError):
    """A step's fit would warn or raise."""


class EliminationStep(NamedTuple):
    scores: Floats
    """Of the held-out rows, by the model on this step's features."""
    dropped_features: Indices
    """Those that the next step lacks."""


class _FeatureSet:
    """The remaining features, with their Gram matrix. `values` may still hold dropped ones."""

    def __init__(self, X: Any) -> None:
        self.values = sp.csr_array(X.T) if sp.issparse(X) else np.ascontiguousarray(X.T)
        self.features = np.arange(X.shape[1])  # of the rows of `values`
        self.remaining = np.arange(X.shape[1])  # rows of `values`
        self._compute_gram()

    def _compute_gram(self) -> None:
        self.gram = np.ascontiguousarray(to_dense(self.values.T @ self.values))
        self.min_trace = self.gram.trace() / MAX_CANCELLATION

    def drop_least_important(self, coef: Floats, count: int) -> Indices:
        """Drop the features with the least squared weights, the first on a tie, and return them."""
        weights = self.values @ coef.T
        importances = np.vecdot(weights, weights)[self.remaining]
        threshold = np.partition(importances, count - 1)[count - 1]
        candidates = (importances <= threshold).nonzero()[0]
        indices = candidates[importances[candidates].argsort(kind="stable")[:count]]
        rows = self.remaining[indices]
        dropped_features = self.features[rows]
        dropped = self.values[rows]
        self.gram -= to_dense(dropped.T @ dropped)
        self.remaining = np.delete(self.remaining, indices)
        has_cancelled = self.gram.trace() < self.min_trace
        if has_cancelled or 4 * len(self.remaining) < 3 * len(self.features):
            self.values = self.values[self.remaining]
            self.features = self.features[self.remaining]
            self.remaining = np.arange(len(self.remaining))
        if has_cancelled:
            self._compute_gram()
        return dropped_features


def eliminate_features(
    X: Any, model: FoldModel, batch: FoldBatch, feature_counts: Sequence[int], pool: ThreadPool
) -> Iterator[EliminationStep]:
    """Yield a step for each of the descending `feature_counts`, for a batch of one fold."""
    X = transform_rows(X, model, batch, 0).astype(float, copy=False)
    if model.formulation.is_shift_invariant and not sp.issparse(X):
        X = X - estimate_column_modes(X[batch.counts[0] > 0])
    features = _FeatureSet(X)
    problems = build_fold_problems(model, batch.y, batch.costs)
    initial_records = problems.records.copy()
    problem_indices = np.arange(model.problem_count).repeat(problems.sizes)
    for count, next_count in zip(feature_counts, [*feature_counts[1:], 0], strict=True):
        pool.monitor.check()
        problems.records[:] = initial_records  # the coefficients remain, as the start
        problems.has_gradient = False
        stack = MatrixStack(features.gram[None], np.zeros(1, np.intp))
        solution = solve_fold_problems(model, stack, problems, batch, pool, polishes=True)
        if solution.is_failed.any():
            raise FailedStepError(f"The fit to {count} features did not reach tol")
        dropped_features = np.empty(0, np.intp)
        if next_count:
            scales = model.formulation.compute_scales(problems)
            coef = np.zeros((model.problem_count, X.shape[0]))
            add_coefficients(coef, problem_indices, problems.rows, problems.variables[COEF])
            coef /= scales[:, None]
            dropped_features = features.drop_least_important(coef, count - next_count)
        yield EliminationStep(solution.scores, dropped_features)
