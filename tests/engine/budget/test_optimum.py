import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from problems import clusters, make, problem, scores
from restricted import assert_near_its_optimum, objectives
from sklearn.datasets import make_moons
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel

from svmfast import SVC, SVR, reference
from svmfast._core.kernel.columns import Columns
from svmfast._core.kernel.expansion import pack
from svmfast._core.kernel.packed_samples import PackedSamples
from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast.engine.budget import risk, train
from svmfast.engine.kernel.dataset import FLOAT64, KernelDataset
from svmfast.engine.kernel.formulas import Kernel


@pytest.mark.parametrize("seed", range(24))
def test_the_objective_is_the_oracles_over_the_same_rows_and_not_below_the_exact_one(seed):
    rng, kind = np.random.default_rng(seed), ("SVC", "SVR")[seed % 2]
    X, y = problem(kind, (70, rng.choice([2, 6, 30]), 1), seed, rng.integers(2, 5))
    weights = rng.choice([0, 0.3, 1, 4], len(y)) if seed % 3 else np.ones(len(y))
    parameters = {
        "kernel": str(rng.choice(["rbf", "rbf", "poly", "linear"])),
        "coef0": 1,
        "C": 10 ** rng.uniform(-2, 2.5),
    }
    if kind == "SVC" and seed % 4:
        parameters["class_weight"] = {0: 3}
    model = make(kind, max_support=int(rng.integers(4, 30)), random_state=seed, **parameters)
    found = assert_near_its_optimum(model.fit(X, y, weights), X, y, weights)
    exact = make(kind, tol=1e-8, **parameters).fit(X, y, weights)
    assert (found >= -exact.dual_objective_ * (1 - 1e-6)).all()


@pytest.mark.parametrize("kind", ["SVC", "SVR"])
def test_a_tight_tol_is_met(kind):
    X, y = problem(kind, (80, 4, 1))
    assert_near_its_optimum(make(kind, max_support=12, tol=1e-7, C=5).fit(X, y), X, y)


def test_with_room_for_nearly_every_support_vector_it_is_close_to_the_oracles_exact_model():
    X, y = make_moons(120, noise=0.3, random_state=0)
    exact = reference.SVC(C=10, gamma=1.0, tol=1e-7).fit(X, y)
    model = SVC(C=10, gamma=1.0, tol=1e-6)
    model.set_params(max_support=len(model.fit(X, y).support_) - 1).fit(X, y)
    assert model.is_restricted_
    assert_allclose(model.decision_function(X), exact.decision_function(X), atol=0.05)


@pytest.mark.parametrize("kind", ["SVC", "SVR"])
def test_outputs_share_the_budget(kind):
    X, y = problem("SVR", (60, 3, 1))
    Y = np.column_stack([y, X[:, 0], 1e6 + X[:, 1] ** 2])
    Y = (np.median(Y, axis=0) < Y).astype(int) if kind == "SVC" else Y
    options = {"class_weight": {1: 2}} if kind == "SVC" else {}
    model = make(kind, max_support=10, **options).fit(X, Y)
    assert model.dual_coef_.shape == (3, 10)
    assert_near_its_optimum(model, X, Y)


def test_what_a_constant_fits_is_predicted_as_that():
    X, y = problem("SVC", (60, 3, 1), n_classes=3)
    labels = SVC(max_support=8).fit(X, np.column_stack([y == 0, y < 0, y < 9]))
    assert_array_equal(labels.predict(X)[:, 1:], [[0, 1]] * 60)
    assert 1 not in SVC(max_support=8, class_weight={1: 0}).fit(X, y).predict(X)
    flat = SVR(max_support=8, epsilon=1).fit(X, np.where(y > 0, 7.0, 5.1))
    assert_allclose(flat.predict(X), 6.05)
    assert (labels.fit_status_, flat.fit_status_, len(flat.support_)) == (0, 0, 0)


def test_noise_on_which_a_constant_is_best_converges():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(5000, 3)), rng.random(5000) < 0.1
    model = SVC(max_support=10).fit(X, y)
    assert_allclose(-model.dual_objective_, 2 * y.sum(), rtol=1e-5)


@pytest.mark.parametrize("form", ["sparse", "mapped", "float32", "precomputed", "callable"])
def test_every_form_of_input_reaches_its_optimum(form, tmp_path):
    X, y = problem("SVC", (70, 150, 0.08), n_classes=3)
    kernel = {"precomputed": "precomputed", "callable": rbf_kernel}.get(form, "rbf")
    if form == "mapped":
        np.save(tmp_path / "X.npy", X)
        X = np.load(tmp_path / "X.npy", mmap_mode="r")
    convert = {"sparse": sp.csr_array, "float32": np.float32, "precomputed": rbf_kernel}
    X = convert.get(form, np.asanyarray)(X)
    model = SVC(kernel=kernel, C=30, max_support=15).fit(X, y)
    assert_near_its_optimum(model, X, y)
    assert_array_equal(model.n_support_, np.bincount(y[model.support_]))


