"""A metric of each fold, from the engine's held-out scores.

scikit-learn's scorers spend longer on validation than a small fold's fit takes, so the usual
metrics are computed for all folds at once. Those return None where scikit-learn has a special case.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin, is_classifier, is_regressor
from sklearn.metrics import check_scoring, get_scorer

from svmfast.engine import Floats
from svmfast.engine.resampling.folds import Folds
from svmfast.estimators.resampling.shared_model import SharedModel
from svmfast.estimators.tuning.scoring import compute_pooled_auc

type Metric = Callable[[Any, Floats, Any, Folds], Floats | None]
"""Takes the estimator, the scores and encoded targets of the held-out rows, and their folds."""


def _average_by_fold(values: Any, folds: Folds) -> Floats:
    return np.bincount(folds.test_folds, values, len(folds)) / folds.test_sizes.clip(min=1)


def _compute_accuracy(estimator: Any, scores: Floats, y: Any, folds: Folds) -> Floats:
    return _average_by_fold(estimator.predict(scores) == estimator.classes_[y], folds)


def _compute_balanced_accuracy(estimator: Any, scores: Floats, y: Any, folds: Folds) -> Floats:
    shape = len(folds), len(estimator.classes_)
    cells = np.ravel_multi_index((folds.test_folds, y), shape)
    is_correct = estimator.predict(scores) == estimator.classes_[y]
    sizes = np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)
    recalls = np.bincount(cells, is_correct, sizes.size).reshape(shape) / sizes.clip(min=1)
    return recalls.sum(axis=1) / np.count_nonzero(sizes, axis=1).clip(min=1)


def _compute_roc_auc(estimator: Any, scores: Floats, y: Any, folds: Folds) -> Floats | None:
    if len(estimator.classes_) > 2 or (_average_by_fold(y, folds) % 1 == 0).any():
        return None
    decisions = estimator.decision_function(scores)
    weights = np.ones(len(y))
    slices = map(folds.get_test_slice, range(len(folds)))
    return np.array([compute_pooled_auc(decisions[s], y[s], weights[s]) for s in slices])


def _compute_negative_mae(estimator: Any, scores: Floats, y: Any, folds: Folds) -> Floats:
    return -_average_by_fold(abs(scores[:, 0] - y), folds)


def _compute_negative_mse(estimator: Any, scores: Floats, y: Any, folds: Folds) -> Floats:
    return -_average_by_fold((scores[:, 0] - y) ** 2, folds)


def _compute_negative_rmse(estimator: Any, scores: Floats, y: Any, folds: Folds) -> Floats:
    return -np.sqrt(-_compute_negative_mse(estimator, scores, y, folds))


def _compute_r2(estimator: Any, scores: Floats, y: Any, folds: Folds) -> Floats | None:
    deviations = y - _average_by_fold(y, folds)[folds.test_folds]
    variances = _average_by_fold(deviations * deviations, folds)
    first_targets = y[folds.test_offsets[folds.test_folds]]
    if not _average_by_fold(y != first_targets, folds).all():  # a fold's targets are constant
        return None
    return 1 + _compute_negative_mse(estimator, scores, y, folds) / variances


CLASSIFICATION_METRICS: dict[str | None, Metric] = {
    None: _compute_accuracy,
    "accuracy": _compute_accuracy,
    "balanced_accuracy": _compute_balanced_accuracy,
    "roc_auc": _compute_roc_auc,
}
REGRESSION_METRICS: dict[str | None, Metric] = {
    "r2": _compute_r2,
    "neg_mean_absolute_error": _compute_negative_mae,
    "neg_mean_squared_error": _compute_negative_mse,
    "neg_root_mean_squared_error": _compute_negative_rmse,
}


class FoldMetric:
    """`scoring` for a shared model."""

    def __init__(self, shared: SharedModel, scoring: Any) -> None:
        estimator = shared.estimator
        self.shared = shared
        self.scorer = check_scoring(estimator, scoring)
        name = scoring if scoring is None or isinstance(scoring, str) else "custom"
        self.metric = None
        if is_classifier(estimator):
            self.metric = CLASSIFICATION_METRICS.get(name)
        elif is_regressor(estimator):
            has_default_score = name is None and type(estimator).score is RegressorMixin.score
            self.metric = REGRESSION_METRICS.get("r2" if has_default_score else name)
        self.allows_missing_class = self.metric in (
            _compute_accuracy,
            _compute_balanced_accuracy,
        ) and allows_missing_class(estimator)

    @classmethod
    def create(cls, shared: SharedModel | None, estimator: Any, scoring: Any) -> FoldMetric | None:
        """Return None unless the model is shared, and `scoring` reads only its responses."""
        reads_responses = isinstance(scoring, (str, type(None), type(get_scorer("r2"))))
        if shared is None or not reads_responses:
            return None
        if scoring is None and not hasattr(estimator, "score"):
            return None
        metric = cls(shared, scoring)
        return None if metric.metric is None and hasattr(estimator, "predict_proba") else metric

    def compute_values(self, scores: Floats, y: Any, folds: Folds) -> Floats | None:
        """Return each fold's value, or None if the scorer fails; a real model then shows why."""
        estimator = self.shared.estimator
        if self.metric and (values := self.metric(estimator, scores, y, folds)) is not None:
            return values
        y = self.shared.decode_targets(y)
        slices = map(folds.get_test_slice, range(len(folds)))
        try:
            return np.array([self.scorer(estimator, scores[s], y[s]) for s in slices], float)
        except ValueError, TypeError, AttributeError:
            return None


def allows_missing_class(estimator: Any) -> bool:
    """Return whether a class without training rows changes no label, as it only loses its votes."""
    parameters = vars(estimator)
    return not (parameters.get("break_ties") or isinstance(parameters.get("class_weight"), dict))
