"""Checks of a y with a column for each output: a matrix of targets, or of 0/1 labels."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn.utils import check_consistent_length

from svmfast.engine import Floats, to_dense
from svmfast.estimators.inputs import check_finite_array


def has_many_outputs(y: Any) -> bool:
    """Whether y is a matrix of several columns. A single column is an ordinary y."""
    shape = y.shape if hasattr(y, "shape") else np.asarray(y).shape
    return len(shape) == 2 and shape[1] > 1


def check_target_matrix(y: Any, n_rows: int) -> Floats:
    """Return finite float64 of shape (n_rows, n_outputs)."""
    y = check_finite_array(y, dtype=np.float64, input_name="y")
    check_consistent_length(range(n_rows), y)
    return np.asarray(y)


def check_label_matrix(y: Any, n_rows: int) -> NDArray[np.bool_] | sp.csc_array:
    """Return bools of shape (n_rows, n_labels), still sparse if y is. Read with `label_column`."""
    y = check_finite_array(y, accept_sparse=True, dtype=None, input_name="y")
    check_consistent_length(range(n_rows), y)
    if sp.issparse(y):
        y = sp.csc_array(y, copy=True)
        y.sum_duplicates()
    values = y.data if sp.issparse(y) else y
    if len(others := values[(values != 0) & (values != 1)]):
        raise ValueError(
            "A y with several columns must be a matrix of labels that holds only 0 and 1; "
            f"got {others[:1].tolist()[0]!r}. For several multiclass outputs, use "
            "MultiOutputClassifier."
        )
    return y.astype(bool)


def label_column(labels: NDArray[np.bool_] | sp.csc_array, index: int) -> NDArray[np.bool_]:
    """Which rows have this label."""
    return to_dense(labels[:, [index]]).ravel()
