"""Probabilities are as sure as they are right, whatever the weights and the class sizes."""

import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss

from svmfast import SVC, LinearSVC, NuSVC
from svmfast._core.prediction.sigmoids import fit_sigmoids
from svmfast._core.runtime.monitor import Monitor
from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast.engine.prediction import calibration
from svmfast.engine.prediction.calibration import fit_binary_sigmoid, fit_model_sigmoids


def clusters(sizes, d, spread, seed):
    centres = np.random.default_rng(0).normal(size=(len(sizes), d))
    y = np.arange(len(sizes)).repeat(sizes)
    return centres[y] + spread * np.random.default_rng(seed).normal(size=(len(y), d)), y


@pytest.mark.parametrize("scale", [1e-200, 1e-4, 1, 1e200])
def test_a_sigmoid_recovers_the_truth_at_any_scale_of_the_weights(scale):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=40_000)
    is_positive = rng.random(40_000) < 1 / (1 + np.exp(-2 * scores + 0.5))
    found = fit_binary_sigmoid(
        scores, is_positive, scale * rng.uniform(0.5, 1, 40_000), ThreadPool()
    )
    assert_allclose(found, (-2, 0.5), atol=0.06)


def test_scores_that_mislead_give_the_prior_and_no_inversion():
    scores = np.random.default_rng(0).normal(size=1000)
    a, b = fit_binary_sigmoid(scores, scores < -0.84, np.ones(1000), ThreadPool())
    assert -0.01 < a < 0
    assert 1 / (1 + np.exp(b)) == pytest.approx(0.2, abs=0.03)


def test_pairs_with_much_data_keep_slopes_of_their_own():
    y = np.arange(3).repeat(20_000)
    centres = np.array([0, 1, 2.5])
    x = np.random.default_rng(0).normal(centres[y])
    scores = np.zeros((2, len(y)))
    for (i, j), slope in {(0, 1): 1.0, (0, 2): 2.0, (1, 2): 3.0}.items():
        log_odds = ((x - centres[j]) ** 2 - (x - centres[i]) ** 2) / 2
        scores[j - 1, y == i] = log_odds[y == i] / slope
        scores[i, y == j] = log_odds[y == j] / slope
    groups = [np.flatnonzero(y == c) for c in range(3)]
    a, b = fit_model_sigmoids(scores, y, np.ones(len(y)), groups, ThreadPool())
    assert_allclose(a, [-1, -2, -3], rtol=0.04)
    assert_allclose(b, 0, atol=0.06)


@pytest.mark.parametrize("make", [SVC, NuSVC, LinearSVC])
@pytest.mark.parametrize("sizes", [(1, 1), (2, 2), (1, 1, 1), (2, 2, 2, 2), (1, 2, 3)], ids=str)
def test_with_a_row_or_two_a_class_the_likeliest_is_the_right_one(make, sizes):
    X, y = clusters(sizes, 20, 0.05, seed=1)
    model = make(probability=True, random_state=0, **({"nu": 0.3} if make is NuSVC else {"C": 9}))
    assert_array_equal(model.fit(X, y).predict_proba(X).argmax(axis=1), y)


@pytest.mark.parametrize("sizes", [(1900, 100), (1500, 400, 100)], ids=str)
def test_class_weights_leave_the_classes_as_likely_as_they_are(sizes):
    model = SVC(class_weight="balanced", probability=True, random_state=0)
    X, y = clusters(sizes, 4, 1.2, seed=2)
    chances = model.fit(*clusters(sizes, 4, 1.2, seed=1)).predict_proba(X)
    assert_allclose(chances.mean(axis=0), np.bincount(y) / len(y), atol=0.02)


def test_many_small_classes_are_as_sure_as_they_are_right():
    model = SVC(C=10, probability=True, random_state=0).fit(*clusters([4] * 40, 30, 1.1, seed=1))
    X, y = clusters([20] * 40, 30, 1.1, seed=2)
    chances = model.predict_proba(X)
    assert chances.max(axis=1).mean() == pytest.approx(np.mean(chances.argmax(1) == y), abs=0.12)
    assert log_loss(y, chances) < 0.7


def test_a_fold_that_is_cut_short_shows_in_the_status():
    X, y = clusters((300, 300), 4, 1.5, seed=1)
    model = SVC(probability=True, n_jobs=1, callback=lambda now: now.problems_done >= 1)
    with pytest.warns(ConvergenceWarning, match="callback"):
        model.fit(X, y)
    assert model.fit_status_ == 3
    assert model.kkt_gap_.max() <= model.tol


