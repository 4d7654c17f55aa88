"""An estimator's state as JSON and raw arrays.

None, booleans, integers, finite floats and strings stand for themselves. Anything else is a list
that starts with a tag. The arrays' bytes follow one another in the order of their descriptions.
"""

import inspect
import math
import re
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn import model_selection

import svmfast
from svmfast.engine import as_matrix
from svmfast.estimators.base import Estimator

_PLAIN_DTYPE = re.compile(r"[<|][biufSUMm][1-9]\d{0,8}(\[\w+\])?")
_TWISTER_WORDS = 624


def _estimator_class(name: str) -> Any:
    found = getattr(svmfast, name) if name in svmfast.__all__ else None
    return found if isinstance(found, type) and issubclass(found, Estimator) else None


def _splitter_class(name: str) -> Any:
    found = vars(model_selection).get(name)
    return found if isinstance(found, type) and hasattr(found, "get_n_splits") else None


def is_estimator(value: object) -> bool:
    """Whether this is one of svmfast's own estimators. A subclass is code, so it is not."""
    return type(value) is _estimator_class(type(value).__name__)


class Encoder:
    """Describes values, and collects their arrays in ``buffers``."""

    def __init__(self) -> None:
        self.buffers: list[Any] = []

    def encode(self, value: Any, where: str = "") -> Any:
        def each(*items: Any) -> list[Any]:
            return [self.encode(item, where) for item in items]

        name = type(value).__name__
        match value:
            case np.generic():
                return ["scalar", *each(np.asarray(value))]
            case float() if not math.isfinite(value):
                return ["float", str(value)]
            case None | bool() | int() | float() | str():
                return value
            case list():
                return ["list", *each(*value)]
            case tuple():
                return ["tuple", *each(*value)]
            case range():
                return ["range", value.start, value.stop, value.step]
            case dict():
                return ["dict", *each(*value.items())]
            case np.ma.MaskedArray():
                return ["masked", *each(value.data, np.ma.getmaskarray(value))]
            case np.ndarray() if value.dtype.kind in "OT":
                return ["objects", *each(value.shape, *value.ravel().tolist())]
            case np.ndarray() if _PLAIN_DTYPE.fullmatch(dtype := value.dtype.newbyteorder("<").str):
                self.buffers.append(np.ascontiguousarray(value, dtype).ravel().view(np.uint8).data)
                return ["array", dtype, *value.shape]
            case sp.csr_matrix() | sp.csr_array():
                return [name, *each(value.shape, value.data, value.indices, value.indptr)]
            case np.random.RandomState():
                return ["random", *each(*value.get_state())]
        if is_estimator(value):
            state = value.__getstate__()
            if "callback" in state:
                state["callback"] = None
            model = self._fields(state.pop("@model"), name)
            return ["estimator", name, {"@model": model, **self._fields(state, name)}]
        if type(value) is _splitter_class(name):
            # The repeated splitters keep some of their arguments in a dict.
            held = {**getattr(value, "cvargs", {}), **vars(value)}
            arguments = {key: held[key] for key in inspect.signature(type(value)).parameters}
            return ["splitter", name, self._fields(arguments, where)]
        what = "a callable, and a saved model holds no code" if callable(value) else f"a {name}"
        raise TypeError(f"Cannot save {where}: it is {what}. Replace it, or use pickle")

    def _fields(self, fields: dict[str, Any], owner: str) -> dict[str, Any]:
        return {key: self.encode(value, f"{owner}.{key}") for key, value in fields.items()}


class Decoder:
    """Rebuilds values. What it allocates is in proportion to the size of the file."""

    def __init__(self, array_bytes: memoryview) -> None:
        self.unread = array_bytes

    def decode(self, node: Any) -> Any:
        if isinstance(node, dict):
            return {key: self.decode(value) for key, value in node.items()}
        if not isinstance(node, list):
            return node
        match [self.decode(item) for item in node]:
            case ["scalar", np.ndarray(ndim=0) as array]:
                return array[()]
            case ["float", str(word)]:
                return float(word)
            case ["list", *items]:
                return items
            case ["tuple", *items]:
                return tuple(items)
            case ["range", start, stop, step]:
                return range(start, stop, step)
            case ["dict", *items] if all(isinstance(item, tuple) for item in items):
                return dict(items)
            case ["masked", np.ndarray() as data, np.ndarray() as mask] if data.shape == mask.shape:
                return np.ma.MaskedArray(data, mask)
            case ["objects", tuple(shape), *items]:
                return np.fromiter(items, object, len(items)).reshape(shape)
            case ["array", str(dtype), *shape] if _PLAIN_DTYPE.fullmatch(dtype):
                return self._array(np.dtype(dtype), shape)
            case ["csr_matrix" | "csr_array" as kind, (int(n), int(d)), *arrays] if all(
                type(array) is np.ndarray for array in arrays
            ):
                data, indices, offsets = arrays
                if data.dtype.kind not in "biuf" or indices.dtype.kind + offsets.dtype.kind != "ii":
                    raise ValueError("a sparse matrix has arrays of the wrong type")
                matrix = getattr(sp, kind)((data, indices, offsets), shape=(n, d))
                as_matrix(matrix)  # refuses indices that lead outside the matrix
                return matrix
            case ["random", "MT19937", np.ndarray() as key, int(position), has_gauss, gauss] if (
                0 <= position <= _TWISTER_WORDS
            ):
                random = np.random.RandomState(0)
                random.set_state(("MT19937", key, position, has_gauss, gauss))
                return random
            case ["splitter", str(name), dict(arguments)] if splitter := _splitter_class(name):
                return splitter(**arguments)
            case ["estimator", str(name), dict(state)]:
                return _estimator(name, state)
        raise ValueError(f"it has an entry of an unknown form, {str(node)[:60]}")

    def _array(self, dtype: np.dtype[Any], shape: list[Any]) -> Any:
        if len(shape) > 32 or not all(type(side) is int and side >= 0 for side in shape):
            raise ValueError("an array has an impossible shape")
        size = math.prod(shape) * dtype.itemsize
        if size > len(self.unread):
            raise ValueError("an array is larger than the file")
        content, self.unread = self.unread[:size], self.unread[size:]
        if dtype.kind == "U" and np.frombuffer(content, "<u4").max(initial=0) > 0x10FFFF:
            raise ValueError("an array of strings is not Unicode")
        return np.frombuffer(content, dtype).reshape(shape).astype(dtype.newbyteorder("="))


def _estimator(name: str, state: dict[str, Any]) -> Any:
    kind = _estimator_class(name)
    if kind is None:
        raise ValueError(f"this release of svmfast has no estimator named {name[:60]!r}")
    for key in state:
        if key.startswith("__") or inspect.isroutine(getattr(kind, key, None)):
            raise ValueError(f"it would replace {name}.{key[:60]}")
    estimator = kind.__new__(kind)
    estimator.__setstate__(state)
    return estimator
