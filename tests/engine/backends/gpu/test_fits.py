"""Fits through the array store are exact, and agree with local ones."""

import copy
import io
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from certify import certain_gap, kkt_gap
from numpy.testing import assert_allclose, assert_array_equal
from problems import KINDS, make, problem, run_python, scores
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import svmfast
from svmfast import SVC, SVCCV, SVR, SVRCV
from svmfast.cli import main
from svmfast.engine.backends.gpu import libraries, matrix, variables
from svmfast.engine.backends.gpu.libraries import Device, open_device
from svmfast.engine.kernel.formulas import FORMULAS
from svmfast.reference.kernels import KernelModel

pytestmark = pytest.mark.usefixtures("small_blocks")


def fit_both(model, device, X, y, weights=None, atol=1e-2):
    """Return the fit on the device, having compared it with the local one."""
    local, model = clone(model).fit(X, y, weights), model.set_params(device=device)
    assert not model.fit(X, y, weights).fit_status_
    assert_allclose(scores(model, X), scores(local, X), atol=atol)
    return model


def spy(monkeypatch, owner, name, note):
    """Return a list that gets `note(result, *arguments)` at each call of a method."""
    notes, method = [], getattr(owner, name)

    def noting(*arguments):
        result = method(*arguments)
        notes.append(note(result, *arguments))
        return result

    monkeypatch.setattr(owner, name, noting)
    return notes


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("shape", "tol"), [("tiny", 1e-3), ("middling", 1e-3), ("narrow", 1e-7)])
def test_every_formulation_meets_tol_with_weights(device, kind, shape, tol):
    X, y = problem(kind, shape)
    weights = np.random.default_rng(0).integers(0, 3, len(X)) / 2
    model = fit_both(make(kind, tol=tol), device, X, y, weights, atol=20 * tol)
    assert kkt_gap(model, X, y, weights) <= tol


@pytest.mark.parametrize("name", FORMULAS)
def test_every_kernel_meets_tol(device, name):
    X, y = problem("SVC", (300, 6, 0.8))
    X, parameters = abs(X), {"kernel": name, "gamma": 0.2, "coef0": -0.5 * (name == "sigmoid")}
    model = fit_both(SVC(**parameters), device, X, y)
    oracle = KernelModel(**parameters)
    oracle._remember(X)
    assert (
        kkt_gap(model.set_params(kernel="precomputed"), oracle._expand(X, np.eye(300)), y) <= 1e-3
    )


@pytest.mark.parametrize("kind", ["SVC", "NuSVC"])
def test_many_classes_with_probabilities_side_by_side(device, kind):
    X, y = problem(kind, (420, 4, 1), n_classes=3)
    options = {"probability": True, "random_state": 0, "class_weight": {0: 1.2}, "n_jobs": 2}
    model = fit_both(make(kind, gamma=3, **options), device, X, y)
    assert kkt_gap(model, X, y) <= 1e-3
    local = clone(model).set_params(device="cpu").fit(X, y)
    assert_allclose(model.predict_proba(X), local.predict_proba(X), atol=1e-2)
    assert np.mean(model.predict(X) == local.predict(X)) > 0.99


def test_a_class_without_weight_and_a_model_without_support_vectors(device):
    X, y = problem("SVC", n_classes=3)
    fit_both(make("SVC"), device, X, y, y != 1)
    assert not len(fit_both(SVR(epsilon=9), device, X, y).support_)


def test_many_outputs(device):
    X, y = problem("SVR", (200, 4, 1))
    targets = np.column_stack([y, X[:, 0]])
    assert fit_both(SVR(), device, X, targets).predict(X).shape == (200, 2)
    assert fit_both(SVC(), device, X, targets > 0).predict(X).shape == (200, 2)


@pytest.mark.parametrize(("search", "kind"), [(SVCCV, "SVC"), (SVRCV, "SVR")])
@pytest.mark.parametrize("standardize", [False, True])
def test_searches_fit_every_fold_there(device, monkeypatch, search, kind, standardize):
    X, y = problem(kind, (120, 3, 1))
    local = search(Cs=[0.3, 3], gammas=[1], cv=2, standardize=standardize).fit(X, y)
    monkeypatch.setattr("svmfast.engine.backends.cpu.CpuBackend.build_kernel_matrix", None)
    monkeypatch.setattr("svmfast.engine.prediction.predictor.create_expansion", None)
    array_device = open_device(device)
    found = (
        clone(local)
        .set_params(device=device)
        .fit(array_device.copy_to_device(X), array_device.copy_to_device(y))
    )
    assert found.best_params_ == local.best_params_
    assert_allclose(found.out_of_fold_scores_, local.out_of_fold_scores_, atol=1e-2)
    assert found.predict(array_device.copy_to_device(X)).shape == y.shape
    loaded = pickle.loads(pickle.dumps(found))
    assert loaded.device == loaded.best_estimator_.device == "cpu"


