"""Cross-validated choice of the kernel and its parameters."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin, is_classifier
from sklearn.utils import Tags

from svmfast.engine import FORMULAS, Budget, Floats, Kernel, SmoOptions, select_backend
from svmfast.estimators import inputs
from svmfast.estimators.classifiers import SVC
from svmfast.estimators.regressors import SVR
from svmfast.estimators.tuning import units
from svmfast.estimators.tuning.base import ClassifierSearch, ScoresAsSearched, Search
from svmfast.estimators.tuning.grid import Axis, extend_axis, extend_axis_to, log_axis, uses_gamma
from svmfast.estimators.tuning.models import KernelModels


class KernelSearch(Search):
    _models = KernelModels
    gammas: Any
    kernels: Any
    device: str
    max_support: Any

    def __sklearn_tags__(self) -> Tags:
        return inputs.set_kernel_tags(super().__sklearn_tags__(), self._strictest_kernel())

    def _on_host(self, values: Any) -> Any:
        return select_backend(self.device).copy_to_host(values)

    def _strictest_kernel(self) -> Any:
        """The kernel that asks most of X."""
        names = [kernel for kernel in self._kernels() if isinstance(kernel, str)]
        strict = (name for name in names if name not in FORMULAS or FORMULAS[name].takes_counts)
        return next(
            strict, "rbf" if names or self.standardize else next(iter(self._kernels()), None)
        )

    def _centres(self) -> bool:
        formulas = [FORMULAS[kernel] for kernel in self._kernels() if isinstance(kernel, str)]
        return not any(each.takes_counts or each.transform == "jaccard" for each in formulas)

    def _kernels(self) -> list[Any]:
        is_several = isinstance(self.kernels, (list, tuple, np.ndarray))
        return list(self.kernels) if is_several else [self.kernels]

    def _axes(self, X: Any, y: Any, weights: Floats) -> list[dict[str, Axis]]:
        target_unit = 1.0 if is_classifier(self) else units.compute_target_unit(y, weights)

        def compute_C_unit(kernel: Any) -> float:
            return target_unit / units.compute_kernel_unit(X, weights, kernel)

        blocks = []
        for kernel in self._kernels():
            axes = {"C": log_axis(self.Cs, partial(compute_C_unit, kernel), 0.1, 1000)}
            if kernel == "linear" and axes["C"].step:
                axes["C"] = extend_axis(axes["C"], units.compute_scale_disparity(X, weights))
                largest_C = units.compute_unregularized_C(X, weights, target_unit)
                axes["C"] = extend_axis_to(axes["C"], largest_C)
            if hasattr(self, "epsilons"):
                axes["epsilon"] = log_axis(self.epsilons, lambda: target_unit, 0.01, 0.3, n=2)
            if uses_gamma(kernel):
                compute_gamma_unit = partial(units.compute_gamma_unit, X, weights, kernel)
                axes["gamma"] = log_axis(self.gammas, compute_gamma_unit, 1 / 16, 16)
            axes["kernel"] = Axis([kernel])
            blocks.append(axes)
        return blocks

    def _check_input(self, X: Any, *, reset: bool) -> Any:
        kernels = self._kernels()
        backend = select_backend(self.device)
        options = SmoOptions(budget=self.max_support and Budget(self.max_support, 0))
        for kernel in kernels:
            backend.validate_options(Kernel(kernel), options)
        X = backend.copy_to_host(X)
        if "precomputed" in kernels and (len(kernels) > 1 or self.standardize):
            raise ValueError("A precomputed kernel goes with no other kernel, nor with standardize")
        return inputs.check_kernel_input(self, X, self._strictest_kernel(), reset=reset)


class SVCCV(ClassifierSearch, KernelSearch):
    """`SVC` with its kernel, C and gamma chosen by cross-validation.

    The scores are `GridSearchCV`'s up to ``tol``, at a fraction of the cost. Parameters that are
    not listed are passed to `SVC`.

    Parameters
    ----------
    Cs : 'auto', int or sequence of float, default='auto'
        The values of C, or how many to take from 0.1 to 1,000. 'auto' starts from five of
        these, and goes further if the best is at an end. For a linear, intersection, precomputed
        or callable kernel, that range is divided by the magnitude of the kernel's values.
    gammas : 'auto', int or sequence, default='auto'
        Likewise, from 1/16 to 16 times ``gamma='scale'``. For the laplacian and chi2 kernels, the
        unit is the inverse of the rows' mean distance to their centroid.
    kernels : kernel or sequence of kernels, default='rbf'
    cv : int, splitter or iterable, default=5
        As in `GridSearchCV`.
    scoring : str, callable, list of str or dict, optional
        As in `GridSearchCV`. The default is accuracy. An error in it ends the search, and a
        candidate whose score is NaN ranks last.
    refit : str, optional
        Which of several metrics chooses the best candidate. The default is the first.
    class_weights : sequence, optional
        Values of ``class_weight`` to search, such as ``[None, 'balanced']``.
    max_time : float, optional
        Seconds for the search and the last fit together. When they run out, the candidates are
        compared on the folds that are finished, with a warning.
    standardize : bool, default=False
        Whether to standardise the features, by each fold's own training rows. Sparse features, and
        those of the kernels for counts and fingerprints, are scaled but not centred.
    device : str, default='cpu'
        As for `SVC`. Rows that lie on a GPU are copied to the host, to be split and standardised.
    n_jobs : int, optional
        Threads. Under ``joblib.parallel_config``, the folds go to that backend instead.

    Attributes
    ----------
    cv_results_ : dict
        The parameters, test scores and ranks, under `GridSearchCV`'s keys; and ``'dropped'``,
        which marks the candidates that were given up, whose mean is NaN. If a fold is too small
        for a metric, its mean is the score of the pooled predictions and its splits are NaN.
    best_params_ : dict
    best_score_ : float
    best_index_ : int
        The candidate with the best mean score. Among classifiers that tie, ROC AUC decides.
    out_of_fold_scores_ : ndarray of shape (n_samples,) or (n_samples, n_classes)
        The best candidate's decision function (a regressor's prediction) for each row, from the
        folds that held it out; NaN if none did.
    best_estimator_ : SVC
        Fitted on all rows; on ``(X - mean_) / scale_`` if they are standardised.
    mean_, scale_ : ndarray of shape (n_features,) or None

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from svmfast import SVCCV
    >>> search = SVCCV(Cs=[0.01, 10], gammas=[0.1]).fit(*load_iris(return_X_y=True))
    >>> search.best_params_, round(search.best_score_, 2)
    ({'C': 10.0, 'gamma': 0.1, 'kernel': 'rbf'}, 0.98)
    """

    _searched = SVC

    def __init__(
        self,
        *,
        Cs: str | int | Sequence[float] = "auto",
        gammas: str | int | Sequence[float | str] = "auto",
        kernels: Any = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        cv: Any = 5,
        scoring: Any = None,
        refit: str | None = None,
        standardize: bool = False,
        class_weight: dict[Any, float] | str | None = None,
        class_weights: Sequence[Any] | None = None,
        probability: bool = False,
        random_state: Any = None,
        max_support: int | None = None,
        tol: float = 1e-3,
        cache_size: str | float = "auto",
        max_iter: int = -1,
        max_time: float | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
        verbose: bool = False,
    ) -> None:
        self._store(locals())


class SVRCV(ScoresAsSearched, RegressorMixin, KernelSearch):
    """`SVR` with its kernel, C, gamma and epsilon chosen by cross-validation.

    The other parameters and the attributes are those of `SVCCV`. The default score is R^2.

    Parameters
    ----------
    Cs : 'auto', int or sequence of float, default='auto'
        The values of C, or how many to take from `SVCCV`'s range times the standard deviation
        of y.
    epsilons : int or sequence of float, default=2
        The values of epsilon, or how many to take from 0.01 to 0.3 standard deviations of y.

    Examples
    --------
    >>> import numpy as np
    >>> from svmfast import SVRCV
    >>> X = np.random.default_rng(0).uniform(0, 6, (100, 1))
    >>> SVRCV().fit(X, np.sin(X[:, 0])).best_score_ > 0.99
    True
    """

    _searched = SVR

    def __init__(
        self,
        *,
        Cs: str | int | Sequence[float] = "auto",
        gammas: str | int | Sequence[float | str] = "auto",
        epsilons: int | Sequence[float] = 2,
        kernels: Any = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        cv: Any = 5,
        scoring: Any = None,
        refit: str | None = None,
        standardize: bool = False,
        random_state: Any = None,
        max_support: int | None = None,
        tol: float = 1e-3,
        cache_size: str | float = "auto",
        max_iter: int = -1,
        max_time: float | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
        verbose: bool = False,
    ) -> None:
        self._store(locals())
