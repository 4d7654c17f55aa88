"""What the estimators with a `coef_` and an `intercept_` share."""

from copy import copy
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin

from svmfast.engine import Floats, to_dense
from svmfast.estimators.base import Estimator
from svmfast.estimators.inputs import check_samples, sparse_container
from svmfast.estimators.linear_scores import compute_linear_scores


class LinearModel(Estimator):
    """Scores are ``X @ coef_.T + intercept_``."""

    coef_: Any
    intercept_: Any
    n_features_in_: int

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _scores(self, X: Any) -> Floats:
        self._require_fitted()
        coef, model = self.coef_ if sp.issparse(self.coef_) else np.asarray(self.coef_), self
        if "n_features_in_" not in vars(self):  # the coefficients were assigned, not fitted
            model = copy(self)
            model.n_features_in_ = coef.shape[-1]
        X = check_samples(model, X, reset=False, compact=True)
        return compute_linear_scores(X, coef, self.intercept_)


class LinearClassifier(ClassifierMixin, LinearModel):
    """One score for two classes, and otherwise one for each class or label."""

    classes_: NDArray[Any]

    def _is_exclusive(self) -> bool:
        return bool(vars(self).get("n_outputs_", 1) == 1)

    def decision_function(self, X: Any) -> Floats:
        """Score each row.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            With two classes the shape is (n_samples,), and positive means ``classes_[1]``.
        """
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1:] == (1,) else scores

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the class with the highest score.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
            After a fit to a matrix of labels, a matrix of 0 and 1.
        """
        scores = self.decision_function(X)
        if not self._is_exclusive():
            return (scores > 0).astype(int)
        chosen = scores.argmax(axis=1) if scores.ndim == 2 else (scores > 0).view(np.uint8)
        return np.asarray(self.classes_)[chosen]

    def sparsify(self) -> Self:
        """Store `coef_` as a CSR matrix, which is smaller when most weights are zero."""
        self._require_fitted()
        self.coef_ = sparse_container()(self.coef_)
        return self

    def densify(self) -> Self:
        """Store `coef_` as an array again."""
        self._require_fitted()
        self.coef_ = to_dense(self.coef_)
        return self
