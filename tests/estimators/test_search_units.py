"""A default grid gives the same model in any units of X and y."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics.pairwise import linear_kernel

from svmfast import SVCCV, SVRCV, LinearSVC, LinearSVCCV, LinearSVRCV
from svmfast.cli.tune import run as run_tune
from svmfast.engine.kernel.formulas import FORMULAS
from svmfast.estimators.tuning import units

UNITS = [2.0**-20, 2.0**14]


def generate_data():
    """Return non-negative features, and a target whose model needs an intercept."""
    rng = np.random.default_rng(5)
    X = rng.uniform(1, 3, (70, 4))
    return X, X @ [2, -1, 1, 0] + rng.normal(3, 0.4, 70)


def assert_same_table(actual, expected):
    assert actual.best_index_ == expected.best_index_
    assert_allclose(
        actual.cv_results_["mean_test_score"], expected.cv_results_["mean_test_score"], atol=5e-3
    )


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize(
    "search",
    [
        *(SVCCV(kernels=[kernel], cv=3, tol=1e-6) for kernel in FORMULAS if kernel != "poly"),
        SVCCV(kernels=["poly"], degree=2, Cs=2, gammas=2, cv=3, tol=1e-6),
        SVCCV(kernels=["linear", "rbf"], cv=3, tol=1e-6),
        SVCCV(kernels=linear_kernel, cv=3, tol=1e-6),
        LinearSVCCV(tol=1e-8),
        LinearSVCCV(tol=1e-8, penalty="l1", Cs=5),
        LinearSVCCV(tol=1e-8, fit_intercept=False),
    ],
    ids=lambda search: type(search).__name__,
)
def test_classifier_search_is_independent_of_feature_units(search, unit):
    X, target = generate_data()
    y = target > 7.5
    expected, actual = clone(search).fit(X, y), clone(search).fit(unit * X, y)
    assert_same_table(actual, expected)
    assert_array_equal(actual.predict(unit * X), expected.predict(X))


@pytest.mark.parametrize("unit", UNITS)
def test_precomputed_search_is_independent_of_kernel_units(unit):
    X, target = generate_data()
    search = SVCCV(kernels="precomputed", tol=1e-6)
    assert_same_table(*(clone(search).fit(k * X @ X.T, target > 7.5) for k in (unit, 1)))


@pytest.mark.parametrize(("X_unit", "y_unit"), [(1e-5, 1), (1e4, 1), (1, 1e-7), (1e-3, 1e5)])
@pytest.mark.parametrize(
    "search",
    [
        SVRCV(cv=3),
        SVRCV(cv=3, kernels="linear"),
        LinearSVRCV(),
        LinearSVRCV(loss="squared_epsilon_insensitive"),
    ],
    ids=repr,
)
def test_regression_search_is_independent_of_units(search, X_unit, y_unit):
    X, y = generate_data()
    expected, actual = clone(search).fit(X, y), clone(search).fit(X_unit * X, y_unit * y)
    assert actual.best_score_ == pytest.approx(expected.best_score_, abs=2e-3)
    assert_allclose(actual.predict(X_unit * X) / y_unit, expected.predict(X), atol=0.05)


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("search", [LinearSVCCV(), SVCCV(kernels="linear")])
def test_one_wide_feature_does_not_hide_the_others(search, layout):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 5))
    y = X[:, 0] > 0.4
    X[:, 4] *= 300
    search = clone(search).fit(layout(X), y)
    assert search.best_score_ > 0.85


def test_best_params_reproduce_the_linear_model():
    X, target = generate_data()
    X, y = 500 * X, target > 7.5
    search = LinearSVCCV().fit(X, y)
    assert_allclose(LinearSVC(**search.best_params_).fit(X, y).coef_, search.best_estimator_.coef_)


@pytest.mark.parametrize(
    ("parameters", "expected"), [({"Cs": [1.0]}, 1), ({"intercept_scaling": 7}, 7)]
)
def test_explicit_values_fix_the_intercept_scaling(parameters, expected):
    search = LinearSVRCV(**parameters).fit(*generate_data())
    assert search.best_estimator_.intercept_scaling == expected
    assert list(search.best_params_) == ["C"]


@pytest.mark.parametrize("distance", units.DISTANCES.values())
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_dispersion_is_the_mean_distance_to_the_centroid(monkeypatch, layout, distance):
    monkeypatch.setattr(units, "BLOCK_VALUE_COUNT", 40)
    rng = np.random.default_rng(0)
    X = (50 * rng.poisson(0.5, (30, 6))).astype(np.uint8)
    X[:, 2] = 0
    weights = rng.integers(3, size=30)
    repeated = X.repeat(weights, axis=0).astype(float)
    expected = distance(repeated, repeated.mean(axis=0)).sum(axis=1).mean()
    assert units.compute_dispersion(layout(X), 1.0 * weights, distance) == pytest.approx(expected)


@pytest.mark.parametrize("kernel", ["linear", "intersection", linear_kernel])
def test_constant_features_have_unit_one(kernel):
    assert units.compute_kernel_unit(np.full((7, 3), 0.1), np.ones(7), kernel) == 1


def test_tune_command_is_independent_of_feature_units(tmp_path, capsys):
    X, target = generate_data()
    scores = []
    for unit in (1, *UNITS):
        path = tmp_path / "data.csv"
        table = np.column_stack([unit * X, target > 7.5])
        np.savetxt(path, table, delimiter=",", header="a,b,c,d,label", comments="")
        run_tune(["-q", "-t", "linear", "--target", "label", str(path)])
        scores.append(capsys.readouterr().out.split("Accuracy")[-1])
    assert scores[0]
    assert scores[0] == scores[1] == scores[2]


def test_a_linear_kernel_search_finds_narrow_features_among_wide_noise():
    rng = np.random.default_rng(3)
    X = rng.normal(size=(500, 7)) * [1, 1, 1e4, 1e4, 1e4, 1e4, 1e4]
    y = X[:, 0] + X[:, 1] + 0.2 * rng.normal(size=500) > 0
    assert SVCCV(kernels=["linear"]).fit(X[:200], y[:200]).score(X[200:], y[200:]) > 0.88