@pytest.mark.parametrize("kind", ["SVC", "SVR", "OneClassSVM"])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_rows_far_from_the_origin(device, kind, kernel):
    X, y = problem(kind, (300, 3, 1))
    X += 100 if kind == "OneClassSVM" else 1e6
    model = make(kind, kernel=kernel, device=device).fit(X, y)
    assert certain_gap(model, X, y) <= 1e-3


@pytest.mark.parametrize("value", [30, 1e4, 1e200])
def test_one_huge_value_in_training_or_in_a_query(device, value):
    X, y = problem("SVC", (300, 3, 1))
    model, query = SVC(gamma=1, device=device).fit(X, y), np.array([[value, 0, -1e308]])
    assert model.decision_function(query) == model.intercept_
    X[5, 0] = value
    fit_both(SVC(gamma=1), device, X, y)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_stiff_problems_go_on_to_the_second_order_methods(device, kernel):
    X, y = problem("SVC", (300, 2, 1))
    model = SVC(C=1e6, kernel=kernel, device=device).fit(X, y)
    assert kkt_gap(model, X, y) <= 1e-3
    assert model.n_iter_[0] < 300_000  # SMO alone takes tens of millions
    with pytest.raises(ValueError, match="not separable"):
        SVC(C=np.inf, kernel="linear", device=device).fit(X, y)


@pytest.mark.parametrize("kind", ["SVC", "NuSVR"])
def test_shrinking_stays_on_the_device(device, monkeypatch, kind):
    monkeypatch.setattr(matrix, "MIN_MOVE_COST_FOR_SHRINKING", 50)
    sizes = spy(
        monkeypatch,
        variables.DeviceVariables,
        "rank_variables",
        lambda _, self: self.variable_count,
    )
    X, y = problem(kind, (1000, 2, 1))
    model = make(kind, device=device).fit(X, y)
    assert kkt_gap(model, X, y) <= 1e-3
    assert min(sizes) < 0.4 * max(sizes)
    sizes.clear()
    model.set_params(shrinking=False).fit(X, y)
    assert len(set(sizes)) == 1


def test_a_round_transfers_only_a_block(device, monkeypatch):
    X, y = problem("SVC", (1500, 3, 1))
    rounds = spy(monkeypatch, variables.DeviceVariables, "apply_moves", lambda *_: None)
    got = spy(
        monkeypatch, Device, "copy_to_host", lambda values, *_: (len(rounds), max(values.shape))
    )
    put = spy(
        monkeypatch, Device, "copy_to_device", lambda values, *_: (len(rounds), max(values.shape))
    )
    SVC(device=device).fit(X, y)
    assert len(rounds) > 20
    assert len({number for number, size in got + put if size > 128}) <= 3  # the start and the end


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint8, np.int64, bool])
def test_rows_on_the_device_are_used_in_place(device, monkeypatch, dtype):
    X, y = problem("SVC", (400, 5, 1))
    X, array_device = (X > 0 if dtype is bool else 30 * abs(X)).astype(dtype), open_device(device)
    given, local = [array_device.copy_to_device(a) for a in (X, y, np.ones(400))], SVC().fit(X, y)
    got = spy(monkeypatch, Device, "copy_to_host", lambda values, *_: values.shape)
    put = spy(monkeypatch, Device, "copy_to_device", lambda values, *_: values.shape)
    model = SVC(device=device).fit(*given)
    assert_allclose(model.decision_function(given[0]), local.decision_function(X), atol=1e-2)
    assert X.shape not in got + put
    assert_array_equal(array_device.copy_to_host(given[0]), X)
    assert_array_equal(model.support_vectors_, X[model.support_].astype(float), strict=True)


def test_sparse_rows_give_a_sparse_model(device):
    X, y = problem("SVC", "sparse")
    model = fit_both(SVC(), device, sp.csr_array(X), y)
    assert sp.issparse(model.support_vectors_)
    assert kkt_gap(model, X, y) <= 1e-3


@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
def test_tiles_shrink_to_the_free_memory(device, monkeypatch, kernel):
    X, y = problem("SVC", (270, 40, 1))
    monkeypatch.setattr(type(open_device(device)), "get_free_bytes", lambda _: 500_000)
    monkeypatch.setattr(matrix, "PACKED_MEMORY_FRACTION", 0)
    monkeypatch.setattr(variables, "MIN_BLOCK_SIZE", 1024)
    tiles = spy(
        monkeypatch, matrix.DeviceDataset, "compute_tile", lambda tile, *_: np.prod(tile.shape)
    )
    fit_both(SVC(kernel=kernel), device, X, y)
    assert 8 * max(tiles) * (40 if kernel == "laplacian" else 1) < 500_000 / 4
    with pytest.raises(MemoryError, match="X, as a dense array, needs about 6 MB on"):
        SVC(device=device).fit(np.ones((270, 3000)), y)


def test_a_fit_that_was_stopped_resumes(device):
    X, y = problem("SVC", "narrow")
    model = SVC(device=device, warm_start=True)
    for limit in ({"max_iter": 50}, {"max_time": 1e-9}, {"callback": lambda _: True}):
        with pytest.warns(ConvergenceWarning, match=next(iter(limit))):
            model.set_params(**{"max_iter": -1, "max_time": None} | limit).fit(X, y)
    assert kkt_gap(model.set_params(callback=None).fit(X, y), X, y) <= 1e-3