@pytest.mark.parametrize(
    ("counts", "expected"),
    [([9000, 9000], 5), ([50, 50, 50], 5), ([90_000, 9, 9], 5), ([2500] * 3, 4), ([5] * 77, 2)],
)
def test_fewer_folds_are_held_out_only_where_scores_are_plentiful(counts, expected):
    y = np.arange(len(counts)).repeat(counts)
    assert calibration.count_held_out_folds(y, np.ones(len(y))) == expected


@pytest.mark.parametrize("sizes", [(400, 90, 15), (60, 21, 20), (41, 40)], ids=str)
@pytest.mark.parametrize("parameters", [{"C": 1e-3}, {"gamma": 1e-5}], ids=str)
def test_unequal_separable_classes_keep_their_probabilities_under_tiny_scores(sizes, parameters):
    model = SVC(probability=True, random_state=0, **parameters).fit(*clusters(sizes, 12, 0.5, 1))
    X, y = clusters([100] * len(sizes), 12, 0.5, seed=2)
    own_probabilities = model.predict_proba(X)[np.arange(len(y)), y]
    assert own_probabilities.reshape(len(sizes), -1).mean(axis=1).min() > 0.85


@pytest.mark.parametrize("make", [SVC, LinearSVC])
@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("heavy_row_count", [1, 3, 100, 200])
def test_heavy_rows_do_not_flatten_probabilities(make, class_count, heavy_row_count):
    X, y = clusters([200] * class_count, 12, 0.5, seed=1)
    weights = np.where(np.arange(len(y)) < heavy_row_count, 500.0, 1.0)
    model = make(probability=True, random_state=0).fit(X, y, weights)
    X, y = clusters([200] * class_count, 12, 0.5, seed=2)
    assert log_loss(y, model.predict_proba(X)) < 0.06


@pytest.mark.parametrize("class_count", [2, 4])
def test_the_weight_of_a_class_shifts_probabilities_as_repeating_its_rows_does(class_count):
    X, y = clusters([300] * class_count, 3, 1.5, seed=1)
    weights = np.where(y == 0, 4, 1)
    model = SVC(probability=True, gamma=0.1, random_state=0).fit(X, y, weights)
    X, y = clusters([1200] + [300] * (class_count - 1), 3, 1.5, seed=2)
    assert_allclose(model.predict_proba(X).mean(axis=0), np.bincount(y) / len(y), atol=0.03)


def test_leave_one_out_log_odds_are_close_to_those_of_a_refit():
    margins = np.random.default_rng(0).normal(1, size=(1, 120))
    held_out = fit_sigmoids(margins, np.ones(120), [60, 60], ThreadPool())[2]
    for row in margins[0, :60].argsort()[:3]:
        slopes, offsets, _ = fit_sigmoids(
            np.delete(margins, row, 1), np.ones(119), [59, 60], ThreadPool()
        )
        assert held_out[0, row] == pytest.approx(slopes[0] * margins[0, row] + offsets[0], abs=0.06)


def test_after_the_deadline_a_sample_of_the_scores_is_calibrated(monkeypatch):
    monkeypatch.setattr(calibration, "MAX_SCORES_AFTER_DEADLINE", 20)
    y = np.arange(2).repeat(1000)
    arguments = 1.0 - 2 * y[None], y, np.ones(2000), np.split(np.arange(2000), 2)
    monitor = Monitor(1e-9)
    while not monitor.is_deadline_exceeded:
        time.sleep(0.01)
    # Platt's targets give n separable rows of each class the log odds log(n + 1).
    assert_allclose(fit_model_sigmoids(*arguments, ThreadPool())[0], -np.log(1001), rtol=0.01)
    assert_allclose(
        fit_model_sigmoids(*arguments, ThreadPool(1, monitor))[0], -np.log(11), rtol=0.01
    )


@pytest.mark.parametrize("make", [SVC, LinearSVC])
def test_aggregated_counts_give_nearly_the_probabilities_of_repeated_rows(make):
    rng = np.random.default_rng(5)
    X = rng.integers(2, size=(3000, 4)).astype(float)
    y = rng.random(3000) < 1 / (1 + np.exp(2.5 - X @ [2.5, 1.5, 1, 0]))
    table, counts = np.unique(np.column_stack([X, y]), axis=0, return_counts=True)
    model = make(probability=True, random_state=0)
    expected = log_loss(y, model.fit(X, y).predict_proba(X))
    actual = log_loss(y, model.fit(table[:, :4], table[:, 4], counts).predict_proba(X))
    assert actual < expected + 0.03


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("seed", range(4))
def test_a_narrow_kernel_on_few_rows_is_not_overconfident(class_count, seed):
    model = SVC(gamma=1, probability=True, random_state=0)
    model.fit(*clusters([4] * class_count, 8, 2.0, seed))
    X, y = clusters([200] * class_count, 8, 2.0, seed=9)
    assert log_loss(y, model.predict_proba(X)) < 1.1 * np.log(class_count)
