"""Devices of array libraries, with the operations that the array API standard omits."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from importlib import import_module
from importlib.util import find_spec
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from svmfast.engine.runtime.resources import get_memory_limit
from svmfast.extras import require

type Array = Any
"""An array on a device."""

# On a GPU, a tile must be large enough to amortise the calls' overhead; on a CPU, fit the cache.
MAX_TILE_BYTES = {"cuda": 1 << 30, "cpu": 1 << 23}
TILE_MEMORY_FRACTION = 0.25  # of the free memory, for the tiles of all stores


class Device:
    """A device. `xp` is its library's array API namespace, and `handle` the library's object."""

    def __init__(self, name: str, xp: Any, handle: Any) -> None:
        self.name = name
        self.xp = xp
        self.handle = handle

    def holds_array(self, X: Any) -> bool:
        """Return whether X is an array of this library on this device."""
        return get_array_library(X) == self.name.partition(":")[0] and X.device == self.handle

    def copy_to_device(self, values: NDArray[Any]) -> Array:
        """Return a copy of a NumPy array on this device."""
        return self.xp.asarray(np.ascontiguousarray(values), device=self.handle, copy=True)

    def copy_to_host(self, values: Array) -> NDArray[Any]:
        """Wait for `values`, and return them as a NumPy array that may share their memory."""
        return to_host(values)

    def get_free_bytes(self) -> int:
        return get_memory_limit()

    def get_tile_bytes(self, store_count: int = 1) -> int:
        """Return the memory limit for one tile and its temporary arrays."""
        max_bytes = MAX_TILE_BYTES["cuda" if "cuda" in self.name else "cpu"]
        return min(max_bytes, int(TILE_MEMORY_FRACTION * self.get_free_bytes() / store_count))

    def require_memory(self, n_bytes: float, purpose: str) -> None:
        if n_bytes > (free := self.get_free_bytes()):
            raise MemoryError(
                f"{purpose} needs about {n_bytes / 2**20:,.0f} MB on {self.name}, which has "
                f"{free / 2**20:,.0f} MB free"
            )

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Enter the context that each thread must compute in. Overflow is silent, as on a GPU."""
        with np.errstate(all="ignore"):
            yield

    def has_true_float32(self) -> bool:
        """Return whether float32 products keep 24 bits, unlike under TF32, bfloat16 or autocast.

        Each library has several settings for those modes, some of them global. So a product is
        tested, and no setting is changed.
        """
        values = np.full((512, 512), 1 + 2.0**-23, np.float32)
        with self.activate():
            identity = self.copy_to_device(np.eye(512, dtype=np.float32))
            product = self.copy_to_device(values) @ identity
            if product.dtype != self.xp.float32:
                return False
            return np.array_equal(self.copy_to_host(product), values)


class _CuPy(Device):
    def __init__(self, index: int) -> None:
        self.cupy = import_module("cupy")
        self.index = index
        try:
            gpu_count = self.cupy.cuda.runtime.getDeviceCount()
        except RuntimeError as error:
            raise ValueError(f"CuPy finds no GPU: {error}") from error
        _require_gpu("CuPy", index, gpu_count)
        xp = _import_library("array_api_compat.cupy")
        super().__init__(f"cupy:cuda:{index}", xp, self.cupy.cuda.Device(index))

    def get_free_bytes(self) -> int:
        pool = self.cupy.get_default_memory_pool()
        with self.activate():
            free = self.cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
            return min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free

    @contextmanager
    def activate(self) -> Iterator[None]:
        with self.cupy.cuda.Device(self.index), super().activate():  # each thread has a current GPU
            yield


class _Torch(Device):
    def __init__(self, location: str) -> None:
        self.torch = import_module("torch")
        handle = self.torch.device(location)
        if handle.type == "cuda":
            _require_gpu("PyTorch", handle.index, self.torch.cuda.device_count())
        super().__init__(f"torch:{location}", _import_library("array_api_compat.torch"), handle)

    def get_free_bytes(self) -> int:
        cuda = self.torch.cuda
        handle = self.handle
        if handle.type != "cuda":
            return super().get_free_bytes()
        unused = cuda.memory_reserved(handle) - cuda.memory_allocated(handle)
        return cuda.mem_get_info(handle)[0] + unused

    @contextmanager
    def activate(self) -> Iterator[None]:
        try:
            with self.torch.no_grad(), super().activate():
                yield
        except self.torch.cuda.OutOfMemoryError as error:  # CuPy raises a MemoryError itself
            raise MemoryError(str(error)) from error


def open_device(name: str, X: Any = None) -> Device:
    """Open the device `name` (see `DEVICE_NAMES`). An omitted library or index is that of X."""
    library, _, location = (f":{name}" if name.startswith("cuda") else name).partition(":")
    input_library, input_index = _locate_array(X)
    library = library or input_library or next(filter(find_spec, ("cupy", "torch")), "")
    if not library:
        raise ModuleNotFoundError(
            f"device={name!r} needs CuPy or PyTorch, in a build for this machine's CUDA, "
            "and neither is installed"
        )
    module = _import_library(library)
    index = int(location.partition(":")[2] or input_index)
    if library == "cupy":
        device: Device = _CuPy(index)
    elif library == "torch":
        device = _Torch(location if location == "cpu" else f"cuda:{index}")
    else:
        device = Device(name, module, module.Device(location))
    if input_library and not device.holds_array(X):
        raise ValueError(
            f"X lies on {input_library}:cuda:{input_index}, but device={name!r} is {device.name}"
        )
    return device


def get_array_library(X: Any) -> str | None:
    """Return the name of X's array library if that is a supported device library, else None."""
    packages = {cls.__module__.partition(".")[0] for cls in type(X).__mro__}
    libraries = packages & {"cupy", "torch", "array_api_strict"}
    return libraries.pop() if libraries and hasattr(X, "device") else None


def to_host(values: Any) -> Any:
    """Convert an array of a device library to NumPy. Return any other value unchanged."""
    library = get_array_library(values)
    if library == "cupy":
        return values.get()
    if library == "torch":
        if values.is_floating_point() and values.itemsize < 4:
            values = values.float()  # exact; NumPy has no bfloat16 or float8
        return values.numpy(force=True)
    return np.from_dlpack(values) if library else values


def on_device[Method: Callable[..., Any]](method: Method) -> Method:
    """Run a method while its object's `device` is active."""

    @wraps(method)
    def wrapper(self: Any, *arguments: Any) -> Any:
        with self.device.activate():
            return method(self, *arguments)

    return cast(Method, wrapper)


def _locate_array(X: Any) -> tuple[str, int]:
    """Return the library and the index of the GPU that holds X, or ('', 0) if none does."""
    library = get_array_library(X)
    is_torch_sparse = library == "torch" and str(X.layout) != "torch.strided"
    if is_torch_sparse or type(X).__module__.startswith("cupyx."):
        raise ValueError("A sparse X must be SciPy's, not CuPy's or PyTorch's")
    if library == "cupy":
        return library, X.device.id
    return (library, X.device.index) if library == "torch" and X.is_cuda else ("", 0)


def _import_library(module: str) -> Any:
    package = module.partition(".")[0]
    require(package, "gpu" if package == "array_api_compat" else None, "This device")
    return import_module(module)


def _require_gpu(library: str, index: int, gpu_count: int) -> None:
    if index >= gpu_count:
        raise ValueError(f"There is no cuda:{index}: {library} finds {gpu_count or 'no'} GPU(s)")
