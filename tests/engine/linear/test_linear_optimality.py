"""Every solver reaches the oracle's optimum, and its certificate is true."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_breast_cancer, load_wine, make_classification

import svmfast
from svmfast import LinearSVC, LinearSVR, l1_min_c, reference
from svmfast.engine.linear import curvature, directions, lasso, solve

OBJECTIVES = {
    "squared_hinge": ("LinearSVC", {}),
    "hinge": ("LinearSVC", {"loss": "hinge"}),
    "l1": ("LinearSVC", {"penalty": "l1"}),
    "crammer_singer": ("LinearSVC", {"multi_class": "crammer_singer"}),
    "absolute": ("LinearSVR", {}),
    "tube": ("LinearSVR", {"epsilon": 0.3}),
    "squared_tube": ("LinearSVR", {"epsilon": 0.3, "loss": "squared_epsilon_insensitive"}),
}
every_objective = pytest.mark.parametrize(("name", "params"), OBJECTIVES.values(), ids=OBJECTIVES)


def force(patch, route):
    """Send a small problem down the route that a large one would take."""
    patch.setattr(curvature, "BLOCK_ROWS", 7)
    patch.setattr(curvature, "BLOCK_OPERATIONS", 0)
    if route == "blas":
        patch.setattr(curvature, "BLAS_WIDTH", 0)
    if route in ("descent", "handover"):
        patch.setattr(solve, "FEW_FEATURES", 0)
        patch.setattr(solve, "MIN_PASSES", 0)
        patch.setattr(solve, "_newton_cost", lambda *_: 3000 if route == "descent" else 2)
    if route == "matrix_free":
        patch.setattr(lasso, "MAX_UNKNOWNS", 0)
        patch.setattr(directions, "MAX_UNKNOWNS", 0)
    if route in ("matrix_free", "handover"):
        patch.setattr(lasso.LassoDirections, "__init__", without_gram)


def without_gram(self, data, costs, monitor):
    self.data, self.costs, self.monitor, self.gram = data, costs, monitor, None


@every_objective
@pytest.mark.parametrize("route", ["newton", "blas", "descent", "handover", "matrix_free"])
@settings(derandomize=True, deadline=None, max_examples=8)
@given(
    seed=st.integers(0, 10_000),
    n_classes=st.integers(2, 4),
    n_features=st.sampled_from([1, 3, 11]),
    C=st.sampled_from([0.02, 1.0, 30.0]),
    scaling=st.sampled_from([None, 1.0, 4.0]),
    storage=st.sampled_from([np.asarray, sp.csr_array]),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_the_reported_gap_bounds_the_distance_to_the_oracle(
    name, params, route, seed, n_classes, n_features, C, scaling, storage, dtype
):
    rng = np.random.default_rng(seed)
    y = np.arange(24) % n_classes
    X = rng.normal(size=(24, n_features)) + rng.normal(size=(n_classes, n_features))[y]
    X = (X * (rng.random(X.shape) < 0.7)).astype(dtype)
    X[5] = 0
    weights = rng.choice([0, 0.5, 1, 3], 24)
    weights[:n_classes] = 1
    params = {**params, "C": C, "fit_intercept": bool(scaling), "intercept_scaling": scaling or 1}
    if name == "LinearSVC":
        params["class_weight"] = [None, "balanced", {0: 2.5}][seed % 3]
    with pytest.MonkeyPatch.context() as patch:
        force(patch, route)
        model = getattr(svmfast, name)(**params).fit(storage(X), y, weights)
    oracle = getattr(reference, name)(**params).fit(X, y, weights)
    objective = oracle.objective(model.coef_, model.intercept_, X, y, weights)
    assert model.duality_gap_ <= model.tol
    assert objective * (1 - model.duality_gap_) <= oracle.objective_ * (1 + 1e-7) + 1e-9


@every_objective
def test_a_tight_tolerance_gives_the_oracles_weights(name, params):
    X, y = make_classification(60, 5, n_informative=5, n_redundant=0, n_classes=3, random_state=0)
    model = getattr(svmfast, name)(tol=1e-12, **params).fit(X, y)
    oracle = getattr(reference, name)(**params).fit(X, y)
    assert_allclose(model.coef_, oracle.coef_, atol=1e-5)
    assert_allclose(model.intercept_, oracle.intercept_, atol=1e-5)


@every_objective
@pytest.mark.parametrize("load", [load_breast_cancer, load_wine])
@pytest.mark.parametrize("C", [1, 1e6])
def test_unscaled_columns_and_a_large_c_converge_by_default(name, params, load, C):
    model = getattr(svmfast, name)(C=C, **params).fit(*load(return_X_y=True))
    assert model.fit_status_ == 0
    assert model.duality_gap_ <= 1e-4


@pytest.mark.parametrize("params", [{}, {"loss": "hinge"}, {"multi_class": "crammer_singer"}])
def test_wide_unscaled_data_with_a_hard_margin_converge(params):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(30, 2100)) * 10 ** rng.uniform(-2, 3, 2100) + 5, np.arange(30) % 3
    model = LinearSVC(C=1e4, **params).fit(X, y)
    assert model.fit_status_ == 0
    assert_array_equal(model.predict(X), y)


def test_near_copies_with_opposite_labels_take_few_rounds_at_a_large_c():
    rng = np.random.default_rng(0)
    X = sp.random_array((2000, 20_000), density=0.0005, format="csr", random_state=rng)
    y = rng.integers(2, size=2000)
    X, y = sp.vstack([X, 0.99 * X[:10]]), np.r_[y, 1 - y[:10]]
    model = LinearSVC(loss="hinge", C=100).fit(X, y)
    assert model.fit_status_ == 0
    assert model.n_iter_ <= 10


@pytest.mark.parametrize("max_unknowns", [2048, 0], ids=["factored", "sliding"])
def test_l1_on_wide_sparse_data_meets_its_kkt_conditions(max_unknowns, monkeypatch):
    monkeypatch.setattr(lasso, "MAX_UNKNOWNS", max_unknowns)
    rng = np.random.default_rng(0)
    X = sp.csr_array(rng.random((300, 2500)) * (rng.random((300, 2500)) < 0.01))
    signs = rng.choice([-1, 1], 300)
    model = LinearSVC("l1", tol=1e-8).fit(X, signs)
    w = model.coef_[0]
    pull = X.T @ (2 * signs * np.maximum(1 - signs * model.decision_function(X), 0))
    assert 0 < np.count_nonzero(w) < 300
    assert_allclose(pull[w != 0], np.sign(w[w != 0]), atol=1e-4)
    assert np.abs(pull).max() <= 1 + 1e-4


@pytest.mark.parametrize("n_features", [5, 2100])
@pytest.mark.parametrize(("loss", "slope"), [("hinge", 1), ("squared_hinge", 2)])
def test_a_tiny_c_gives_the_difference_of_the_class_sums(n_features, loss, slope):
    X, y = make_classification(40, n_features, random_state=0)
    model = LinearSVC(loss=loss, C=1e-10).fit(X, y)
    assert_allclose(model.coef_[0] / 1e-10, slope * (2 * y - 1) @ X, atol=1e-3)


def test_targets_inside_the_tube_give_zero_weights():
    model = LinearSVR(epsilon=2).fit([[1.0], [2.0]], [1, -1])
    assert (model.coef_[0], model.intercept_[0], model.duality_gap_) == (0, 0, 0)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("params", [{}, {"fit_intercept": False}, {"intercept_scaling": 50}])
@pytest.mark.parametrize("storage", [np.asarray, sp.csc_matrix])
def test_l1_min_c_is_where_the_first_weight_appears(n_classes, params, storage):
    X, y = make_classification(41, 6, n_informative=4, n_classes=n_classes, random_state=1)
    C = l1_min_c(storage(X), y, **params)
    at, above = (LinearSVC("l1", C=c, **params).fit(X, y) for c in (C, 1.01 * C))
    assert not at.coef_.any()
    assert not np.any(at.intercept_)
    assert above.coef_.any() or np.any(above.intercept_)
    assert l1_min_c(storage(X), y, loss="log", **params) == pytest.approx(4 * C)
