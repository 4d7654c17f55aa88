"""The default search's choice among classifiers that accuracy does not distinguish.

The constants come from 960 searches, scored on test rows against the first of the best means.
"""

import numpy as np

from svmfast.engine import Floats, Indices
from svmfast.estimators.tuning.scoring import excess_loss

TIE_Z_SCORE = 2.0  # standard errors of the paired losses, within which a difference may be noise
# On few rows, a difference of 20 points can be within TIE_Z_SCORE, so its size is limited too.
# A limit of 0.01 gained 0.1 points of test ROC AUC on rare classes, and lost test accuracy.
MAX_ACCURACY_DEFICIT = 0.005
# Accuracy hardly changes if a rare class is never predicted. Smaller limits lost test ROC AUC.
MAX_BALANCED_ACCURACY_DEFICIT = 0.04
# Divided by the row count, the smallest gain in ROC AUC that counts. Following any gain, however
# small, lost up to 11 points of test accuracy on a few dozen rows.
MIN_ROC_AUC_GAIN_IN_ROWS = 2.0
# Of equal means the first is the most regularized, and often constant. A later one replaces it for
# this gain; for a gain of 0.04, the replacement lost test accuracy.
MIN_BALANCED_ACCURACY_GAIN = 0.1
ROUNDING_ERROR = 1e-12  # makes the limits inclusive: one row of 200 is exactly 0.005


def select_classifier(
    leaders: list[int],
    accuracies: Floats,
    rankings: Floats,
    losses: dict[int, Floats],
    labels: Indices,
    weights: Floats,
) -> int:
    """Return a leader, or a candidate that predicts as well and has a clearly higher ROC AUC.

    `leaders` are the ascending indices of the highest accuracy, and `rankings` are the ROC AUCs.
    `losses` has each candidate's weighted errors on the held-out rows, which `labels` and
    `weights` describe.
    """
    class_totals = np.bincount(labels, weights)
    is_present = class_totals > 0
    balanced_errors = {
        index: np.mean(np.bincount(labels, row_losses)[is_present] / class_totals[is_present])
        for index, row_losses in losses.items()
    }
    leader = min(leaders, key=balanced_errors.__getitem__)
    if balanced_errors[leaders[0]] - balanced_errors[leader] <= MIN_BALANCED_ACCURACY_GAIN:
        leader = leaders[0]
    min_ranking = rankings[leader] + MIN_ROC_AUC_GAIN_IN_ROWS / np.count_nonzero(weights)
    min_accuracy = accuracies[leader] - MAX_ACCURACY_DEFICIT - ROUNDING_ERROR
    max_balanced_error = balanced_errors[leader] + MAX_BALANCED_ACCURACY_DEFICIT + ROUNDING_ERROR
    alternatives = [
        index
        for index, row_losses in losses.items()
        if rankings[index] > min_ranking
        and accuracies[index] >= min_accuracy
        and balanced_errors[index] <= max_balanced_error
        and excess_loss(row_losses, losses[leader]) < TIE_Z_SCORE
    ]
    return max(alternatives, key=lambda index: (rankings[index], accuracies[index]), default=leader)
