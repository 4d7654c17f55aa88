"""Samples and weights as plain float64 arrays."""

from typing import Any

import numpy as np

Array = np.ndarray[Any, np.dtype[Any]]
type ClassWeight = dict[Any, float] | str | None


def dense(X: Any) -> Array:
    """Return an array, a frame or a sparse matrix as a float64 array."""
    return np.asarray(X.toarray() if hasattr(X, "toarray") else X, dtype=float)


def row_weights(sample_weight: Any, n_samples: int) -> Array:
    """Return one weight a row. A negative weight counts as zero: the row takes no part."""
    return np.ones(n_samples) if sample_weight is None else np.maximum(dense(sample_weight), 0)


def class_weights(class_weight: ClassWeight, classes: Array, totals: Array) -> Array:
    """Return one weight a class. 'balanced' evens out `totals`, the size of each class."""
    if isinstance(class_weight, str):
        return totals.sum() / (len(classes) * np.where(totals > 0, totals, np.inf))
    return np.array([(class_weight or {}).get(label, 1.0) for label in classes], dtype=float)
