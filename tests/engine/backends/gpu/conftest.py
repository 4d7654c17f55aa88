"""Every test runs on each device that this machine has. `pytest -m gpu` runs those on CUDA."""

import pytest

from svmfast.engine.backends.gpu import variables
from svmfast.engine.backends.gpu.libraries import open_device

# This one refuses to be read as a NumPy array, and makes float32 unless it is told otherwise.
STRICT = "array_api_strict:device2"
ON_CUDA = [pytest.param(name, marks=pytest.mark.gpu) for name in ("cupy:cuda", "torch:cuda")]


@pytest.fixture(params=[STRICT, "torch:cpu", *ON_CUDA], scope="session")
def device(request):
    try:
        open_device(request.param)
    except (ModuleNotFoundError, ValueError) as error:
        pytest.skip(str(error))
    return request.param


@pytest.fixture
def strict():
    pytest.importorskip("array_api_strict")
    return STRICT


@pytest.fixture
def small_blocks(monkeypatch):
    """A few hundred rows then take many rounds, with and without room for all free variables."""
    for name, size in {
        "MIN_BLOCK_SIZE": 64,
        "DEFAULT_BLOCK_SIZE": 96,
        "MAX_FREE_FOR_SMO": 64,
    }.items():
        monkeypatch.setattr(variables, name, size)
