"""RFE and RFECV agree with scikit-learn's classes around the same estimator."""

import pickle
from io import BytesIO
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import feature_selection as expected_module
from sklearn.base import clone
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_classifier_data_not_an_array

from svmfast import (
    SVC,
    SVCCV,
    SVR,
    LinearSVC,
    LinearSVCCV,
    LinearSVRCV,
    NuSVC,
    feature_selection,
    load,
    save,
)

LINEAR = {"kernel": "linear", "tol": 1e-9}
SCALED = make_pipeline(StandardScaler(), SVC(class_weight="balanced", C=0.05, **LINEAR))


def generate_wide_rows(class_count=2):
    rng = np.random.default_rng(0)
    y = np.arange(36) % class_count
    X = rng.normal(size=(36, 60))
    X[:, :5] += rng.normal(size=(class_count, 5))[y]
    return X, y


def fit_both(name, estimator, X, y, fit_params=None, **options):
    """Return our selector, whose fit may not fall back, and scikit-learn's."""
    if hasattr(estimator, "steps"):
        options["importance_getter"] = "named_steps.svc.coef_"
    expected = getattr(expected_module, name)(estimator, **options).fit(X, y, **(fit_params or {}))
    with mock.patch.object(getattr(expected_module, name), "fit", side_effect=AssertionError):
        actual = getattr(feature_selection, name)(estimator, **options)
        return actual.fit(X, y, **(fit_params or {})), expected


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, pd.DataFrame])
@pytest.mark.parametrize(
    ("estimator", "class_count"),
    [(SVC(**LINEAR), 2), (SVC(**LINEAR), 4), (NuSVC(**LINEAR), 3), (SVR(**LINEAR), 5)],
    ids=["binary", "four classes", "NuSVC", "SVR"],
)
def test_the_ranking_is_that_of_scikit_learn(estimator, class_count, form):
    X, y = generate_wide_rows(class_count)
    X[:, [20, 30]] = 0  # a tie
    X = form(X)
    weights = {"sample_weight": np.linspace(0.5, 1.5, 36)}
    actual, expected = fit_both("RFE", estimator, X, y, weights, n_features_to_select=0.3, step=5)
    assert_array_equal(actual.ranking_, expected.ranking_)
    assert vars(actual).keys() == vars(expected).keys()
    assert_allclose(pickle.loads(pickle.dumps(actual)).predict(X), expected.predict(X))


def test_dropping_a_huge_column_leaves_no_rounding_error():
    X, y = generate_wide_rows()
    X[:, 7] = 1e4 * np.random.default_rng(1).normal(size=36)  # its weight is the smallest
    actual, expected = fit_both("RFE", SVC(kernel="linear", tol=1e-5), X + 1e5, y, step=0.1)
    assert_array_equal(actual.ranking_, expected.ranking_)


@pytest.mark.parametrize(
    ("estimator", "scoring"),
    [(SVC(**LINEAR), None), (SCALED, "f1_macro"), (SVR(**LINEAR), None)],
    ids=["SVC", "scaler", "SVR"],
)
def test_cross_validated_elimination(estimator, scoring):
    X, y = generate_wide_rows(3)
    frame = pd.DataFrame(X).add_prefix("x")
    actual, expected = fit_both(
        "RFECV", estimator, frame, y, {"groups": np.arange(36) // 6},
        step=11, min_features_to_select=4, cv=GroupKFold(3), scoring=scoring,
    )  # fmt: skip
    assert list(actual.cv_results_) == list(expected.cv_results_)
    for name, values in expected.cv_results_.items():
        assert_allclose(actual.cv_results_[name], values, atol=1e-6, err_msg=name, strict=True)
    assert_array_equal(actual.ranking_, expected.ranking_)
    assert_array_equal(actual.get_feature_names_out(), expected.get_feature_names_out())
    assert actual.score(frame, y) == pytest.approx(expected.score(frame, y))


@pytest.mark.parametrize("name", ["RFE", "RFECV"])
def test_another_estimator_goes_to_scikit_learn(name):
    X, y = generate_wide_rows()
    actual, expected = (
        clone(getattr(module, name)(LinearSVC(random_state=0), step=20)).fit(X, y)
        for module in (feature_selection, expected_module)
    )
    assert_array_equal(actual.ranking_, expected.ranking_)


@pytest.mark.parametrize("name", ["RFE", "RFECV"])
def test_a_selector_is_saved_and_takes_any_array_like(name):
    X, y = generate_wide_rows()
    selector = getattr(feature_selection, name)(SVC(**LINEAR), step=20)
    check_classifier_data_not_an_array(name, selector)
    for model in selector, make_pipeline(selector, SVC()):
        save(model.fit(X, y), file := BytesIO())
        assert_array_equal(load(BytesIO(file.getvalue())).predict(X), model.predict(X))


def test_a_fold_without_a_class_goes_to_scikit_learn():
    X, y = generate_wide_rows(3)
    splits = [(np.flatnonzero(y < 2), np.arange(9)), (np.arange(9, 36), np.arange(9))]
    actual, expected = (
        module.RFECV(SVC(**LINEAR), step=20, cv=splits).fit(X, y)
        for module in (feature_selection, expected_module)
    )
    assert_allclose(actual.cv_results_["mean_test_score"], expected.cv_results_["mean_test_score"])
    assert actual.cv is splits


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(
    "search", [LinearSVCCV(Cs=2, cv=2), LinearSVRCV(Cs=2, cv=2), SVCCV(kernels=["linear"], cv=2)]
)
def test_a_linear_search_has_coefficients_in_the_units_of_the_input(search, standardize):
    X, y = generate_wide_rows()
    X = 3 * X[:, :8] + 1
    selector = SelectFromModel(clone(search).set_params(standardize=standardize)).fit(X, y)
    search = selector.estimator_
    expected = getattr(search, "decision_function", search.predict)(X)
    assert_allclose((X @ search.coef_.T + search.intercept_).ravel(), expected, atol=1e-9)
    assert 0 < selector.get_support().sum() < 8
    assert not hasattr(SVCCV(cv=2).fit(X, y), "coef_")
