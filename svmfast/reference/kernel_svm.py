"""The kernel SVMs, each written as data for the one dual problem in `smo.py`."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any, Self

import numpy as np

from .inputs import Array, ClassWeight, class_weights, dense, row_weights
from .kernels import KernelModel
from .smo import DualProblem, Solution, fill, solve


def one_sum(linear: Array, signs: Array, bounds: Array) -> DualProblem:
    """Variables lie between 0 and ``signs * bounds`` and sum to zero."""
    lower, upper = np.where(signs < 0, -bounds, 0.0), np.where(signs > 0, bounds, 0.0)
    return DualProblem(linear, lower, upper, np.zeros(len(linear)), [np.full(len(linear), True)])


def two_sums(linear: Array, signs: Array, bounds: Array, total: float) -> DualProblem:
    """The same, but the variables of each sign sum to `total` in size."""
    dual = one_sum(linear, signs, bounds)
    dual.groups = [signs > 0, signs < 0]
    for group in dual.groups:
        dual.start[group] = signs[group] * fill(bounds[group], total)
    return dual


@dataclass(kw_only=True, eq=False)
class KernelSVM(KernelModel):
    """Scores are ``K @ coefficients_.T + intercept_``, one column for each binary problem.

    Attributes
    ----------
    coefficients_ : ndarray of shape (n_problems, n_samples)
        The signed coefficient of every training row.
    intercept_ : ndarray of shape (n_problems,)
    dual_objective_, kkt_gap_, n_iter_ : ndarray of shape (n_problems,)
        The minimised value, the last gap and the number of steps.
    """

    tol: float = 1e-3

    def _fit(self, X: Any, problems: list[tuple[Array, DualProblem]]) -> Self:
        """Solve each dual problem, which comes with the training row of each of its variables."""
        self._remember(X)
        solutions = [self._solve(rows, dual) for rows, dual in problems]
        self.coefficients_ = np.zeros((len(problems), len(self._X)))
        self.intercept_ = np.zeros(len(problems))
        for k, ((rows, _), solution) in enumerate(zip(problems, solutions, strict=True)):
            margin = self._margin(solution)
            np.add.at(self.coefficients_[k], rows, solution.a / margin)
            self.intercept_[k] = np.mean(solution.biases) / margin
        self.dual_objective_ = np.array([solution.objective for solution in solutions])
        self.kkt_gap_ = np.array([solution.gap for solution in solutions])
        self.n_iter_ = np.array([solution.n_steps for solution in solutions])
        return self

    def _solve(self, rows: Array, dual: DualProblem) -> Solution:
        others = self._select(rows)
        return solve(lambda i: self._similarity(self._X[rows[i]], others), dual, self.tol)

    def _margin(self, solution: Solution) -> float:
        return 1.0

    def _scores(self, X: Any) -> Array:
        return self._expand(X, self.coefficients_) + self.intercept_

    def decision_function(self, X: Any) -> Array:
        """Return the score of each row, of shape (n_queries,)."""
        return self._scores(X)[:, 0]


@dataclass(kw_only=True, eq=False)
class Classifier(KernelSVM):
    """One binary problem for each pair of classes, whose first class is the positive one."""

    class_weight: ClassWeight = None

    def _dual(self, signs: Array, weights: Array) -> DualProblem:
        raise NotImplementedError

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to X of shape (n_samples, n_features) and labels y of shape (n_samples,)."""
        self.classes_, labels = np.unique(y, return_inverse=True)
        by_class = class_weights(self.class_weight, self.classes_, np.bincount(labels))
        weights = row_weights(sample_weight, len(labels)) * by_class[labels]
        self._pairs = np.array(list(combinations(range(len(self.classes_)), 2)))
        problems = []
        for pair in self._pairs:
            rows = np.flatnonzero(np.isin(labels, pair))
            signs = np.where(labels[rows] == pair[0], 1.0, -1.0)
            problems.append((rows, self._dual(signs, weights[rows])))
        return self._fit(X, problems)

    def decision_function(self, X: Any) -> Array:
        """Return (n_queries, n_pairs) scores; for two classes, one score for ``classes_[1]``."""
        scores = self._scores(X)
        return -scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> Array:
        """Return the class that wins most pairs, and the lowest of those that tie."""
        winners = np.where(self._scores(X) > 0, self._pairs[:, 0], self._pairs[:, 1])
        return self.classes_[[np.bincount(votes).argmax() for votes in winners]]


