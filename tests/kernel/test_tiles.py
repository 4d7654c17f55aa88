"""Kernel values against NumPy. The instruction-set test runs this file on each set."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from svmfast._core.data.samples import Samples
from svmfast._core.kernel.gram import gram_matrix
from svmfast._core.kernel.packed_samples import PackedSamples
from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast.engine.kernel.dataset import FLOAT32, FLOAT64, KernelDataset
from svmfast.engine.kernel.formulas import Kernel
from svmfast.engine.prediction.expansions import FormulaExpansion

KERNELS = [
    Kernel("rbf", 0.7),
    Kernel("rbf", 0.0),
    Kernel("rbf", 300.0),
    Kernel("poly", 0.5, 3, 1.0),
    Kernel("poly", 0.5, 0, 0.0),
    Kernel("poly", 0.3, 6, -1.0),
    Kernel("sigmoid", 0.8, 3, -0.3),
    Kernel("sigmoid", 40.0),
    Kernel("linear"),
]
LAYOUTS = [(1, 1), (5, 1), (17, 1), (131, 1), (300, 0.04)]  # features, and the share not 0


def expected(kernel, A, B):
    A, B = A.astype(float), B.astype(float)
    if kernel.name == "rbf":
        return np.exp(-kernel.gamma * cdist(A, B, "sqeuclidean"))
    dots = kernel.gamma * A @ B.T + kernel.coef0
    return {"linear": A @ B.T, "poly": dots**kernel.degree, "sigmoid": np.tanh(dots)}[kernel.name]


def rows(n, d, density, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, d)) * (rng.random((n, d)) < density) / np.sqrt(d * density)


def computed(kernel, queries, points, precision):
    expansion = FormulaExpansion(kernel, points, [len(points)], np.eye(len(points)), ThreadPool())
    samples = Samples(expansion.dataset.convert_samples(queries), detects_binary=True)
    return expansion.compute_sums_at(samples, np.arange(len(queries)), precision, ThreadPool())[
        :, 0
    ]


@pytest.mark.parametrize("kernel", KERNELS, ids=str)
@pytest.mark.parametrize(("d", "density"), LAYOUTS)
def test_tiles_match_numpy_in_both_precisions(kernel, d, density):
    for dtype, n_queries in [(np.float64, 1), (np.float32, 7), (np.float64, 29)]:
        points = rows(70, d, density).astype(dtype)
        queries = rows(n_queries, d, density, seed=1).astype(dtype)
        queries[0] = points[3] * 1.001
        values = expected(kernel, queries, points)
        for precision, error in [(FLOAT32, 2e-5), (FLOAT64, 1e-12)]:
            np.testing.assert_allclose(
                computed(kernel, queries, points, precision),
                values,
                rtol=0,
                atol=error * max(1, abs(values).max()),
            )


@pytest.mark.parametrize("kernel", KERNELS, ids=str)
@pytest.mark.parametrize(("d", "density"), LAYOUTS)
def test_square_tiles_match_numpy_for_repeated_and_unordered_rows(kernel, d, density):
    X = rows(90, d, density)
    dataset = KernelDataset(X, kernel, ThreadPool())
    assert dataset.is_sparse == (density < 1)
    for size in (1, 64, 67):
        ids = np.random.default_rng(size).integers(len(X), size=size)
        tile = gram_matrix(
            dataset.create_evaluator(FLOAT64, ThreadPool()), PackedSamples(dataset.samples, ids)
        )
        np.testing.assert_allclose(tile, expected(kernel, X[ids], X[ids]), 1e-12, 1e-12)


@pytest.mark.parametrize(("d", "density"), LAYOUTS)
@pytest.mark.parametrize("n_far", [2, 35, 70])
def test_rbf_does_not_cancel_far_from_the_origin(d, density, n_far):
    X, kernel = rows(70, d, density), Kernel("rbf", 0.7)
    X[:n_far, 0] += 1e6
    np.testing.assert_allclose(computed(kernel, X, X, FLOAT64), expected(kernel, X, X), 0, 1e-9)


@pytest.mark.parametrize(("precision", "error"), [(FLOAT32, 5e-7), (FLOAT64, 1e-15)])
def test_the_exponential_is_right_down_to_underflow(precision, error):
    queries, origin = np.append(np.linspace(0, 40, 4001), 1e15)[:, None], np.zeros((1, 1))
    values = computed(Kernel("rbf"), queries, origin, precision)
    np.testing.assert_allclose(values, np.exp(-(queries**2)), rtol=0, atol=error)
