"""Fits and predictions on rows that are ordered into leaves, or merged."""

import logging

import numpy as np
import pytest
from certify import as_array, kernel_block, kkt_gap
from numpy.testing import assert_allclose, assert_array_equal
from problems import KINDS, assert_identical, clusters, make, problem, scores
from scipy import sparse
from sklearn.model_selection import StratifiedKFold

from svmfast import SVC, SVCCV
from svmfast._core.smo.pairs import list_class_pairs
from svmfast.engine import DataStatistics, Kernel, SmoOptions, select_plan
from svmfast.engine.prediction import expansions
from svmfast.inspection import profile_fit


@pytest.fixture
def prediction_trees(monkeypatch):
    """The result of each ball-tree trial on support vectors. Prediction has no plan to read."""
    trees = []
    try_ball_tree = expansions.try_ball_tree

    def record_tree(*arguments, **options):
        trees.append(try_ball_tree(*arguments, **options))
        return trees[-1]

    monkeypatch.setattr(expansions, "try_ball_tree", record_tree)
    return trees


def direct_scores(model, X):
    K = kernel_block(model, model.gamma, X, as_array(model.support_vectors_))
    coef, counts = as_array(model.dual_coef_), model.n_support_
    if len(counts) <= 2:
        return K @ coef[0] + model.intercept_
    own = np.arange(len(counts)).repeat(counts)
    lines = [
        coef[j - 1] * (own == i) + coef[i] * (own == j) for i, j in list_class_pairs(len(counts))
    ]
    return K @ np.transpose(lines) + model.intercept_


PROBLEM_KINDS = [*((kind, 2) for kind in KINDS), ("SVC", 5), ("NuSVC", 3)]


@pytest.mark.parametrize(
    ("kind", "n_classes", "form"),
    [
        *((*kind, form) for kind in PROBLEM_KINDS for form in ("plain", "weighted duplicates")),
        # A sparse ball tree needs more rows, which are slow to certify.
        ("SVC", 3, "sparse one-hot"),
        ("SVR", 2, "sparse one-hot"),
        ("OneClassSVM", 2, "sparse one-hot"),
    ],
)
def test_fits_meet_tol_on_the_callers_rows_and_scores_are_exact(kind, n_classes, form):
    n, rng = 1000 + (4000 if "sparse" in form else 1500) * n_classes, np.random.default_rng(1)
    (X, y), weights = clusters(kind, n, n_classes=n_classes), None
    if form == "weighted duplicates":
        rows = rng.permutation(np.append(range(n), rng.zipf(1.2, n // 4) % n))
        X, y, weights = X[rows], y[rows], rng.choice([0, 0.3, 1, 2.5], len(rows))
        y[:50] = y[50:100]  # some copies disagree
    if form == "sparse one-hot":
        X = np.c_[X, np.eye(40)[(X[:, 0] * 5).astype(int) % 40] / 4]
    given = sparse.csr_array(X) if form == "sparse one-hot" else X
    model = make(kind, gamma=25, n_jobs=1)
    plan = profile_fit(model, given, y, weights).plan
    assert plan.matrix_route == "ball_tree"
    assert plan.merges_duplicates == (form == "weighted duplicates")
    assert kkt_gap(model, X, y, weights) <= model.tol
    other = make(kind, gamma=25, n_jobs=2).fit(given, y, weights)
    assert_identical(model, other)

    queries = np.vstack([X[:500] + 0.03 * rng.normal(size=X[:500].shape), 1e20 * X[:3]])
    whole = scores(model, queries)
    assert_allclose(whole, direct_scores(model, queries), rtol=0, atol=1e-10)
    assert_array_equal(scores(other, queries), whole)
    for rows in [slice(0, 1), slice(3, 14), slice(None, None, -3)]:
        assert_array_equal(scores(model, queries[rows]), whole[rows])


@pytest.mark.parametrize("n_classes", [2, 3])
def test_ordered_support_vectors_give_exact_scores_and_labels(n_classes, prediction_trees):
    X, y = clusters("SVC", 3000 * n_classes, n_classes=n_classes)
    model = make("SVC", gamma=60)
    plan = profile_fit(model, X, np.random.default_rng(0).permutation(y)).plan
    queries = X[:1000] + 0.05
    whole = scores(model, queries)
    assert plan.matrix_route == "ball_tree"
    assert [tree is not None for tree in prediction_trees] == [True]
    assert_allclose(whole, direct_scores(model, queries), rtol=0, atol=1e-11)
    assert_array_equal(scores(model.set_params(n_jobs=1), queries[::-7]), whole[::-7])
    one_by_one = [model.predict(row[None])[0] for row in queries[:200]]
    assert_array_equal(model.predict(queries)[:200], one_by_one)


def test_probabilities_are_those_of_unordered_rows():
    X, y = clusters("SVC", 4000)
    ordered, unordered = (SVC(gamma=25, probability=True, random_state=0) for _ in range(2))
    assert profile_fit(ordered, X, y).plan.matrix_route == "ball_tree"
    assert profile_fit(unordered, X, y, matrix_route="rows").plan.matrix_route == "rows"
    assert_allclose(ordered.predict_proba(X), unordered.predict_proba(X), atol=5e-3)


def test_a_search_scores_as_fits_on_unordered_rows_do(caplog):
    X, y = clusters("SVC", 8000)
    folds = list(StratifiedKFold(2).split(X, y))
    with caplog.at_level(logging.DEBUG, "svmfast"):
        search = SVCCV(Cs=[1, 10], gammas=[25], cv=folds).fit(X, y)
    assert caplog.text.count("'ball_tree'") == len(folds) + 1  # and the refit

    def score_fold(C, training_rows, test_rows):
        model = SVC(C=C, gamma=25)
        profile_fit(model, X[training_rows], y[training_rows], matrix_route="rows")
        return model.score(X[test_rows], y[test_rows])

    expected = [np.mean([score_fold(C, *fold) for fold in folds]) for C in (1, 10)]
    assert_allclose(search.cv_results_["mean_test_score"], expected, atol=5e-3)


def test_the_trial_rejects_the_tree_under_a_broad_kernel():
    X, y = problem("SVC", (4000, 8, 1))
    statistics = DataStatistics(*X.shape, X.size, group_sizes=np.bincount(y))
    assert select_plan(statistics, Kernel("rbf"), SmoOptions()).matrix_route == "ball_tree"
    assert profile_fit(SVC(), X, y).plan.matrix_route == "rows"


@pytest.mark.parametrize("kind", ["SVC", "SVR", "OneClassSVM"])
def test_interpolated_leaves_meet_tol(kind):
    rng = np.random.default_rng(0)
    X = rng.random((30_000, 2))
    y = np.sin(5 * X[:, 0]) - X[:, 1] + 0.05 * rng.normal(size=len(X))
    y = y > 0 if kind == "SVC" else y
    model = make(kind, gamma=2, **{"nu": 0.05} if kind == "OneClassSVM" else {})
    assert profile_fit(model, X, y).plan.interpolates_leaves
    assert kkt_gap(model, X, y) <= model.tol


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "laplacian", "tanimoto"])
def test_very_wide_rows_meet_tol(kernel):
    """Their kernel matrix is summed over ranges of the features."""
    X, y = np.random.default_rng(0).random((70, 2500), np.float32), np.arange(70) % 2
    model = SVC(kernel=kernel, gamma=1e-3, tol=1e-6).fit(X, y)
    assert kkt_gap(model, X, y) <= model.tol
