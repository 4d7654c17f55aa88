"""`compute_input_gradients` agrees with central differences."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from svmfast import SVC, SVCCV, SVR, LinearSVC, OneClassSVM
from svmfast.engine import FORMULAS
from svmfast.inspection import compute_input_gradients

STEP = 1e-7
RNG = np.random.default_rng(0)
X = RNG.uniform(0.1, 1, (90, 5))
QUERIES = RNG.uniform(0.1, 1, (7, 5))
LABELS = (3 * X[:, 0] + X[:, 1]).astype(int) % 3


def assert_matches_differences(model):
    function = getattr(model, "decision_function", None) or model.predict
    steps = STEP * np.eye(5)
    expected = np.stack([function(QUERIES + step) - function(QUERIES - step) for step in steps], -1)
    actual = compute_input_gradients(model, QUERIES)
    assert_allclose(actual, expected / (2 * STEP), rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize("kernel", FORMULAS)
@pytest.mark.parametrize("shape", ["binary", "ovo", "ovr"])
def test_every_kernel(kernel, shape):
    model = SVC(kernel=kernel, gamma=0.7, coef0=0.2)
    if shape == "binary":
        assert_matches_differences(model.fit(X, LABELS > 0))
    else:
        model.set_params(decision_function_shape=shape)
        assert_matches_differences(model.fit(sp.csr_array(X), LABELS))


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (SVR(), X[:, :2]),
        (SVR(kernel="poly", degree=1), X[:, 0]),
        (OneClassSVM(), None),
        (LinearSVC(), LABELS),
        (make_pipeline(StandardScaler(), MinMaxScaler(), SVR()), X[:, 0]),
        (SVCCV(Cs=[1], gammas=[0.1], cv=2, standardize=True), LABELS),
    ],
    ids=["two outputs", "degree 1", "one class", "linear", "pipeline", "search"],
)
def test_other_estimators(model, y):
    assert_matches_differences(model.fit(X, y))


def test_what_has_no_derivative_is_named():
    with pytest.raises(ValueError, match="precomputed or callable"):
        compute_input_gradients(SVR(kernel="precomputed").fit(X @ X.T, LABELS), X @ X.T)
    with pytest.raises(TypeError, match="PCA"):
        compute_input_gradients(make_pipeline(PCA(), SVR()).fit(X, LABELS), X)


def test_gamma_is_the_resolved_number():
    assert SVR().fit(X, LABELS).gamma_ == pytest.approx(1 / (5 * X.var()))
    assert not hasattr(SVR(), "gamma_")
