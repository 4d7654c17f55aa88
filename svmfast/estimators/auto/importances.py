"""Permutation importances of a table's columns. Derivatives would understate the categories."""

from typing import Any

import numpy as np

from svmfast.engine import Floats, Indices
from svmfast.estimators.auto.search import compute_model_scores

# The rows are as many as these operations pay for, about 50 ms, within the two limits.
OPERATION_BUDGET = 5e8
MIN_ROW_COUNT = 32
MAX_ROW_COUNT = 500


def compute_importances(model: Any, Z: Floats, owners: Indices, column_count: int) -> Floats:
    """Return each column's fraction of the squared change in the scores when it is shuffled.

    The rows of Z are in random order, and `owners` has the column of each of its features.
    """
    columns = np.unique(owners)
    row_cost = len(columns) * (len(model.support_) + 1) * (Z.shape[1] + 16)
    Z = Z[: int(np.clip(OPERATION_BUDGET / row_cost, MIN_ROW_COUNT, MAX_ROW_COUNT))]
    scores = compute_model_scores(model, Z)
    other_rows = np.roll(Z, 1, axis=0)
    changes = np.zeros(column_count)
    for column in columns:
        shuffled = np.where(owners == column, other_rows, Z)
        changes[column] = np.square(compute_model_scores(model, shuffled) - scores).sum()
    return changes / (changes.sum() or 1)
