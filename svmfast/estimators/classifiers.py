"""The kernel classifiers."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_random_state
from sklearn.utils.metaestimators import available_if

from svmfast._core.prediction.votes import compute_ovr_scores
from svmfast.engine import Callback, Floats, WeightedTargets, to_dense
from svmfast.engine.formulations import CSvcFormulation, NuSvcFormulation
from svmfast.estimators.inputs import check_labels, class_weights, require_two_classes
from svmfast.estimators.kernel_base import KernelEstimator
from svmfast.estimators.targets import check_label_matrix, has_many_outputs


class KernelClassifier(ClassifierMixin, KernelEstimator):
    """One binary problem for each pair of classes, and a vote among them."""

    probability: bool | str
    class_weight: dict[Any, float] | str | None
    decision_function_shape: str
    break_ties: bool
    random_state: Any

    def _encode(self, y: Any, weights: Floats) -> WeightedTargets:
        self.classes_, labels = check_labels(self, y, len(weights))
        require_two_classes(self.classes_)
        self.class_weight_ = class_weights(self.class_weight, self.classes_, labels)
        return WeightedTargets(
            labels, weights, None if self.class_weight is None else self.class_weight_
        )

    def _wants_probability(self) -> bool:
        return self.probability != "deprecated" and bool(self.probability)

    def _probability_seed(self) -> int | None:
        if not self._wants_probability():
            return None
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def decision_function(self, X: Any) -> Floats:
        """Score each row.

        Returns
        -------
        ndarray
            For two classes, shape (n_samples,), positive for ``classes_[1]``. Otherwise a column
            for each class ('ovr': its votes, plus less than 1/3 for their strength) or for each
            pair ('ovo': positive for the pair's first class). After a fit to a matrix of labels, a
            column for each label.
        """
        predictor, X, n_threads = self._prepare(X)
        n_classes = predictor.n_classes
        if n_classes == 2:
            return -predictor.compute_scores(X, n_threads)[:, 0]
        if n_classes == 1 or self.decision_function_shape == "ovo":
            return predictor.compute_scores(X, n_threads)
        return predictor.map_scores(lambda s: compute_ovr_scores(s, n_classes), X, n_threads)

    def predict(self, X: Any) -> NDArray[Any]:
        """Return each row's class, shape (n_samples,); or a matrix of labels, if y was one."""
        if vars(self).get("n_outputs_", 1) > 1:
            return (self._scores(X) > 0).astype(int)
        if self.break_ties:
            self._require_fitted()
            if self.decision_function_shape == "ovo":
                raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
            if len(self.classes_) > 2:
                return self.classes_.take(self.decision_function(X).argmax(axis=1))
        predictor, X, n_threads = self._prepare(X)
        return self.classes_.take(predictor.predict_class_indices(X, n_threads))

    @available_if(_wants_probability)
    def predict_proba(self, X: Any) -> Floats:
        """Return probabilities, shape (n_samples, n_classes); needs ``probability=True``."""
        predictor, X, n_threads = self._prepare(X)
        if not len(self.probA_):
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False"
            )
        return predictor.compute_probabilities(X, n_threads)

    @available_if(_wants_probability)
    def predict_log_proba(self, X: Any) -> Floats:
        """Return the logarithm of `predict_proba`."""
        return np.log(self.predict_proba(X))


