"""OnlineSVC takes the reference's steps, and they lead to the hinge loss's optimum."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_classification

from svmfast import LinearSVC, OnlineSVC, reference


def problem(n_rows=120, n_classes=3, n_features=10):
    return make_classification(
        n_rows, n_features, n_informative=5, n_classes=n_classes, random_state=0
    )


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_each_batch_gives_the_references_model(n_classes, fit_intercept, storage, dtype):
    X, y = problem(n_classes=n_classes)
    X, weights = (X * (X > -1)).astype(dtype), np.random.default_rng(0).choice([0, 1, 2.5], len(y))
    weights[40] = 1
    params = {"alpha": 0.01, "fit_intercept": fit_intercept}
    model = OnlineSVC(shuffle=False, class_weight={1: 3}, **params)
    oracle = reference.OnlineSVC(**params)
    for rows in (slice(40), slice(40, 41), slice(41, None)):
        model.partial_fit(storage(X[rows]), y[rows], range(n_classes), weights[rows])
        oracle.partial_fit(X[rows], y[rows], y, (weights * np.where(y == 1, 3, 1))[rows])
        assert_allclose(model.coef_, oracle.coef_, atol=1e-10)
        assert_allclose(model.intercept_, oracle.intercept_, atol=1e-10)
    assert_array_equal(model.predict(X), oracle.predict(X))


def test_one_sparse_row_gets_the_score_of_the_dense_one():
    model, row = OnlineSVC().fit(*problem(n_features=100)), np.zeros((1, 100))
    row[0, [3, 40]] = 2, -1
    assert_allclose(model.decision_function(sp.csr_array(row)), model.decision_function(row))


def test_many_epochs_approach_the_exact_optimum():
    X, y = problem(300)
    params = {"loss": "hinge", "C": 1 / (0.05 * len(y))}
    objective = reference.LinearSVC(**params).objective
    online, exact = OnlineSVC(alpha=0.05, max_iter=100).fit(X, y), LinearSVC(**params).fit(X, y)
    least = objective(exact.coef_, exact.intercept_, X, y)
    assert objective(online.coef_, online.intercept_, X, y) < 1.002 * least


def test_results_do_not_depend_on_n_jobs_or_on_a_pickle_between_batches():
    X, y = problem(600, n_features=100)
    one, two = (OnlineSVC(n_jobs=n).partial_fit(X, y, [0, 1, 2]) for n in (1, 2))
    two = pickle.loads(pickle.dumps(two))
    assert_array_equal(one.partial_fit(X, y).coef_, two.partial_fit(X, y).coef_)


@pytest.mark.parametrize(
    ("scale", "shift", "classes", "message"),
    [(1, 5, None, "not in classes"), (1, 0, [0, 1], "differs"), (1e306, 0, None, "overflows")],
)
def test_a_refused_batch_leaves_the_model_as_it_was(scale, shift, classes, message):
    X, y = problem()
    model, twin = OnlineSVC().fit(X, y), OnlineSVC().fit(X, y)
    with pytest.raises(ValueError, match=message):
        model.partial_fit(X * scale, y + shift, classes)
    assert_array_equal(model.partial_fit(X, y).coef_, twin.partial_fit(X, y).coef_)


def test_the_first_batch_needs_the_classes_and_fixed_class_weights():
    with pytest.raises(ValueError, match="classes must be passed"):
        OnlineSVC().partial_fit(*problem())
    with pytest.raises(ValueError, match="needs all the rows"):
        OnlineSVC(class_weight="balanced").partial_fit(*problem(), [0, 1, 2])


def test_a_failed_fit_leaves_the_stream_as_it_was():
    model, (X, y) = OnlineSVC().fit(*problem()), problem(n_features=50)
    with pytest.raises(ValueError, match="1 class"):
        model.fit(X, 0 * y)
    n_steps, (X, y) = model.n_steps_, problem()
    assert model.partial_fit(X, y).n_steps_ == n_steps + len(y)
