"""Finds an earlier model's support vectors among the rows of a new fit."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from svmfast._core.data.duplicates import hash_rows
from svmfast._core.data.samples import Samples
from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast.engine.data.matrices import Indices, as_matrix, count_rows, to_dense
from svmfast.engine.data.targets import WeightedTargets
from svmfast.engine.prediction.model import KernelModel

# Rows that were rescaled are recognised by their index, if their distances from the support
# vectors are below this fraction of those of unrelated rows.
MAX_RELATIVE_DISTANCE = 0.5


def locate_support_vectors(model: KernelModel, X: Any, targets: WeightedTargets) -> Indices:
    """Return each support vector's row in X, or -1. A wrong match only makes the start worse."""
    row_count = count_rows(X)
    labels = np.zeros(row_count)
    support_labels = np.arange(len(model.n_support), dtype=float).repeat(model.n_support)
    if len(model.n_support) > 1:
        labels = targets.y.astype(float)
    same_rows = np.minimum(model.support, row_count - 1).astype(np.intp)
    is_in_place = (model.support < row_count) & (labels[same_rows] == support_labels)
    vectors = model.support_vectors
    is_comparable = (
        not model.kernel.is_user_supplied
        and (isinstance(X, np.ndarray) or sp.issparse(X))
        and len(same_rows) > 0
        and vectors.shape[1] == X.shape[1]
    )
    if is_comparable:
        vectors = as_matrix(sp.csr_array(vectors) if sp.issparse(X) else to_dense(vectors), True)
        support_keys = _compute_keys(vectors, support_labels)
        rows = _match_keys(support_keys, _compute_keys(X, labels), same_rows, is_in_place)
        if 2 * np.count_nonzero(rows >= 0) > len(rows) or not _are_close(vectors, X[same_rows]):
            return rows
    return np.where(is_in_place, same_rows, -1)


def _compute_keys(X: Any, labels: Any) -> Any:
    return hash_rows(Samples(X), np.arange(X.shape[0]), labels, ThreadPool())


def _match_keys(support_keys: Any, keys: Any, same_rows: Indices, is_in_place: Any) -> Indices:
    """Match equal keys one to one: at the same index if possible, and otherwise in order."""
    rows = np.where(is_in_place & (keys[same_rows] == support_keys), same_rows, -1)
    candidates = np.delete(np.arange(len(keys)), rows[rows >= 0])
    if not len(candidates):
        return rows
    candidates = candidates[keys[candidates].argsort(kind="stable")]
    pending = (rows < 0).nonzero()[0]
    pending = pending[support_keys[pending].argsort(kind="stable")]
    pending_keys = support_keys[pending]
    duplicate_ranks = np.arange(len(pending)) - pending_keys.searchsorted(pending_keys)
    indices = keys[candidates].searchsorted(pending_keys) + duplicate_ranks
    matches = candidates.take(indices, mode="clip")
    is_matched = (indices < len(candidates)) & (keys[matches] == pending_keys)
    rows[pending[is_matched]] = matches[is_matched]
    return rows


def _are_close(vectors: Any, rows: Any) -> bool:
    """Return whether each row is much nearer to its own vector than to another row's."""
    vectors = vectors.astype(float)
    other_rows = rows[np.roll(np.arange(rows.shape[0]), 1)]
    with np.errstate(all="ignore"):
        distance = abs(vectors - rows).sum()
        return bool(distance < MAX_RELATIVE_DISTANCE * abs(vectors - other_rows).sum())
