"""Which candidates a search scores, by which metrics, and which it chooses."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context, get_config
from sklearn.datasets import make_classification, make_friedman1, make_moons
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import accuracy_score, make_scorer, roc_auc_score
from sklearn.metrics.pairwise import additive_chi2_kernel, manhattan_distances
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import svmfast
from svmfast import SVC, SVCCV, SVR, SVRCV, LinearSVC, LinearSVCCV, LinearSVR, LinearSVRCV
from svmfast.engine.dual import batch
from svmfast.engine.prediction import calibration
from svmfast.estimators.tuning import base, folds, scoring

GRID = {"Cs": [0.1, 10.0], "gammas": [0.01, 0.1]}


def classes(n_classes=2, n_features=8):
    weights = [0.6, 0.25][: n_classes - 1]
    return make_classification(
        150, n_features, n_informative=5, n_classes=n_classes, weights=weights, random_state=0
    )


def means(search, metric="score"):
    return search.cv_results_[f"mean_test_{metric}"]


def count_calls(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given: calls.append(1) or function(*given))
    return calls


@parametrize_with_checks([LinearSVCCV(Cs=[1], cv=2), LinearSVRCV(Cs=[1], cv=2)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("n_classes", "metric", "settings"),
    [
        (2, None, {"class_weight": "balanced"}),
        (2, "roc_auc", {"penalty": "l1"}),
        (3, None, {"multi_class": "crammer_singer"}),
        (3, "neg_log_loss", {"probability": True, "fit_intercept": False}),
    ],
)
def test_a_linear_search_equals_a_grid_search(n_classes, metric, settings):
    (X, y), settings = classes(n_classes), {**settings, "tol": 1e-9}
    ours = LinearSVCCV(Cs=[1, 0.01], scoring=metric, **settings).fit(sp.csr_array(X), y.astype(str))
    theirs = GridSearchCV(LinearSVC(**settings), {"C": [1, 0.01]}, scoring=metric).fit(X, y)
    assert_allclose(means(ours), means(theirs), atol=1e-4)


def test_a_linear_regression_search_equals_a_grid_search_and_is_saved(tmp_path):
    X, y = make_friedman1(100, random_state=0)
    how, settings = {"scoring": ["r2", "neg_max_error"], "refit": "r2"}, {"epsilon": 1, "tol": 1e-9}
    ours = LinearSVRCV(Cs=[0.1, 3], **how, **settings).fit(X, y)
    theirs = GridSearchCV(LinearSVR(**settings), {"C": [0.1, 3]}, **how).fit(X, y)
    for metric in how["scoring"]:
        assert_allclose(means(ours, metric), means(theirs, metric), atol=1e-3)
    svmfast.save(ours, tmp_path / "model")
    assert_array_equal(svmfast.load(tmp_path / "model").predict(X), ours.predict(X))


def test_class_weights_and_several_metrics_equal_a_grid_searchs():
    (X, y), weights = classes(), [None, "balanced", {0: 3}]
    how = {"scoring": {"right": "accuracy", "area": "roc_auc"}, "refit": "area"}
    ours = SVCCV(**GRID, class_weights=weights, tol=1e-6, **how).fit(X, y)
    grid = {"C": GRID["Cs"], "gamma": GRID["gammas"], "class_weight": weights, "kernel": ["rbf"]}
    theirs = GridSearchCV(SVC(tol=1e-6), grid, **how).fit(X, y)
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    for metric in how["scoring"]:
        assert_allclose(means(ours, metric), means(theirs, metric))
    assert (ours.best_score_, ours.score(X, y)) == (theirs.best_score_, theirs.score(X, y))


@pytest.mark.parametrize("kept", [0, base.KEPT_SCORES])
@pytest.mark.parametrize(
    ("search", "n_classes"),
    [(SVCCV(**GRID), 2), (SVCCV(**GRID), 3), (SVRCV(**GRID), 3), (LinearSVCCV(), 3)],
)
def test_out_of_fold_scores_are_the_winners(monkeypatch, kept, search, n_classes):
    monkeypatch.setattr(base, "KEPT_SCORES", kept)
    X, y = classes(n_classes, n_features=30)
    best = search.set_params(tol=1e-10).fit(X, y).best_estimator_
    method = "predict" if isinstance(best, SVR) else "decision_function"
    expected = cross_val_predict(best, X, y, method=method)
    assert_allclose(search.out_of_fold_scores_, expected, atol=1e-4)


def test_a_row_that_was_never_held_out_has_no_score():
    search = SVCCV(**GRID, cv=[(np.arange(100), np.arange(100, 150))]).fit(*classes())
    assert_array_equal(np.isnan(search.out_of_fold_scores_), np.arange(150) < 100)


def test_pooled_auc_is_the_weighted_area_under_the_curve():
    rng = np.random.default_rng(0)
    scores, y, weights = rng.integers(5, size=60) / 2, rng.integers(2, size=60), rng.random(60)
    expected = roc_auc_score(y, scores, sample_weight=weights)
    assert scoring.compute_pooled_auc(scores, y, weights) == pytest.approx(expected)


def test_where_accuracy_is_flat_the_best_ranking_wins():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 3))
    y = X[:, 0] + rng.normal(size=400) > 1.8
    search = SVCCV(Cs=[0.01], gammas=[100, 0.3, 30], scoring=["accuracy", "roc_auc"]).fit(X, y)
    assert np.ptp(means(search, "accuracy")) == 0
    assert search.best_index_ == means(search, "roc_auc").argmax() != 0


def test_only_the_default_grid_grows_past_its_edge():
    X = np.random.default_rng(0).random((600, 1))
    y = np.floor(30 * X[:, 0]) % 2
    fixed, grown = SVCCV(Cs=5, gammas=5).fit(X, y), SVCCV().fit(X, y)
    assert grown.cv_results_["params"][:25] == fixed.cv_results_["params"]
    assert grown.best_params_["gamma"] > fixed.cv_results_["param_gamma"].max()
    assert grown.best_score_ > fixed.best_score_ + 0.05


def test_a_constant_column_does_not_move_the_linear_grid():
    X, y = classes()
    scaled = LinearSVCCV().fit(X, y)
    unscaled = LinearSVCCV().fit(np.column_stack([X, np.full(150, 300.0)]), y)
    assert np.allclose(unscaled.cv_results_["param_C"][:5], scaled.cv_results_["param_C"][:5])
    assert unscaled.best_score_ > scaled.best_score_ - 0.03


def test_only_the_default_search_drops_beaten_candidates_and_threads_change_nothing():
    X, y = make_moons(1000, noise=0.25, random_state=0)
    full, raced = SVCCV(Cs=5, gammas=5).fit(X, y), SVCCV(n_jobs=1).fit(X, y)
    dropped = raced.cv_results_["dropped"]
    assert dropped.any()
    assert not full.cv_results_["dropped"].any()
    assert not dropped[full.best_index_]
    assert_array_equal(np.isnan(means(raced)), dropped)
    assert_array_equal(means(SVCCV(n_jobs=2).fit(X, y)), means(raced))


def test_a_solution_with_no_coefficient_at_c_is_not_solved_again(monkeypatch):
    calls = count_calls(monkeypatch, batch, "solve_problems")
    SVCCV(Cs=[1e3, 1e4, 1e5], gammas=[1.0], cv=3).fit(*classes())
    assert len(calls) == 3 + 1


@pytest.mark.parametrize(("metric", "n_calls"), [("roc_auc", 1), ("neg_brier_score", 9)])
def test_folds_are_calibrated_only_for_a_metric_of_probabilities(monkeypatch, metric, n_calls):
    calls = count_calls(monkeypatch, calibration, "fit_model_sigmoids")
    SVCCV(**GRID, cv=2, scoring=metric, probability=True).fit(*classes())
    assert len(calls) == n_calls


@pytest.mark.parametrize("n_fits", [0, 3, 9])
def test_when_time_runs_out_the_finished_folds_decide(monkeypatch, n_fits):
    X, y = classes()
    full = SVCCV(**GRID).fit(X, y).cv_results_
    calls = count_calls(monkeypatch, folds, "compute_pooled_auc")
    monkeypatch.setattr(folds.SearchContext, "time_left", property(lambda _: n_fits - len(calls)))
    with pytest.warns(UserWarning) as caught:
        search = SVCCV(**GRID, max_time=1e6, n_jobs=1).fit(X, y)
    assert caught.pop(ConvergenceWarning).message.args[0].endswith(f"after {n_fits} fits.")
    assert np.isfinite(means(search)).sum() == min(n_fits, 4)
    if n_fits == 9:
        assert_allclose(means(search), (full["split0_test_score"] + full["split1_test_score"]) / 2)
    assert search.predict(X).shape == y.shape


@pytest.mark.parametrize("request_", [True, False, "cost"])
def test_a_scorer_gets_the_weights_that_it_requests(request_):
    X, y = classes()
    given = {"sample_weight": np.arange(150) % 3 + 1.0, "cost": np.arange(150) % 7 * 1.0}
    used = {True: given["sample_weight"], False: np.ones(150), "cost": given["cost"]}[request_]
    if request_ != "cost":
        del given["cost"]
    with config_context(enable_metadata_routing=True):
        scorer = make_scorer(accuracy_score).set_score_request(sample_weight=request_)
        search = SVCCV(Cs=[1], gammas=[0.1], cv=KFold(2), scoring=scorer)
        make_pipeline(search.set_fit_request(sample_weight=True)).fit(X, y, **given)
        assert search.score(X, y, **given) == np.average(search.predict(X) == y, weights=used)
    is_right = (search.out_of_fold_scores_ > 0) == y
    expected = np.average(is_right[:75], weights=used[:75])
    assert search.cv_results_["split0_test_score"][0] == pytest.approx(expected)


def test_the_threads_keep_scikit_learns_settings():
    search = SVCCV(**GRID, scoring=lambda *_: get_config()["working_memory"], n_jobs=2)
    with config_context(working_memory=7):
        assert_array_equal(means(search.fit(*classes())), 7)


def test_each_kernel_has_its_own_gammas_and_counts_are_not_centred():
    X, y = classes()
    kernels = ["rbf", "chi2", "laplacian", "minmax"]
    search = SVCCV(Cs=[1], gammas=1, kernels=kernels, standardize=True).fit(abs(X), y)
    assert search.mean_ is None
    scaled = abs(X) / search.scale_
    centroid = scaled.mean(axis=0, keepdims=True)
    expected = [
        SVC().fit(scaled, y)._gamma,
        -1 / additive_chi2_kernel(scaled, centroid).mean(),
        1 / manhattan_distances(scaled, centroid).mean(),
    ]
    assert_allclose(search.cv_results_["param_gamma"][:3], expected)
    with pytest.raises(ValueError, match=r"(?i)negative"):
        search.fit(X, y)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"scoring": ["f1"], "refit": "auc"}, "refit must name"),
        ({"scoring": []}, "no metric"),
        ({"class_weights": "balanced"}, "class_weights"),
        ({"class_weights": [None], "class_weight": "balanced"}, "class_weights"),
    ],
)
def test_a_bad_setting_is_named(bad, cause):
    with pytest.raises(ValueError, match=cause):
        SVCCV(**bad).fit(*classes())


def test_metadata_that_no_scorer_requests_is_refused():
    with pytest.raises(TypeError, match="'sample_weights'"):
        SVCCV().fit(*classes(), sample_weights=np.ones(150))
