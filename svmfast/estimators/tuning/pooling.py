"""Scoring of all folds' predictions together, for metrics that one small fold cannot define."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from svmfast.engine import Floats, Indices
from svmfast.estimators.tuning.models import Fold, Trial
from svmfast.estimators.tuning.scoring import Scorer

# Functions of sklearn.metrics that need neither every class nor a variance of the targets.
DEFINED_ON_ANY_FOLD = frozenset({
    "accuracy_score", "zero_one_loss", "hamming_loss", "max_error", "median_absolute_error",
    "mean_absolute_error", "mean_absolute_percentage_error", "mean_pinball_loss",
    "mean_squared_error", "mean_squared_log_error", "root_mean_squared_error",
    "root_mean_squared_log_error", "mean_gamma_deviance", "mean_poisson_deviance",
    "mean_tweedie_deviance",
})  # fmt: skip


def has_degenerate_fold(model: Any, y: Any, weights: Floats, folds: Sequence[Fold]) -> bool:
    """Return whether some fold's weighted test rows lack a class, or have a constant target."""
    required_count = len(np.unique(y[weights > 0])) if is_classifier(model) else 2
    return any(
        len(np.unique(y[fold.held_out[weights[fold.held_out] > 0]])) < required_count
        for fold in folds
    )


def select_pooled_scorers(
    model: Any, scorers: Sequence[Scorer], y: Any, weights: Floats, folds: Sequence[Fold]
) -> dict[int, PooledScorer]:
    """Return, by index in `scorers`, a `PooledScorer` for each metric that needs one."""
    if not has_degenerate_fold(model, y, weights, folds):
        return {}
    # A row's weight cancels in a fold of one row, so the mean over folds would be unweighted.
    loses_weights = np.ptp(weights) > 0 and any(len(fold.held_out) == 1 for fold in folds)
    pooled_scorers = {}
    for index, scorer in enumerate(scorers):
        function = getattr(scorer.scorer, "_score_func", None)
        if function is None:  # not from make_scorer: the callable may inspect the fold's model
            continue
        is_defined = getattr(function, "__name__", None) in DEFINED_ON_ANY_FOLD
        if not is_defined or (loses_weights and "sample_weight" in scorer.arguments):
            pooled_scorers[index] = PooledScorer(model, scorer)
    return pooled_scorers


class PooledScorer:
    """Collects each fold's responses, and applies a scorer to their concatenation.

    A response is the output of the model's method that the scorer calls.
    """

    def __init__(self, model: Any, scorer: Scorer) -> None:
        self.model = model
        self.scorer = scorer
        methods = np.atleast_1d(scorer.scorer._response_method).tolist()
        # If the model has none of the methods, calling the first raises the AttributeError.
        self.method = next((name for name in methods if hasattr(model, name)), methods[0])
        self.needs_model = self.method not in ("predict", "decision_function")

    def compute_responses(self, trial: Trial, fitted_model: Any, X: Any) -> Any:
        """Return the responses for a fold's test rows X. Only `needs_model` uses the last two."""
        if self.needs_model:
            return getattr(fitted_model, self.method)(X)
        if self.method == "predict" and is_classifier(self.model):
            return self.model.classes_.take(trial.predictions)
        return trial.scores

    def score_responses(self, responses: Any, y: Any, rows: Indices) -> float:
        """Return the metric for `responses`, which belong to `rows` of the encoded `y`."""

        def get_responses(X: Any) -> Any:
            return responses

        get_responses.__name__ = self.method  # scikit-learn selects the positive class by name
        model = copy.copy(self.model)
        setattr(model, self.method, get_responses)
        targets = model.classes_[y[rows]] if is_classifier(model) else y[rows]
        return self.scorer(model, None, targets, rows)
