"""Linear SVMs, each written out as a quadratic problem in its primal variables."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .inputs import Array, ClassWeight, class_weights, dense, row_weights
from .interior_point import minimise


@dataclass
class Loss:
    """The sum over terms i of ``costs[i] * max(0, max(offsets[:, i] - normals[:, i] @ w))**power``.

    Every linear SVM's loss has this form, and so has the L1 penalty.
    """

    normals: Array  # (n_pieces, n_terms, n_weights)
    offsets: Array  # (n_pieces, n_terms)
    costs: Array  # (n_terms,)
    power: int = 1

    def __call__(self, w: Array) -> float:
        excess = (self.offsets - self.normals @ w).max(axis=0, initial=0)
        return float(self.costs @ excess**self.power)


@dataclass
class Objective:
    """The sum of ``ridge * w**2 / 2``, plus the losses."""

    ridge: float | Array
    losses: list[Loss]

    def __call__(self, w: Array) -> float:
        return float((self.ridge * w) @ w / 2 + sum(loss(w) for loss in self.losses))

    def argmin(self) -> Array:
        """Give each term a slack variable that must exceed all its pieces, and pay for that."""
        n_weights = self.losses[0].normals.shape[2]
        costs = np.concatenate([loss.costs[loss.costs > 0] for loss in self.losses])
        curvature, cost = np.zeros((2, n_weights + len(costs)))
        curvature[:n_weights] = self.ridge
        G, h, first = [], [], n_weights
        for loss in self.losses:
            terms = np.flatnonzero(loss.costs)
            slacks = np.eye(len(terms), len(cost), first)
            first += len(terms)
            for normals, offsets in zip(loss.normals, loss.offsets, strict=True):
                G.append(slacks + np.pad(normals[terms], ((0, 0), (0, len(costs)))))
                h.append(offsets[terms])
            if loss.power == 2:  # a squared slack gains nothing by going below zero
                curvature += 2 * loss.costs[terms] @ slacks
            else:
                cost += loss.costs[terms] @ slacks
                G.append(slacks)
                h.append(np.zeros(len(terms)))
        return minimise(curvature, cost, np.vstack(G), np.concatenate(h))[:n_weights]


@dataclass(kw_only=True, eq=False)
class LinearSVM:
    """The intercept is the weight of a constant feature, penalised like any other.

    Attributes
    ----------
    coef_, intercept_ : ndarray
        Shaped as in scikit-learn. Without an intercept, `intercept_` holds zeros.
    objective_ : float
        The minimised primal objective, summed over one-vs-rest problems.
    """

    C: float = 1.0
    fit_intercept: bool = True
    intercept_scaling: float = 1.0

    def _objectives(self, X: Array, y: Array, weights: Array) -> list[Objective]:
        raise NotImplementedError

    def _pose(self, X: Any, y: Any, sample_weight: Any) -> list[Objective]:
        X = dense(X)
        if self.fit_intercept:
            X = np.column_stack([X, np.full(len(X), self.intercept_scaling)])
        return self._objectives(X, np.asarray(y), row_weights(sample_weight, len(X)))

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> None:
        d = np.shape(X)[1]
        solutions = [objective.argmin() for objective in self._pose(X, y, sample_weight)]
        w = np.reshape(solutions, (-1, d + self.fit_intercept))
        self.coef_ = w[:, :d]
        self.intercept_ = w[:, d:].sum(axis=1) * self.intercept_scaling
        self.objective_ = self.objective(self.coef_, self.intercept_, X, y, sample_weight)

    def objective(
        self, coef: Any, intercept: Any, X: Any, y: Any, sample_weight: Any = None
    ) -> float:
        """Return the objective of any `coef` and `intercept` on this data. Needs no fit."""
        w = np.atleast_2d(dense(coef))
        if self.fit_intercept:
            w = np.column_stack([w, np.ravel(dense(intercept)) / self.intercept_scaling])
        objectives = self._pose(X, y, sample_weight)
        parts = w.reshape(len(objectives), -1)
        return sum(objective(part) for objective, part in zip(objectives, parts, strict=True))

    def decision_function(self, X: Any) -> Array:
        """Return scores of shape (n_queries, n_classes), or (n_queries,) if there is one a row."""
        scores = dense(X) @ np.atleast_2d(self.coef_).T + self.intercept_
        return scores[:, 0] if scores.shape[1] == 1 else scores


@dataclass(kw_only=True, eq=False)
class LinearSVC(LinearSVM):
    """Linear classifier: one-vs-rest, or all classes at once (Crammer and Singer).

    Examples
    --------
    >>> LinearSVC(loss="hinge").fit([[-2], [2]], [0, 1]).coef_.round(6)
    array([[0.5]])
    """

    penalty: str = "l2"
    loss: str = "squared_hinge"
    multi_class: str = "ovr"
    class_weight: ClassWeight = None

    def _objectives(self, X: Array, y: Array, weights: Array) -> list[Objective]:
        classes, labels = np.unique(y, return_inverse=True)
        by_class = class_weights(self.class_weight, classes, np.bincount(labels, weights))
        plain, weighted = self.C * weights, self.C * weights * by_class[labels]
        if self.multi_class == "crammer_singer":
            return [crammer_singer(X, labels, weighted)]
        if len(classes) == 2:
            return [self._binary(X, labels == 1, weighted)]
        # A class's weight counts only in the problem where it stands against the rest.
        members = [labels == label for label in range(len(classes))]
        return [self._binary(X, own, np.where(own, weighted, plain)) for own in members]

    def _binary(self, X: Array, positive: Array, costs: Array) -> Objective:
        n, d = X.shape
        power = {"hinge": 1, "squared_hinge": 2}[self.loss]
        hinge = Loss(np.where(positive[:, None], X, -X)[None], np.ones((1, n)), costs, power)
        if self.penalty == "l2":
            return Objective(1.0, [hinge])
        l1_norm = Loss(np.array([np.eye(d), -np.eye(d)]), np.zeros((2, d)), np.ones(d))
        return Objective(0.0, [hinge, l1_norm])

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to X of shape (n_samples, n_features) and labels y of shape (n_samples,)."""
        self.classes_ = np.unique(y)
        self._fit(X, y, sample_weight)
        return self

    def predict(self, X: Any) -> Array:
        """Return the class with the greatest score, of shape (n_queries,)."""
        scores = self.decision_function(X)
        return self.classes_[scores.argmax(axis=1) if scores.ndim == 2 else (scores > 0) * 1]


