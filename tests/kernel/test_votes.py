"""Votes among the pairs of classes, beside plain loops."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from svmfast._core.prediction.votes import compute_ovr_scores, count_votes


def by_class(firsts, seconds, n_classes):
    eye, (i, j) = np.eye(n_classes), np.triu_indices(n_classes, 1)
    return firsts @ eye[i] + seconds @ eye[j]


@pytest.mark.parametrize("n_classes", [2, 3, 6, 11])
def test_a_winner_is_given_only_if_no_error_can_change_it(n_classes):
    rng = np.random.default_rng(n_classes)
    scores = rng.integers(-9, 10, (300, n_classes * (n_classes - 1) // 2)) / 4
    pair_error, row_error = rng.random(scores.shape[1]), rng.choice([0, 0.3, 1], 300)
    winners = by_class(scores > 0, scores <= 0, n_classes).argmax(axis=1)
    assert_array_equal(count_votes(scores, n_classes), winners)
    found = count_votes(scores, n_classes, pair_error, row_error)
    assert (found < 0).any()
    assert (found[row_error == 0] >= 0).all()
    for _ in range(20):
        moved = scores + rng.choice([-0.99, 0.99], scores.shape) * np.outer(row_error, pair_error)
        assert_array_equal(count_votes(moved, n_classes)[found >= 0], found[found >= 0])
    unknown = np.full(300, np.nan)
    assert (count_votes(scores, n_classes, pair_error, unknown) == -1).all()
    assert (count_votes(scores * np.nan, n_classes, pair_error, row_error) == -1).all()
    strength = by_class(scores, -scores, n_classes)
    votes = by_class(scores >= 0, scores < 0, n_classes)
    assert_allclose(
        compute_ovr_scores(scores, n_classes), votes + strength / 3 / (abs(strength) + 1)
    )
