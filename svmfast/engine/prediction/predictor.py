"""Scores, classes and probabilities of a fitted model, computed in blocks of bounded memory."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from svmfast._core.data.samples import aligned
from svmfast._core.prediction.votes import compute_pair_scores, count_votes
from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast.engine.data.matrices import (
    Floats,
    Indices,
    all_finite,
    count_rows,
    find_columns_to_renumber,
    renumber_columns,
    take_rows,
    to_dense,
)
from svmfast.engine.kernel.dataset import FLOAT32, FLOAT64, INT16
from svmfast.engine.prediction.calibration import couple_probabilities
from svmfast.engine.prediction.expansions import FormulaExpansion, create_expansion
from svmfast.engine.prediction.model import KernelModel
from svmfast.engine.prediction.score_bounds import ScoreBounds
from svmfast.engine.runtime.resources import create_thread_pool

BLOCK_VALUES = 2**21  # scores or converted features held at once: 16 MB
L2_CACHE_VALUES = 2**17  # float64 values in a second-level cache of 1 MB
# Float32 saves nothing on a call of fewer operations than this, which take about 40 microseconds.
MIN_COST_FOR_FLOAT32 = 5e6
# Reading the support vectors from memory takes as long as scoring this many rows.
MEMORY_READ_COST_IN_ROWS = 3
# With a larger median error bound on the scores, too many rows would be scored twice.
MAX_ERROR_BOUND = {INT16: 0.05, FLOAT32: 0.5}
# Quantizing the vectors and the rows pays from these sizes.
MIN_FEATURES_FOR_INT16 = 96
MIN_ROWS_FOR_INT16 = 256


def apply_in_blocks(
    function: Callable[[Any], NDArray[Any]], X: Any, block_rows: int
) -> NDArray[Any]:
    """Apply `function` to blocks of at most `block_rows` rows of X, and concatenate the results."""
    n_rows = count_rows(X)
    if n_rows <= block_rows:
        return function(X)
    block_count = -(-n_rows // block_rows)
    row_ranges = pairwise(np.linspace(0, n_rows, block_count + 1).astype(int).tolist())
    if isinstance(X, np.ndarray) or sp.issparse(X):
        return np.concatenate([function(X[start:stop]) for start, stop in row_ranges])
    return np.concatenate(
        [function(take_rows(X, np.arange(*row_range))) for row_range in row_ranges]
    )


class Predictor:
    """Computes one model's predictions. Its methods may be called from several threads."""

    def __init__(self, model: KernelModel, n_threads: int = 1) -> None:
        self.model = model
        self.n_classes = len(model.n_support)
        self.intercept = aligned(model.intercept, float)
        self.expansion: Any = None
        self.weights: Any = None
        self.columns: NDArray[Any] | None = None
        self.min_rows_for_float32 = np.inf
        self._score_bounds: dict[int, ScoreBounds | None] = {}
        values_per_row = self._prepare_model(n_threads) if model.dual_coef.size else 0
        sums_per_row = self.n_classes * (len(model.dual_coef) + 16)
        max_sums = BLOCK_VALUES
        if model.kernel.name == "precomputed":  # the sums dominate, so keep them in the cache
            max_sums = min(max_sums, max(L2_CACHE_VALUES, 512 * len(model.support)))
        max_input_rows = max(192, BLOCK_VALUES // (values_per_row + 1))
        self.block_rows = max(1, min(max_input_rows, max_sums // sums_per_row))

    def _prepare_model(self, n_threads: int) -> int:
        """Build the weights or the expansion. Return the number of values in a converted row."""
        model = self.model
        if model.kernel.name == "linear":
            return self._prepare_weights()
        vectors = model.support if model.kernel.name == "precomputed" else model.support_vectors
        with create_thread_pool(n_threads) as pool:
            self.expansion = create_expansion(
                model.kernel, vectors, model.n_support, model.dual_coef, pool
            )
        if not isinstance(self.expansion, FormulaExpansion):
            return self.expansion.width
        dataset = self.expansion.dataset
        if dataset.supports_float32:
            row_cost = len(model.support) * (self.expansion.width + 16)
            self.min_rows_for_float32 = MIN_COST_FOR_FLOAT32 / row_cost - MEMORY_READ_COST_IN_ROWS
        return self.expansion.width if dataset.modes is None else dataset.n_features

    def _prepare_weights(self) -> int:
        weights = self.model.compute_weights()
        self.columns = find_columns_to_renumber(weights)
        if self.columns is not None:
            weights = renumber_columns(weights, self.columns)
        is_small = weights.shape[0] * weights.shape[1] <= max(BLOCK_VALUES, 2 * weights.size)
        self.weights = to_dense(weights).T if is_small else weights.T.tocsr()
        return min(256, weights.shape[1]) if sp.issparse(weights) else int(weights.shape[1])

    def compute_scores(self, X: Any, n_threads: int) -> Floats:
        """Return scores of shape (rows, pairs or outputs). Each row is scored independently."""
        return self.map_scores(lambda scores: scores, X, n_threads)

    def predict_class_indices(self, X: Any, n_threads: int) -> Indices:
        """Return each row's class index, as voting on `compute_scores` would give it."""
        if count_rows(X) >= self.min_rows_for_float32:
            with create_thread_pool(n_threads) as pool:
                if bounds := self._select_score_bounds(count_rows(X), pool):
                    predict = partial(self._predict_screened, bounds=bounds, pool=pool)
                    return apply_in_blocks(predict, X, self.block_rows)
        return self.map_scores(self._vote_on_scores, X, n_threads)

    def compute_probabilities(self, X: Any, n_threads: int) -> Floats:
        """Return probabilities of shape (rows, classes) or (rows, labels)."""
        a, b = self.model.prob_a, self.model.prob_b
        couple = partial(couple_probabilities, a=a, b=b, class_count=self.n_classes)
        if self.n_classes < 64:  # LAPACK starts no threads for so small a system
            return self.map_scores(couple, X, n_threads)
        from svmfast.engine.runtime.blas import serial_blas

        with serial_blas():
            return self.map_scores(couple, X, n_threads)

    def map_scores(
        self, function: Callable[[Floats], NDArray[Any]], X: Any, n_threads: int
    ) -> NDArray[Any]:
        """Apply `function` to each block of scores, so that all scores are never held at once."""
        with create_thread_pool(n_threads) as pool:
            return apply_in_blocks(
                lambda rows: function(self._compute_block_scores(rows, pool)), X, self.block_rows
            )

    def _vote_on_scores(self, scores: Floats) -> Indices:
        return count_votes(scores, self.n_classes)

    def _compute_block_scores(self, X: Any, pool: ThreadPool) -> Floats:
        if self.expansion is not None:
            return self._convert_sums_to_scores(self.expansion.compute_sums(X, pool))
        if self.weights is None:
            return np.tile(self.intercept, (count_rows(X), 1))
        if self.columns is not None:
            X = renumber_columns(sp.csr_array(X), self.columns)
        return np.ascontiguousarray(to_dense(X @ self.weights)) + self.intercept

    def _convert_sums_to_scores(self, sums: Floats) -> Floats:
        """Return the scores, given an expansion's sums of shape (rows, groups, coef rows)."""
        if self.model.kernel.name == "poly" and not all_finite(sums):  # other kernels are bounded
            raise ValueError("The polynomial kernel overflows float64 on X. Scale the features.")
        if self.n_classes == 1:
            return sums[:, 0] + self.intercept
        return compute_pair_scores(sums, self.intercept)

    def _get_score_bounds(self, precision: int, pool: ThreadPool) -> ScoreBounds | None:
        """Return the bounds for this precision, or None if they are too wide to screen rows."""
        if precision not in self._score_bounds:
            bounds = ScoreBounds(self.expansion, precision, self.block_rows, pool)
            is_accurate = np.median(bounds.pair_bounds) < MAX_ERROR_BOUND[precision]
            self._score_bounds[precision] = bounds if is_accurate else None
        return self._score_bounds[precision]

    def _select_score_bounds(self, row_count: int, pool: ThreadPool) -> ScoreBounds | None:
        """Return the bounds of the fastest precision for so many rows, or None for float64."""
        if (
            row_count >= MIN_ROWS_FOR_INT16
            and self.expansion.width > MIN_FEATURES_FOR_INT16
            and self.expansion.supports_int16
            and (bounds := self._get_score_bounds(INT16, pool))
        ):
            return bounds
        return self._get_score_bounds(FLOAT32, pool)

    def _predict_screened(self, X: Any, bounds: ScoreBounds, pool: ThreadPool) -> Indices:
        """Vote on low-precision scores, and rescore in float64 the rows whose vote is uncertain."""
        expansion = self.expansion
        X = expansion.dataset.convert_samples(X)
        samples = expansion.dataset.create_samples(X)
        sums = expansion.compute_sums_at(samples, np.arange(X.shape[0]), bounds.precision, pool)
        scores = compute_pair_scores(sums, self.intercept)
        query_scales = bounds.compute_query_scales(X, samples, pool)
        class_indices = count_votes(scores, self.n_classes, bounds.pair_bounds, query_scales)
        uncertain_rows = (class_indices < 0).nonzero()[0]
        if len(uncertain_rows):
            sums = expansion.compute_sums_at(samples, uncertain_rows, FLOAT64, pool)
            class_indices[uncertain_rows] = self._vote_on_scores(self._convert_sums_to_scores(sums))
        return class_indices