@pytest.mark.parametrize("kind", ["SVC", "SVR"])
def test_samples_and_shrinking_leave_a_true_gap(kind, monkeypatch):
    """With these sizes, 3,000 rows take the path of millions."""
    monkeypatch.setattr(train, "SAMPLE_RANGE", (200, 200))
    monkeypatch.setattr(train, "SAMPLE_ROWS", (5, 5))
    monkeypatch.setattr(risk, "HESSIAN_ROWS", 4)
    monkeypatch.setattr(risk, "HESSIAN_COST", np.inf)
    calls, refresh = [], risk.Risk.refresh

    def counted(self, weights):
        calls.append(self.is_shrunk)
        return refresh(self, weights)

    monkeypatch.setattr(risk.Risk, "refresh", counted)
    X, y = problem(kind, (3000, 3, 1))
    weights = np.random.default_rng(0).lognormal(size=len(y))
    model = make(kind, max_support=20, tol=1e-5).fit(X, y, weights)
    assert any(calls)
    found = objectives(model, X, y, weights, with_oracle=False)[0]
    assert_allclose(-model.dual_objective_, found, rtol=1e-9)
    monkeypatch.undo()
    monkeypatch.setattr(risk, "SHRUNK_SHARE", 0)
    support = model.support_
    model.set_params(warm_start=True, tol=1e-8, max_support=len(support)).fit(X, y, weights)
    assert_array_equal(model.support_, support)
    assert_allclose(-model.dual_objective_, found, rtol=1e-5)


def test_chosen_rows_beat_random_ones():
    X, y = clusters("SVC", 2500)
    chosen = SVC(gamma=1, max_support=60).fit(X, y)
    for seed in range(3):
        rows = np.random.default_rng(seed).choice(len(y), 60, replace=False)
        weights = np.isin(np.arange(len(y)), rows) * 1.0
        drawn = SVC(gamma=1, C=1e-6).fit(X, y, weights)  # all 60 are support vectors, or nearly
        drawn.set_params(C=1, warm_start=True, max_support=len(drawn.support_)).fit(X, y)
        assert set(drawn.support_) <= set(rows)
        assert -chosen.dual_objective_ < -0.9 * drawn.dual_objective_


@pytest.mark.parametrize("kind", ["SVC", "SVR"])
def test_the_seed_decides_the_model_and_threads_and_cache_do_not(kind):
    X, y = problem(kind, (3000, 100, 1))
    first, same, other = (
        scores(make(kind, max_support=80, **options).fit(X, y), X[:50])
        for options in ({"n_jobs": 1}, {"n_jobs": 2, "cache_size": 1}, {"random_state": 1})
    )
    assert_array_equal(first, same)
    assert (first != other).all()


@pytest.mark.parametrize("cached_rows", [0, 130, 500])
@pytest.mark.parametrize("shape", [(400, 5, 1), (400, 200, 0.05)])
def test_products_with_columns_are_those_with_the_matrix(shape, cached_rows):
    (X, _), rng = problem("SVR", shape), np.random.default_rng(0)
    dataset = KernelDataset(X, Kernel("rbf", 0.5), ThreadPool())
    rows, basis, places = rng.permutation(400)[:300], np.arange(70), np.arange(1, 300, 3)
    evaluator, K = (
        dataset.create_evaluator(FLOAT64, ThreadPool()),
        rbf_kernel(X[rows], X[basis], gamma=0.5),
    )
    points = pack(evaluator, PackedSamples(dataset.samples, basis))
    columns = Columns(evaluator, dataset.samples, rows, points, 1024 * cached_rows)
    coef, factors = rng.normal(size=70), rng.normal(size=100)
    for _ in range(2):  # before any row is kept, and after
        assert_allclose(columns.take(places), K[places], atol=1e-13)
        assert_allclose(columns.combine(factors, places), factors @ K[places], atol=1e-12)
        assert_allclose(columns.times(coef, places), K[places] @ coef, atol=1e-12)
        assert_allclose(columns.times(coef), K @ coef, atol=1e-12)


def test_a_linear_kernel_predicts_with_coefficients_that_do_not_sum_to_zero():
    X, y = problem("SVC", (80, 3, 1), n_classes=3)
    assert_near_its_optimum(SVC(kernel="linear", max_support=9).fit(X + 5, y), X + 5, y)


def test_one_huge_target_neither_stalls_the_fit_nor_spoils_it():
    X, y = problem("SVR", (200, 3, 1))
    near, far = (SVR(max_support=20, tol=1e-6).fit(X, np.append(t, y[1:])) for t in (9, 1e25))
    assert far.duality_gap_ <= 1e-6
    assert far.score(X[1:], y[1:]) > near.score(X[1:], y[1:]) - 0.05


def test_a_fit_that_float64_cannot_resolve_ends_with_a_warning():
    X, y = problem("SVC", (60, 2, 1))
    with pytest.warns(ConvergenceWarning, match="stalled"):
        assert SVC(max_support=10, C=1e30).fit(X, y).fit_status_ == 4