@dataclass(kw_only=True, eq=False)
class SVC(Classifier):
    """Classifier that pays `C` for each unit by which a row falls short of the margin.

    Examples
    --------
    >>> SVC(kernel="linear").fit([[0], [2]], ["no", "yes"]).decision_function([[0], [4]])
    array([-1.,  3.])
    """

    C: float = 1.0

    def _dual(self, signs: Array, weights: Array) -> DualProblem:
        return one_sum(-signs, signs, np.where(weights > 0, self.C, 0) * weights)  # C may be inf


@dataclass(kw_only=True, eq=False)
class NuSVC(Classifier):
    """Classifier that lets at most a share `nu` of the rows fall short of the margin."""

    nu: float = 0.5

    def _dual(self, signs: Array, weights: Array) -> DualProblem:
        return two_sums(np.zeros(len(signs)), signs, weights, self.nu * weights.sum() / 2)

    def _margin(self, solution: Solution) -> float:
        """The solver finds the margin too. Dividing by it puts the classes at +1 and -1."""
        positive, negative = solution.biases
        return (negative - positive) / 2


@dataclass(kw_only=True, eq=False)
class Regressor(KernelSVM):
    """Each row has two variables: one pulls the function up, and one pulls it down."""

    C: float = 1.0

    def _dual(self, y: Array, signs: Array, bounds: Array) -> DualProblem:
        raise NotImplementedError

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to X of shape (n_samples, n_features) and targets y of shape (n_samples,)."""
        weights = row_weights(sample_weight, len(y))
        rows = np.tile(np.flatnonzero(weights), 2)
        signs = np.repeat([1.0, -1.0], len(rows) // 2)
        dual = self._dual(dense(y)[rows], signs, self.C * weights[rows])
        return self._fit(X, [(rows, dual)])

    def predict(self, X: Any) -> Array:
        """Return the fitted function at each row, of shape (n_queries,)."""
        return self.decision_function(X)


@dataclass(kw_only=True, eq=False)
class SVR(Regressor):
    """Regressor that pays `C` for each unit of error beyond `epsilon`."""

    epsilon: float = 0.1

    def _dual(self, y: Array, signs: Array, bounds: Array) -> DualProblem:
        return one_sum(self.epsilon * signs - y, signs, bounds)


@dataclass(kw_only=True, eq=False)
class NuSVR(Regressor):
    """Regressor whose tube widens until at most a share `nu` of the rows lies outside."""

    nu: float = 0.5

    def _dual(self, y: Array, signs: Array, bounds: Array) -> DualProblem:
        return two_sums(-y, signs, bounds, self.nu * bounds[signs > 0].sum() / 2)


@dataclass(kw_only=True, eq=False)
class QuantileSVR(Regressor):
    """Regressor whose cost per unit of error is `C` times `quantile` or ``1 - quantile``.

    The first applies to a target above the prediction, and the second to one below it.
    """

    quantile: float = 0.5

    def _dual(self, y: Array, signs: Array, bounds: Array) -> DualProblem:
        return one_sum(-y, signs, bounds * np.where(signs > 0, self.quantile, 1 - self.quantile))


@dataclass(kw_only=True, eq=False)
class OneClassSVM(KernelSVM):
    """Outlier detector that parts all but a share `nu` of the rows from the origin."""

    nu: float = 0.5

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to X of shape (n_samples, n_features)."""
        n = np.shape(X)[0]
        weights = row_weights(sample_weight, n)
        dual = one_sum(np.zeros(n), np.ones(n), weights)
        dual.start = fill(weights, self.nu * weights.sum())
        return self._fit(X, [(np.arange(n), dual)])

    def predict(self, X: Any) -> Array:
        """Return +1 for an inlier and -1 for an outlier."""
        return np.where(self.decision_function(X) >= 0, 1, -1)
