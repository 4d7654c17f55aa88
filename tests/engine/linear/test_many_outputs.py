"""A matrix of targets or labels gives the models that its columns would."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import DataConversionWarning

import svmfast
from svmfast import LinearSVC, LinearSVR

X = np.random.default_rng(0).normal(size=(90, 6))
TARGETS = X[:, :3] + np.random.default_rng(1).normal(size=(90, 3))
LABELS = (TARGETS > 0.5).astype(int)
WEIGHTS = np.arange(90) % 3


def test_targets_are_fitted_as_each_alone():
    model = LinearSVR().fit(X, TARGETS, WEIGHTS)
    alone = [LinearSVR().fit(X, column, WEIGHTS).predict(X) for column in TARGETS.T]
    assert_allclose(model.predict(X).T, alone)
    assert (model.coef_.shape, model.intercept_.shape, model.n_outputs_) == ((3, 6), (3,), 3)


@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist, sp.csr_matrix, sp.coo_array])
@pytest.mark.parametrize("n_labels", [2, 3])
@pytest.mark.parametrize(
    "params", [{}, {"class_weight": "balanced"}, {"multi_class": "crammer_singer"}]
)
def test_labels_are_fitted_as_each_alone(form, n_labels, params):
    labels = LABELS[:, :n_labels]
    model = LinearSVC(**params).fit(X, form(labels), WEIGHTS)
    alone = [LinearSVC(**params).fit(X, column, WEIGHTS) for column in labels.T]
    assert_allclose(model.decision_function(X).T, [one.decision_function(X) for one in alone])
    assert_array_equal(model.predict(X).T, [one.predict(X) for one in alone])


@pytest.mark.parametrize("params", [{}, {"fit_intercept": False}, {"penalty": "l1"}])
def test_a_constant_label_predicts_that_constant(params):
    labels = np.column_stack([WEIGHTS == 0, WEIGHTS > 0, LABELS])
    model = LinearSVC(probability=True, **params).fit(X, labels, WEIGHTS)
    assert (model.predict(100 * X)[:, :2] == [0, 1]).all()
    assert_allclose(model.predict_proba(X)[:, :2], [[0, 1]] * 90, atol=0.03)


def test_each_label_has_its_own_probability():
    chances = LinearSVC(probability=True).fit(X, LABELS).predict_proba(X)
    assert_allclose(chances.mean(axis=0), LABELS.mean(axis=0), atol=0.03)
    assert np.mean((chances > 0.5) == LABELS) > 0.7


@pytest.mark.parametrize("estimator", [LinearSVC, LinearSVR])
def test_a_single_column_is_an_ordinary_y_and_a_saved_model_keeps_its_outputs(estimator, tmp_path):
    model = estimator().fit(X, LABELS)
    svmfast.save(model, tmp_path / "model")
    assert_array_equal(svmfast.load(tmp_path / "model").predict(X), model.predict(X))
    with pytest.warns(DataConversionWarning):
        assert model.fit(X, LABELS[:, :1]).predict(X).shape == (90,)


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (LinearSVC(), 2 * LABELS, "only 0 and 1; got 2"),
        (LinearSVC(), sp.csr_array(-LABELS), "only 0 and 1; got -1"),
        (LinearSVC(), LABELS[1:], "inconsistent numbers"),
        (LinearSVR(), TARGETS * np.nan, "y contains NaN"),
    ],
)
def test_a_bad_matrix_is_named(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)
