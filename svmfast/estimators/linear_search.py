"""Cross-validated choice of a linear model's C."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin, is_regressor
from sklearn.utils import Tags

from svmfast.engine import Floats
from svmfast.engine.linear.problem import Data
from svmfast.estimators import linear
from svmfast.estimators.parameters import POSITIVE, among, either
from svmfast.estimators.tuning import units
from svmfast.estimators.tuning.base import ClassifierSearch, ScoresAsSearched, Search
from svmfast.estimators.tuning.grid import Axis, extend_axis, extend_axis_to, log_axis
from svmfast.estimators.tuning.models import LinearModels

LINEAR_SEARCH_RULES = {"intercept_scaling": either(among("auto"), POSITIVE)}
# Of |mean(y)| / std(y), in the intercept's scaling. At a ratio of 1e9, an exponent of 1/2 let the
# intercept's penalty dominate the relative duality gap, and with 0.8 the solver did not converge.
TARGET_OFFSET_EXPONENT = 2 / 3


class LinearSearch(Search):
    _models = LinearModels
    loss: str
    fit_intercept: bool
    intercept_scaling: float | str

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _axes(self, X: Any, y: Any, weights: Floats) -> list[dict[str, Axis]]:
        penalty = "l2"
        if getattr(self, "multi_class", "ovr") == "ovr":
            penalty = getattr(self, "penalty", "l2")
            linear._check_combination(penalty, self.loss, "auto")
        if not isinstance(self.Cs, (str, Integral)):
            return [{"C": Axis([float(C) for C in self.Cs])}]
        # The coefficients are inversely proportional to X, and the penalty has degree 1 or 2.
        penalty_degree = 1 if penalty == "l1" else 2
        target_unit = 1.0
        if self.loss == "epsilon_insensitive":
            target_unit = units.compute_target_unit(y, weights)
        # An offset in X changes the intercept, and not the size of the coefficients.
        variance = units.compute_kernel_unit(X, weights, "linear")
        C_unit = target_unit / variance ** (penalty_degree / 2)
        axes = {"C": log_axis(self.Cs, lambda: C_unit, 0.01, 100)}
        if axes["C"].step:
            disparity = units.compute_scale_disparity(X, weights)
            axes["C"] = extend_axis(axes["C"], disparity ** (penalty_degree / 2))
            largest_C = units.compute_unregularized_C(X, weights, target_unit, penalty_degree)
            axes["C"] = extend_axis_to(axes["C"], largest_C)
        if self.fit_intercept and self.intercept_scaling == "auto":
            axes["intercept_scaling"] = Axis([self._compute_intercept_scaling(X, y, weights)])
        return [axes]

    def _compute_intercept_scaling(self, X: Any, y: Any, weights: Floats) -> float:
        """Return a value at which cancelling the offsets of X and y adds little to the penalty."""
        scaling = float(np.average(Data(X, 0.0).row_squares, weights=weights)) ** 0.5 or 1.0
        if is_regressor(self):
            offset = abs(np.average(y, weights=weights)) / units.compute_target_unit(y, weights)
            scaling *= max(1.0, offset) ** TARGET_OFFSET_EXPONENT
        return float(scaling)

    def _model(self, **parameters: Any) -> Any:
        if self.intercept_scaling == "auto":  # a generated grid's candidates override this
            parameters.setdefault("intercept_scaling", 1.0)
        return super()._model(**parameters)


class LinearSVCCV(ClassifierSearch, LinearSearch):
    """`LinearSVC` with C chosen by cross-validation. Each fit starts from that of the C below.

    The other parameters and the attributes are those of `SVCCV`, or are passed to `LinearSVC`.

    Parameters
    ----------
    Cs : 'auto', int or sequence of float, default='auto'
        The values of C, or how many to take from 0.01 to 100 over the sum of the features'
        variances (over its square root for ``penalty='l1'``). 'auto' starts from five of these,
        and from larger ones if some features are far narrower than the rest.
    intercept_scaling : 'auto' or float, default='auto'
        'auto' is 1 if `Cs` is a sequence. Otherwise it is the rows' root mean square norm, so that
        the units of X do not change the model, and ``best_params_`` includes it.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from svmfast import LinearSVCCV
    >>> LinearSVCCV(Cs=[0.001, 1]).fit(*load_iris(return_X_y=True)).best_params_
    {'C': 1.0}
    """

    _searched = linear.LinearSVC
    _rules = linear._SVC_RULES | LINEAR_SEARCH_RULES

    def __init__(
        self,
        *,
        Cs: str | int | Sequence[float] = "auto",
        class_weights: Sequence[Any] | None = None,
        cv: Any = 5,
        scoring: Any = None,
        refit: str | None = None,
        standardize: bool = False,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float | str = "auto",
        class_weight: dict[Any, float] | str | None = None,
        probability: bool = False,
        random_state: Any = None,
        tol: float = 1e-4,
        max_iter: int = 1000,
        max_time: float | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._store(locals())


class LinearSVRCV(ScoresAsSearched, RegressorMixin, LinearSearch):
    """`LinearSVR` with C chosen by cross-validation. The default score is R^2.

    The other parameters and the attributes are those of `SVCCV`, or are passed to `LinearSVR`.

    Parameters
    ----------
    Cs : 'auto', int or sequence of float, default='auto'
        As in `LinearSVCCV`; unless the loss is squared, times the standard deviation of y.
    intercept_scaling : 'auto' or float, default='auto'
        As in `LinearSVCCV`, times (|mean(y)| / std(y)) ** (2/3) if that exceeds 1.

    Examples
    --------
    >>> import numpy as np
    >>> from svmfast import LinearSVRCV
    >>> X = np.random.default_rng(0).normal(size=(100, 3))
    >>> LinearSVRCV().fit(X, X @ [1, 2, 3]).best_score_ > 0.99
    True
    """

    _searched = linear.LinearSVR
    _rules = linear._SVR_RULES | LINEAR_SEARCH_RULES

    def __init__(
        self,
        *,
        Cs: str | int | Sequence[float] = "auto",
        cv: Any = 5,
        scoring: Any = None,
        refit: str | None = None,
        standardize: bool = False,
        epsilon: float = 0.0,
        loss: str = "epsilon_insensitive",
        fit_intercept: bool = True,
        intercept_scaling: float | str = "auto",
        random_state: Any = None,
        tol: float = 1e-4,
        max_iter: int = 1000,
        max_time: float | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._store(locals())