def test_a_fitted_model_opens_on_the_cpu_and_an_unfitted_one_keeps_its_device(device):
    X, y = problem("SVC")
    model, file = SVC(device=device), io.BytesIO()
    assert pickle.loads(pickle.dumps(model)).device == device
    svmfast.save(model.fit(X, y), file)
    assert clone(model).device == model.device == device
    copies = svmfast.load(io.BytesIO(file.getvalue())), pickle.loads(pickle.dumps(model))
    for other in (*copies, copy.deepcopy(model)):
        assert other.device == "cpu"
        assert_allclose(other.decision_function(X), model.decision_function(X), atol=1e-12)


def test_prediction_follows_a_change_of_device(device, monkeypatch):
    X, y = problem("SVC")
    model = SVC().fit(X, y)
    expected = model.decision_function(X)
    tiles = spy(monkeypatch, matrix.DeviceDataset, "compute_tile", lambda *_: None)
    assert_allclose(model.set_params(device=device).decision_function(X), expected, atol=1e-12)
    assert tiles


def test_bad_input_is_refused(device):
    (X, y), array_device = problem("SVC"), open_device(device)
    fitted = SVC(kernel="chi2", device=device).fit(abs(X), y)
    for call, message in [
        (
            lambda: SVC(device=device).fit(array_device.copy_to_device(X * np.nan), y),
            "NaN or infinity",
        ),
        (lambda: SVC(device=device).fit(array_device.copy_to_device(X + 0j), y), "real numbers"),
        (lambda: SVC(device=device).fit(array_device.copy_to_device(y), y), "2D array"),
        (
            lambda: SVC(device=device).fit(array_device.copy_to_device(X), y[1:]),
            "inconsistent numbers",
        ),
        (lambda: SVC(device=device, kernel="poly", gamma=1).fit(X * 1e90, y), "overflows"),
        (lambda: SVC(device=device, kernel="precomputed").fit(X @ X.T, y), "built-in kernel"),
        (lambda: SVCCV(device=device, kernels=np.inner).fit(X, y), "built-in kernel"),
        (lambda: SVC(device=device, max_support=5).fit(X, y), "max_support needs device='cpu'"),
        (lambda: SVCCV(device=device, max_support=5).fit(X, y), "max_support needs device='cpu'"),
        (lambda: clone(fitted).fit(X, y), "Negative values"),
        (lambda: fitted.predict(array_device.copy_to_device(X)), "Negative values"),
        (lambda: fitted.predict(array_device.copy_to_device(X[:, :2])), "expecting 3 features"),
        (lambda: fitted.predict(array_device.copy_to_device(X + np.inf)), "NaN or infinity"),
        (lambda: fitted.set_params(device="gpu").predict(X), "'device' parameter"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_a_missing_library_or_gpu_is_an_error(monkeypatch):
    X, y = problem("SVC")
    with pytest.raises((ModuleNotFoundError, ValueError), match="installed|GPU"):
        SVC(device="cuda:99").fit(X, y)
    monkeypatch.setattr(libraries, "find_spec", lambda _: None)
    with pytest.raises(ModuleNotFoundError, match="needs CuPy or PyTorch"):
        SVC(device="cuda").fit(X, y)
    with pytest.raises(ModuleNotFoundError, match="needs cupy"):
        SVC().fit(X, y).set_params(device="cupy:cuda").predict(X)


def test_the_cpu_loads_no_code_for_devices():
    code = """
        import sys, svmfast
        svmfast.SVC().fit([[0], [1]], [0, 1]).predict([[1]])
        ours = [name for name in sys.modules if name.startswith("svmfast")]
        print([name for name in ours if any(w in name for w in ("device", "gpu", "remote"))])
    """
    assert run_python(code) == "[]"


def test_the_command_line(strict, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    X, y = problem("SVC", (90, 3, 0.5), n_classes=3)
    rows = (" ".join(f"{j + 1}:{v}" for j, v in enumerate(row) if v) for row in X)
    (tmp_path / "data").write_text("".join(map("{} {}\n".format, y, rows, strict=True)))
    tiles = spy(monkeypatch, matrix.DeviceDataset, "compute_tile", lambda *_: None)
    for name in ("cpu", strict):
        for line in (
            "tune -c 1 -g 1 -v 2 data",
            "train data model",
            f"predict data model {name[0]}",
        ):
            tiles.clear()
            assert main([*line.split(), "--device", name]) == 0
            assert bool(tiles) == (name == strict)
    assert (tmp_path / "a").read_text() == (tmp_path / "c").read_text()
    assert main(["train", "data", "--device", "gpu"]) == 2
    assert main(["train", "data", "--device", "cuda", "--max-support", "5"]) == 2
    capsys.readouterr()
    assert main(["train", "data", "--device", "cuda:99"]) == 1
    assert capsys.readouterr().err.count("\n") == 1
