"""The saved form of an estimator, for pickles and `svmfast.save` alike. See docs/files.md.

A family maps each field of the format to the attribute that holds it today. A field's name and
meaning never change; an attribute's name may. Every field is optional.
"""

import inspect
from functools import lru_cache
from typing import Any

FORMAT = 2

_COMMON = {
    "n_features": "n_features_in_",
    "feature_names": "feature_names_in_",
    "n_outputs": "n_outputs_",
    "classes": "classes_",
    "n_iter": "n_iter_",
    "status": "fit_status_",
}
_SIGMOIDS = {"prob_a": "probA_", "prob_b": "probB_"}
_EXPANSION = _COMMON | {
    "kernel": "_kernel_name",
    "gamma": "_gamma",
    "degree": "_degree",
    "coef0": "_coef0",
    "support": "support_",
    "support_vectors": "support_vectors_",
    "dual_coef": "dual_coef_",
    "bias": "intercept_",
}
_KERNEL = _EXPANSION | _SIGMOIDS | {
    "n_support": "_n_support",
    "class_weight": "class_weight_",
    "training_shape": "shape_fit_",
    "kkt_gap": "kkt_gap_",
    "duality_gap": "duality_gap_",
    "objective": "dual_objective_",
    "margin": "margin_",
    "dual_scale": "_scale",
    "C": "_fitted_C",
}  # fmt: skip
_KERNEL_MEAN = _EXPANSION | {"n_support": "n_support_"}
_WEIGHTS = _COMMON | {"weights": "coef_", "bias": "intercept_"}
_LINEAR = _WEIGHTS | _SIGMOIDS | {"duality_gap": "duality_gap_", "dual_coef": "_duals"}
_ONLINE = _WEIGHTS | {"sums": "_sums", "first_step": "_first_step", "n_steps": "n_steps_"}
_SEARCH = _COMMON | {
    "best_model": "best_estimator_",
    "best_parameters": "best_params_",
    "best_score": "best_score_",
    "best_index": "best_index_",
    "results": "cv_results_",
    "n_splits": "n_splits_",
    "out_of_fold_scores": "out_of_fold_scores_",
    "feature_mean": "mean_",
    "feature_scale": "scale_",
}
_AUTO = _COMMON | {
    "column_types": "column_types_",
    "encodings": "_encodings",
    "models": "estimators_",
    "model_parameters": "best_params_",
    "feature_scales": "_feature_scales",
    "calibration": "_calibration",
    "target_moments": "_target_moments",
    "importances": "feature_importances_",
    "validation_score": "validation_score_",
}
FIELDS = {
    "SVC": _KERNEL,
    "NuSVC": _KERNEL,
    "SVR": _KERNEL,
    "NuSVR": _KERNEL,
    "QuantileSVR": _KERNEL,
    "OneClassSVM": _KERNEL,
    "KernelMeanClassifier": _KERNEL_MEAN,
    "LinearSVC": _LINEAR,
    "LinearSVR": _LINEAR,
    "OnlineSVC": _ONLINE,
    "AutoSVC": _AUTO,
    "AutoSVR": _AUTO,
    "SVCCV": _SEARCH,
    "SVRCV": _SEARCH,
    "LinearSVCCV": _SEARCH,
    "LinearSVRCV": _SEARCH,
}


@lru_cache
def layout(kind: type) -> tuple[dict[str, str], dict[str, Any]]:
    """The fields and the default parameters of the class of ours that `kind` is or extends."""
    for base in kind.__mro__:
        if base.__module__.startswith("svmfast.") and base.__name__ in FIELDS:
            parameters = inspect.signature(base).parameters
            return FIELDS[base.__name__], {name: p.default for name, p in parameters.items()}
    return {}, {}


def pack(kind: type, attributes: dict[str, Any]) -> dict[str, Any]:
    """The saved state. Parameters and the user's own attributes keep their names."""
    state = {**attributes, "_format": FORMAT}
    fields = layout(kind)[0]
    # No attribute has a name with "@", so these keys cannot meet one of the user's.
    state["@model"] = {field: state.pop(name) for field, name in fields.items() if name in state}
    if "_metadata_request" in state:
        requests = get_explicit_requests(state.pop("_metadata_request"))
        state["@requests"] = requests
        if any(None in aliases.values() for aliases in requests.values()):
            state["@none_is_explicit"] = True
    return state


def unpack(estimator: Any, state: dict[str, Any]) -> None:
    """Fill a new estimator. A parameter that is newer than the state takes its default."""
    kind: type = type(estimator)
    state = _migrate(kind, state) if state.get("_format") == 1 else dict(state)
    fields, defaults = layout(kind)
    found, model = state.pop("_format", None), state.pop("@model", {})
    if found != FORMAT:
        raise ValueError(
            f"This {kind.__name__} was saved in format {found}, and this release of svmfast "
            f"reads up to format {FORMAT}. Upgrade svmfast."
        )
    if unknown := model.keys() - fields.keys():
        raise ValueError(
            f"This {kind.__name__} has the field {min(unknown)[:60]!r}, which this release does "
            "not know. Upgrade svmfast."
        )
    requests = state.pop("@requests", {})
    if not state.pop("@none_is_explicit", False):  # release 0.2 wrote None for an unset request
        requests = {
            method: {name: alias for name, alias in aliases.items() if alias is not None}
            for method, aliases in requests.items()
        }
    vars(estimator).update(defaults | state | {fields[field]: model[field] for field in model})
    if requests:
        set_requests(estimator, requests)


def _migrate(kind: type, state: dict[str, Any]) -> dict[str, Any]:
    """Format 1 is the attributes of release 0.1. If one is renamed or dropped, say so here."""
    return pack(kind, {name: value for name, value in state.items() if name != "_bends_nu"})


def get_explicit_requests(request: Any) -> dict[str, dict[str, Any]]:
    """Return the arguments of ``set_fit_request`` and its like, as {method: {metadata: alias}}.

    Unset requests are omitted, so that they keep following scikit-learn's default.
    """
    requests = {}
    for method, method_request in vars(request).items():
        # scikit-learn 1.9 does not tell an explicit None from an unset request.
        explicit_names = getattr(method_request, "_explicit_requests", ())
        aliases = {
            name: alias
            for name, alias in getattr(method_request, "requests", {}).items()
            if alias is not None or name in explicit_names
        }
        if aliases:
            requests[method] = aliases
    return requests


def set_requests(estimator: Any, requests: dict[str, dict[str, Any]]) -> None:
    """Apply a result of `get_explicit_requests`. The public setters need routing enabled."""
    estimator._metadata_request = request = estimator._get_metadata_request()
    for method, aliases in requests.items():
        for name, alias in aliases.items():
            getattr(request, method).add_request(param=name, alias=alias)
