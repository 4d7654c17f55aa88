"""ROC AUC chooses only among candidates whose predictions are as good as the most accurate."""

import numpy as np
import pytest

from svmfast import SVCCV, LinearSVCCV
from svmfast.estimators.tuning.ties import select_classifier


def generate_rare_class(seed, row_count, positive_count, shift):
    y = np.arange(row_count) < positive_count
    return np.random.default_rng(seed).normal(size=(row_count, 4)) + shift * y[:, None], y


@pytest.mark.parametrize("search_class", [SVCCV, LinearSVCCV])
@pytest.mark.parametrize(("row_count", "positive_count"), [(60, 10), (400, 5)])
def test_choice_is_near_the_best_mean_and_not_constant(search_class, row_count, positive_count):
    for seed in range(8):
        X, y = generate_rare_class(seed, row_count, positive_count, 1.5)
        search = search_class().fit(X, y)
        best_mean = np.nanmax(search.cv_results_["mean_test_score"])
        assert search.best_score_ >= best_mean - 0.005 - 1e-9
        if best_mean > 1 - y.mean() + 1e-9:
            assert (search.out_of_fold_scores_[y] > 0).any()


def select(positive_count, error_counts, rankings):
    """Choose on 1,000 rows, given each candidate's (false negatives, false positives)."""
    rows = np.arange(1000)
    losses = {
        index: 1.0 * ((rows < false_negatives) | (rows >= 1000 - false_positives))
        for index, (false_negatives, false_positives) in enumerate(error_counts)
    }
    accuracies = np.array([1 - row_losses.mean() for row_losses in losses.values()])
    leaders = np.flatnonzero(accuracies == accuracies.max()).tolist()
    labels = (rows < positive_count).astype(np.intp)
    return select_classifier(leaders, accuracies, np.array(rankings), losses, labels, np.ones(1000))


def test_clearly_better_ranking_wins_where_accuracy_is_flat():
    assert select(80, [(77, 1), (80, 0)], [0.6, 0.7]) == 1
    assert select(80, [(77, 1), (80, 0)], [0.699, 0.7]) == 0


def test_constant_classifier_loses_to_one_that_finds_the_rare_class():
    assert select(8, [(4, 3), (8, 0)], [0.8, 0.9]) == 0
    assert select(8, [(8, 0), (4, 4)], [0.9, 0.8]) == 1


def test_accuracy_deficit_within_noise_is_still_limited():
    assert select(500, [(100, 0), (50, 55), (50, 56)], [0.7, 0.8, 0.9]) == 1


def test_small_but_significant_deficit_is_not_a_tie():
    assert select(500, [(10, 0), (12, 0), (15, 0)], [0.7, 0.8, 0.9]) == 1
