"""A matrix y gives what a model for each of its columns would."""

import io
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import brier_score_loss
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor

import svmfast
from svmfast import SVC, SVR


def outputs(n, d, k, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n + 50, d))
    Y = np.sin(X @ rng.normal(size=(d, k)) / d**0.5) + 0.1 * rng.normal(size=(n + 50, k))
    return X[:n], Y[:n], X[n:]


@pytest.mark.parametrize("kernel", ["rbf", "linear", "laplacian"])
@pytest.mark.parametrize(("n", "d", "k"), [(60, 3, 2), (500, 40, 11), (50, 200, 3)])
def test_targets_are_fitted_as_each_alone(kernel, n, d, k):
    X, Y, queries = outputs(n, d, k)
    Y += 10.0 ** np.arange(k) % 7
    weights = np.random.default_rng(1).integers(3, size=n)
    model = SVR(kernel=kernel, tol=1e-5).fit(X, Y, weights)
    alone = MultiOutputRegressor(SVR(kernel=kernel, tol=1e-5)).fit(X, Y, weights)
    assert_allclose(model.predict(queries), alone.predict(queries), atol=1e-3)
    assert model.dual_coef_.shape == (k, len(np.unique(model.support_)))
    assert model.kkt_gap_.shape == model.n_iter_.shape == (k,)
    if kernel == "linear":
        assert_allclose(model.coef_, [each.coef_[0] for each in alone.estimators_], atol=1e-3)


@pytest.mark.parametrize("class_weight", [None, "balanced", {1: 3.0}])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("k", [2, 9])
def test_labels_are_fitted_as_each_alone(class_weight, form, k):
    X, Y, queries = outputs(400, 30, k)
    Y, make = (Y > 0.5).astype(int), SVC(class_weight=class_weight, tol=1e-5)
    alone = OneVsRestClassifier(make).fit(X, Y)
    model = make.fit(X, form(Y))
    assert_allclose(model.decision_function(queries), alone.decision_function(queries), atol=1e-3)
    assert_array_equal(model.predict(queries), alone.predict(queries))


def test_a_constant_label_predicts_that_constant_and_the_others_are_calibrated():
    X, Y, _ = outputs(900, 5, 4)
    Y = (Y > 0.3).astype(int)
    Y[:, 1], Y[:, 2] = 0, 1
    model = SVC(probability=True, random_state=0).fit(X[:600], Y[:600])
    assert_array_equal(model.predict(X)[:, 1:3], Y[:, 1:3])
    chances = model.predict_proba(X[600:])
    assert_allclose(chances[:, 1:3], Y[600:, 1:3], atol=1e-6)
    assert max(brier_score_loss(Y[600:, i], chances[:, i]) for i in (0, 3)) < 0.08


def test_a_model_of_many_outputs_is_saved_resumed_and_refitted_to_one():
    X, Y, queries = outputs(200, 6, 3)
    model, file = SVR(warm_start=True).fit(X, Y), io.BytesIO()
    svmfast.save(model, file)
    for twin in (svmfast.load(io.BytesIO(file.getvalue())), pickle.loads(pickle.dumps(model))):
        assert_array_equal(twin.predict(queries), model.predict(queries))
    assert model.n_iter_.sum() > 10 * model.fit(X, Y).n_iter_.sum()
    assert model.fit(X, Y[:, 0]).predict(queries).shape == (50,)


@pytest.mark.parametrize("model", [SVR(), SVR(kernel="minmax")], ids=["outputs", "kernel"])
def test_an_export_that_cannot_hold_the_model_is_refused(model):
    X, Y, _ = outputs(40, 3, 2)
    model.fit(abs(X), Y if model.kernel == "rbf" else Y[:, 0])
    write = lambda fitted: svmfast.io.write_model(io.BytesIO(), fitted)  # noqa: E731
    for export in (svmfast.to_sklearn, svmfast.to_onnx, write):
        with pytest.raises(ValueError, match="output|minmax"):
            export(model)
