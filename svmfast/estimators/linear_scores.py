"""The scores of a linear model, for each combination of dense and sparse X and coefficients."""

from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from svmfast.engine import Floats, Matrix, to_dense
from svmfast.engine.runtime.blas import reserve_buffers

BLOCK_VALUES = 2**17  # X is converted in blocks of this many values, which fit the CPU cache
# Costs of `_gather_columns`, relative to one stored coefficient of a sparse product.
SEARCH_COST_PER_VALUE = 16
SEARCH_COST_PER_ROW = 500

# Check the address space limit on the first dense product only, to save a system call per call.
_reserve_buffers_once = cache(reserve_buffers)


def compute_linear_scores(X: Matrix, coef: Any, intercept: Any) -> Floats:
    """Return ``X @ coef.T + intercept`` in float64, without copying a large X or a large `coef`."""
    if isinstance(X, np.ndarray):
        return _multiply_dense_rows(X, coef) + intercept
    return _multiply_sparse_rows(X, coef) + intercept


def _multiply_dense_rows(X: NDArray[Any], coef: Any) -> Floats:
    _reserve_buffers_once()
    # NumPy copies X to convert it to float64, and SciPy copies X to transpose it.
    would_copy = X.dtype != np.float64 or not isinstance(coef, np.ndarray)
    block_rows = max(1, BLOCK_VALUES // X.shape[1])
    if not would_copy or len(X) <= block_rows:
        return X @ coef.T
    transposed_coef = coef.T  # a view, for both dense and sparse `coef`
    starts = range(0, len(X), block_rows)
    return np.concatenate([X[start : start + block_rows] @ transposed_coef for start in starts])


def _multiply_sparse_rows(X: Matrix, coef: Any) -> Floats:
    """SciPy copies the right operand of a product unless it is in row-major order."""
    if isinstance(coef, np.ndarray):
        if X.nnz < X.shape[1] // 8 and not coef.flags.f_contiguous:
            return _assign_column_per_value(X) @ coef[..., X.indices].T
    elif coef.format == "csr" and coef.ndim == 2:
        search_cost = coef.shape[0] * (SEARCH_COST_PER_ROW + SEARCH_COST_PER_VALUE * X.nnz)
        if search_cost < coef.nnz + coef.shape[1] and coef.has_canonical_format and coef.nnz:
            return _assign_column_per_value(X) @ _gather_columns(coef, X.indices).T
        if X.nnz < coef.nnz:
            return to_dense(coef @ X.T).T
    return to_dense(X @ coef.T)


def _assign_column_per_value(X: Matrix) -> sp.csr_array:
    """Return X with shape (n_rows, X.nnz), in which column j holds only ``X.data[j]``."""
    return sp.csr_array((X.data, np.arange(X.nnz), X.indptr), (X.shape[0], X.nnz))


def _gather_columns(coef: Any, columns: NDArray[Any]) -> Floats:
    """Return ``coef[:, columns]`` as an array, by binary search in each row of a CSR matrix.

    SciPy's indexing would scan all stored values. `coef` must be canonical and not empty.
    """
    columns = columns.astype(coef.indices.dtype)  # otherwise `searchsorted` converts each row
    positions = np.array(
        [
            start + coef.indices[start:stop].searchsorted(columns)
            for start, stop in pairwise(coef.indptr.tolist())
        ]
    )
    is_in_row = positions < coef.indptr[1:, None]
    is_stored = is_in_row & (coef.indices.take(positions, mode="clip") == columns)
    return np.where(is_stored, coef.data.take(positions, mode="clip"), 0)
