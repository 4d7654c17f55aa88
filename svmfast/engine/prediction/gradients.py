"""The derivatives of a model's scores by the features.

A kernel transforms a sum over the features, so its derivative is the transform's slope times the
derivative of one feature's term. A Jaccard kernel also depends on the query's own norm.
"""

import numpy as np

from svmfast._core.kernel.expansion import pack
from svmfast._core.kernel.gram import compute_cross_matrix
from svmfast._core.kernel.packed_samples import PackedSamples
from svmfast._core.prediction.gradients import sum_derivatives
from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast._core.smo.pairs import list_class_pairs
from svmfast.engine.data.matrices import Floats, Matrix, as_matrix, to_dense
from svmfast.engine.data.statistics import Storage
from svmfast.engine.kernel.dataset import FLOAT64, KernelDataset
from svmfast.engine.prediction.model import KernelModel
from svmfast.engine.prediction.predictor import apply_in_blocks
from svmfast.engine.runtime.resources import require_memory

BLOCK_VALUES = 2**19  # kernel values or partial sums at once


def compute_score_gradients(model: KernelModel, X: Matrix, pool: ThreadPool) -> Floats:
    """Return the gradients of `Predictor.compute_scores`, of shape (rows, scores, features)."""
    kernel = model.kernel
    if kernel.is_user_supplied:
        raise ValueError("A precomputed or callable kernel has no known derivative by the features")
    row_count, feature_count = X.shape
    shape = row_count, len(model.intercept), feature_count
    value_count = (2 * row_count * shape[1] + 2 * len(model.support)) * feature_count
    require_memory(8.0 * value_count, "The gradients")
    if not len(model.support) or (kernel.name == "poly" and kernel.degree == 0):
        return np.zeros(shape)
    if kernel.name == "linear":
        return np.tile(to_dense(model.compute_weights()), (row_count, 1, 1))
    vectors = np.ascontiguousarray(to_dense(model.support_vectors), float)
    slope_kernel = kernel._replace(degree=kernel.degree - 1) if kernel.name == "poly" else kernel
    dataset = KernelDataset(vectors, slope_kernel, pool, storage=Storage.DENSE)
    evaluator = dataset.create_evaluator(FLOAT64, pool)
    points = pack(evaluator, PackedSamples(dataset.samples, np.arange(len(vectors))))
    coef = np.ascontiguousarray(model.dual_coef)
    group_count = len(model.n_support)
    groups = np.arange(group_count).repeat(model.n_support)
    combine = kernel.formula.combine

    def compute_block(rows: Matrix) -> Floats:
        queries = dataset.convert_samples(as_matrix(to_dense(rows).astype(float)))
        samples = dataset.create_samples(queries)
        values = compute_cross_matrix(evaluator, points, samples)
        norm_slopes = None
        match kernel.formula.transform:
            case "exponential":
                slopes = -kernel.gamma * values
            case "power":
                slopes = kernel.gamma * kernel.degree * values
            case "tanh":
                slopes = kernel.gamma * (1 - values * values)
            case "jaccard":
                norms = dataset.compute_norms(samples, pool)[0][:, None] + dataset.norms[0]
                factors = (1 + values) / np.where(norms > 0, norms, np.inf)
                slopes = factors * (1 + values)
                norm_slopes = -factors * values
            case _:
                slopes = np.ones(values.shape)
        sums = sum_derivatives(combine, queries, vectors, slopes, coef, groups, group_count, pool)
        if norm_slopes is not None:
            norm_derivatives = 2 * queries if combine == "product" else np.ones(queries.shape)
            for group in range(group_count):
                totals = norm_slopes[:, groups == group] @ coef[:, groups == group].T
                sums[:, group] += totals[:, :, None] * norm_derivatives[:, None]
        if group_count == 1:
            return sums[:, 0]
        first, second = list_class_pairs(group_count).T
        return sums[:, first, second - 1] + sums[:, second, first]

    values_per_row = max(len(vectors), group_count * len(coef) * feature_count)
    return apply_in_blocks(
        compute_block, X, max(4 * pool.n_threads, BLOCK_VALUES // values_per_row)
    )
