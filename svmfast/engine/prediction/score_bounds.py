"""Bounds on the error of pair scores from float32 or int16 tiles.

They have the form of the solver's bounds (`verification.pyx`): ERROR_Z_SCORE standard deviations,
where terms with equal kernel values have equal errors, and the query's own rounding moves all terms
together. A pair's score at a query errs by at most its pair bound times the query's scale.
"""

import numpy as np

from svmfast._core.data.samples import Samples
from svmfast._core.kernel.evaluator import QUANTISATION_ERROR
from svmfast._core.kernel.expansion import expand_at, pack
from svmfast._core.kernel.packed_samples import PackedSamples
from svmfast._core.prediction.scores import count_sum_roundings
from svmfast._core.prediction.votes import compute_pair_scores
from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast._core.smo.verification import ERROR_Z_SCORE
from svmfast.engine.data.matrices import Floats, Matrix
from svmfast.engine.kernel.dataset import FLOAT32, FLOAT32_RANGE, FLOAT64, INT16
from svmfast.engine.kernel.error_bounds import (
    ROUNDING_STANDARD_DEVIATION,
    compute_float64_error_scales,
)
from svmfast.engine.prediction.expansions import FormulaExpansion

FLOAT32_UNIT_ROUNDOFF = 2.0**-24
SCORE_SAMPLE_SIZE = 48  # support vectors, whose largest score stands for that of all
PROBE_COUNT = 2  # kernel rows that show which values are equal
NEGLIGIBLE_KERNEL_VALUE = 1e-9


class ScoreBounds:
    """The bounds of a classifier's expansion, for tiles of `precision`.

    The constructor holds the scores of at most `block_rows` rows at once.
    """

    def __init__(
        self, expansion: FormulaExpansion, precision: int, block_rows: int, pool: ThreadPool
    ) -> None:
        self.expansion = expansion
        self.precision = precision
        self.dataset = dataset = expansion.dataset
        self.decays = dataset.kernel.formula.decays
        if self.decays:
            # Only a query near a vector has a kernel value large enough to have an error.
            scales = self._compute_error_scales(dataset.X, dataset.norms + 1 / dataset.kernel.gamma)
            term_scales, query_scale = scales * scales, float(scales.max())
        else:
            term_scales, query_scale = self._compute_error_scales(dataset.X, dataset.norms), 1.0
        squared_coef = expansion.coef * expansion.coef
        squared_norms = self._estimate_squared_norms(block_rows, pool)
        variances = self._sum_pairs(squared_coef * (term_scales**2 * self._count_equal_terms(pool)))
        # Equal terms of a pair's two classes at most double the variance.
        deviations = FLOAT32_UNIT_ROUNDOFF * np.sqrt(2 * variances + query_scale**2 * squared_norms)
        if precision == INT16:
            variances = self._sum_pairs(squared_coef * dataset.compute_quantization_scales() ** 2)
            deviations += QUANTISATION_ERROR * np.sqrt(variances + squared_norms)
        self.pair_bounds: Floats = ERROR_Z_SCORE * deviations

    def compute_query_scales(self, X: Matrix, samples: Samples, pool: ThreadPool) -> Floats:
        """Return each row's factor on `pair_bounds`; NaN beyond float32's range."""
        if self.decays and self.precision == FLOAT32:
            return np.ones(X.shape[0])
        norms = self.dataset.compute_norms(samples, pool)
        with np.errstate(all="ignore"):
            if self.precision == INT16:
                lengths = np.sqrt(2 * self.dataset.kernel.gamma * norms[0])
                scales = np.maximum(1, lengths * (1 + lengths))
            else:
                scales = self._compute_error_scales(X, norms)
        return np.where(np.maximum(norms[0], scales) < FLOAT32_RANGE, scales, np.nan)

    def _compute_error_scales(self, X: Matrix, norms: Floats) -> Floats:
        """Return each row's float32 error scale, for kernel values and for their sum."""
        has_leaves = self.expansion.cells is not None
        entry_scales = self.dataset.compute_error_scales(FLOAT32, has_leaves, (X, norms))
        value_scales = compute_float64_error_scales(self.dataset.kernel, norms[0], None)
        sum_growth = ROUNDING_STANDARD_DEVIATION * count_sum_roundings(len(self.expansion.coef))
        return np.sqrt(entry_scales * entry_scales + sum_growth * value_scales * value_scales)

    def _sum_pairs(self, values: Floats) -> Floats:
        """Return each pair's sum of `values`, which have the layout of the dual coefficients."""
        sums = np.array([values[:, rows].sum(axis=1) for rows in self.expansion.groups])
        return compute_pair_scores(sums[None], self._get_zero_intercepts())[0]

    def _get_zero_intercepts(self) -> Floats:
        class_count = len(self.expansion.groups)
        return np.zeros(class_count * (class_count - 1) // 2)

    def _estimate_squared_norms(self, block_rows: int, pool: ThreadPool) -> Floats:
        """Return a bound on each pair's |w|^2, the sum of coefficient times expansion."""
        row_count = self.dataset.n_rows
        rows = np.arange(0, row_count, row_count // SCORE_SAMPLE_SIZE + 1)
        intercepts = self._get_zero_intercepts()
        largest_scores = np.ones(len(intercepts))
        for start in range(0, len(rows), block_rows):
            block = rows[start : start + block_rows]
            sums = self.expansion.compute_sums_at(self.dataset.samples, block, FLOAT64, pool)
            for scores in compute_pair_scores(sums, intercepts):
                np.maximum(largest_scores, abs(scores), out=largest_scores)
        return self._sum_pairs(abs(self.expansion.coef)) * largest_scores

    def _count_equal_terms(self, pool: ThreadPool) -> Floats:
        """Return for each vector how many share its norm or its kernel value with a probe."""
        dataset = self.dataset
        evaluator = dataset.create_evaluator(FLOAT64, pool)
        points = pack(
            evaluator, PackedSamples(dataset.samples, np.arange(dataset.n_rows)), 0, False
        )
        probes = (2 * np.arange(PROBE_COUNT) + 1) * dataset.n_rows // (2 * PROBE_COUNT)
        probe_values = [
            expand_at(evaluator, points, dataset.samples, probe, np.ones(1))[0]
            for probe in probes[:, None]
        ]
        counts = np.ones(dataset.n_rows)
        for values in dataset.norms[0], *probe_values:
            keys = values.astype(np.float32).view(np.int32) >> 2
            _, inverse, key_counts = np.unique(keys, return_inverse=True, return_counts=True)
            is_significant = abs(values) > NEGLIGIBLE_KERNEL_VALUE
            counts = np.maximum(counts, np.where(is_significant, key_counts[inverse], 1))
        return counts
