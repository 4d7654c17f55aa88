"""What an expansion skips in a leaf is never more than the bound that it reports."""

import numpy as np
import pytest
from problems import clusters
from scipy.spatial.distance import cdist
from scipy.stats import ortho_group

from svmfast._core.kernel.ball_tree import order_by_ball_tree
from svmfast._core.kernel.expansion import expand_at, pack
from svmfast._core.kernel.packed_samples import PackedSamples
from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast.engine.data.statistics import Storage
from svmfast.engine.kernel.dataset import FLOAT32, FLOAT64, KernelDataset
from svmfast.engine.kernel.formulas import FORMULAS, Kernel

N = 6000
METRICS = {"rbf": "sqeuclidean", "laplacian": "cityblock"}


def rows(form, rng):
    X = clusters("SVR", N, rng.integers(99))[0]
    if form == "rotated":
        return X @ ortho_group.rvs(24, random_state=rng)[:3]
    if form == "one-hot":
        return np.c_[X / 4, 2 * np.eye(9)[rng.zipf(1.5, N) % 9], np.eye(3)[rng.integers(3, size=N)]]
    if form == "outliers":
        X[rng.integers(N, size=6), rng.integers(3, size=6)] = 10 ** rng.uniform(1, 2, 6)
    if form == "huge outliers":
        X[rng.integers(N, size=6), rng.integers(3, size=6)] = 10 ** rng.uniform(3, 30, 6)
    return X.round() if form == "lattice" else X + 1e6 * (form == "offset")


FORMS = ["plain", "rotated", "one-hot", "outliers", "lattice", "offset"]
CASES = [(form, precision) for form in FORMS for precision in (FLOAT32, FLOAT64)]


@pytest.mark.parametrize("name", [name for name in METRICS if name in FORMULAS])
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("form", "precision"), [*CASES, ("huge outliers", FLOAT64)])
def test_no_skipped_entry_is_above_its_bound(form, precision, seed, name):
    rng, pool = np.random.default_rng(seed), ThreadPool()
    X, gamma = rows(form, rng), rng.uniform(2, 8)
    dataset = KernelDataset(X, Kernel(name, gamma), pool, storage=Storage.DENSE)
    assert dataset.supports_float32 or precision == FLOAT64
    order, starts_cell = order_by_ball_tree(dataset.samples, np.arange(N), pool)
    assert sorted(order) == list(range(N))
    cells, evaluator = np.empty(N, np.int32), dataset.create_evaluator(precision, pool)
    cells[order] = starts_cell.cumsum()
    points = pack(evaluator, PackedSamples(dataset.samples, order, cells))
    ids = np.append(rng.integers(N, size=60), abs(X).max(axis=1).argsort()[-4:])
    K = np.exp(-gamma * cdist(X[ids], X[order], METRICS[name]))
    rounding, n_skipped = 5e-5 if precision == FLOAT32 else 1e-12, 0

    # One term at a time shows each entry: it is computed, or within a bound below the cutoff.
    for row, exact in zip(ids, K, strict=True):
        weight, cutoff = rng.choice([-30, 0.1, 1]), 10 ** rng.uniform(-9, -1)
        found, bound, _ = expand_at(
            evaluator, points, dataset.samples, np.array([row]), np.array([weight]), cutoff
        )
        is_skipped = bound > 0
        assert (abs(weight) * exact[is_skipped] <= bound[is_skipped]).all()
        assert bound.max() < cutoff
        assert not found[is_skipped].any()
        assert abs(found / weight - exact)[~is_skipped].max() <= rounding
        n_skipped += np.count_nonzero(found == 0)
    assert n_skipped > K.size / 10

    weights = rng.normal(size=len(ids))
    found, bound, _ = expand_at(evaluator, points, dataset.samples, ids, weights, 1e-2)
    assert (abs(found - weights @ K) <= bound + rounding).all()


@pytest.mark.parametrize("size", [129, 200, 511, 512])
def test_a_skeleton_may_hold_the_point_that_pads_its_leaf(size):
    rng = np.random.default_rng(size)
    X = np.r_[rng.uniform(-0.1, 0.1, (512, 2)), rng.uniform(-0.05, 0.05, (size, 2)) + 0.5]
    X[-1] = 0.62  # the farthest from the rest, and so a pivot
    dataset, cells = KernelDataset(X, Kernel("rbf", 1.0), ThreadPool()), np.arange(len(X)) >= 512
    evaluator, ids = dataset.create_evaluator(FLOAT32, ThreadPool()), np.arange(len(X))
    evaluator.interpolates = True
    points = pack(evaluator, PackedSamples(dataset.samples, ids, cells.astype(np.int32)))
    assert points.is_interpolated
    weights = rng.normal(size=len(X))
    found = expand_at(evaluator, points, dataset.samples, ids, weights)[0]
    np.testing.assert_allclose(found, np.exp(-cdist(X, X, "sqeuclidean")) @ weights, 0, 1e-4)
