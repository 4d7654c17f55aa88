"""Folds that are too small for the metric, that repeat rows, or that need routed groups."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context, get_config, metrics
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    LeaveOneOut,
    cross_val_predict,
    cross_validate,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from svmfast import SVC, SVCCV, SVR, SVRCV, LinearSVC, LinearSVCCV, LinearSVR, LinearSVRCV
from svmfast.estimators.tuning import folds

pytestmark = pytest.mark.filterwarnings("error")
CS = [0.05, 5.0]
KERNEL_GRID = {"Cs": CS, "gammas": [0.2], "tol": 1e-9}


def generate_data(row_count=24, feature_count=3):
    X = np.random.default_rng(2).normal(size=(row_count, feature_count + 1))
    return X[:, 1:], X[:, 1] + 0.6 * X[:, 0]


def compute_correlation(y, predicted):
    return np.corrcoef(y, predicted)[0, 1]


def get_means(search, metric="score"):
    return search.cv_results_[f"mean_test_{metric}"]


def predict_candidates(search, X, y, method="predict", **options):
    """Return each candidate's out-of-fold responses, from separate fits."""
    return [
        cross_val_predict(
            clone(search.best_estimator_).set_params(**parameters),
            X, y, cv=search.cv, method=method, **options,
        )
        for parameters in search.cv_results_["params"]
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("scoring", "function"),
    [
        (None, metrics.r2_score),
        ("explained_variance", metrics.explained_variance_score),
        ("d2_absolute_error_score", metrics.d2_absolute_error_score),
        (metrics.make_scorer(compute_correlation), compute_correlation),
    ],
)
@pytest.mark.parametrize(
    "search", [SVRCV(**KERNEL_GRID, epsilons=[0.1]), LinearSVRCV(Cs=CS, tol=1e-9)]
)
def test_leave_one_out_pools_regression_metrics(search, scoring, function):
    X, y = generate_data()
    search = clone(search).set_params(cv=LeaveOneOut(), scoring=scoring).fit(X, y)
    expected = [function(y, predicted) for predicted in predict_candidates(search, X, y)]
    assert_allclose(get_means(search), expected, atol=1e-3)
    assert search.best_index_ == np.argmax(expected)


@pytest.mark.parametrize("search", [SVCCV(**KERNEL_GRID), LinearSVCCV(Cs=CS, tol=1e-9)])
def test_only_metrics_undefined_on_a_fold_are_pooled(search):
    X, target = generate_data()
    y = np.where(target > 0, "up", "down")
    scoring = {name: name for name in ("roc_auc", "accuracy", "balanced_accuracy")}
    scoring["down"] = metrics.make_scorer(
        metrics.average_precision_score, response_method="decision_function", pos_label="down"
    )
    search = clone(search).set_params(cv=LeaveOneOut(), scoring=scoring).fit(X, y)
    predictions = predict_candidates(search, X, y)
    scores = predict_candidates(search, X, y, "decision_function")
    expected = {
        "roc_auc": [metrics.roc_auc_score(y, values) for values in scores],
        "down": [metrics.average_precision_score(y == "down", -values) for values in scores],
        "accuracy": [metrics.accuracy_score(y, values) for values in predictions],
        "balanced_accuracy": [metrics.balanced_accuracy_score(y, values) for values in predictions],
    }
    for name, values in expected.items():
        assert_allclose(get_means(search, name), values)
        for key in ("split0", "std"):
            assert np.isnan(search.cv_results_[f"{key}_test_{name}"]).all() == (name != "accuracy")


@pytest.mark.parametrize("class_count", [2, 3])
def test_log_loss_is_pooled_if_a_fold_lacks_a_class(class_count):
    X, target = generate_data(48)
    y = np.digitize(target, [0, 0.8][: class_count - 1])
    y[:12] = 0
    search = LinearSVCCV(Cs=CS, cv=KFold(4), scoring="neg_log_loss", probability=True, tol=1e-9)
    search.set_params(random_state=0).fit(X, y)
    for actual, probabilities in zip(
        get_means(search), predict_candidates(search, X, y, "predict_proba"), strict=True
    ):
        assert actual == pytest.approx(-metrics.log_loss(y, probabilities), abs=0.1)


def test_class_with_fewer_rows_than_folds_is_pooled():
    X, target = generate_data(40)
    y = target >= np.sort(target)[-3]
    search = SVCCV(scoring="roc_auc").fit(X, y)
    assert search.best_score_ == pytest.approx(metrics.roc_auc_score(y, search.out_of_fold_scores_))


@pytest.mark.parametrize("is_classification", [False, True])
def test_leave_one_out_uses_weights_including_zero(is_classification):
    X, y = generate_data()
    search, function = SVRCV(**KERNEL_GRID, epsilons=[0.1]), metrics.r2_score
    if is_classification:
        y, search, function = y > 0, SVCCV(**KERNEL_GRID), metrics.accuracy_score
    weights = np.arange(24) % 4 * 1.0
    search.set_params(cv=LeaveOneOut()).fit(X, y, weights)
    predictions = predict_candidates(search, X, y, params={"sample_weight": weights})
    expected = [function(y, values, sample_weight=weights) for values in predictions]
    assert_allclose(get_means(search), expected, atol=1e-6)


