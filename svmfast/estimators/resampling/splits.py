"""The folds of a splitter, for the true targets and for their permutations."""

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from sklearn import model_selection
from sklearn.utils import indexable

from svmfast.engine import Indices, count_rows
from svmfast.engine.resampling.folds import Folds

# These splitters ignore y.
UNSTRATIFIED_SPLITTERS = (
    model_selection.KFold,
    model_selection.RepeatedKFold,
    model_selection.GroupKFold,
    model_selection.LeaveOneOut,
    model_selection.LeaveOneGroupOut,
    model_selection.LeavePGroupsOut,
    model_selection.PredefinedSplit,
    type(model_selection.check_cv([])),
)
# These assign a row by its rank within its class, given the order of the classes' first rows.
STRATIFIED_SPLITTERS = (model_selection.StratifiedKFold, model_selection.RepeatedStratifiedKFold)
MAX_CACHED_ENTRIES = 2**22  # of the folds that are kept for orders of the classes: 32 MB


def compute_folds(cv: Any, X: Any, y: Any, groups: Any) -> Folds:
    X, y, groups = indexable(X, y, groups)
    row_count = count_rows(X)
    if type(cv) is model_selection.LeaveOneOut and row_count > 1:  # its splits take n^2 steps
        return Folds(row_count, np.arange(row_count), np.arange(row_count + 1))
    return Folds.from_splits(cv.split(X, y, groups), row_count)


class PermutationSplitter:
    """Calls the splitter only if its result can differ from an earlier one.

    A call of `StratifiedKFold.split` takes longer than the five fits of a small problem.
    `encoded_y` holds the class indices of a classifier, and is None otherwise.
    """

    def __init__(self, cv: Any, X: Any, y: Any, encoded_y: Indices | None, groups: Any) -> None:
        self.cv = cv
        self.X = X
        self.y = np.asarray(y)
        self.encoded_y = encoded_y
        self.groups = groups
        is_shuffled = getattr(cv, "shuffle", hasattr(cv, "random_state"))
        is_repeatable = not is_shuffled or isinstance(cv.random_state, Integral)
        self.ignores_y = is_repeatable and type(cv) in UNSTRATIFIED_SPLITTERS
        self.is_stratified = is_repeatable and type(cv) in STRATIFIED_SPLITTERS
        self.cached_folds: dict[bytes, Folds] = {}
        if encoded_y is not None:
            class_sizes = np.bincount(encoded_y)
            self.class_starts = class_sizes.cumsum() - class_sizes

    def compute_folds(self, permutation: Indices) -> Folds:
        """Return the folds for the targets `y[permutation]`."""
        if self.ignores_y:
            if not self.cached_folds:
                self.cached_folds[b""] = self._call_splitter(permutation)
            return self.cached_folds[b""]
        if not self.is_stratified or self.encoded_y is None:
            return self._call_splitter(permutation)
        rows_by_class = self.encoded_y[permutation].argsort(kind="stable")
        key = rows_by_class[self.class_starts].argsort().tobytes()
        if (ranked := self.cached_folds.get(key)) is not None:
            return Folds(ranked.row_count, rows_by_class[ranked.test_rows], ranked.test_offsets)
        folds = self._call_splitter(permutation)
        if len(self.cached_folds) * len(folds.test_rows) < MAX_CACHED_ENTRIES:
            ranks = rows_by_class.argsort()[folds.test_rows]
            self.cached_folds[key] = replace(folds, test_rows=ranks)
        return folds

    def _call_splitter(self, permutation: Indices) -> Folds:
        return compute_folds(self.cv, self.X, self.y[permutation], self.groups)
