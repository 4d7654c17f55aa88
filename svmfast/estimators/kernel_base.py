"""What the five kernel estimators share: fitting, the fitted attributes, and their checks."""

import operator
import warnings
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags

from svmfast._core.runtime.thread_pool import OPERATIONS_PER_THREAD
from svmfast.engine import (
    Backend,
    Budget,
    Callback,
    Floats,
    Formulation,
    Kernel,
    KernelFitResult,
    KernelModel,
    Predictor,
    SmoOptions,
    WeightedTargets,
    all_finite,
    as_matrix,
    count_rows,
    fit_kernel_model,
    select_backend,
)
from svmfast.engine.dual.warm_start import locate_support_vectors
from svmfast.engine.runtime import resources
from svmfast.estimators.base import Estimator
from svmfast.estimators.inputs import (
    check_backend_input,
    check_weights,
    set_kernel_tags,
    sparse_container,
)
from svmfast.estimators.parameters import RULES, check_parameters, draw_seed
from svmfast.estimators.prepared import prepared

_model_parts = operator.itemgetter(
    "dual_coef_", "intercept_", "support_", "support_vectors_", "_n_support", "probA_", "probB_"
)


class KernelEstimator(Estimator):
    """Subclasses give their formulation, their parameters and the meaning of y."""

    # A slot keeps the prepared predictor out of __dict__, and so out of every saved form.
    __slots__ = ("_prepared",)
    _formulation_class: ClassVar[type[Formulation]]

    # Set by `_store`.
    kernel: str | Callable[[Any, Any], Any]
    degree: int
    gamma: str | float
    coef0: float
    tol: float
    shrinking: bool
    cache_size: str | float
    verbose: bool | int
    max_iter: int
    n_jobs: int | None
    device: str
    max_time: float | None
    warm_start: bool
    callback: Callback | None

    def __sklearn_tags__(self) -> Tags:
        return set_kernel_tags(super().__sklearn_tags__(), self.kernel)

    def _encode(self, y: Any, weights: Floats) -> WeightedTargets:
        """Return y as the engine takes it, and note its classes or outputs."""
        raise NotImplementedError

    def _probability_seed(self) -> int | None:
        return None

    def _build_formulation(self) -> Formulation:
        return self._formulation_class.from_parameters(vars(self))

    def _build_kernel(self) -> Kernel:
        return Kernel(self.kernel, self.gamma, self.degree, self.coef0)

    def _build_options(self) -> SmoOptions:
        """Return the options that depend only on the parameters."""
        parameters = vars(self)
        budget = None
        if max_support := parameters.get("max_support"):
            budget = Budget(int(max_support), draw_seed(parameters["random_state"]))
        return SmoOptions(
            self.tol,
            self.max_iter,
            self.shrinking,
            self.cache_size,
            self.n_jobs,
            self.max_time,
            self.verbose,
            self.callback,
            self._probability_seed(),
            budget,
        )

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. If this raises, the estimator stays as it was.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            For ``kernel='precomputed'``, the kernel matrix of shape (n_samples, n_samples). For
            a callable kernel, any sequence of what it accepts.
        y : array-like of shape (n_samples,)
            Labels or targets. `SVR` also takes a column for each of several targets, and `SVC` a
            dense or sparse matrix of 0 and 1, with a column for each label.
        sample_weight : array-like of shape (n_samples,), optional
            Multiplies each row's bound C. A row whose weight is not positive takes no part.
        """
        self._fit(X, y, sample_weight)
        return self

    def _fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        backend: Backend | None = None,
        plan_overrides: Mapping[str, Any] | None = None,
    ) -> KernelFitResult:
        """Fit on this back end, or on that of ``device``, and return the engine's result."""
        check_parameters(self)
        backend = backend or select_backend(self.device, X)
        kernel = self._build_kernel()
        options = self._build_options()
        backend.validate_options(kernel, options)
        with self._restored_on_error() as previous_state:
            X = backend.validate_input(check_backend_input(self, X, self.kernel, backend, True))
            row_count = count_rows(X)
            weights = check_weights(backend.copy_to_host(sample_weight), row_count)
            targets = self._encode(backend.copy_to_host(y), weights)
            self.n_outputs_ = targets.output_count
            formulation = self._build_formulation()
            if self.warm_start:
                initial_coef = self._build_warm_start(previous_state, formulation, X, targets)
                options = options._replace(initial_coef=initial_coef)
            if "feature_names_in_" in vars(self):
                options = options._replace(column_names=self.feature_names_in_)
            if plan_overrides:
                options = options._replace(plan_overrides=plan_overrides)
            result = fit_kernel_model(X, targets, formulation, kernel, options, backend)
        self._adopt_fit(result, tuple(getattr(X, "shape", (row_count,))))
        if result.warning:
            warnings.warn(result.warning, ConvergenceWarning, stacklevel=3)
        return result

    def _adopt_fit(self, fit: KernelFitResult, shape: tuple[int, ...]) -> None:
        self._adopt_model(fit.model, shape)
        self.fit_status_ = fit.status
        is_array = fit.model.is_classifier or len(fit.n_iter) > 1
        self.n_iter_ = fit.n_iter if is_array else int(fit.n_iter[0])
        self.kkt_gap_, self.dual_objective_, self.margin_ = fit.gap, fit.objective, fit.margin
        self._scale, self._fitted_C = fit.scale, float(vars(self).get("C", 1))
        if fit.duality_gap is None:
            self.__dict__.pop("duality_gap_", None)
        else:
            self.duality_gap_ = fit.duality_gap

    def _adopt_model(self, model: KernelModel, shape: tuple[int, ...]) -> None:
        sign = _public_sign(model.n_support)
        vectors = model.support_vectors
        dual_coef = model.dual_coef if sign > 0 else 0.0 - model.dual_coef  # avoids -0.0
        if sp.issparse(vectors) and not callable(model.kernel.name):
            container = sparse_container(vectors)
            vectors, dual_coef = container(vectors), container(dual_coef)
        self.support_, self.support_vectors_ = model.support, vectors
        self.dual_coef_, self.intercept_ = dual_coef, sign * model.intercept + 0.0
        self._n_support, self.probA_, self.probB_ = model.n_support, model.prob_a, model.prob_b
        self._kernel_name, self._gamma, self._degree, self._coef0 = model.kernel
        self.shape_fit_ = shape

    @classmethod
    def _from_engine_model(cls, model: KernelModel, n_features: int, classes: Any = None) -> Self:
        """An estimator around a model that was trained elsewhere."""
        name, gamma, degree, coef0 = model.kernel
        self = cls(kernel=name, gamma=gamma, degree=degree, coef0=coef0)
        n_rows = n_features if name == "precomputed" else len(model.support)
        self._adopt_model(model, (n_rows, n_features))
        self.n_features_in_, self.fit_status_ = n_features, 0
        if classes is not None:
            self.classes_, self.class_weight_ = np.asarray(classes), np.ones(len(classes))
            self.probability = bool(len(model.prob_a))
        return self

    def _build_warm_start(
        self, state: dict[str, Any], formulation: Formulation, X: Any, targets: WeightedTargets
    ) -> Floats | None:
        """Return the coefficients of the fit in `state`, or None if they cannot apply."""
        if (
            "_scale" not in state
            or state.get("n_outputs_", 1) != self.n_outputs_
            or not np.array_equal(state.get("classes_", ()), vars(self).get("classes_", ()))
        ):
            return None
        model = self._checked_model(state)
        coef = formulation.convert_warm_start(model, self._scale, self._fitted_C)
        rows = locate_support_vectors(model, X, targets)
        initial_coef = np.zeros((len(coef), count_rows(X)))
        initial_coef[:, rows[rows >= 0]] = coef[:, rows >= 0]
        return initial_coef

    def _engine_model(self) -> KernelModel:
        """The fitted model, in the engine's signs."""
        self._require_fitted()
        return self._checked_model(self.__dict__)

    def _checked_model(self, state: dict[str, Any]) -> KernelModel:
        dual_coef, intercept, support, vectors, counts, prob_a, prob_b = _model_parts(state)
        kernel = Kernel(self._kernel_name, self._gamma, self._degree, self._coef0)
        dual_coef = np.asarray(dual_coef.toarray() if sp.issparse(dual_coef) else dual_coef, float)
        intercept, support, counts = map(np.asarray, (intercept, support, counts))
        n_outputs, n_support = state.get("n_outputs_", 1), len(support)
        n_groups = len(state.get("classes_", [None])) if n_outputs == 1 else 1
        n_pairs = max(n_outputs, n_groups * (n_groups - 1) // 2)
        if kernel.name == "precomputed":
            vectors_fit = ((support >= 0) & (support < state["n_features_in_"])).all()
        elif callable(kernel.name):
            vectors_fit = count_rows(vectors) == n_support
        else:
            vectors_fit = getattr(vectors, "shape", ()) == (n_support, state["n_features_in_"])
            if vectors_fit:
                # The core follows sparse indices unchecked, so it gets a copy of its own.
                is_sparse = sp.issparse(vectors)
                vectors = (
                    as_matrix(vectors).copy() if is_sparse else as_matrix(np.asarray(vectors), True)
                )
                vectors_fit = all_finite(vectors.data if is_sparse else vectors)
        if not (
            vectors_fit
            and support.ndim == 1
            and {support.dtype.kind, counts.dtype.kind} <= {"i", "u"}
            and counts.shape == (n_groups,)
            and counts.min() >= 0
            and counts.sum() == n_support
            and dual_coef.shape == (max(n_outputs, n_groups - 1), n_support)
            and intercept.shape == (n_pairs,)
            and np.shape(prob_a) == np.shape(prob_b) in ((0,), (n_pairs,))
            and all_finite(dual_coef)
            and all_finite(np.concatenate([intercept, prob_a, prob_b]))
        ):
            raise ValueError(
                f"The internal representation of {type(self).__name__} was altered: its fitted "
                "arrays no longer agree with each other. Fit it again."
            )
        sign = _public_sign(counts)
        return KernelModel(
            self._formulation_class.model_kind, kernel, support.copy(), vectors, counts.copy(),
            sign * dual_coef, sign * intercept, prob_a, prob_b,
        )  # fmt: skip

    def _prepare(self, X: Any) -> tuple[Predictor, Any, int]:
        """The predictor, the checked X, and the number of threads."""
        self._require_fitted()
        parts = _model_parts(vars(self))
        is_small = type(X) is type(parts[3]) is np.ndarray and X.ndim == 2
        is_small = (
            is_small
            and (len(X) + 64) * len(parts[3]) * (X.shape[1] + 16) < OPERATIONS_PER_THREAD / 2
        )
        n_threads = 1 if is_small and parts[3].size else resources.resolve_thread_count(self.n_jobs)
        if self.device != "cpu":
            check_parameters(self, {"device": RULES["device"]})
        backend = select_backend(self.device, X)
        X = check_backend_input(self, X, self._kernel_name, backend, False)
        large = parts[0], parts[2], None if callable(self._kernel_name) else parts[3]
        predictor = prepared(
            self, parts, large, (parts[1], parts[4], backend.name),
            lambda: backend.build_predictor(self._engine_model(), n_threads),
        )  # fmt: skip
        return predictor, X, n_threads

    def _scores(self, X: Any) -> Floats:
        predictor, X, n_threads = self._prepare(X)
        scores = predictor.compute_scores(X, n_threads)
        return scores if scores.shape[1] > 1 else scores[:, 0]

    @property
    def n_support_(self) -> NDArray[np.int32]:
        """The number of support vectors of each class, or in all."""
        self._require_fitted()
        return self._n_support

    @property
    def gamma_(self) -> float:
        """The number that ``gamma`` stood for in the fit."""
        self._require_fitted()
        return float(self._gamma)

    @property
    def is_restricted_(self) -> bool:
        """Whether ``max_support`` limited the fit, which is then not the exact model."""
        self._require_fitted()
        return "duality_gap_" in vars(self)

    @property
    def coef_(self) -> Any:
        """The weights of the features, a row for each binary problem; linear kernel only."""
        if vars(self).get("_kernel_name", self.kernel) != "linear":
            raise AttributeError("coef_ is only available when using a linear kernel")
        model = self._engine_model()
        coef = _public_sign(model.n_support) * model.compute_weights()
        if sp.issparse(coef):
            coef = type(self.support_vectors_)(coef)
        (coef.data if sp.issparse(coef) else coef).flags.writeable = False
        return coef


def _public_sign(n_support: NDArray[np.int32]) -> float:
    """With two classes, scikit-learn's positive side is the second; the engine's is the first."""
    return -1.0 if len(n_support) == 2 else 1.0
