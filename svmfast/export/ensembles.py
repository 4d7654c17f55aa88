"""Which estimators around an SVM are exported faithfully.

skl2onnx reads only the second output of an ensemble's members, and takes it for probabilities. An
SVM's label is not always the largest column there, so many such graphs predict other labels.
"""

from typing import Any

from sklearn.feature_selection import SelectorMixin
from sklearn.pipeline import Pipeline

from svmfast.export.scikit_learn import SKLEARN_SVMS

_REGRESSORS = {
    f"{k}Regressor" for k in ("Voting", "Bagging", "AdaBoost", "Stacking", "MultiOutput")
}


def steps_of(model: Any) -> list[Any]:
    """The estimators that a model applies in turn, with nested Pipelines opened."""
    if not isinstance(model, Pipeline):
        return [] if model in (None, "passthrough") else [model]
    return [step for _, inner in model.steps for step in steps_of(inner)]


def check_ensembles(model: Any) -> None:
    """Refuse any estimator around an SVM, except those that are known to be exported right."""
    *earlier, last = steps_of(model)
    # As an earlier step, a selector only picks columns.
    for step in [*(step for step in earlier if not isinstance(step, SelectorMixin)), last]:
        for member in filter(_holds_svm, _members(step)):
            if not _is_faithful(step, member):
                raise ValueError(
                    f"ONNX would not predict as this {type(step).__name__} of "
                    f"{type(steps_of(member)[-1]).__name__} does. Export its members one by one, "
                    "or use to_sklearn"
                )
            check_ensembles(member)


def _members(model: Any) -> list[Any]:
    held = vars(model)
    if "calibrated_classifiers_" in held:
        return [pair.estimator for pair in model.calibrated_classifiers_]
    names = ["final_estimator_"] if "estimators_" in held else ["estimator_", "regressor_"]
    return [*held.get("estimators_", ()), *(held[name] for name in names if name in held)]


def _holds_svm(model: Any) -> bool:
    last = steps_of(model)[-1]
    return type(last).__name__ in SKLEARN_SVMS or any(map(_holds_svm, _members(last)))


def _is_faithful(ensemble: Any, member: Any) -> bool:
    last = steps_of(member)[-1]
    kind, n_classes = type(last).__name__, len(getattr(last, "classes_", ()))
    has_proba = hasattr(last, "predict_proba")
    is_kernel, is_calibrated = kind in ("SVC", "NuSVC"), kind == "CalibratedClassifierCV"
    binary_scores = is_kernel and not has_proba and n_classes == 2
    # Among more classes, a kernel SVM's tied vote need not go to the highest score.
    largest_is_label = is_calibrated or (kind == "LinearSVC" and n_classes > 2)
    if kind == "LinearSVC" and member is not last:  # the inner Pipeline gives it an invalid option
        return False
    match type(ensemble).__name__:
        case "CalibratedClassifierCV":
            is_scored = (is_kernel and not has_proba) or kind == "LinearSVC"
            return ensemble.method == "sigmoid" and is_scored
        case "OneVsRestClassifier":
            return is_calibrated or (binary_scores and not ensemble.multilabel_)
        case "VotingClassifier" if ensemble.voting == "soft":
            return has_proba
        case "VotingClassifier" | "AdaBoostClassifier":
            return largest_is_label or binary_scores
        case "BaggingClassifier":
            return has_proba and n_classes == len(ensemble.classes_)
        case "StackingClassifier" if member is ensemble.final_estimator_:
            return largest_is_label
        case "StackingClassifier":
            method = ensemble.stack_method_[ensemble.estimators_.index(member)]
            if method == "predict_proba":
                return has_proba
            return method == "decision_function" and not has_proba and n_classes > 2
        case "MultiOutputClassifier":
            return member is last and (is_kernel or is_calibrated)
    return type(ensemble).__name__ in _REGRESSORS
