"""Sparse rows with frequent and rare features, by each route to their kernel values."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from svmfast import SVC
from svmfast._core.data.samples import Samples
from svmfast._core.kernel.expansion import expand_at, pack
from svmfast._core.kernel.gram import gram_matrix
from svmfast._core.kernel.packed_samples import PackedSamples
from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast.engine.data.statistics import Storage
from svmfast.engine.kernel.dataset import FLOAT32, FLOAT64, FREQUENT_FEATURE_LIMITS, KernelDataset
from svmfast.engine.kernel.formulas import Kernel
from svmfast.reference.kernels import KernelModel

N_ROWS, N_COLUMNS = 1100, 900
KERNELS = [Kernel("rbf", 0.1), Kernel("poly", 0.2, 2, 1.0), Kernel("minmax"), Kernel("chi2", 0.1)]


@pytest.fixture(scope="module")
def X():
    rng = np.random.default_rng(0)
    shares = rng.permutation(0.8 / np.arange(1, N_COLUMNS + 1) ** 0.7)
    values = rng.random((N_ROWS, N_COLUMNS)) * (rng.random((N_ROWS, N_COLUMNS)) < shares)
    values[3], values[4] = 0, rng.random(N_COLUMNS) / 10  # an empty row, and a full one
    values[600:615, shares.argsort()[:9]] = 0.5  # rare features with long lists in one span
    values[20:23, shares.argmin()] = 40, 40.01, 41  # so far out that their distances are redone
    return values


def expected(kernel, A, B):
    model = KernelModel(kernel=kernel.name, gamma=kernel.gamma, degree=2, coef0=1.0)
    model._remember(B)
    return model._expand(A, np.eye(len(B)))


def row_of(dataset, precision, row, n_others, cached):
    """One row of K, computed beside others of weight 0."""
    evaluator = dataset.create_evaluator(precision, ThreadPool())
    evaluator.caches_rows = cached
    points = pack(evaluator, PackedSamples(dataset.samples, np.arange(N_ROWS)), 2**23)
    ids = np.append(np.arange(n_others) + 30, row)
    weights = (np.arange(len(ids)) == n_others).astype(float)
    return expand_at(evaluator, points, dataset.samples, ids, weights, 0, ids if cached else None)[
        0
    ]


@pytest.mark.parametrize("kernel", KERNELS, ids=str)
@pytest.mark.parametrize(("precision", "error"), [(FLOAT32, 2e-5), (FLOAT64, 1e-12)])
def test_every_route_gives_the_same_bits(X, kernel, precision, error):
    dataset = KernelDataset(sp.csr_array(X), kernel, ThreadPool())
    assert 50 < np.count_nonzero(dataset.feature_slots < 0) < N_COLUMNS / 2
    for row in (3, 4, 20, 29, 1099):
        alone = row_of(dataset, precision, row, 0, True)
        assert_allclose(alone, expected(kernel, X[[row]], X)[0], error, error)
        for n_others, cached in [(0, False), (70, True), (600, False)]:
            assert_array_equal(row_of(dataset, precision, row, n_others, cached), alone)


@pytest.mark.parametrize("kernel", [*KERNELS, Kernel("laplacian", 0.05)], ids=str)
@pytest.mark.parametrize(("precision", "error"), [(FLOAT32, 2e-5), (FLOAT64, 1e-12)])
def test_binary_rows_are_counted_exactly_by_every_route(X, kernel, precision, error, monkeypatch):
    limits = {"low": 0, "high": 1, "count": 640}  # some are rare
    monkeypatch.setitem(FREQUENT_FEATURE_LIMITS, Storage.BINARY, limits)
    bits = (X > 0).astype(float)
    bits[5] = bits[4]  # two full rows, whose overlap no byte holds
    dataset = KernelDataset(sp.csr_array(bits), kernel._replace(gamma=0.02), ThreadPool())
    assert dataset.samples.is_binary
    assert 2 * 255 < np.count_nonzero(dataset.feature_slots < 0) < N_COLUMNS
    for row in (3, 4, 29, 1099):
        alone = row_of(dataset, precision, row, 0, True)
        assert_allclose(alone, expected(dataset.kernel, bits[[row]], bits)[0], error, error)
        for n_others, cached in [(0, False), (70, True), (600, False)]:
            assert_array_equal(row_of(dataset, precision, row, n_others, cached), alone)


@pytest.mark.parametrize("binary_side", [0, 1])
def test_binary_rows_meet_others(X, binary_side):
    sides = [X[30:200], X[200:300]]
    sides[binary_side] = (sides[binary_side] > 0).astype(float)
    rows, queries = sides
    model = SVC(gamma=0.02).fit(sp.csr_array(rows), np.arange(len(rows)) % 2)
    values = expected(Kernel("rbf", 0.02), queries, rows[model.support_])
    scores = values @ model.dual_coef_.toarray()[0] + model.intercept_
    assert_allclose(model.decision_function(sp.csr_array(queries)), scores, atol=1e-12)


@pytest.mark.parametrize("last", [0.0, 2.0, -1.0])
def test_one_other_value_makes_a_matrix_not_binary(last):
    X = sp.csr_array(np.eye(5))
    assert not Samples(X).is_binary
    assert Samples(X, detects_binary=True).is_binary
    X.data[-1] = last
    assert not Samples(X, detects_binary=True).is_binary


@pytest.mark.parametrize("kernel", KERNELS, ids=str)
def test_the_square_matrix_is_right_across_spans(X, kernel):
    dataset, ids = KernelDataset(sp.csr_array(X), kernel, ThreadPool()), np.r_[:200, 595:620]
    found = gram_matrix(
        dataset.create_evaluator(FLOAT64, ThreadPool()), PackedSamples(dataset.samples, ids)
    )
    assert_allclose(found, expected(kernel, X[ids], X[ids]), 1e-12, 1e-12)
    assert_array_equal(found, found.T)
