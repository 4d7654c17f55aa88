"""LinearSVC and LinearSVR."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils.metaestimators import available_if

from svmfast._core.runtime.monitor import Status
from svmfast.engine import Callback, Floats, Matrix, create_monitor, to_dense
from svmfast.engine.linear import probability, train
from svmfast.engine.linear.problem import Data, LinearOptions
from svmfast.engine.prediction.calibration import FOLD_COUNT
from svmfast.engine.runtime.resources import create_thread_pool, resolve_thread_count
from svmfast.estimators import inputs
from svmfast.estimators.linear_base import LinearClassifier, LinearModel
from svmfast.estimators.linear_labels import LabelMatrix, read_labels
from svmfast.estimators.parameters import (
    BOOLEAN,
    POSITIVE,
    RULES,
    among,
    check_parameters,
    draw_seed,
    either,
    integer,
)
from svmfast.estimators.targets import check_target_matrix, has_many_outputs

_SHARED_RULES = {
    **RULES,
    "C": POSITIVE,
    "dual": either(BOOLEAN, among("auto")),
    "fit_intercept": BOOLEAN,
    "intercept_scaling": POSITIVE,
    "max_iter": integer(0),
}
_SVC_RULES = {
    **_SHARED_RULES,
    "penalty": among("l1", "l2"),
    "loss": among("hinge", "squared_hinge"),
    "multi_class": among("ovr", "crammer_singer"),
    "probability": BOOLEAN,
}
_SVR_RULES = {**_SHARED_RULES, "loss": among("epsilon_insensitive", "squared_epsilon_insensitive")}

_ADVICE = {
    # The first sentence is scikit-learn's, so that existing warning filters match.
    Status.MAX_ITER: "Liblinear failed to converge, increase the number of iterations. "
    "svmfast used all of max_iter",
    Status.MAX_TIME: "The fit reached max_time",
    Status.CALLBACK: "The callback stopped the fit",
    Status.STALLED: "Rounding stopped the fit. Scale the data, lower C or raise tol. It ended",
}


def _check_combination(penalty: str, loss: str, dual: Any) -> None:
    """Refuse what scikit-learn refuses, so that a model which fits here also fits there."""
    is_squared = loss.startswith("squared")
    if penalty == "l1" and not is_squared:
        reason = "has no solver"
    elif dual != "auto" and (dual if penalty == "l1" else not dual and not is_squared):
        reason = f"needs dual={not dual} or 'auto'"
    else:
        return
    raise ValueError(
        f"Unsupported set of arguments: penalty={penalty!r} with loss={loss!r} {reason}. "
        f"Got dual={dual!r}."
    )


class _LinearSVM(LinearModel):
    C: float
    loss: str
    dual: Any
    verbose: int
    max_time: float | None
    callback: Callback | None
    tol: float
    fit_intercept: bool
    intercept_scaling: float
    random_state: Any
    max_iter: int
    n_jobs: int | None
    warm_start: bool

    @contextmanager
    def _running(
        self, X: Matrix, n_problems: int, is_l1: bool = False
    ) -> Iterator[tuple[Data, LinearOptions]]:
        bias = float(self.intercept_scaling) if self.fit_intercept else 0.0
        with (
            create_monitor(n_problems, self.max_time, self.verbose, self.callback) as monitor,
            create_thread_pool(resolve_thread_count(self.n_jobs), monitor) as pool,
        ):
            seed = draw_seed(self.random_state)
            yield Data(X, bias, pool), LinearOptions(self.tol, self.max_iter, seed, monitor, is_l1)

    def _train(
        self, data: Data, task: train.Task, settings: LinearOptions
    ) -> train.LinearFitResult:
        start = None
        if self.warm_start and self.__sklearn_is_fitted__():
            coef = np.atleast_2d(to_dense(self.coef_))
            last = np.broadcast_to(self.intercept_ / data.bias if data.bias else 0.0, len(coef))
            start = train.LinearFitResult(np.column_stack([coef, last]), vars(self).get("_duals"))
        return train.train(data, task, settings, start, self.warm_start)

    def _keep(self, fit: train.LinearFitResult, data: Data) -> None:
        self.coef_ = np.asfortranarray(fit.weights[:, :-1])  # the order of a sparse product
        self.intercept_ = fit.weights[:, -1] * data.bias if data.bias else 0.0
        self.duality_gap_, self.n_iter_, self.fit_status_ = fit.gap, fit.n_iter, fit.status
        self.__dict__.pop("_duals", None)
        if fit.duals is not None:
            self._duals = fit.duals

    def _warn_if_unfinished(self) -> None:
        if advice := _ADVICE.get(Status(self.fit_status_)):
            reached = f" with a duality gap of {self.duality_gap_:.2g} (tol={self.tol:g})."
            warnings.warn(advice + reached, ConvergenceWarning, stacklevel=3)


def _has_probability(model: LinearSVC) -> bool:
    if not model.probability:
        raise AttributeError("predict_proba is not available when probability=False")
    return True


class LinearSVC(LinearClassifier, _LinearSVM):
    """Linear support vector classifier, for many rows or many features.

    Parameters
    ----------
    penalty : {'l2', 'l1'}, default='l2'
        'l1' sets weights to exactly zero, and needs the squared hinge.
    loss : {'squared_hinge', 'hinge'}, default='squared_hinge'
    dual : 'auto' or bool, default='auto'
        Checked against `penalty` and `loss`, and otherwise unused: the data choose the solver.
    tol : float, default=1e-4
        The relative duality gap at which the fit stops.
    C : float, default=1.0
        The weight of the loss against the penalty.
    multi_class : {'ovr', 'crammer_singer'}, default='ovr'
        Each class against the rest, or one joint problem, which ignores `penalty` and `loss`.
    fit_intercept : bool, default=True
    intercept_scaling : float, default=1
        The intercept is the weight of a constant feature of this value, times that value. The
        larger it is, the less the intercept is penalised.
    class_weight : dict or 'balanced', default=None
        Factors on `C`. 'balanced' gives every class the same total weight.
    verbose : int, default=0
        Show progress.
    random_state : int or RandomState, default=None
        Seeds the order of coordinate descent and the folds of `probability`. None is as 0.
    max_iter : int, default=1000
        Most Newton steps and rounds of coordinate descent, for each problem.
    probability : bool, default=False
        Enable `predict_proba`, by fitting sigmoids to cross-validated scores.
    n_jobs : int, default=None
        Threads, which share classes and rows. None uses the cores that the process may use.
    max_time : float, default=None
        Seconds after which the fit returns its best model, with a warning.
    warm_start : bool, default=False
        Start from the last fit.
    callback : callable, default=None
        Receives a `Progress` now and then. A true result stops the fit.

    Attributes
    ----------
    coef_ : ndarray of shape (n_classes, n_features), or (1, n_features) for two classes
    intercept_ : ndarray of shape (n_classes,) or (1,); 0.0 without `fit_intercept`
    classes_ : ndarray of shape (n_classes,)
        With a matrix of labels, the numbers of its columns, each of which has a row of `coef_`.
    n_outputs_ : int
        The columns of a matrix of labels, and otherwise 1.
    duality_gap_ : float
        The objective exceeds its minimum by at most this share of itself.
    fit_status_ : int
        0 if `tol` was met; 1 `max_iter`, 2 `max_time`, 3 `callback`, 4 rounding errors.
    n_iter_ : int
        The most iterations that a problem took.
    probA_, probB_ : ndarray of shape (len(coef_),)
        Each score's sigmoid, ``1 / (1 + exp(A * score + B))``. Empty without `probability`.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if X had column names.

    Examples
    --------
    >>> from svmfast import LinearSVC
    >>> model = LinearSVC().fit([[-2, 0], [-1, 1], [1, 0], [2, 1]], ["no", "no", "yes", "yes"])
    >>> model.predict([[3, 0]]).tolist()
    ['yes']
    >>> model.duality_gap_ <= model.tol
    True
    """

    penalty: str
    multi_class: str
    class_weight: Any
    probability: bool

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: bool | str = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
        probability: bool = False,
        n_jobs: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        callback: Callback | None = None,
    ) -> None:
        self._store(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,), or (n_samples, n_labels)
            Classes, or a dense or sparse matrix of 0 and 1 whose columns are fitted separately.
        sample_weight : array-like of shape (n_samples,), default=None
            Factors on `C`. A row whose weight is not positive takes no part.

        Returns
        -------
        self
        """
        check_parameters(self, _SVC_RULES)
        is_joint = self.multi_class == "crammer_singer"
        if not is_joint:
            _check_combination(self.penalty, self.loss, self.dual)
        with self._restored_on_error():
            X = inputs.check_samples(self, X, reset=True, compact=True)
            weights = inputs.check_weights(sample_weight, X.shape[0])
            y = read_labels(self, y, weights)
            task, sigmoids = y.pose(self.C * weights), np.empty((2, 0))
            n_problems = task.n_problems * (1 + FOLD_COUNT * bool(self.probability))
            is_l1 = self.penalty == "l1" and not is_joint
            with self._running(X, n_problems, is_l1) as (data, settings):
                fit = self._train(data, task, settings)
                if self.probability:
                    sigmoids = probability.calibrate(
                        data, y.pose, self.C, weights, y.labels, y.positives, settings, fit
                    )
        self._keep(fit, data)
        self.classes_, self.n_outputs_ = y.classes, y.n_outputs
        self.probA_, self.probB_ = sigmoids
        if isinstance(y, LabelMatrix) and y.constants.any():
            self.coef_[y.constants != 0] = 0
            self.intercept_ = np.where(y.constants, y.constants, self.intercept_)
        self._warn_if_unfinished()
        return self

    @available_if(_has_probability)
    def predict_log_proba(self, X: Any) -> Floats:
        """Return the logarithm of `predict_proba`, of shape (n_samples, n_classes)."""
        scores = self._scores(X)
        if not len(getattr(self, "probA_", ())):
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False"
            )
        return probability.log_probabilities(scores, self.probA_, self.probB_, self._is_exclusive())

    @available_if(_has_probability)
    def predict_proba(self, X: Any) -> Floats:
        """Estimate each class's probability. Near a tie, the likeliest may differ from `predict`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
        """
        return np.exp(self.predict_log_proba(X))


