import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.utils.estimator_checks import parametrize_with_checks

import svmfast
from svmfast import KernelMeanClassifier, reference
from svmfast.estimators import kernel_mean

KERNELS = ["linear", "poly", "rbf", "sigmoid"]


def problem(n_classes=3, width=5, density=1.0):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(90, width)) + 3) * (rng.random((90, width)) < density)
    return X[:70], rng.integers(n_classes, size=70), rng.integers(4, size=70), X[70:]


@parametrize_with_checks([KernelMeanClassifier(gamma=0.5), KernelMeanClassifier(kernel="linear")])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("n_classes", [2, 7])
@pytest.mark.parametrize(("width", "density"), [(5, 1), (40, 1), (300, 0.03)])
def test_every_layout_agrees_with_the_reference(kernel, n_classes, width, density):
    X, y, weights, queries = problem(n_classes, width, density)
    twin = reference.KernelMeanClassifier(kernel=kernel, coef0=0.3).fit(X, y, weights)
    expected = twin.decision_function(queries)
    for layout in (np.asarray, sp.csr_matrix, sp.coo_array):
        model = KernelMeanClassifier(kernel=kernel, coef0=0.3).fit(layout(X), y, weights)
        assert_allclose(model.intercept_, twin.intercept_, rtol=1e-10)
        for asked in (queries, sp.csc_array(queries)):
            assert_allclose(model.decision_function(asked), expected, rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("block_values", [100, 2**21])
def test_given_kernels_equal_the_built_in_one(monkeypatch, block_values):
    monkeypatch.setattr(kernel_mean, "BLOCK_VALUES", block_values)
    X, y, weights, queries = problem()
    expected = KernelMeanClassifier(gamma=0.2).fit(X, y, weights).decision_function(queries)
    sizes = []

    def kernel(left, right):
        sizes.append(len(left) * len(right))
        return rbf_kernel(left, right, gamma=0.2)

    by_function = KernelMeanClassifier(kernel=kernel).fit(X.tolist(), y, weights)
    assert_allclose(by_function.decision_function(queries.tolist()), expected, atol=1e-12)
    assert max(sizes) <= min(block_values + len(X), len(X) ** 2 / 2)  # to a whole row
    by_matrix = KernelMeanClassifier(kernel="precomputed").fit(kernel(X, X), y, weights)
    for layout in (np.asarray, sp.csr_array):
        scores = by_matrix.decision_function(layout(kernel(queries, X)))
        assert_allclose(scores, expected, atol=1e-12)


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_class_without_weight_is_never_predicted(kernel):
    X, y, _, queries = problem()
    model = KernelMeanClassifier(kernel=kernel, gamma=0.02)
    expected = model.fit(X[y != 1], y[y != 1]).predict(queries)
    assert_array_equal(model.fit(X, y, 1e308 * (y != 1)).predict(queries), expected)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_large_offset_changes_no_score(kernel):
    X, y, _, queries = problem(2)
    model = KernelMeanClassifier(kernel=kernel)
    expected = model.fit(X, y).decision_function(queries)
    assert_allclose(model.fit(X + 1e8, y).decision_function(queries + 1e8), expected, atol=1e-5)


def test_threads_change_no_bit():
    X = np.random.default_rng(0).normal(size=(1500, 20))
    one, two = (KernelMeanClassifier(n_jobs=n).fit(X, X[:, 0] > 0) for n in (1, 2))
    assert_array_equal(one.decision_function(X), two.decision_function(X))


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_survives_pickling_and_saving_after_use(tmp_path, kernel):
    X, y, _, queries = problem()
    model = KernelMeanClassifier(kernel=kernel).fit(sp.csr_array(X), y)
    expected = model.decision_function(queries)
    svmfast.save(model, tmp_path / "model")
    for copy in (pickle.loads(pickle.dumps(model)), svmfast.load(tmp_path / "model")):
        assert_array_equal(copy.decision_function(queries), expected)


def test_a_failed_fit_changes_nothing():
    X, y, _, queries = problem()
    model = KernelMeanClassifier().fit(X, y)
    expected = model.predict(queries)
    with pytest.raises(ValueError, match="overflows"):
        model.fit(X[:, :2] * 1e200, y + 5)
    assert_array_equal(model.predict(queries), expected)


def test_altered_arrays_are_refused():
    X, y, _, queries = problem()
    model = KernelMeanClassifier().fit(X, y)
    model.support_vectors_ = model.support_vectors_[:, :2]
    with pytest.raises(ValueError, match="no longer agree"):
        model.predict(queries)
