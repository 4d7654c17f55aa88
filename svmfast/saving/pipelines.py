"""scikit-learn's Pipelines and other holders of our estimators, as bytes that run no code."""

import copy
from typing import Any
from zipfile import BadZipFile

from sklearn import feature_selection, metrics, model_selection

import svmfast
from svmfast.estimators.schema import FIELDS
from svmfast.export.scikit_learn import SKLEARN_SVMS
from svmfast.extras import require
from svmfast.saving import distributions
from svmfast.saving.values import is_estimator

# Plain records inside estimators, which skops does not trust by itself.
_RECORDS = [
    "numpy.dtype",
    "scipy.sparse._csr.csr_array",
    "scipy.sparse._csr.csr_matrix",
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.calibration._TemperatureScaling",
    "sklearn.compose._column_transformer._RemainderColsList",
    "sklearn.compose._column_transformer.make_column_selector",
    "sklearn.impute._iterative._ImputerTriplet",
    "sklearn.metrics._scorer._CurveScorer",
    "sklearn.metrics._scorer._MultimetricScorer",
    "sklearn.metrics._scorer._PassthroughScorer",
    "sklearn.metrics._scorer._Scorer",
    "sklearn.multiclass._ConstantPredictor",
    "sklearn.utils._bunch.Bunch",
    "sklearn.utils._metadata_requests.MetadataRequest",
    "sklearn.utils._metadata_requests.MethodMetadataRequest",
]
# skops trusts these estimators only if they were enabled before it was imported.
_EXPERIMENTAL_ESTIMATORS = [
    "sklearn.impute._iterative.IterativeImputer",
    "sklearn.model_selection._search_successive_halving.HalvingGridSearchCV",
    "sklearn.model_selection._search_successive_halving.HalvingRandomSearchCV",
]
_SCORES = ("_score", "_error", "_loss", "_classif", "_regression", "chi2")


def trusted_types() -> list[str]:
    """The names that skops, or MLflow through it, must trust to load a model with our estimators.

    They are svmfast's estimators and the splitters, scores and plain records of scikit-learn.

    Examples
    --------
    >>> import svmfast
    >>> "svmfast.estimators.classifiers.SVC" in svmfast.trusted_types()
    True
    """
    # skops overlooks scikit-learn's own SVMs if it is imported under `patch_sklearn`.
    found = [getattr(svmfast, name) for name in FIELDS] + list(SKLEARN_SVMS.values())
    found += [svmfast.feature_selection.RFE, svmfast.feature_selection.RFECV]
    found += [kind for kind in vars(model_selection).values() if hasattr(kind, "get_n_splits")]
    for module in (feature_selection, metrics):
        found += [getattr(module, name) for name in module.__all__ if name.endswith(_SCORES)]
    found += [metrics.get_scorer(name)._score_func for name in metrics.get_scorer_names()]
    names = {f"{item.__module__}.{item.__name__}" for item in found}
    return sorted({*names, *_RECORDS, *_EXPERIMENTAL_ESTIMATORS})


def _skops() -> Any:
    require("skops", "pipelines", "A saved pipeline")
    import skops.io

    return skops.io


def to_bytes(model: Any) -> bytes:
    """Serialise `model`. Raises TypeError if `from_bytes` would reject the result."""
    skops = _skops()
    model, parts = _copy_with_parts(model)
    for part in parts:
        if is_estimator(part) and "callback" in vars(part):
            part.callback = None
        elif type(part).__name__.endswith("MetadataRequest") and not isinstance(part.owner, str):
            part.owner = type(part.owner).__name__  # only messages use it, and skops has no cycles
        else:
            distributions.encode_distributions(part)
    content = skops.dumps(model)
    if unknown := set(skops.get_untrusted_types(data=content)) - set(trusted_types()):
        raise TypeError(
            f"Cannot save this {type(model).__name__}: it holds {', '.join(sorted(unknown))}, "
            "which a load that runs no code cannot trust. Replace that, or use pickle"
        )
    return content


def from_bytes(content: bytes) -> Any:
    """Raises TypeError, before building anything, if the bytes name what is not trusted."""
    try:
        model = _skops().loads(content, trusted=trusted_types())
    except BadZipFile as error:
        raise ValueError(error) from None
    model, parts = _copy_with_parts(model)
    for part in parts:
        distributions.decode_distributions(part)
    return model


def _copy_with_parts(model: Any) -> tuple[Any, list[Any]]:
    """Return a deep copy of `model`, and every mutable object in the copy."""
    copies: dict[int, Any] = {}
    return copy.deepcopy(model, copies), list(copies.values())