def test_leave_one_out_breaks_ties_by_pooled_roc_auc():
    X, target = generate_data(40)
    y = target >= np.sort(target)[-6]
    search = SVCCV(Cs=[1e-3], gammas=[50, 0.1], cv=LeaveOneOut(), scoring=["accuracy", "roc_auc"])
    search.set_params(tol=1e-9).fit(X, y)
    assert np.ptp(get_means(search, "accuracy")) == 0
    assert search.best_index_ == get_means(search, "roc_auc").argmax() == 1


def test_max_time_pools_the_finished_folds(monkeypatch):
    X, y = generate_data()
    fits = []
    score_trial = folds.SearchContext._score_trial
    monkeypatch.setattr(
        folds.SearchContext,
        "_score_trial",
        lambda *arguments: fits.append(1) or score_trial(*arguments),
    )
    monkeypatch.setattr(folds.SearchContext, "time_left", property(lambda _: 21 - len(fits)))
    search = SVRCV(**KERNEL_GRID, epsilons=[0.1], cv=LeaveOneOut(), max_time=1e6, n_jobs=1)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        search.fit(X, y)
    expected = metrics.r2_score(y[:10], search.out_of_fold_scores_[:10])
    assert search.best_score_ == pytest.approx(expected)


@pytest.mark.parametrize("feature_count", [3, 120])  # wide data takes the shared kernel cache
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(
    ("search", "model"),
    [
        (SVCCV(gammas=["scale"]), SVC()),
        (SVCCV(gammas=[0.02], class_weight="balanced"), SVC(gamma=0.02, class_weight="balanced")),
        (SVRCV(gammas=["scale"], epsilons=[0.1]), SVR()),
        (LinearSVCCV(class_weight="balanced"), LinearSVC(class_weight="balanced")),
        (LinearSVRCV(), LinearSVR()),
    ],
)
def test_repeated_fold_indices_count_once_each(search, model, standardize, feature_count):
    X, y = generate_data(50, feature_count)
    method = "decision_function" if hasattr(model, "decision_function") else "predict"
    y = y > 0.5 if method == "decision_function" else y
    train, test = np.random.default_rng(0).integers(35, size=90), np.arange(30, 50)
    search = clone(search).set_params(Cs=[0.1], cv=[(train, test)], tol=1e-9)
    search.set_params(standardize=standardize).fit(X, y)
    scaler = StandardScaler(with_mean=standardize, with_std=standardize)
    expected = make_pipeline(scaler, clone(model).set_params(C=0.1, tol=1e-9))
    expected.fit(X[train], y[train])
    assert_allclose(search.out_of_fold_scores_[test], getattr(expected, method)(X[test]), atol=1e-3)


@pytest.mark.parametrize("inner", ["groups", "alias", "plain"])
def test_nested_cross_validation_routes_groups_as_grid_search_does(inner):
    X, target = generate_data(90)
    metadata = {"groups": np.arange(90) // 10}
    with config_context(enable_metadata_routing=True):
        cv = KFold(3) if inner == "plain" else GroupKFold(3)
        if inner == "alias":
            cv.set_split_request(groups="sites")
            metadata["sites"] = np.arange(90) % 7
        actual, expected = (
            cross_validate(
                search, X, target > 0, cv=GroupKFold(2), params=metadata, return_estimator=True
            )["estimator"][0]
            for search in (
                SVCCV(**KERNEL_GRID, cv=cv),
                GridSearchCV(SVC(gamma=0.2, tol=1e-9), {"C": CS}, cv=cv),
            )
        )
    assert_allclose(get_means(actual), get_means(expected))


@pytest.mark.skipif(
    "enable_metadata_auto_requests" not in get_config(),
    reason="scikit-learn requests sample_weight by default from 1.10",
)
def test_pipeline_routes_weights_and_groups_without_explicit_requests():
    X, y = generate_data(60)
    metadata = {"sample_weight": np.arange(60) % 5 + 0.5, "groups": np.arange(60) // 6}
    search = LinearSVRCV(cv=GroupKFold(3))
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(clone(search)).fit(X, y, **metadata)
    assert_array_equal(get_means(pipeline[-1]), get_means(search.fit(X, y, **metadata)))


def test_explicit_groups_request_overrides_the_splitter():
    X, y = generate_data(60)
    groups = np.arange(60) // 6
    search = LinearSVRCV(cv=GroupKFold(3))
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(clone(search).set_fit_request(groups="sites"))
        pipeline.fit(X, y, sites=groups)
    assert_array_equal(get_means(pipeline[-1]), get_means(search.fit(X, y, groups=groups)))
