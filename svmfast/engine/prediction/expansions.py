"""Sums of kernel values times coefficients, over groups of a fitted model's vectors."""

import sys
from itertools import pairwise
from typing import Any

import numpy as np

from svmfast._core.data.samples import Samples
from svmfast._core.kernel.evaluator import Evaluator
from svmfast._core.kernel.expansion import pack
from svmfast._core.kernel.packed_samples import PackedSamples
from svmfast._core.kernel.precomputed import PrecomputedEvaluator
from svmfast._core.prediction.scores import Scorer, get_group_padding
from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast.engine.data.matrices import Floats, Indices, Matrix, as_matrix, to_dense
from svmfast.engine.data.statistics import compute_matrix_statistics
from svmfast.engine.kernel.ball_tree import is_ball_tree_candidate, try_ball_tree
from svmfast.engine.kernel.dataset import FLOAT32, FLOAT64, INT16, KernelDataset
from svmfast.engine.kernel.formulas import Kernel
from svmfast.engine.kernel.precomputed import call_kernel
from svmfast.engine.kernel.shifted_storage import add_shifted_count

# Smaller kernel values are skipped, because adding them to a value of 1 would not change it.
KERNEL_VALUE_CUTOFF = {FLOAT32: 2.0**-26, FLOAT64: 2.0**-60}


def _create_scorer(
    evaluator: Evaluator,
    samples: Samples,
    sample_indices: Indices,
    coef_columns: Indices,
    counts: Indices,
    coef: Floats,
    cells: Any = None,
) -> Scorer:
    """Return a scorer of `sample_indices`, whose coefficients are ``coef[:, coef_columns]``."""
    # Each group is padded with copies of its last vector. `PackedSamples` pads leaves itself.
    alignment = 1 if cells is not None else get_group_padding(len(coef))
    group_ends = counts.cumsum()
    repeats = np.ones(len(coef_columns), np.intp)
    np.add.at(repeats, group_ends - 1, -counts % alignment)
    points = pack(evaluator, PackedSamples(samples, sample_indices.repeat(repeats), cells))
    packed_indices = np.concatenate([points.indices[repeats.cumsum() - repeats], [len(points)]])
    packed_columns = np.empty(len(coef_columns), np.intp)
    packed_columns[coef_columns] = packed_indices[:-1]
    group_offsets = packed_indices[np.concatenate([[0], group_ends])]
    precision = evaluator.itemsize
    return Scorer(
        points, group_offsets, coef, packed_columns, f"f{precision}", KERNEL_VALUE_CUTOFF[precision]
    )


class PrecomputedExpansion:
    """An expansion under a user-supplied kernel.

    `vectors` are the arguments of a callable kernel, or the columns to read of a precomputed one.
    """

    def __init__(
        self, kernel: Kernel, vectors: Any, counts: Any, coef: Floats, pool: ThreadPool
    ) -> None:
        self.kernel = kernel
        self.vectors = vectors
        coef_columns = np.arange(coef.shape[1])
        kernel_columns = coef_columns if callable(kernel.name) else np.asarray(vectors, np.intp)
        self.width = int(kernel_columns.max()) + 1 if kernel_columns.min() >= 0 else sys.maxsize
        self.scorer = _create_scorer(
            PrecomputedEvaluator(pool),
            Samples(np.empty((1, 0))),
            kernel_columns,
            coef_columns,
            np.asarray(counts, np.intp),
            coef,
        )

    def compute_sums(self, X: Any, pool: ThreadPool) -> Floats:
        """Return the sums at the rows of X, of shape (rows, groups, coef rows)."""
        if callable(self.kernel.name):
            X = call_kernel(self.kernel.name, X, self.vectors)
        if X.shape[1] < self.width:
            raise ValueError("The kernel matrix lacks the columns of some support vectors")
        samples = Samples(to_dense(X[:, : self.width]))
        return self.scorer.sums(PrecomputedEvaluator(pool), samples, np.arange(X.shape[0]))


class FormulaExpansion:
    """An expansion under a built-in kernel. Its methods may be called from several threads."""

    def __init__(
        self, kernel: Kernel, vectors: Any, counts: Any, coef: Floats, pool: ThreadPool
    ) -> None:
        X = as_matrix(vectors, compact=True)
        statistics = add_shifted_count(compute_matrix_statistics(X), X, kernel)
        self.dataset = KernelDataset(X, kernel, pool, statistics=statistics)
        self.counts = np.asarray(counts, np.intp)
        self.coef = coef
        offsets = [0, *self.counts.cumsum().tolist()]
        self.groups = [np.arange(start, stop) for start, stop in pairwise(offsets)]
        self.cells = None
        if is_ball_tree_candidate(self.dataset.statistics, kernel, len(self.groups)) and (
            tree := try_ball_tree(self.dataset, self.groups, FLOAT64, pool)
        ):
            self.dataset, self.groups, _, self.cells = tree
        self.width = int(self.dataset.row_cost) + 1
        self.supports_int16 = self.cells is None and self.dataset.supports_int16
        self.scorers: dict[int, Scorer] = {}
        self.idle_evaluators: dict[int, list[Evaluator]] = {INT16: [], FLOAT32: [], FLOAT64: []}

    def _build_scorer(self, evaluator: Evaluator, precision: int) -> Scorer:
        rows = np.concatenate(self.groups)
        self.scorers[precision] = scorer = _create_scorer(
            evaluator, self.dataset.samples, rows, rows, self.counts, self.coef, self.cells
        )
        return scorer

    def compute_sums(self, X: Matrix, pool: ThreadPool) -> Floats:
        """Return the sums at the rows of X, of shape (rows, groups, coef rows)."""
        return self.compute_sums_at(
            self.dataset.create_samples(self.dataset.convert_samples(X)),
            np.arange(X.shape[0]),
            FLOAT64,
            pool,
        )

    def compute_sums_at(
        self, samples: Samples, rows: Indices, precision: int, pool: ThreadPool
    ) -> Floats:
        """Return `compute_sums` at `rows` of `samples`, from `dataset.create_samples`."""
        try:  # an evaluator keeps its scratch memory, and serves one call at a time
            evaluator = self.idle_evaluators[precision].pop()
            evaluator.join(pool)
        except IndexError:
            evaluator = self.dataset.create_evaluator(precision, pool)
        scorer = self.scorers.get(precision) or self._build_scorer(evaluator, precision)
        sums = scorer.sums(evaluator, samples, rows)
        self.idle_evaluators[precision].append(evaluator)
        return sums


def create_expansion(
    kernel: Kernel, vectors: Any, counts: Any, coef: Floats, pool: ThreadPool
) -> PrecomputedExpansion | FormulaExpansion:
    """Return the expansion of `vectors`, with a column of `coef` each and `counts` per group."""
    expansion_type = PrecomputedExpansion if kernel.is_user_supplied else FormulaExpansion
    return expansion_type(kernel, vectors, counts, coef, pool)
