"""Where kernel values are computed. `svmfast.dask` implements `Backend` too."""

from typing import Any

from svmfast.engine.backends.base import Backend
from svmfast.engine.backends.cpu import CpuBackend

DEVICE_NAMES = r"cpu|((cupy|torch):)?cuda(:(0|[1-9][0-9]?))?|torch:cpu|array_api_strict:\w+"
CPU_BACKEND = CpuBackend()


def select_backend(device: str, X: Any = None) -> Backend:
    """Return the back end of a device in `DEVICE_NAMES`. What the name omits follows X."""
    if device == "cpu":
        return CPU_BACKEND
    from svmfast.engine.backends.gpu.backend import GpuBackend  # imports CuPy or PyTorch

    return GpuBackend(device, X)
