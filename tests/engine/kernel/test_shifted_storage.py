"""Dense rows that are sparse once each column's mode is subtracted."""

import numpy as np
import pytest
import scipy.sparse as sp
from certify import kkt_gap
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import pairwise_kernels
from sklearn.preprocessing import scale

from svmfast import SVC, SVR
from svmfast.inspection import profile_fit


def generate_one_hot_rows(row_count=900):
    """Return 3 numbers and 8 one-hot categories of 12 levels, standardised, and a target."""
    rng = np.random.default_rng(0)
    categories = np.eye(12)[rng.integers(12, size=(row_count, 8))].reshape(row_count, -1)
    X = scale(np.hstack([rng.normal(size=(row_count, 3)), categories]))
    return X, X @ rng.normal(size=X.shape[1]) / 10


@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_standardised_categories_are_stored_sparsely_with_the_same_result(kernel, dtype):
    X, y = generate_one_hot_rows()
    X = (X + 5).astype(dtype)
    model = SVR(kernel=kernel, epsilon=0.01)
    assert profile_fit(model, X, y).plan.storage == "shifted"
    assert model._gamma == pytest.approx(1 / (X.shape[1] * X.var(dtype=float)), rel=1e-12)
    assert kkt_gap(model, X, y) <= model.tol
    assert_array_equal(model.support_vectors_, X[model.support_])

    queries = np.vstack([X[:20], np.random.default_rng(1).normal(5, 1, X[:20].shape), 0 * X[:1]])
    values = pairwise_kernels(queries, model.support_vectors_, kernel, gamma=model._gamma)
    expected = values @ model.dual_coef_[0] + model.intercept_
    for form in np.asarray, sp.csr_array:
        assert_allclose(model.predict(form(queries)), expected, atol=1e-10)
    assert model._prepare(X)[0].expansion.dataset.storage == "shifted"


@pytest.mark.parametrize("parameters", [{"kernel": "poly"}, {"gamma": 1.0}], ids=["poly", "narrow"])
def test_rows_stay_dense_if_a_shift_changes_the_kernel_or_loses_float32(parameters):
    X, y = generate_one_hot_rows()
    assert profile_fit(SVC(**parameters), X, y > 0).plan.storage == "dense"
