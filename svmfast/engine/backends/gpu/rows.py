"""The rows of X on a device."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from svmfast.engine.backends.gpu.libraries import Array, Device, on_device
from svmfast.engine.data.matrices import Indices, to_dense

ROW_COPIES = 4  # float64 copies of a row that exist while it is converted or packed


def split_range(stop: int, step: int, start: int = 0) -> list[slice]:
    """Return slices that cover range(start, stop). The array API forbids out-of-range slices."""
    return [slice(first, min(stop, first + step)) for first in range(start, stop, step)]


def count_rows_that_fit(n_bytes: int, n_features: int) -> int:
    """Return how many rows can be converted or packed at once within `n_bytes`."""
    return max(1, n_bytes // (8 * ROW_COPIES * (n_features + 2)))


class DeviceRows:
    """X on a device. An array that is already there is used in place; a `Matrix` is copied.

    Indexing returns rows on the host, where a model stores its support vectors.
    """

    def __init__(self, device: Device, X: Any) -> None:
        self.device = device
        self.shape = tuple(X.shape)
        self.blocks = split_range(
            X.shape[0], count_rows_that_fit(device.get_tile_bytes(), X.shape[1])
        )
        self.host = None if device.holds_array(X) else X
        self.values = self._validate_array(X) if self.host is None else self._upload_matrix(X)

    @on_device
    def _validate_array(self, X: Array) -> Array:
        xp = self.device.xp
        if not xp.isdtype(X.dtype, ("bool", "integral", "real floating")):
            raise ValueError(f"X must hold real numbers; got {X.dtype}")
        if X.dtype not in (xp.float32, xp.float64, xp.int8, xp.uint8, xp.bool):
            self.device.require_memory(8.0 * X.shape[0] * X.shape[1], "X as float64")
            X = xp.astype(X, xp.float64)
        if xp.isdtype(X.dtype, "real floating"):
            for block in self.blocks:
                if not xp.all(xp.isfinite(X[block, :])):
                    raise ValueError("Input X contains NaN or infinity.")
        return X

    @on_device
    def _upload_matrix(self, X: Any) -> Array:
        device = self.device
        n_bytes = X.dtype.itemsize * X.shape[0] * X.shape[1]
        device.require_memory(n_bytes, "X, as a dense array,")
        dtype = getattr(device.xp, X.dtype.name)
        values = device.xp.empty(self.shape, dtype=dtype, device=device.handle)
        for block in self.blocks:
            values[block, :] = device.copy_to_device(to_dense(X[block]))
        return values

    def take_rows(self, rows: Indices | slice) -> Array:
        """Return `rows` on the device, in float64."""
        return self.device.xp.astype(
            self._take_unconverted_rows(rows), self.device.xp.float64, copy=False
        )

    def _take_unconverted_rows(self, rows: Indices | slice) -> Array:
        if isinstance(rows, slice):
            return self.values[rows, :]
        return self.device.xp.take(self.values, self.device.copy_to_device(rows), axis=0)

    @on_device
    def __getitem__(self, rows: Indices) -> NDArray[Any]:
        if self.host is not None:
            return self.host[rows]
        blocks = split_range(len(rows), self.blocks[0].stop) or [slice(0)]
        return np.concatenate(
            [self.device.copy_to_host(self._take_unconverted_rows(rows[block])) for block in blocks]
        )
