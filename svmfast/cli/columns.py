"""Moves between a file's indices and a matrix of only those that occur.

The commands read every file as zero-based, so that column j is index j, as it is for LIBSVM.
Leaving out unused indices makes an index of two billion cost no more than an index of two.
"""

import numpy as np
import scipy.sparse as sp

from svmfast.engine import Indices, Matrix, as_matrix

_DENSE_SHARE = 2 / 3  # an entry takes 12 bytes in CSR and 8 in an array


def used_columns(X: Matrix) -> Indices:
    """The columns that have an entry, in order; at least one."""
    if X.shape[1] > X.nnz:
        return np.unique(X.indices).astype(np.intp) if X.nnz else np.zeros(1, np.intp)
    present = np.zeros(X.shape[1], bool)
    present[X.indices] = True
    return np.flatnonzero(present)


def select(X: Matrix, columns: Indices) -> tuple[Matrix, Matrix]:
    """``X[:, columns]``, for sorted columns that may lie beyond X, and X's other entries."""
    if X.shape[1] > X.nnz:
        positions = np.searchsorted(columns, X.indices)
    else:
        positions = np.searchsorted(columns, np.arange(X.shape[1])).astype(np.int32)[X.indices]
    known = np.append(columns, -1)[positions] == X.indices
    shape = X.shape[0], len(columns)
    if known.all():
        return sp.csr_matrix((X.data, positions, X.indptr), shape), sp.csr_matrix(X.shape)
    offsets = np.append(0, np.cumsum(known))[X.indptr]
    return (
        sp.csr_matrix((X.data[known], positions[known], offsets), shape),
        sp.csr_matrix((X.data[~known], X.indices[~known], X.indptr - offsets), X.shape),
    )


def spread(X: Matrix, columns: Indices) -> Matrix:
    """The inverse of `select`."""
    X = sp.csr_matrix(X)
    return sp.csr_matrix((X.data, columns[X.indices], X.indptr), (X.shape[0], columns[-1] + 1))


def for_engine(X: Matrix) -> Matrix:
    """A CSR matrix in whichever storage is smaller."""
    return X.toarray() if X.nnz >= _DENSE_SHARE * X.shape[0] * X.shape[1] else as_matrix(X)
