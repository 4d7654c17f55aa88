"""Equal rows with equal targets share one variable, whose bounds are the sums of theirs."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from svmfast._core.data.duplicates import find_first_equal_rows
from svmfast._core.data.samples import Samples
from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast.engine.data.matrices import Floats, Indices, as_matrix

MIN_DUPLICATE_FRACTION = 0.03  # of the rows; with fewer, merging costs more than it saves
SAMPLE_SIZE_PER_ROOT = 16  # times sqrt(n) rows hold 256 equal pairs if every row has one duplicate
RELATIVE_ROUNDING = 1e-13  # a smaller remainder of a merged coefficient is rounding error


class Duplicates:
    """`representatives[row]` is the first row that equals `row`."""

    def __init__(self, representatives: Indices) -> None:
        self.representatives = representatives
        self.counts = np.bincount(representatives, minlength=len(representatives))
        self._order = representatives.argsort(kind="stable")
        self._starts = self.counts.cumsum() - self.counts

    def remove_from(self, groups: list[Indices]) -> list[Indices]:
        """Return the groups with only their representatives."""
        return [rows[self.counts[rows] > 0] for rows in groups]

    def merge_values(self, values: Floats) -> Floats:
        """Return the sum of each set's values at its representative, and 0 at the other rows."""
        return np.bincount(self.representatives, values, len(values)).astype(float, copy=False)

    def expand_rows(self, representatives: Indices) -> tuple[Indices, Indices]:
        """Return all rows that these stand for, and each one's index in `representatives`."""
        counts = self.counts[representatives]
        indices = np.arange(len(representatives)).repeat(counts)
        ranks = np.arange(len(indices)) - (counts.cumsum() - counts)[indices]
        return self._order[self._starts[representatives][indices] + ranks], indices

    def split_coefficients(
        self, representatives: Indices, coef: Floats, lower: Floats, upper: Floats
    ) -> tuple[Indices, Indices, Floats]:
        """Return the result of `expand_rows`, and each row's part of the merged coefficient.

        The rows are filled in order, each up to its own bound on the coefficient's side.
        """
        rows, indices = self.expand_rows(representatives)
        totals = abs(coef)[indices]
        capacities = np.minimum(np.where(coef[indices] > 0, upper[rows], -lower[rows]), totals)
        assigned = np.zeros(len(rows))
        set_sizes = self.counts[representatives]
        for size in np.unique(set_sizes):  # one running sum over all sets would lose small values
            sets = np.flatnonzero(set_sizes[indices] == size).reshape(-1, size)
            assigned[sets[:, 1:]] = capacities[sets[:, :-1]].cumsum(axis=1)
        remainders = totals - assigned
        rounding = RELATIVE_ROUNDING * totals
        partial = np.where(remainders > rounding, remainders, 0)
        magnitudes = np.where(remainders >= capacities - rounding, capacities, partial)
        return rows, indices, np.copysign(magnitudes, coef[indices])


def find_duplicates(
    samples: Samples, row_count: int, groups: list[Indices], y: Any, pool: ThreadPool, force: bool
) -> Duplicates | None:
    """Return the groups' duplicates, or None if they are too few to merge and not `force`."""
    targets = np.zeros(row_count) if y is None else np.ascontiguousarray(y, float)
    rows = np.concatenate(groups)
    if not force:  # a sample shows whether hashing all rows is worthwhile
        sample = rows[_draw_ascending_indices(len(rows))]
        pair_count = np.count_nonzero(
            find_first_equal_rows(samples, sample, targets, pool) != sample
        )
        if pair_count < MIN_DUPLICATE_FRACTION * len(sample) ** 2 / len(rows) / 2:
            return None
    representatives = np.arange(row_count)
    representatives[rows] = find_first_equal_rows(samples, rows, targets, pool)
    duplicate_count = np.count_nonzero(representatives[rows] != rows)
    if force or duplicate_count > MIN_DUPLICATE_FRACTION * len(rows):
        return Duplicates(representatives)
    return None


def _draw_ascending_indices(count: int) -> Indices:
    """Return a random sample of range(count). A fixed stride would miss adjacent duplicates."""
    size = min(count, int(SAMPLE_SIZE_PER_ROOT * count**0.5))
    indices = np.random.default_rng(0).geometric(size / count, size).cumsum() - 1
    return indices[indices < count]


def find_conflicting_rows(X: Any, labels: Indices, rows: Indices) -> Indices:
    """Return those of `rows` that equal another of them with a different label.

    The result is empty unless X is a numeric matrix in this process.
    """
    is_numeric_array = isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "fiub"
    if not (is_numeric_array or sp.issparse(X)):
        return rows[:0]
    samples = Samples(as_matrix(X, compact=True))
    representatives = find_first_equal_rows(samples, rows, np.zeros(len(labels)), ThreadPool())
    conflicting = representatives[labels[representatives] != labels[rows]]
    return rows[np.isin(representatives, conflicting)]
