"""Splits of the rows, and the trials and batches that consist of them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, Literal, NamedTuple

import numpy as np

from svmfast.engine.data.matrices import Floats, Indices
from svmfast.engine.formulations import Formulation
from svmfast.engine.kernel.formulas import Kernel
from svmfast.engine.options import SmoOptions


@dataclass
class Folds:
    """Fold f holds out `test_rows[test_offsets[f] : test_offsets[f + 1]]`."""

    row_count: int
    test_rows: Indices
    test_offsets: Indices
    training_rows: dict[int, Indices] = field(default_factory=dict)
    """Only of the folds that do not train on each other row once."""

    @classmethod
    def from_splits(cls, splits: Iterable[tuple[Any, Any]], row_count: int) -> Folds:
        """Return the folds of (train, test) pairs, which index the rows as NumPy does."""
        rows = np.arange(row_count)
        tests = [rows[:0]]
        training_rows = {}
        for fold, (train, test) in enumerate(splits):
            train, test = rows[train], rows[test]
            tests.append(test)
            counts = np.bincount(np.concatenate([train, test]), minlength=row_count)
            if np.count_nonzero(counts - 1):
                training_rows[fold] = train
        return cls(row_count, np.concatenate(tests), np.cumsum([*map(len, tests)]), training_rows)

    @classmethod
    def concatenate(cls, parts: Sequence[Folds]) -> Folds:
        if len(parts) == 1:
            return parts[0]
        first_folds = accumulate(map(len, parts), initial=0)
        return cls(
            parts[0].row_count,
            np.concatenate([part.test_rows for part in parts]),
            np.concatenate([[0], *(part.test_sizes for part in parts)]).cumsum(),
            {
                first_fold + fold: rows
                for first_fold, part in zip(first_folds, parts, strict=False)
                for fold, rows in part.training_rows.items()
            },
        )

    def __len__(self) -> int:
        return len(self.test_offsets) - 1

    @property
    def test_sizes(self) -> Indices:
        return self.test_offsets[1:] - self.test_offsets[:-1]

    @property
    def test_folds(self) -> Indices:
        """The fold of each entry of `test_rows`."""
        return np.arange(len(self)).repeat(self.test_sizes)

    def get_test_slice(self, fold: int) -> slice:
        return slice(self.test_offsets[fold], self.test_offsets[fold + 1])

    def take_folds(self, indices: Indices) -> tuple[Folds, Indices]:
        """Return these folds, and the indices of their entries in `test_rows`."""
        starts = self.test_offsets[indices]
        sizes = self.test_offsets[indices + 1] - starts
        offsets = np.concatenate([[0], sizes.cumsum()])
        entries = np.arange(offsets[-1]) + (starts - offsets[:-1]).repeat(sizes)
        training_rows = {
            index: self.training_rows[fold]
            for index, fold in enumerate(indices.tolist())
            if fold in self.training_rows
        }
        return Folds(self.row_count, self.test_rows[entries], offsets, training_rows), entries

    def count_training_rows(self) -> Floats:
        """Return how often each fold trains on each row."""
        counts = np.ones((len(self), self.row_count))
        counts[self.test_folds, self.test_rows] = 0
        for fold, rows in self.training_rows.items():
            counts[fold] = np.bincount(rows, minlength=self.row_count)
        return counts

    def iterate_splits(self) -> Iterator[tuple[Indices, Indices]]:
        """Yield each fold's training rows and held-out rows."""
        for fold in range(len(self)):
            test = self.test_rows[self.get_test_slice(fold)]
            train = self.training_rows.get(fold)
            yield np.delete(np.arange(self.row_count), test) if train is None else train, test


class Trial(NamedTuple):
    """One cross-validation."""

    y: Any
    """Class indices or regression targets. A one-class model ignores it."""
    folds: Folds
    columns: Indices | None = None
    """None for all features."""


class FoldBatch(NamedTuple):
    """Folds that are solved in one call. The arrays have a row for each fold."""

    folds: Folds
    y: Any
    counts: Floats
    """How often the fold trains on each row."""
    costs: Floats
    """The counts times the sample weights and the class weights."""
    columns: list[Indices | None]


class Standardization(NamedTuple):
    """What is fitted to each fold's training rows, before the kernel."""

    centres: bool = False
    scales: bool = False


class FoldModel(NamedTuple):
    """The model that every fold fits."""

    formulation: Formulation
    kernel: Kernel
    options: SmoOptions
    standardization: Standardization
    class_count: int
    """1 unless the formulation is a classifier."""
    class_weights: Floats | Literal["balanced"] | None

    @property
    def problem_count(self) -> int:
        return max(1, self.class_count * (self.class_count - 1) // 2)

    @property
    def has_fold_gamma(self) -> bool:
        """Whether gamma depends on a fold's rows or columns."""
        kernel = self.kernel
        return (
            isinstance(kernel.gamma, str)
            and not kernel.is_user_supplied
            and "gamma" in kernel.formula.parameters
        )

    @property
    def has_fold_kernel(self) -> bool:
        """Whether the kernel values depend on a fold's rows."""
        return any(self.standardization) or (self.has_fold_gamma and self.kernel.gamma == "scale")

    def sum_by_class(self, y: Indices, values: Floats) -> Floats:
        """Return each fold's sum of `values` for each class."""
        indices = y + self.class_count * np.arange(len(y))[:, None]
        sums: Any = np.bincount(indices.ravel(), values.ravel(), len(y) * self.class_count)
        return sums.reshape(len(y), self.class_count)

    def build_batch(
        self, folds: Folds, y: Any, columns: list[Indices | None], weights: Floats
    ) -> FoldBatch:
        counts = folds.count_training_rows()
        costs = counts * weights
        if isinstance(self.class_weights, str):  # among the classes that each fold has
            sizes = self.sum_by_class(y, counts)
            mean_sizes = sizes.sum(axis=1) / np.count_nonzero(sizes, axis=1).clip(min=1)
            costs *= np.take_along_axis(mean_sizes[:, None] / sizes.clip(min=1), y, axis=1)
        elif self.class_weights is not None:
            costs *= self.class_weights[y]
        return FoldBatch(folds, y, counts, costs, columns)


class FoldSolution(NamedTuple):
    """The result of a route for one `FoldBatch`."""

    scores: Floats
    """A row for each entry of the folds' `test_rows`, and a column for each problem."""
    is_failed: Any
    """For each fold, whether an ordinary fit might warn or raise. Its scores are then invalid."""


class FullSolution(NamedTuple):
    """The fit to all rows, from which the folds of a trial start."""

    scores: Floats
    dual_coef: Floats
    """Unscaled, with a column for each row."""
    records: Any
