"""Averaged stochastic gradient descent on the hinge loss, one plain step after another."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .inputs import Array, dense, row_weights


@dataclass(kw_only=True, eq=False)
class OnlineSVC:
    """Each class against the rest, visiting the rows in the order given.

    It does not shorten the steps on rows that are outliers in length.

    Examples
    --------
    >>> OnlineSVC().partial_fit([[-2], [2]], [0, 1], classes=[0, 1]).predict([[3]])
    array([1])
    """

    alpha: float = 3e-6
    fit_intercept: bool = True

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Step once on each row of X, of shape (n_samples, n_features)."""
        X = np.column_stack([dense(X), np.full(len(y), float(self.fit_intercept))])
        weights = row_weights(sample_weight, len(X))
        X, y, weights = X[weights > 0], np.asarray(y)[weights > 0], weights[weights > 0]
        if not hasattr(self, "classes_"):
            self._begin(X, weights, np.unique(classes))
        for x, label, weight in zip(X, y, weights, strict=True):
            signs = np.where(self._positives == label, 1.0, -1.0)
            is_inside_margin = signs * (self._w @ x) < 1
            gradient = self.alpha * self._w - np.outer(weight * signs * is_inside_margin, x)
            self._time += 1
            self._w -= gradient / (self.alpha * self._time)
            # Later iterates are better, so each counts in proportion to its time.
            self._weighted_sum += self._time * self._w
            self._total_time += self._time
        average = self._weighted_sum / self._total_time
        self.coef_, self.intercept_ = average[:, :-1], average[:, -1]
        return self

    def _begin(self, X: Array, weights: Array, classes: Array) -> None:
        self.classes_ = classes
        self._positives = classes[1:] if len(classes) == 2 else classes
        self._w: Array = np.zeros((len(self._positives), X.shape[1]))
        self._weighted_sum, self._total_time = self._w.copy(), 0.0
        # The clock starts late, so that the first step moves a typical row's score by about 8.
        self._time = (np.mean(weights * (X**2).sum(axis=1)) or 1.0) / (8 * self.alpha)

    def predict(self, X: Any) -> Array:
        """Return the class with the greatest score, of shape (n_queries,)."""
        scores = dense(X) @ self.coef_.T + self.intercept_
        return self.classes_[
            scores.argmax(axis=1) if len(self.coef_) > 1 else (scores[:, 0] > 0) * 1
        ]
