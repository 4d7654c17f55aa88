"""Every built-in kernel against the oracle, in each storage, and through a whole fit."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.metrics import pairwise

import svmfast
from svmfast import reference
from svmfast._core.data.samples import Samples
from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast.engine.kernel.dataset import FLOAT32, FLOAT64
from svmfast.engine.kernel.formulas import FORMULAS, Kernel
from svmfast.engine.prediction.expansions import FormulaExpansion
from svmfast.reference.kernels import KernelModel

# Features, and the share that is not 0: one chunk, several, and sparse.
LAYOUTS = [(3, 1), (40, 0.7), (300, 0.9), (400, 0.03)]
IN_SCIKIT_LEARN = {
    "rbf": pairwise.rbf_kernel,
    "laplacian": pairwise.laplacian_kernel,
    "chi2": pairwise.chi2_kernel,
}


def counts(n, d, density, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.integers(1, 4, (n, d)) * (rng.random((n, d)) < density)
    X[:2] = 0
    return X.astype(np.uint8)


def oracle_matrix(name, gamma, A, B):
    model = KernelModel(kernel=name, gamma=gamma, degree=2, coef0=0.5)
    model._remember(B)
    return model._expand(A, np.eye(len(B)))


@pytest.mark.parametrize("name", IN_SCIKIT_LEARN)
def test_the_oracle_has_scikit_learns_formula(name):
    A, B = counts(9, 6, 0.6).astype(float), counts(8, 6, 0.6, seed=1).astype(float)
    assert_allclose(oracle_matrix(name, 0.3, A, B), IN_SCIKIT_LEARN[name](A, B, gamma=0.3))


@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.parametrize(("d", "density"), LAYOUTS)
@pytest.mark.parametrize("n_queries", [1, 29])
def test_values_match_the_oracle(name, d, density, n_queries):
    points, gamma, pool = 0.37 * counts(70, d, density), 1 / (d * density), ThreadPool()
    queries = 0.37 * counts(n_queries + 2, d, density, seed=1)[-n_queries:]
    queries[1:2], queries[2:3] = 0, points[5]
    expansion = FormulaExpansion(Kernel(name, gamma, 2, 0.5), points, [70], np.eye(70), pool)
    expected, queries = (
        oracle_matrix(name, gamma, queries, points),
        expansion.dataset.convert_samples(queries),
    )
    samples, rows = Samples(queries, detects_binary=True), np.arange(n_queries)
    assert_allclose(
        expansion.compute_sums_at(samples, rows, FLOAT64, pool)[:, 0], expected, 1e-12, 1e-14
    )
    actual = expansion.compute_sums_at(samples, rows, FLOAT32, pool)[:, 0]
    assert_allclose(actual, expected, atol=2e-5 * max(1, expected.max()))


@pytest.mark.parametrize("name", sorted(FORMULAS.keys() - {"sigmoid"}))
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, lambda X: X > 0])
@pytest.mark.parametrize(("d", "density"), [(12, 0.5), (200, 0.04)])
def test_a_fit_agrees_with_the_oracles(name, form, d, density):
    X, queries = (form(counts(n, d, density, seed=n)) for n in (150, 20))
    y = np.sin(X @ np.random.default_rng(0).normal(size=d) / 3)
    parameters = {"kernel": name, "gamma": 0.05, "degree": 2, "coef0": 1, "C": 0.3, "tol": 1e-4}
    expected = reference.SVR(**parameters).fit(X, y).predict(queries)
    assert_allclose(svmfast.SVR(**parameters).fit(X, y).predict(queries), expected, atol=3e-3)


def test_ratios_of_counts_by_hand():
    A = np.array([[2.0, 0, 1], [1, 3, 0], [0, 0, 0]])
    expected = {
        "tanimoto": [[1, 2 / 13, 0], [2 / 13, 1, 0], [0, 0, 1]],
        "minmax": [[1, 1 / 6, 0], [1 / 6, 1, 0], [0, 0, 1]],
        "intersection": [[3, 1, 0], [1, 4, 0], [0, 0, 0]],
    }
    for name, values in expected.items():
        assert_allclose(oracle_matrix(name, 1.0, A, A), values)


@pytest.mark.parametrize("name", ["chi2", "minmax", "intersection"])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("make", [svmfast.SVC, svmfast.KernelMeanClassifier])
def test_negative_counts_are_refused_in_fit_and_in_prediction(name, form, make):
    X, y = counts(30, 60, 0.1).astype(float), np.arange(30) % 2
    model, negative = make(kernel=name).fit(form(X), y), X.copy()
    negative[7, 3] = -1
    for call in (lambda: model.predict(form(negative)), lambda: model.fit(form(negative), y)):
        with pytest.raises(ValueError, match=f"Negative values in data.*{name}"):
            call()
