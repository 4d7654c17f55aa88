"""The kernel regressors."""

from collections.abc import Callable
from typing import Any

from sklearn.base import RegressorMixin
from sklearn.metrics import d2_pinball_score
from sklearn.utils import Tags

from svmfast.engine import Callback, Floats, WeightedTargets
from svmfast.engine.formulations import NuSvrFormulation, QuantileFormulation, SvrFormulation
from svmfast.estimators.inputs import check_targets
from svmfast.estimators.kernel_base import KernelEstimator
from svmfast.estimators.targets import check_target_matrix, has_many_outputs


class KernelRegressor(RegressorMixin, KernelEstimator):
    """A kernel estimator whose score is its prediction."""

    def _encode(self, y: Any, weights: Floats) -> WeightedTargets:
        return WeightedTargets(check_targets(self, y, len(weights)), weights)

    def predict(self, X: Any) -> Floats:
        """Return each row's value, shape (n_samples,), or a column for each target."""
        return self._scores(X)


class MultiOutputKernelRegressor(KernelRegressor):
    """A regressor that also takes a matrix y, and solves a problem for each column."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _encode(self, y: Any, weights: Floats) -> WeightedTargets:
        if y is None or not has_many_outputs(y):
            return super()._encode(y, weights)
        return WeightedTargets(check_target_matrix(y, len(weights)), weights)


class SVR(MultiOutputKernelRegressor):
    """Support vector regression.

    The other parameters and the attributes are those of `SVC`, with a problem for each target.

    Parameters
    ----------
    C : float, default=1.0
        The cost of a unit of error outside the tube.
    epsilon : float, default=0.1
        The half-width of the tube, within which errors cost nothing.

    Examples
    --------
    >>> from svmfast import SVR
    >>> model = SVR(kernel="linear", C=10, epsilon=0.5).fit([[0], [2]], [0, 5])
    >>> model.predict([[1], [2]]).round(6).tolist()
    [2.5, 4.5]
    """

    _formulation_class = SvrFormulation

    def __init__(
        self,
        *,
        C: float = 1.0,
        epsilon: float = 0.1,
        kernel: str | Callable[[Any, Any], Any] = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        shrinking: bool = True,
        cache_size: str | float = "auto",
        verbose: bool | int = False,
        max_iter: int = -1,
        random_state: Any = None,
        max_support: int | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
        max_time: float | None = None,
        warm_start: bool = False,
        callback: Callback | None = None,
    ) -> None:
        self._store(locals())


class NuSVR(KernelRegressor):
    """Support vector regression that finds the width of its own tube.

    The other parameters and the attributes are those of `SVC`, for a single problem.

    Parameters
    ----------
    nu : float, default=0.5
        At most this share of the weight lies outside the tube, and at least this on or outside.
    C : float, default=1.0
        The cost of a unit of error outside the tube.

    Examples
    --------
    >>> from svmfast import NuSVR
    >>> NuSVR(kernel="linear", C=10).fit([[0], [2]], [0, 5]).predict([[1]]).round(6).tolist()
    [2.5]
    """

    _formulation_class = NuSvrFormulation

    def __init__(
        self,
        *,
        nu: float = 0.5,
        C: float = 1.0,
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


class QuantileSVR(MultiOutputKernelRegressor):
    """Kernel quantile regression with the pinball loss. Two fits give a prediction interval.

    The other parameters and the attributes are those of `SVR`. There is no ``epsilon``, since a
    tube would bias the quantile, and no ``max_support``. Nearly every row is a support vector.

    Parameters
    ----------
    quantile : float, default=0.5
        Strictly between 0 and 1. Up to ``tol``, at most this fraction of the training weight lies
        below the prediction, and at most ``1 - quantile`` above it.
    C : float, default=1.0
        A unit of error costs ``C * quantile`` if the target is above the prediction, and
        ``C * (1 - quantile)`` if it is below. It must be finite.

    Examples
    --------
    >>> from svmfast import QuantileSVR
    >>> X, y = [[0]] * 5, [1, 2, 3, 4, 50]
    >>> QuantileSVR(quantile=0.7).fit(X, y).predict([[0]]).round(6).tolist()
    [4.0]
    """

    _formulation_class = QuantileFormulation
    quantile: float

    def __init__(
        self,
        *,
        quantile: float = 0.5,
        C: float = 1.0,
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

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return D^2, the fraction of the best constant's pinball loss that the model removes.

        It is 1 for a perfect model. Unlike R^2, it is highest at the true ``quantile``, so a
        search may use it. Several targets are averaged.
        """
        predictions = self.predict(X)
        return float(
            d2_pinball_score(y, predictions, sample_weight=sample_weight, alpha=self.quantile)
        )
