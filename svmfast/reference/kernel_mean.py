"""The nearest class mean in a kernel's feature space."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .inputs import Array, row_weights
from .kernels import KernelModel


@dataclass(kw_only=True, eq=False)
class KernelMeanClassifier(KernelModel):
    """Assign a point x to the class whose weighted mean m is nearest.

    Since ``|x - m|^2 = |x|^2 - 2 (x.m - |m|^2 / 2)``, that is the class with the greatest
    ``x.m - |m|^2 / 2``, and ``x.m`` is the mean of the kernel between x and the class's rows.

    Examples
    --------
    >>> KernelMeanClassifier(kernel="linear").fit([[0], [2], [5]], [0, 0, 1]).predict([[2], [4]])
    array([0, 1])
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to X of shape (n_samples, n_features) and labels y of shape (n_samples,)."""
        self._remember(X)
        self.classes_ = np.unique(y)
        weights = (self.classes_[:, None] == np.asarray(y)) * row_weights(sample_weight, len(y))
        self.coefficients_ = weights / weights.sum(axis=1, keepdims=True)
        similarities = self._expand(self._X, self.coefficients_)
        self.intercept_ = -(self.coefficients_ * similarities.T).sum(axis=1) / 2
        return self

    def _scores(self, X: Any) -> Array:
        return self._expand(X, self.coefficients_) + self.intercept_

    def decision_function(self, X: Any) -> Array:
        """Return (n_queries, n_classes) scores; for two classes, the second less the first."""
        scores = self._scores(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> Array:
        """Return the class of the nearest mean, of shape (n_queries,)."""
        return self.classes_[self._scores(X).argmax(axis=1)]
