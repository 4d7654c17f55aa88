"""Files: LIBSVM's data and model formats, and svmfast's own for any estimator."""

from typing import Any

import svmfast
from svmfast.io.data import read_chunks, read_data, write_data
from svmfast.io.streams import FormatError

__all__ = [
    "FormatError",
    "load",
    "read_chunks",
    "read_data",
    "read_model",
    "save",
    "write_data",
    "write_model",
]


def __getattr__(name: str) -> Any:
    if name in ("load", "save", "read_model", "write_model"):  # these deal in estimators
        return getattr(svmfast, name)
    raise AttributeError(f"module 'svmfast.io' has no attribute {name!r}")
