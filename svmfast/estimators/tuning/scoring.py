"""A search's metrics, and the statistics that compare candidates."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring

from svmfast.engine import Floats, Indices
from svmfast.estimators.tuning.routing import get_scorer_requests, select_arguments


def named_metrics(scoring: Any, refit: str | None = None) -> dict[str, Any]:
    """The metrics by their names in ``cv_results_``. The one that chooses comes first."""
    if isinstance(scoring, (list, tuple, set)):
        if not all(isinstance(name, str) for name in scoring):
            raise ValueError("A list for scoring holds names only. Give callables in a dict.")
        scoring = {name: name for name in (sorted(scoring) if type(scoring) is set else scoring)}
    metrics = scoring if isinstance(scoring, dict) else {"score": scoring}
    if not metrics:
        raise ValueError("scoring names no metric")
    if refit is not None and refit not in metrics:
        raise ValueError(f"refit must name one of the metrics {list(metrics)}; got {refit!r}")
    return metrics if refit is None else {refit: metrics[refit], **metrics}


class Scorer:
    """One metric, with the metadata of all rows."""

    def __init__(self, model: Any, metric: Any, metadata: dict[str, Any]) -> None:
        default = "accuracy" if is_classifier(model) else "r2"
        self.is_default = metric in (None, default)
        self.scorer = check_scoring(model, default if metric is None else metric)
        self.arguments = select_arguments(get_scorer_requests(metric), metadata)

    def __call__(self, model: Any, X: Any, y: Any, rows: Indices | None = None) -> float:
        arguments = {
            name: value if rows is None or not np.ndim(value) else np.asarray(value)[rows]
            for name, value in self.arguments.items()
        }
        try:
            return float(self.scorer(model, X, y, **arguments))
        except TypeError as error:  # a scorer's signature does not tell what its metric takes
            if "unexpected keyword argument 'sample_weight'" not in str(error):
                raise
        arguments.pop("sample_weight", None)
        return float(self.scorer(model, X, y, **arguments))


def compute_pooled_auc(scores: Floats, labels: Indices, weights: Floats) -> float:
    """Return the weighted area under the ROC curve; with more classes, that of the pooled columns.

    `roc_auc_score` spends milliseconds on validation, which is more than a small fold's fit takes.
    """
    is_positive: NDArray[np.bool_] = labels == 1
    if scores.ndim == 2:
        is_positive = (labels[:, None] == np.arange(scores.shape[1])).ravel()
        scores, weights = scores.ravel(), weights.repeat(len(scores.T))
    negatives, positives = scores[~is_positive], scores[is_positive]
    order = negatives.argsort()
    negatives = negatives[order]
    cumulative_weights = np.append(0, weights[~is_positive][order].cumsum())
    # Twice the weight of the negatives below each positive; a tie counts once.
    concordant_weights = (
        cumulative_weights[negatives.searchsorted(positives, "left")]
        + cumulative_weights[negatives.searchsorted(positives, "right")]
    )
    total = 2 * cumulative_weights[-1] * weights[is_positive].sum()
    return float((concordant_weights * weights[is_positive]).sum() / total) if total else 0.5


def excess_loss(losses: Floats, other: Floats) -> float:
    """By how many standard errors the rows' `losses` exceed their `other` ones."""
    differences = losses - other
    differences = differences / (abs(differences).max() or 1)
    return float(differences.sum() / (np.sqrt(np.square(differences).sum()) or 1))
