"""Tiles from 16-bit integers: their errors, and the fits that use them or give them up."""

import numpy as np
import pytest
from certify import kkt_gap
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics.pairwise import rbf_kernel

from svmfast import SVC
from svmfast._core.kernel.evaluator import CAN_QUANTISE, QUANTISATION_ERROR
from svmfast._core.kernel.expansion import expand_at, pack
from svmfast._core.kernel.packed_samples import PackedSamples
from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast.engine.dual.batch import BatchSolver
from svmfast.engine.formulations.problems import COEF, ERROR, GRADIENT, LINEAR
from svmfast.engine.kernel.dataset import FLOAT32, KernelDataset
from svmfast.engine.kernel.formulas import Kernel
from svmfast.inspection import profile_fit

pytestmark = pytest.mark.skipif(not CAN_QUANTISE, reason="needs AVX-512 VNNI")
FORMS = ["plain", "bits", "heavy tails", "offset", "copies"]


def rows(form, n, d, n_classes=2):
    rng = np.random.default_rng(d)
    latent = rng.normal(size=(n, 6))
    X = latent @ rng.normal(size=(6, d)) + rng.normal(size=(n, d))
    y = np.digitize(
        latent[:, 0] + 0.1 * rng.normal(size=n), np.linspace(-1, 1, n_classes + 1)[1:-1]
    )
    if form == "heavy tails":
        X[rng.integers(n, size=60), rng.integers(d, size=60)] = 10 ** rng.uniform(1, 3, 60)
    if form == "copies":  # with labels of their own, so that they are not merged
        X[:40], X[40] = X[41], X.mean(axis=0)
    return (X > 0) * 1.0 if form == "bits" else X + 1e4 * (form == "offset"), y


@pytest.mark.parametrize("d", [255, 256, 257, 701])
@pytest.mark.parametrize("form", FORMS)
def test_entries_are_symmetric_and_within_their_deviations(form, d):
    X = rows(form, 150, d)[0]
    dataset, ids = (
        KernelDataset(X, Kernel("rbf", 1 / X.var(axis=0).sum()), ThreadPool()),
        np.arange(150),
    )
    evaluator = dataset.create_evaluator(FLOAT32, ThreadPool())
    evaluator.quantise()
    points = pack(evaluator, PackedSamples(dataset.samples, ids))
    found = np.array(
        [expand_at(evaluator, points, dataset.samples, ids, w)[0] for w in np.eye(150)]
    )
    assert_array_equal(found, found.T)
    errors = found - rbf_kernel(X - X.mean(axis=0), gamma=dataset.kernel.gamma)
    sizes = np.outer(*[dataset.compute_quantization_scales()] * 2)
    assert (abs(errors) <= 6.5 * 2 * QUANTISATION_ERROR * sizes + 1e-6).all()
    assert 1e-7 < errors.std() < 2**0.5 * QUANTISATION_ERROR * sizes.mean()


@pytest.fixture
def runs(monkeypatch):
    """The problems of each run of the solver, and whether its matrix was quantised."""
    found, run = [], BatchSolver._run_solvers

    def note(self, formulation, duals, indices):
        found.append((duals, len(indices), self.matrix.plan.precision.name == "INT16"))
        run(self, formulation, duals, indices)

    monkeypatch.setattr(BatchSolver, "_run_solvers", note)
    return found


@pytest.mark.parametrize(("C", "tol"), [(1, 1e-3), (1000, 1e-3), (10, 1e-5)])
@pytest.mark.parametrize("form", FORMS)
def test_a_fit_is_exact_and_every_gradient_within_its_bound(form, C, tol, runs):
    X, y = rows(form, 1500, 131)
    model = SVC(C=C, tol=tol)
    profile_fit(model, X, y, precision="int16")
    ((duals, _, is_quantised),) = runs
    assert is_quantised and model.fit_status_ == 0 and kkt_gap(model, X, y) <= tol
    values, centred = duals.variables, (X - X.mean(axis=0))[duals.rows]
    exact = rbf_kernel(centred, gamma=model._gamma) @ values[COEF]
    assert (abs(exact + values[LINEAR] - values[GRADIENT]) <= values[ERROR] + 1e-9).all()
    objective = values[COEF] @ (exact / 2 + values[LINEAR])
    assert_allclose(model.dual_objective_, objective, rtol=1e-4)


def test_only_the_pairs_that_are_heading_for_many_support_vectors_start_again(runs):
    X, y = rows("plain", 2400, 131, 3)
    y[(y == 2) & (np.arange(len(y)) % 2 == 0)] = 3  # no kernel tells these two apart
    X = np.r_[X, X[y > 1] + np.random.default_rng(0).normal(size=((y > 1).sum(), 131))]
    y = np.r_[y, y[y > 1]]
    models = [SVC(C=10, n_jobs=n_jobs, cache_size=size) for n_jobs, size in [(1, 1), (2, 99)]]
    for model in models:
        profile_fit(model, X, y, precision="int16")
    (_, n_first, was_quantised), (_, n_again, is_quantised) = runs[:2]
    assert was_quantised and not is_quantised and 0 < n_again < n_first == 6
    assert models[0].fit_status_ == 0 and kkt_gap(models[0], X, y) <= models[0].tol
    assert_array_equal(models[0].dual_coef_, models[1].dual_coef_)