class SVC(KernelClassifier):
    """Support vector classification.

    Parameters
    ----------
    C : float, default=1.0
        The cost of a margin error. ``np.inf`` asks for a hard margin, and raises ValueError if
        the classes are not separable.
    kernel : str or callable, default='rbf'
        'linear', 'poly', 'rbf', 'sigmoid', another of `svmfast.engine.kernel.FORMULAS`, or
        'precomputed'. A callable takes two blocks of samples and returns their kernel matrix.
    degree : int, default=3
        The power of the polynomial kernel.
    gamma : {'scale', 'auto'} or float, default='scale'
        The kernel's factor: 1 / (n_features * X.var()), 1 / n_features, or as given.
    coef0 : float, default=0.0
        The constant in the polynomial and sigmoid kernels.
    tol : float, default=1e-3
        The largest KKT gap that counts as optimal. A regressor multiplies it by the targets'
        standard deviation, if that is below 1.
    shrinking : bool, default=True
        Whether to set settled variables aside for a while. This affects only the speed.
    cache_size : 'auto' or float, default='auto'
        A ceiling in MB on cached kernel rows. 'auto' is a quarter of the memory, times this
        fit's share of the cores.
    verbose : bool, default=False
        Whether to show a progress bar.
    max_iter : int, default=-1
        A limit on each binary problem's SMO steps, or -1 for none.
    probability : bool, default=False
        Whether to fit `predict_proba`, from up to five held-out fifths of the rows.
    class_weight : dict or 'balanced', optional
        Multiplies C for each class. 'balanced' is in inverse proportion to the class's rows.
    decision_function_shape : {'ovr', 'ovo'}, default='ovr'
        Whether `decision_function` has a column for each class or for each pair.
    break_ties : bool, default=False
        Whether an equal vote goes to the stronger scores, and not to the lowest class.
    random_state : int or RandomState, optional
        Seeds the folds of ``probability=True``, and the choice of rows under ``max_support``.
    max_support : int, optional
        A ceiling on the support vectors, over all classes or outputs. The exact model is
        returned if it is within the ceiling. Otherwise the same objective is minimised over the
        expansions of chosen rows, in time linear in the rows; ``tol`` then bounds
        ``duality_gap_``, and ``max_iter`` counts Newton steps.
    n_jobs : int, optional
        Threads. None is every core that this process may use. Results do not depend on it.
    device : str, default='cpu'
        'cuda' or 'cuda:1' fits and predicts on that GPU, through CuPy or PyTorch; X may lie there
        already. A fitted model that is saved, pickled or copied comes back with 'cpu'.
    max_time : float, optional
        Seconds after which to return the model so far, with a warning.
    warm_start : bool, default=False
        Whether to start from the last fit: to resume it, after C changed, or after rows were added,
        deleted or reordered.
    callback : callable, optional
        Called with a `svmfast.engine.control.Progress` during the fit. A true result stops it.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    class_weight_ : ndarray of shape (n_classes,)
    gamma_ : float
        The number that ``gamma`` stood for.
    n_outputs_ : int
        The columns of y. With several, each is a problem in place of a pair, with a row in
        ``dual_coef_``; each support vector is stored once.
    support_ : ndarray of shape (n_SV,)
        The support vectors' rows in X, grouped by class.
    support_vectors_ : ndarray or CSR of shape (n_SV, n_features)
    dual_coef_ : ndarray or CSR of shape (n_classes - 1, n_SV)
    intercept_ : ndarray of shape (n_pairs,)
    probA_, probB_ : ndarray of shape (n_pairs,)
        Platt's sigmoids; empty without ``probability=True``.
    n_iter_ : ndarray of shape (n_pairs,)
        SMO steps.
    fit_status_ : int
        0 if every problem met ``tol``; 1 ``max_iter``, 2 ``max_time``, 3 callback, 4 stalled.
    kkt_gap_ : ndarray of shape (n_pairs,)
        The maximal violating pair's gap; NaN if ``is_restricted_``.
    is_restricted_ : bool
        Whether ``max_support`` limited the fit.
    duality_gap_ : ndarray of shape (n_pairs,)
        Only if so: the objective exceeds its least over these support vectors by at most this
        share.
    dual_objective_ : ndarray of shape (n_pairs,)
        The minimised dual objective, as LIBSVM prints it.
    margin_ : ndarray of shape (n_pairs,)
        The margin's width in feature space, 2 / |w|.

    Examples
    --------
    >>> from svmfast import SVC
    >>> model = SVC(kernel="linear", C=10).fit([[0, 0], [2, 0]], ["no", "yes"])
    >>> model.predict([[3, 1]]).tolist(), model.margin_.tolist()
    (['yes'], [2.0])
    """

    _formulation_class = CSvcFormulation

    def __init__(
        self,
        *,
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
        probability: bool | str = False,
        class_weight: dict[Any, float] | str | None = None,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        max_support: int | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
        max_time: float | None = None,
        warm_start: bool = False,
        callback: Callback | None = None,
    ) -> None:
        self._store(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _encode(self, y: Any, weights: Floats) -> WeightedTargets:
        if y is None or not has_many_outputs(y):
            return super()._encode(y, weights)
        y = to_dense(check_label_matrix(y, len(weights)))
        self.classes_ = np.arange(y.shape[1])
        self.class_weight_ = np.array(
            [class_weights(self.class_weight, np.arange(2), has.astype(np.intp)) for has in y.T]
        )
        return WeightedTargets(
            y, weights, None if self.class_weight is None else self.class_weight_
        )


class NuSVC(KernelClassifier):
    """Support vector classification with a bound on the share of margin errors.

    The other parameters and the attributes are those of `SVC`.

    Parameters
    ----------
    nu : float, default=0.5
        At most this share of the weight is margin errors, and at least this is support vectors.
        In a pair for which only ``class_weight`` makes it infeasible, the largest feasible value
        is used.

    Examples
    --------
    >>> from svmfast import NuSVC
    >>> NuSVC().fit([[0], [1], [4], [5]], [0, 0, 1, 1]).predict([[3.5]]).tolist()
    [1]
    """

    _formulation_class = NuSvcFormulation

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
        probability: bool | str = False,
        class_weight: dict[Any, float] | str | None = None,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        device: str = "cpu",
        max_time: float | None = None,
        warm_start: bool = False,
        callback: Callback | None = None,
    ) -> None:
        self._store(locals())
