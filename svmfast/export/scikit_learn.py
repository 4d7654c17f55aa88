"""Fitted models to and from scikit-learn.

scikit-learn has no public way to build a fitted SVM, so this package reads and writes its private
attributes.
"""

import copy
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
import sklearn
from sklearn.base import BaseEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import _classes

import svmfast
from svmfast.engine import LIBSVM_KERNELS, Kernel, KernelModel, as_matrix, take_rows, to_dense
from svmfast.estimators.base import Estimator
from svmfast.estimators.schema import get_explicit_requests, set_requests
from svmfast.estimators.tuning.base import Search

LINEAR_KINDS = ("LinearSVC", "LinearSVR")
# sklearn.svm's own names are ours while it is patched.
SKLEARN_SVMS = {
    kind: getattr(_classes, kind)
    for kind in ("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", *LINEAR_KINDS)
}
_SHARED_ATTRIBUTES = (
    "classes_", "class_weight_", "n_features_in_", "feature_names_in_", "n_iter_", "shape_fit_",
)  # fmt: skip
_TRAINING_ROWS = "_BaseLibSVM__Xfit"  # what scikit-learn passes to a callable kernel


def to_sklearn(model: Any) -> Any:
    """Return a copy of a model that predicts the same and does not need svmfast.

    Parameters
    ----------
    model : estimator
        An svmfast SVM, or a Pipeline or other estimator that holds some. A fitted search gives
        its best model. An unfitted estimator gives an unfitted one. A `QuantileSVR` must be
        fitted, and gives an ``SVR`` that would lose the quantile if it were fitted again.

    Examples
    --------
    >>> from svmfast import SVC, to_sklearn
    >>> theirs = to_sklearn(SVC().fit([[0], [1]], ["no", "yes"]))
    >>> type(theirs).__module__.split(".")[0], theirs.predict([[0.9]]).tolist()
    ('sklearn', ['yes'])
    """
    return replace(model, (Estimator,), svm_to_sklearn)


def from_sklearn(model: Any) -> Any:
    """Return a copy of a model in which scikit-learn's SVMs have become svmfast's.

    Parameters
    ----------
    model : estimator
        An estimator of ``sklearn.svm``, or one that holds some, as in `to_sklearn`.

    Examples
    --------
    >>> from sklearn.svm import SVC
    >>> from svmfast import from_sklearn
    >>> from_sklearn(SVC().fit([[0], [1]], ["no", "yes"])).predict([[0.9]]).tolist()
    ['yes']
    """
    return replace(model, tuple(SKLEARN_SVMS.values()), svm_from_sklearn)


def best_model(search: Any) -> Any:
    """A fitted search's best model, with the scaling and feature names that the search keeps."""
    if "best_estimator_" not in vars(search):
        raise ValueError("This search has no best model: fit it with refit=True")
    if not isinstance(search, Search):
        return search.best_estimator_
    first = model = copy.copy(search.best_estimator_)
    if search.scale_ is not None:
        first = StandardScaler(with_mean=search.mean_ is not None)
        first.mean_, first.scale_, first.var_ = search.mean_, search.scale_, search.scale_**2
        first.n_features_in_, model = search.n_features_in_, make_pipeline(first, model)
    if hasattr(search, "feature_names_in_"):
        first.feature_names_in_ = search.feature_names_in_
    return model


def replace(
    model: Any,
    kinds: tuple[type, ...],
    convert: Callable[[Any], Any],
    record: Callable[[Any, Any], None] = lambda original, result: None,
    unwrapped: tuple[type, ...] = (),
) -> Any:
    """A deep copy, with `convert` applied to each instance of `kinds` inside.

    `record` is called with each estimator and its copy, the innermost first. An instance of
    `unwrapped` gives way to the estimator that it holds.
    """
    if not isinstance(model, BaseEstimator):
        raise TypeError(f"Expected an estimator; got {type(model).__name__}")

    def visit(item: Any) -> Any:
        result = rebuild(item)
        if isinstance(item, BaseEstimator):
            record(item, result)
        return result

    def rebuild(item: Any) -> Any:
        if isinstance(item, BaseEstimator) and "best_params_" in vars(item):
            return visit(best_model(item))
        if isinstance(item, unwrapped):
            return visit(item.estimator)  # type: ignore[attr-defined]
        if isinstance(item, kinds):
            return convert(copy.deepcopy(item))
        if type(item) in (list, tuple):
            return type(item)(map(visit, item))
        if isinstance(item, dict):  # a Bunch too
            result = copy.copy(item)
            result.update({key: visit(inner) for key, inner in item.items()})
            return result
        # The second test finds plain holders, such as those of CalibratedClassifierCV.
        if isinstance(item, BaseEstimator) or (
            type(item).__module__.startswith("sklearn.") and hasattr(item, "estimator")
        ):
            holder = copy.copy(item)
            vars(holder).update(visit(vars(item)))
            return holder
        return copy.deepcopy(item)

    return visit(model)


def _counterpart(model: Any, library: str) -> Any:
    """The other library's estimator, with the parameters, requests and attributes of both."""
    name = type(model).__name__
    kinds = (SKLEARN_SVMS[name], getattr(svmfast, name)) if name in SKLEARN_SVMS else ()
    if type(model) is svmfast.QuantileSVR:
        if "intercept_" not in vars(model):
            raise TypeError(
                f"An unfitted QuantileSVR has no counterpart in {library}. A fitted one is "
                "exported as an SVR with the same predictions"
            )
        kinds = (SKLEARN_SVMS["SVR"], svmfast.QuantileSVR)
    if type(model) not in kinds:
        raise TypeError(f"{name} has no counterpart in {library}")
    other, ours = kinds[library == "svmfast"](), model.get_params()
    if ours.get("probability") in (False, "deprecated"):
        del ours["probability"]  # the default differs between releases
    if ours.get("cache_size") == "auto":
        del ours["cache_size"]
    other.set_params(**{key: ours[key] for key in other.get_params() if key in ours})
    vars(other).update({key: vars(model)[key] for key in _SHARED_ATTRIBUTES if key in vars(model)})
    if "_metadata_request" in vars(model):
        set_requests(other, get_explicit_requests(model._metadata_request))
    return other


