"""A device's float32 errs by no more than the verifier allows."""

import numpy as np
import pytest
from certify import kkt_gap
from kernel_matrices import build_kernel_matrix
from numpy.testing import assert_allclose
from problems import problem

import svmfast
from svmfast import SVC
from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast._core.smo.verification import SUM_ROUNDING
from svmfast.engine.backends.gpu.backend import GpuBackend
from svmfast.engine.backends.gpu.dataset import DeviceDataset, Tiling
from svmfast.engine.backends.gpu.libraries import Device, open_device
from svmfast.engine.backends.gpu.rows import DeviceRows
from svmfast.engine.data.statistics import Storage
from svmfast.engine.kernel.dataset import FLOAT32, FLOAT64, KernelDataset
from svmfast.engine.kernel.formulas import FORMULAS, Kernel
from svmfast.reference.kernels import KernelModel

UNIT, N = 2.0**-24, 96
DATA = {
    "narrow": lambda rng: rng.random((N, 2)),
    "wide": lambda rng: rng.random((N, 600)),
    "repeated": lambda rng: 0.37 * (rng.random((N, 300)) < 0.6),
    "two distant clusters": lambda rng: rng.random((N, 20)) + 2 * (np.arange(N) % 2)[:, None],
    "unequal lengths": lambda rng: rng.random((N, 20)) * rng.random((N, 1)) ** 4,
}


def build_dataset(device, X, kernel):
    return DeviceDataset(DeviceRows(open_device(device), X), kernel)


@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.parametrize("data", DATA)
def test_entries_and_sums_are_within_their_bounds(device, name, data):
    rng = np.random.default_rng(0)
    X, rows = DATA[data](rng), np.arange(N)
    gamma = (12 if name == "rbf" else 1) / X.shape[1]
    dataset = build_dataset(device, X, Kernel(name, gamma, 3, 0.5))
    local = KernelDataset(X, dataset.kernel, ThreadPool(), storage=Storage.DENSE)
    assert_allclose(dataset.norms, local.norms[0], rtol=1e-12)
    oracle = KernelModel(kernel=name, gamma=gamma, coef0=0.5)
    oracle._remember(X)
    exact = oracle._expand(X, np.eye(N))
    if name == "linear" and dataset.centre is not None:
        exact = (X - dataset.centre) @ (X - dataset.centre).T
    for precision in (FLOAT64, FLOAT32)[: 1 + dataset.supports_float32]:
        tiling, found = Tiling(dataset, precision, 1 << 21, ThreadPool()), np.empty((N, N))
        weights, (m, _, sizes) = 1e50 * (1 + rng.random(N)), dataset.compute_error_scales(precision)
        with dataset.device.activate():
            tiling.fill_square_tile(rows, found)
            sums = dataset.device.copy_to_host(tiling.compute_expansion(rows, rows, weights, True))
        unit = UNIT if precision == FLOAT32 else 1e-14
        deviations = (found - exact) / (unit * np.outer(m, m))
        assert np.sqrt(np.mean(deviations**2)) < 1
        assert abs(deviations).max() < 6.5
        bound = 6.5 * unit * SUM_ROUNDING * np.linalg.norm(weights * sizes) * sizes
        assert (abs(sums - exact @ weights) < bound).all()
    assert dataset.supports_float32 == (name != "linear")


def test_far_rows_leave_float32_and_then_norms(device):
    X = problem("SVC", "narrow")[0]
    datasets = [build_dataset(device, X, Kernel("rbf", gamma)) for gamma in (1, 50, 1e4)]
    assert [(s.supports_float32, s.uses_norm_distances) for s in datasets] == [
        (1, 1),
        (0, 1),
        (0, 0),
    ]


def test_float32_is_given_up_where_products_drop_bits(strict, monkeypatch):
    X, y = problem("SVC", "narrow")
    backend = GpuBackend(strict)
    matrix = build_kernel_matrix(X, Kernel(), ThreadPool(), backend=backend)
    assert matrix.plan.precision == matrix.precision == FLOAT32
    dataset = matrix.dataset
    array, xp = type(dataset.X.values), dataset.xp
    multiply = array.__matmul__

    def as_tf32(values):
        if values.dtype != xp.float32:
            return values
        bits = Device.copy_to_host(dataset.device, values).view(np.uint32) >> 13 << 13
        return dataset.device.copy_to_device(bits.view(np.float32))

    monkeypatch.setattr(array, "__matmul__", lambda a, b: multiply(as_tf32(a), as_tf32(b)))
    matrix = build_kernel_matrix(X, Kernel(), ThreadPool(), backend=backend)
    assert matrix.plan.precision == matrix.precision == FLOAT64
    assert kkt_gap(SVC(C=10, device=strict).fit(X, y), X, y) <= 1e-3


def test_torch_s_own_settings_neither_spoil_a_fit_nor_change(device):
    if not device.startswith("torch"):
        pytest.skip("for PyTorch")
    import torch

    (X, y), before = problem("SVC", "middling"), torch.get_float32_matmul_precision()
    rows = open_device(device).copy_to_device(X).requires_grad_()
    torch.set_float32_matmul_precision("medium")
    try:
        assert kkt_gap(SVC(C=10, device=device).fit(rows, y), X, y) <= 1e-3
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision(before)
    with pytest.raises(ValueError, match="must be SciPy's"):
        SVC(device=device).fit(rows.to_sparse(), y)
    with torch.autocast(rows.device.type):
        assert kkt_gap(SVC(C=10, device=device).fit(rows, y), X, y) <= 1e-3


@pytest.mark.parametrize("dtype_name", ["bfloat16", "float16"])
@pytest.mark.parametrize("name", ["SVC", "SVR", "SVRCV"])
def test_half_precision_tensors_give_the_model_of_their_values(device, name, dtype_name):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    arrays = rng.normal(size=(60, 4)), np.arange(60) % 2, rng.uniform(1, 2, 60)
    location = "cuda" if device == "torch:cuda" else "cpu"
    tensors = [torch.tensor(a, dtype=getattr(torch, dtype_name), device=location) for a in arrays]
    X, y, weights = (tensor.double().numpy(force=True) for tensor in tensors)
    parameters = {"Cs": [1], "gammas": [0.3], "epsilons": [0.1], "cv": 2} if "CV" in name else {}
    estimator_class = getattr(svmfast, name)
    expected = estimator_class(**parameters).fit(X, y, sample_weight=weights).predict(X)
    model = estimator_class(device=device, **parameters)
    model.fit(tensors[0], tensors[1], sample_weight=tensors[2])
    np.testing.assert_allclose(model.predict(tensors[0]), expected, atol=1e-3)
