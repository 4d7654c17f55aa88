"""Conversion of a caller's matrix to the layout that the core reads. The input is not modified."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from svmfast._core.data import statistics
from svmfast._core.data.samples import Samples, aligned
from svmfast.engine.runtime.resources import create_thread_pool, resolve_thread_count

type Floats = NDArray[np.float64]
type Indices = NDArray[np.intp]
type Matrix = Any
"""A C-ordered array or a CSR matrix with sorted, distinct indices; float32 or float64.
An array may also hold bools or bytes, if it was converted with ``compact=True``."""

MAX_FEATURES = 2**31 - 1
# Each thread keeps a table with an entry per column, so a wider sparse matrix is renumbered.
MAX_COLUMN_TABLE_SIZE = 2**20


def as_matrix(X: Any, compact: bool = False) -> Matrix:
    """Return X itself if it is a `Matrix` already, and otherwise a converted copy."""
    dtype = np.float32 if X.dtype == np.float32 else np.float64
    if isinstance(X, np.ndarray):
        return aligned(X, None if compact and X.dtype.char in "?bB" else dtype)
    if X.shape[1] > MAX_FEATURES:
        raise ValueError(f"X has {X.shape[1]:,} features; the limit is {MAX_FEATURES:,}")
    _check_structure(X)
    X = X.tocsr()
    # Create a new object, because SciPy caches `has_canonical_format` in the caller's matrix.
    values = aligned(X.data, dtype)
    matrix_type = sp.csr_array if isinstance(X, sp.sparray) else sp.csr_matrix
    X = matrix_type((values, X.indices, X.indptr), shape=X.shape)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def _check_structure(X: Any) -> None:
    """Raise ValueError if X's indices are corrupt. Neither SciPy nor the core checks them."""
    if X.format == "coo":
        _check_indices(X.row, X.shape[0])
        _check_indices(X.col, X.shape[1])
    if X.format not in ("csr", "csc", "bsr"):
        return
    major_size, minor_size = X.shape[::-1] if X.format == "csc" else X.shape
    if X.format == "bsr":
        major_size, minor_size = major_size // X.blocksize[0], minor_size // X.blocksize[1]
    offsets, indices = X.indptr, X.indices
    if (
        len(offsets) != major_size + 1
        or offsets[0] != 0
        or offsets[-1] > min(len(indices), len(X.data))
        or (offsets[1:] < offsets[:-1]).any()
    ):
        raise ValueError("The sparse matrix X is corrupt: its indptr does not fit its data")
    _check_indices(indices[: offsets[-1]], minor_size)


def _check_indices(indices: NDArray[Any], size: int) -> None:
    if len(indices) and (indices.min() < 0 or indices.max() >= size):
        raise ValueError("The sparse matrix X is corrupt: it has an index outside its shape")


def renumber_columns(X: Any, columns: NDArray[Any]) -> Any:
    """Return a narrower CSR matrix, with the sorted `columns` at odd indices and others at even."""
    indices = columns.searchsorted(X.indices) + columns.searchsorted(X.indices, "right")
    return sp.csr_array((X.data, indices, X.indptr), (X.shape[0], 2 * len(columns) + 1))


def find_columns_to_renumber(X: Any) -> NDArray[Any] | None:
    """Return the used columns of a sparse X that is too wide for a column table; otherwise None."""
    if isinstance(X, np.ndarray) or X.shape[1] <= max(MAX_COLUMN_TABLE_SIZE, X.nnz):
        return None
    return np.unique(X.indices)


def to_dense(X: Any) -> NDArray[Any]:
    """Return X as a NumPy array."""
    return X if isinstance(X, np.ndarray) else X.toarray()


def all_finite(values: NDArray[Any], n_jobs: int | None = 1) -> bool:
    """Return whether `values` has no NaN or infinity, without allocating a large mask."""
    if values.dtype.kind in "iub":
        return True
    if values.size <= 2**16 or values.dtype.char not in "fd" or not values.flags.c_contiguous:
        return bool(np.count_nonzero(np.isfinite(values)) == values.size)  # faster than all()
    with create_thread_pool(resolve_thread_count(n_jobs)) as pool:
        return statistics.all_finite(Samples(values.reshape(1, -1)), pool)


def count_rows(X: Any) -> int:
    """Return the length of a matrix, a data frame or any sequence."""
    return int(X.shape[0]) if hasattr(X, "shape") else len(X)


def take_rows(X: Any, rows: NDArray[np.integer[Any]]) -> Any:
    """Return `rows` of a matrix, a data frame or any sequence, in the same type of container."""
    if hasattr(X, "iloc"):
        return X.iloc[rows]
    return X[rows] if hasattr(X, "shape") else [X[row] for row in rows]