def crammer_singer(X: Array, labels: Array, costs: Array) -> Objective:
    """Ask each row's own class to outscore every other by 1. The weights lie class by class."""
    one_hot = np.eye(labels.max() + 1)
    if len(one_hot) == 2:
        # Two classes are reported as w = w1 - w0, and the optimum has w1 = -w0 = w / 2.
        normals = np.where(labels[:, None] == 1, X, -X)[None]
        return Objective(0.5, [Loss(normals, np.ones((1, len(X))), costs)])
    rivals = [(labels + shift) % len(one_hot) for shift in range(1, len(one_hot))]
    leads = one_hot[labels] - one_hot[np.array(rivals)]
    normals = np.einsum("rik,id->rikd", leads, X).reshape(len(rivals), len(X), -1)
    return Objective(1.0, [Loss(normals, np.ones((len(rivals), len(X))), costs)])


@dataclass(kw_only=True, eq=False)
class LinearSVR(LinearSVM):
    """Linear regressor that pays for the error beyond `epsilon`, or for its square."""

    epsilon: float = 0.0
    loss: str = "epsilon_insensitive"

    def _objectives(self, X: Array, y: Array, weights: Array) -> list[Objective]:
        power = {"epsilon_insensitive": 1, "squared_epsilon_insensitive": 2}[self.loss]
        offsets = np.array([dense(y), -dense(y)]) - self.epsilon
        return [Objective(1.0, [Loss(np.array([X, -X]), offsets, self.C * weights, power)])]

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to X of shape (n_samples, n_features) and targets y of shape (n_samples,)."""
        self._fit(X, y, sample_weight)
        self.coef_ = self.coef_[0]
        return self

    def predict(self, X: Any) -> Array:
        """Return the fitted function at each row, of shape (n_queries,)."""
        return self.decision_function(X)