class LinearSVR(RegressorMixin, _LinearSVM):
    """Linear support vector regressor, for many rows or many features.

    Parameters
    ----------
    epsilon : float, default=0.0
        Errors up to this size cost nothing.
    loss : {'epsilon_insensitive', 'squared_epsilon_insensitive'}, default='epsilon_insensitive'
        The error beyond `epsilon`, or its square.
    tol, C, fit_intercept, intercept_scaling, dual, verbose, random_state, max_iter
        As in `LinearSVC`.
    n_jobs, max_time, warm_start, callback
        As in `LinearSVC`.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,), or (n_targets, n_features)
    intercept_ : ndarray of shape (n_targets,); 0.0 without `fit_intercept`
    duality_gap_, fit_status_, n_iter_, n_outputs_, n_features_in_, feature_names_in_
        As in `LinearSVC`.

    Examples
    --------
    >>> from svmfast import LinearSVR
    >>> model = LinearSVR(C=10).fit([[0], [1], [2], [3]], [1, 3, 5, 7])
    >>> model.predict([[4]]).round(2)
    array([9.])
    """

    epsilon: float

    def __init__(
        self,
        *,
        epsilon: float = 0.0,
        tol: float = 1e-4,
        C: float = 1.0,
        loss: str = "epsilon_insensitive",
        fit_intercept: bool = True,
        intercept_scaling: float = 1.0,
        dual: bool | str = "auto",
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
        n_jobs: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        callback: Callback | None = None,
    ) -> None:
        self._store(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,), or (n_samples, n_targets)
        sample_weight : array-like of shape (n_samples,), default=None
            Factors on `C`. A row whose weight is not positive takes no part.

        Returns
        -------
        self
        """
        check_parameters(self, _SVR_RULES)
        _check_combination("l2", self.loss, self.dual)
        with self._restored_on_error():
            X = inputs.check_samples(self, X, reset=True, compact=True)
            if has_many_outputs(y):
                y = check_target_matrix(y, X.shape[0])
            else:
                y = inputs.check_targets(self, y, X.shape[0])
            costs = self.C * inputs.check_weights(sample_weight, X.shape[0])
            task = train.regression(y, costs, self.epsilon, self.loss.startswith("squared"))
            with self._running(X, task.n_problems) as (data, settings):
                self._keep(self._train(data, task, settings), data)
        self.n_outputs_ = task.n_problems
        if y.ndim == 1:
            self.coef_ = self.coef_[0]
        self._warn_if_unfinished()
        return self

    def predict(self, X: Any) -> Floats:
        """Evaluate the fitted function.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,), or (n_samples, n_targets)
        """
        return self._scores(X)
