"""Fitted models to ONNX, by way of scikit-learn's estimators and skl2onnx."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.utils.validation import check_is_fitted

import svmfast
from svmfast.estimators.base import Estimator
from svmfast.export.ensembles import check_ensembles, steps_of
from svmfast.export.onnx_converters import attach_converter
from svmfast.export.precision import check_transformers
from svmfast.export.scikit_learn import SKLEARN_SVMS, replace, svm_from_sklearn, svm_to_sklearn
from svmfast.extras import require


def to_onnx(model: Any, X: Any = None, **arguments: Any) -> Any:
    """Convert a fitted model to ONNX through skl2onnx (the ``onnx`` extra).

    Parameters
    ----------
    model : estimator
        Whatever `to_sklearn` takes. A model that ONNX would predict differently, or whose
        features float32 cannot resolve, raises ValueError.
    X : array or data frame, optional
        Sample rows, needed only for input other than a float32 matrix, such as integers, text or
        the columns of a ColumnTransformer.
    **arguments
        Passed to ``skl2onnx.to_onnx``. Ids, types and names in ``options`` are those of `model`.

    Returns
    -------
    onnx.ModelProto

    Examples
    --------
    >>> from svmfast import SVC, to_onnx
    >>> graph = to_onnx(SVC().fit([[0], [1]], ["no", "yes"])).graph
    >>> [output.name for output in graph.output]
    ['label', 'probabilities']
    """
    require("skl2onnx", "onnx", "to_onnx")
    import skl2onnx
    from skl2onnx.algebra.type_helper import guess_initial_types

    check_is_fitted(model)
    copies: list[tuple[Any, Any]] = []
    kinds = (Estimator, *SKLEARN_SVMS.values())
    model = replace(
        model, kinds, _prepare_svm, lambda *pair: copies.append(pair), (FrozenEstimator,)
    )
    options = _options(model, copies, arguments.pop("options", None) or {})
    check_ensembles(model)
    steps = steps_of(model)  # skl2onnx misplaces the options of nested Pipelines
    types = arguments.pop("initial_types", None) or guess_initial_types(_sample(steps[0], X))
    _attach_converters([copy for _, copy in copies], types)
    steps = _with_casts(steps, types)
    model = make_pipeline(*steps) if len(steps) > 1 else steps[0]
    return skl2onnx.to_onnx(model, initial_types=types, options=options, **arguments)


def _prepare_svm(model: Any) -> Any:
    """Return the SVM as a class that skl2onnx knows; raise ValueError if ONNX lacks its kernel."""
    from skl2onnx._supported_operators import sklearn_operator_name_map as convertible

    if isinstance(model, Estimator):
        model = svm_to_sklearn(model, "ONNX")
    if "dual_coef_" in vars(model) and (callable(model.kernel) or model.kernel == "precomputed"):
        raise ValueError("ONNX has no precomputed or callable kernels")
    # If skl2onnx was first imported under `patch_sklearn`, it knows only our classes.
    is_patched = type(model) not in convertible and svmfast.SVC in convertible
    return svm_from_sklearn(model) if is_patched else model


def _attach_converters(estimators: list[Any], types: list[tuple[str, Any]]) -> None:
    """Check the transformers among `estimators`, and give each SVM svmfast's converter."""
    from skl2onnx.common.data_types import DoubleTensorType

    transformers = [item for item in estimators if hasattr(item, "transform")]
    transformer_error = 0.0
    if not any(isinstance(tensor_type, DoubleTensorType) for _, tensor_type in types):
        transformer_error = check_transformers(transformers)
    for estimator in estimators:
        if type(estimator).__name__ in SKLEARN_SVMS:
            attach_converter(estimator, transformer_error)


def _options(model: Any, copies: list[tuple[Any, Any]], given: dict[Any, Any]) -> dict[int, Any]:
    """The caller's options over our defaults, by the id of the copy that each one concerns."""
    from skl2onnx.common.utils_sklearn import _process_options

    if {key for key in given if isinstance(key, int)} - {id(original) for original, _ in copies}:
        raise ValueError("options has an id that is not that of an estimator in this model")
    by_name = _process_options(model, {k: v for k, v in given.items() if isinstance(k, str)})
    options: dict[int, Any] = {}
    for original, copy in copies:
        found = {**by_name.get(id(copy), {})}
        for key in (SKLEARN_SVMS.get(type(copy).__name__), type(original), id(original)):
            found |= given.get(key, {})
        if found:  # what is asked of a Pipeline is asked of its last step
            key = id(steps_of(copy)[-1] if isinstance(copy, Pipeline) else copy)
            options[key] = found | options.get(key, {})
    last = steps_of(model)[-1]
    if is_classifier(last):
        options[id(last)] = {"zipmap": False} | options.get(id(last), {})
    for _, copy in copies:
        _settle_scores(copy, options)
    return options


def _settle_scores(model: Any, options: dict[int, Any]) -> None:
    """Have a classifier's second output be a matrix in which a class's own column speaks for it."""
    kind = type(model).__name__
    if kind == "LinearSVC":  # it has no zipmap, and without an option a Pipeline would give it one
        own = options.setdefault(id(model), {})
        own.setdefault("nocl", False)
        if own.get("zipmap") is False:
            del own["zipmap"]
    elif kind in ("SVC", "NuSVC", "OneVsRestClassifier"):
        own = options.setdefault(id(model), {})
        if kind != "OneVsRestClassifier" and own.get("raw_scores"):
            # The checks of ensembles and skl2onnx's parser must see a model without probabilities.
            vars(model).update(dict.fromkeys(("_probA", "_probB", "probA_", "probB_"), np.empty(0)))
            model.probability = False
        if not hasattr(model, "predict_proba"):
            own["raw_scores"] = True


def _sample(first_step: Any, X: Any) -> Any:
    """What skl2onnx reads the inputs' types from. It makes each column of a frame an input."""
    if X is None:
        if not hasattr(first_step, "n_features_in_"):
            raise ValueError("This model does not record its input's width: pass X")
        return np.zeros((1, first_step.n_features_in_), np.float32)
    if isinstance(first_step, ColumnTransformer) and hasattr(X, "columns"):
        return X
    row = X.tocsr()[:1].toarray() if sp.issparse(X) else np.asarray(X[:1])
    if row.dtype.kind == "O" and all(isinstance(cell, int | float) for cell in row.flat):
        return row.astype(np.float32)  # a frame that mixes booleans and numbers
    return row.astype(np.float32) if row.dtype.kind == "f" else row


def _with_casts(steps: list[Any], types: list[tuple[str, Any]]) -> list[Any]:
    """Insert casts: ONNX's scalers need floats, and skl2onnx's ensembles need float32."""
    from skl2onnx.common import data_types
    from skl2onnx.sklapi import CastTransformer

    kinds = {type(tensor) for _, tensor in types}
    if kinds == {data_types.FloatTensorType}:
        return steps
    takes_any = isinstance(steps[0], ColumnTransformer) or hasattr(steps[0], "categories_")
    if not takes_any and not kinds & {data_types.StringTensorType, data_types.DoubleTensorType}:
        return [CastTransformer(), *steps]
    accepts_float64 = type(steps[-1]).__name__ in SKLEARN_SVMS or "coef_" in vars(steps[-1])
    return steps if accepts_float64 else [*steps[:-1], CastTransformer(), steps[-1]]
