"""Outlier and novelty detection."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin

from svmfast.engine import Callback, Floats, Indices, WeightedTargets
from svmfast.engine.formulations import OneClassFormulation
from svmfast.estimators.kernel_base import KernelEstimator


class OneClassSVM(OutlierMixin, KernelEstimator):
    """Finds a region that holds most of the training rows.

    The other parameters and the attributes are those of `SVC`, for a single problem.

    Parameters
    ----------
    nu : float, default=0.5
        At most this share of the training weight is flagged as outliers.

    Examples
    --------
    >>> from svmfast import OneClassSVM
    >>> OneClassSVM(nu=0.1, gamma=0.1).fit([[0], [1], [2]]).predict([[1], [9]]).tolist()
    [1, -1]
    """

    _formulation_class = OneClassFormulation

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: str | Callable[[Any, Any], Any] = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        shrinking: bool = True,
        cache_size: str | float = "auto",
        verbose: bool | int = False,
        max_iter: int = -1,
        n_jobs: int | None = None,
        device: str = "cpu",
        max_time: float | None = None,
        warm_start: bool = False,
        callback: Callback | None = None,
    ) -> None:
        self._store(locals())

    def _encode(self, y: Any, weights: Floats) -> WeightedTargets:
        return WeightedTargets(None, weights)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the region to X, as `SVC.fit` takes it. ``y`` is ignored."""
        return super().fit(X, None, sample_weight)

    @property
    def offset_(self) -> Floats:
        """What `decision_function` subtracts from `score_samples`."""
        self._require_fitted()
        return -self.intercept_

    def decision_function(self, X: Any) -> Floats:
        """Score each row, shape (n_samples,): positive inside the region."""
        return self._scores(X)

    def score_samples(self, X: Any) -> Floats:
        """Return each row's weighted similarity to the support vectors."""
        return self._scores(X) + self.offset_

    def predict(self, X: Any) -> Indices:
        """Return 1 for each row inside the region, and -1 for each outlier."""
        return np.where(self._scores(X) >= 0, 1, -1)
