"""The subsample on which `AutoSVC` and `AutoSVR` choose their parameters, and its splits."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import check_cv

from svmfast.engine import Indices
from svmfast.estimators.resampling.splits import compute_folds

MAX_TRAINING_ROWS = 4000
MAX_HELD_OUT_ROWS = 4000  # in one split
SUFFICIENT_HELD_OUT_ROWS = 1800  # in all splits; later splits are left out
MAX_SPLIT_COUNT = 10
MIN_ROWS_PER_CLASS = 50  # that a subsample keeps, however rare the class
DEFAULT_FOLD_COUNT = 3

type Split = tuple[Indices, Indices]


def select_splits(
    cv: Any, X: Any, labels: Indices, groups: Any, has_weight: Any, generator: np.random.Generator
) -> list[Split]:
    """Return subsampled, shuffled splits of the rows that have weight.

    `labels` are class indices, or zeros for a regression. Without a splitter, the folds are random,
    and keep each of the `groups` together.
    """
    rows = np.arange(len(labels))
    folds: Indices | None
    if cv is None or isinstance(cv, Integral):
        fold_count = int(cv or DEFAULT_FOLD_COUNT)
        folds = _assign_folds(
            labels, groups, has_weight, min(fold_count, MAX_SPLIT_COUNT), generator
        )
    else:
        cv = check_cv(cv)
        folds = _merge_small_folds(cv, X, labels, groups, generator)
    if folds is None:
        candidates = cv.split(X, labels, groups)
    else:
        candidates = ((rows[folds != fold], rows[folds == fold]) for fold in range(folds.max() + 1))
    is_classification = labels.any()
    splits: list[Split] = []
    held_out_count = 0
    for train, test in candidates:
        train, test = (rows[part][has_weight[part]] for part in (train, test))
        if not (len(train) and len(test)) or (is_classification and not np.ptp(labels[train])):
            continue
        train = _subsample(train, labels, MAX_TRAINING_ROWS, generator)
        test = _subsample(test, labels, MAX_HELD_OUT_ROWS, generator)
        splits.append((train, test))
        held_out_count += len(test)
        if held_out_count >= SUFFICIENT_HELD_OUT_ROWS or len(splits) == MAX_SPLIT_COUNT:
            break
    return splits


def _merge_small_folds(
    cv: Any, X: Any, labels: Indices, groups: Any, generator: np.random.Generator
) -> Indices | None:
    """Return each row's merged fold if `cv` is a partition of too many folds, and otherwise None.

    The first few folds of leave-one-out would hold out too few rows to choose anything.
    """
    if cv.get_n_splits(X, labels, groups) <= MAX_SPLIT_COUNT:
        return None
    folds = compute_folds(cv, X, labels, groups)
    if folds.training_rows or len(np.unique(folds.test_rows)) < len(folds.test_rows):
        return None
    merged = np.full(len(labels), -1)
    merged[folds.test_rows] = generator.permutation(len(folds))[folds.test_folds] % MAX_SPLIT_COUNT
    return merged


def _assign_folds(
    labels: Indices, groups: Any, has_weight: Any, fold_count: int, generator: np.random.Generator
) -> Indices:
    """Deal rows, by class, or whole groups to the folds in turn. A class's only row gets -1."""
    if groups is not None:
        names, indices = np.unique(np.asarray(groups).astype(str), return_inverse=True)
        return (generator.permutation(len(names)) % fold_count)[indices]
    rows = generator.permutation(has_weight.nonzero()[0])
    rows = rows[labels[rows].argsort(kind="stable")]
    rows = rows[np.bincount(labels[rows])[labels[rows]] > 1]
    folds = np.full(len(labels), -1)
    folds[rows] = np.arange(len(rows)) % fold_count
    return folds


def _subsample(
    rows: Indices, labels: Indices, size: int, generator: np.random.Generator
) -> Indices:
    """Return about `size` of the rows in random order, with some of every class."""
    rows = generator.permutation(rows)
    is_kept = np.arange(len(rows)) < size
    class_count = int(labels.max()) + 1
    class_rows = min(MIN_ROWS_PER_CLASS, size // class_count + 2)
    kept_counts: Indices = np.bincount(labels[rows[:size]], minlength=class_count)
    for label in np.flatnonzero(kept_counts < class_rows):
        is_kept[(labels[rows] == label).nonzero()[0][:class_rows]] = True
    return rows[is_kept]
