from itertools import combinations

import nasty
import numpy as np
import pytest
from certify import kernel_block, kkt_gap
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from problems import KINDS, SHAPES, advised_nu, assert_identical, make, problem, scores
from scipy import sparse

from svmfast import SVC, OneClassSVM, reference

KERNELS = [
    {"kernel": "rbf", "gamma": 1.5},
    {"kernel": "rbf", "gamma": "scale"},
    {"kernel": "poly", "gamma": 0.8, "degree": 3, "coef0": 1.0},
    {"kernel": "linear"},
]


def assert_agrees(kind, X, y, weights, parameters, **solving):
    """Fit at the default tol for its own guarantees, then tightly to compare the scores."""
    oracle = make(kind, reference, tol=1e-7, **parameters).fit(X, y, weights)
    model = make(kind, **parameters, **solving).fit(X, y, weights)
    gap = kkt_gap(model, X, y, weights)
    assert model.fit_status_ == 0
    assert gap <= model.tol
    assert model.kkt_gap_.max() == pytest.approx(gap, abs=model.tol / 4)
    assert_allclose(model.dual_objective_, oracle.dual_objective_, rtol=1e-3, atol=1e-3)

    model.set_params(tol=1e-7).fit(X, y, weights)
    queries = X[:50] + 0.1 * X[::-1][:50]
    assert_allclose(model.dual_objective_, oracle.dual_objective_, rtol=1e-7, atol=1e-7)
    assert_allclose(scores(model, queries), scores(oracle, queries), rtol=1e-3, atol=1e-3)
    sign = -1 if len(model.n_support_) == 2 else 1
    assert_allclose(sign * model.intercept_, oracle.intercept_, rtol=1e-3, atol=1e-3)
    a = oracle.coefficients_
    squared_norm = np.einsum("pi,pi->p", a @ kernel_block(model, model._gamma, X, X), a)
    assert_allclose(2 / model.margin_, np.sqrt(abs(squared_norm)), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kind", KINDS)
def test_every_path_reaches_the_optimum(kind, shape):
    """By the KKT conditions, which the oracle's kernel recomputes."""
    X, y = problem(kind, shape)
    weights = np.random.default_rng(0).uniform(-0.3, 3, len(X))
    for kernel in [*KERNELS[1:], {"kernel": "sigmoid", "gamma": 0.3, "coef0": -0.5}]:
        try:
            model = make(kind, **kernel).fit(X, y, weights)
        except ValueError as refusal:  # where the classes overlap, NuSVC names a larger nu
            assert kernel["kernel"] in ("linear", "sigmoid")
            model = make(kind, nu=advised_nu(refusal), **kernel).fit(X, y, weights)
        assert kkt_gap(model, X, y, weights) <= model.tol
    if shape == "tiny":
        assert_agrees(kind, X, y, None, KERNELS[0])


@pytest.mark.parametrize("kind", KINDS)
@settings(derandomize=True, deadline=None, max_examples=12)
@given(
    seed=st.integers(0, 1000),
    shape=st.sampled_from([(30, 3, 1), (150, 20, 1), (290, 6, 1), (270, 130, 1), (270, 90, 0.1)]),
    kernel=st.sampled_from(KERNELS),
    C=st.sampled_from([0.3, 1.0, 3.0]),
    nu=st.sampled_from([0.43, 0.61]),
    n_classes=st.integers(2, 3),
    is_weighted=st.booleans(),
    cache_size=st.sampled_from(["auto", 0.05, 1e-6]),
    shrinking=st.booleans(),
)
def test_agrees_with_the_oracle(
    kind, seed, shape, kernel, C, nu, n_classes, is_weighted, **solving
):
    if kernel["kernel"] != "rbf" and shape[1] < 100:
        shape = (30, *shape[1:])  # textbook SMO crawls on a large matrix of low rank
    X, y = problem(kind, shape, seed, n_classes)
    weights = np.random.default_rng(seed).uniform(0.5, 2, len(X)) if is_weighted else None
    known = make(kind).get_params()
    if kind == "NuSVC" and kernel["kernel"] == "linear":
        nu = 0.83  # a smaller one can leave no margin, and then the scores are 0 / 0
    parameters = {name: value for name, value in {"C": C, "nu": nu}.items() if name in known}
    assert_agrees(
        kind, abs(X) if kind == "OneClassSVM" else X, y, weights, kernel | parameters, **solving
    )


@pytest.mark.parametrize("shape", [(2500, 4, 1), (1200, 130, 1), (700, 700, 0.08)], ids=str)
@pytest.mark.parametrize(("kind", "n_classes"), [*((kind, 2) for kind in KINDS), ("SVC", 5)])
def test_threads_and_cache_size_change_no_bit(kind, n_classes, shape):
    X, y = problem(kind, shape, n_classes=n_classes)
    model = make(kind, n_jobs=1).fit(X, y)
    for parameters in [{"n_jobs": 2}, {"n_jobs": 2, "cache_size": 0.3}, {"cache_size": 1e-6}]:
        other = make(kind, **parameters).fit(X, y)
        assert_identical(model, other)
    assert_array_equal(scores(model, X[:300]), scores(other, X[:300]))


@pytest.mark.parametrize("kernel", ["rbf", "poly", "sigmoid", "linear"])
@pytest.mark.parametrize("shape", SHAPES)
def test_scores_do_not_depend_on_the_batch(shape, kernel):
    X, y = problem("SVC", shape, n_classes=3)
    model = make("SVC", kernel=kernel).fit(X, y)
    whole = model.decision_function(X)
    for rows in [slice(0, 1), slice(5, 7), slice(3, 14), slice(None, None, -3)]:
        # A linear model is one BLAS product, whose order of sums follows the shape.
        error = 1e-13 if kernel == "linear" else 0
        assert_allclose(model.decision_function(X[rows]), whole[rows], rtol=0, atol=error)


@pytest.mark.parametrize("kernel", ["rbf", "poly", "sigmoid"])
@pytest.mark.parametrize("shape", ["narrow", "wide", "sparse"])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_predict_is_the_float64_vote_even_on_the_boundary(n_classes, shape, kernel):
    X, y = problem("SVC", shape, n_classes=n_classes)
    model = make("SVC", kernel=kernel, C=10).fit(X, y)

    def vote(queries):
        values = model.decision_function(queries).reshape(len(queries), -1)
        first, second = np.array(list(combinations(range(n_classes), 2))).T
        winners = np.where((-values if n_classes == 2 else values) > 0, first, second)
        return (winners[:, :, None] == np.arange(n_classes)).sum(axis=1).argmax(axis=1)

    left, right = X[:60].copy(), X[60:120].copy()
    labels = vote(left)
    for _ in range(32):  # bisect to far closer to a boundary than float32 can tell
        middle = (left + right) / 2
        same = vote(middle) == labels
        left[same], right[~same] = middle[same], middle[~same]
    queries = np.vstack([left, right, X, 1e4 * X[:20], 1e25 * X[:20]])
    assert_array_equal(model.predict(queries), vote(queries))
    assert_array_equal(model.predict(sparse.csr_array(queries)), vote(queries))


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
@pytest.mark.parametrize("shape", ["tiny", "narrow", "sparse"])
def test_one_class_flags_at_most_a_share_nu(shape, kernel):
    X = abs(problem("OneClassSVM", shape)[0])
    for nu in (0.01, 0.1, 0.5):
        assert (OneClassSVM(nu=nu, kernel=kernel).fit_predict(X) == -1).mean() <= nu


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_an_offset_such_as_a_timestamp_changes_no_score(kernel):
    X, y = problem("SVC", "narrow")
    offset = np.array([1.7e9, 0, 0, 0])
    plain, shifted = (SVC(kernel=kernel, gamma=1, tol=1e-5).fit(X + s, y) for s in (0, offset))
    assert_allclose(shifted.decision_function(X + offset), plain.decision_function(X), atol=1e-3)


def test_nasty_problems_end_and_are_optimal_or_say_so():
    outcomes = {seed: nasty.judge(seed) for seed in range(80)}
    assert {seed: o for seed, o in outcomes.items() if o in ("hung", "wrong")} == {}
    assert list(outcomes.values()).count("optimal") > len(outcomes) / 2
