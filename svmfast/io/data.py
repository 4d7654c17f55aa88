"""Data files in LIBSVM's text format: ``label index:value index:value ...``."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmfast.engine import Matrix, as_matrix, to_dense
from svmfast.engine.data.matrices import MAX_FEATURES
from svmfast.io.rows import Rows, join, read_rows, write_rows
from svmfast.io.streams import File, FormatError, name_of, reading, replacing


def read_data(
    file: File,
    n_features: int | None = None,
    *,
    zero_based: bool = False,
    drop_extra: bool = False,
    multilabel: bool = False,
    n_labels: int | None = None,
) -> tuple[Matrix, Any]:
    """Read a data file in LIBSVM's text format.

    Parameters
    ----------
    file : path or binary file
        A path that ends in ``.gz``, ``.bz2`` or ``.xz`` is decompressed. A pipe will do.
    n_features : int, optional
        The width of X; for a test file, pass the model's. By default the largest index decides.
    zero_based : bool, default=False
        Whether the first column has index 0. It is never guessed: if False, index 0 is an error.
    drop_extra : bool, default=False
        Leave out features beyond ``n_features``, which are otherwise an error.
    multilabel : bool, default=False
        Whether a row starts with any number of labels, like ``0,3,7``.
    n_labels : int, optional
        With ``multilabel``, the width of y. By default the largest label decides.

    Returns
    -------
    X : CSR matrix of shape (n_samples, n_features)
    y : ndarray of shape (n_samples,), or CSR matrix of shape (n_samples, n_labels)
        With ``multilabel``, column j is 1 in the rows that have the label j, and otherwise 0.

    Raises
    ------
    FormatError
        If the file has no rows or a faulty one. The message gives the line and the token.

    Examples
    --------
    >>> from io import BytesIO
    >>> X, y = read_data(BytesIO(b"+1 1:0.5 3:2\\n-1 2:4\\n"))
    >>> X.toarray().tolist(), y.tolist()
    ([[0.5, 0.0, 2.0], [0.0, 4.0, 0.0]], [1.0, -1.0])
    """
    rows = join(_blocks(file, n_features, zero_based, drop_extra, multilabel, n_labels))
    return rows.matrix(n_features), rows.labels(n_labels) if multilabel else rows.leading


def read_chunks(
    file: File,
    n_features: int | None,
    chunk_size: int = 10_000,
    *,
    zero_based: bool = False,
    drop_extra: bool = False,
    multilabel: bool = False,
    n_labels: int | None = None,
) -> Iterator[tuple[Matrix, Any]]:
    """Read a data file of any size, ``chunk_size`` rows at a time.

    Parameters
    ----------
    file, zero_based, drop_extra, multilabel, n_labels
        As in `read_data`.
    n_features : int or None
        The width of every chunk. With None, each is as wide as its own largest index.
    chunk_size : int, default=10000
        Rows in each chunk but the last.

    Yields
    ------
    X : CSR matrix of shape (n_rows, n_features)
    y : ndarray of shape (n_rows,), or CSR matrix of shape (n_rows, n_labels)

    Examples
    --------
    >>> from io import BytesIO
    >>> [X.shape for X, y in read_chunks(BytesIO(b"1 1:1\\n2 2:1\\n3 1:5\\n"), 4, chunk_size=2)]
    [(2, 4), (1, 4)]
    """
    check_count("chunk_size", chunk_size)
    blocks = _blocks(file, n_features, zero_based, drop_extra, multilabel, n_labels)
    for rows in _regrouped(blocks, chunk_size):
        yield rows.matrix(n_features), rows.labels(n_labels) if multilabel else rows.leading


def _regrouped(blocks: Iterator[Rows], size: int) -> Iterator[Rows]:
    pending: list[Rows] = []
    room = size
    for block in blocks:
        while len(block.lengths) >= room:
            head, block = block.split(room)
            chunk = join([*pending, head])
            pending, room = [], size
            yield chunk
        if len(block.lengths):
            pending.append(block)
            room -= len(block.lengths)
    if pending:
        yield join(pending)


def check_count(name: str, value: object, limit: int = MAX_FEATURES) -> None:
    if not isinstance(value, Integral) or not 1 <= int(value) <= limit:
        raise ValueError(f"{name} must be an integer from 1 to {limit:,}, not {value!r}")


def _blocks(
    file: File,
    n_features: int | None,
    zero_based: bool,
    drop_extra: bool,
    multilabel: bool,
    n_labels: int | None,
) -> Iterator[Rows]:
    if n_labels is not None:
        check_count("n_labels", n_labels)
        if not multilabel:
            raise ValueError("n_labels needs multilabel=True")
    if n_features is not None:
        check_count("n_features", n_features)
    if zero_based not in (True, False):
        raise ValueError(f"zero_based must be True or False, not {zero_based!r}")
    n_rows = 0
    with reading(file) as stream:
        name, width = name_of(file), None if drop_extra else n_features
        n_leading = 0 if multilabel else 1
        for block in read_rows(
            stream, name, zero_based=zero_based, width=width, n_leading=n_leading
        ):
            if n_labels and (label := block.leading.max(initial=0)) >= n_labels:
                raise FormatError(f"{name} has the label {label:.0f}, but n_labels is {n_labels}")
            n_rows += len(block.lengths)
            yield block
    if not n_rows:
        raise FormatError(f"{name_of(file)} has no rows of data")


def write_data(
    file: File,
    X: Any,
    y: Any,
    *,
    zero_based: bool = False,
    digits: int | None = None,
    precomputed: bool = False,
) -> None:
    """Write a data file in LIBSVM's text format.

    Zeros are left out, except from a precomputed kernel, which LIBSVM reads by position. Numbers
    below 2.3e-308 in size count as zeros, since svm-train refuses them.

    Parameters
    ----------
    file : path or binary file
        A path is replaced only when all is written, and compressed if its extension says so.
    X : array-like or sparse matrix of shape (n_samples, n_features)
    y : array-like of shape (n_samples,)
        Numbers: the format has no other labels.
    zero_based : bool, default=False
        Whether the first column gets index 0. If it holds distinct row numbers, from 1, X is
        taken for a precomputed kernel.
    digits : int, optional
        Significant digits of each feature. By default, as many as read back the same number.
    precomputed : bool, default=False
        Whether X is a kernel matrix, to which the column of row numbers is to be added.

    Examples
    --------
    >>> from io import BytesIO
    >>> file = BytesIO()
    >>> write_data(file, [[0.5, 0, 2], [0, 4, 0]], [1, -1])
    >>> file.getvalue()
    b'1 1:0.5 3:2\\n-1 2:4\\n'
    """
    X, y = X if sp.issparse(X) else np.asarray(X), np.asarray(y)
    if X.ndim != 2 or y.shape != X.shape[:1]:
        raise ValueError(f"X must be 2-D with a label for each row, not {X.shape} with {y.shape}")
    if X.dtype.kind not in "biufO" or y.dtype.kind not in "biufO":
        raise ValueError(f"X and y must hold real numbers, not {X.dtype} and {y.dtype}")
    if digits is not None:
        check_count("digits", digits, 17)
    X = as_matrix(X)
    if precomputed:
        X, zero_based = np.column_stack([np.arange(1, len(y) + 1), to_dense(X)]), True
    with replacing(file) as stream:
        write_rows(
            stream,
            y.astype(np.float64)[:, None],
            X,
            zero_based=zero_based,
            digits=digits or 0,
            keep_zeros=zero_based and _starts_with_row_numbers(X),
        )


def _starts_with_row_numbers(X: Matrix) -> bool:
    first = to_dense(X[:, :1]).ravel()
    return bool(((first >= 1) & (first == np.rint(first))).all()) and len(set(first)) == len(first)