def svm_to_sklearn(model: Any, library: str = "scikit-learn") -> Any:
    """One of our SVMs as scikit-learn's. `library` is the destination that a refusal names."""
    other, name = _counterpart(model, library), type(model).__name__
    kernel = vars(model).get("_kernel_name", vars(model).get("kernel"))
    if isinstance(kernel, str) and kernel not in LIBSVM_KERNELS:
        raise ValueError(f"{library} has no {kernel!r} kernel. Keep this {name} with svmfast.save")
    if getattr(model, "n_outputs_", 1) > 1:
        raise ValueError(
            f"This {name} has {model.n_outputs_} outputs, and an SVM of {library} has one. "
            "Fit and export a model for each output"
        )
    _check_probability(model, other, library)
    if "intercept_" not in vars(model):
        return other
    if name in LINEAR_KINDS:
        other.coef_, other.intercept_ = model.coef_, model.intercept_
        return other

    fitted = model._engine_model()
    other.kernel, other._gamma, other.degree, other.coef0 = fitted.kernel
    support, vectors, counts = fitted.support, fitted.support_vectors, fitted.n_support
    if callable(other.kernel):  # only the support vectors remain of the training set
        setattr(other, _TRAINING_ROWS, vectors)
        support, other.shape_fit_ = np.arange(len(support)), (len(support), *other.shape_fit_[1:])
    other._sparse = sp.issparse(vectors) and not fitted.kernel.is_user_supplied
    if fitted.kernel.is_user_supplied:
        vectors = np.empty((0, 0))
    elif other._sparse:
        parts = vectors.data, vectors.indices.astype(np.int32), vectors.indptr.astype(np.int32)
        vectors = sp.csr_matrix(parts, vectors.shape)
    layout: Any = _with_zeros_stored if other._sparse else np.ascontiguousarray
    other.support_, other.support_vectors_ = support.astype(np.int32), as_matrix(vectors)
    other._n_support = counts.astype(np.int32).repeat(1 if fitted.is_classifier else 2)
    other._dual_coef_, other._intercept_ = layout(fitted.dual_coef), fitted.intercept
    other.dual_coef_, other.intercept_ = layout(to_dense(model.dual_coef_)), model.intercept_
    other._probA, other._probB = map(np.ascontiguousarray, (fitted.prob_a, fitted.prob_b))
    other._effective_probability = bool(len(fitted.prob_a))
    other.fit_status_ = min(model.fit_status_, 1)
    if fitted.kind == "OneClassSVM":
        other.offset_ = model.offset_
    return other


def _check_probability(model: Any, counterpart: Any, library: str) -> None:
    """Warn or raise if `model` has probabilities and `counterpart` has no such parameter."""
    is_requested = getattr(model, "probability", False) not in (False, "deprecated")
    if not is_requested or "probability" in counterpart.get_params():
        return
    name = type(model).__name__
    advice = f"To export probabilities, use CalibratedClassifierCV({name}())"
    if name not in LINEAR_KINDS:
        raise ValueError(
            f"Cannot export {name}(probability=True) to {library}: the {name} of scikit-learn "
            f"{sklearn.__version__} has no parameter 'probability'. {advice}. To export only the "
            "scores, call set_params(probability=False)"
        )
    warnings.warn(
        f"scikit-learn's {name} has no probabilities, so only the scores are exported. {advice}.",
        stacklevel=3,
    )


def _with_zeros_stored(coef: Any) -> Any:
    """scikit-learn reads a sparse model's coefficients as one full block."""
    matrix = sp.csr_matrix(np.ones(coef.shape))
    matrix.data[:] = coef.ravel()
    return matrix


def svm_from_sklearn(model: Any) -> Any:
    """One of scikit-learn's SVMs as ours."""
    other, kind = _counterpart(model, "svmfast"), type(model).__name__
    if "intercept_" not in vars(model):
        return other
    if kind in LINEAR_KINDS:
        other.coef_, other.intercept_ = model.coef_, model.intercept_
        other.fit_status_ = int(model.n_iter_ >= model.max_iter)
        if kind == "LinearSVC":
            other.probA_, other.probB_ = np.empty(0), np.empty(0)
        return other

    counts = model.n_support_ if hasattr(model, "classes_") else [len(model.support_)]
    if len(counts) != len(getattr(model, "classes_", [None])):
        raise ValueError(
            "This model was fitted with a class of zero weight, which shifts scikit-learn's "
            "labels. Fit it again without that class, or with svmfast."
        )
    kernel = Kernel(model.kernel, float(model._gamma), model.degree, float(model.coef0))
    vectors = model.support_vectors_
    if callable(model.kernel):
        vectors = take_rows(getattr(model, _TRAINING_ROWS), model.support_)
    elif model.kernel != "precomputed":
        vectors = as_matrix(vectors)
    sigmoids = [getattr(model, name, np.empty(0)) for name in ("_probA", "_probB")]
    fitted = KernelModel(
        other._formulation_class.model_kind, kernel, model.support_, vectors,
        np.array(counts, np.int32), to_dense(model._dual_coef_),
        model._intercept_, *sigmoids,
    )  # fmt: skip
    other._adopt_model(fitted, model.shape_fit_)
    other.fit_status_ = model.fit_status_
    return other
