"""A model file may list its classes in any order; estimators and tables sort them."""

from dataclasses import replace

import numpy as np

from svmfast.engine import Indices, KernelModel


def reorder_classes(model: KernelModel, order: Indices) -> KernelModel:
    """The same classifier, in which class i is the one that was ``order[i]``."""
    n_classes = len(order)
    ends = np.cumsum(model.n_support)
    groups = [np.arange(ends[old] - model.n_support[old], ends[old]) for old in order]
    blocks = []
    for new, old in enumerate(order):
        rivals = np.delete(order, new)
        turned = (rivals < old) != (np.arange(n_classes - 1) < new)
        block = model.dual_coef[np.ix_(rivals - (rivals > old), groups[new])]
        blocks.append(np.where(turned[:, None], -block, block))
    vectors = np.concatenate(groups)

    first, second = (order[side] for side in np.triu_indices(n_classes, 1))
    low, high = np.minimum(first, second), np.maximum(first, second)
    pairs = low * (2 * n_classes - low - 1) // 2 + high - low - 1
    signs = np.where(first < second, 1.0, -1.0)
    result = replace(
        model,
        support=model.support[vectors],
        n_support=model.n_support[order],
        dual_coef=np.ascontiguousarray(np.hstack(blocks)),
        intercept=signs * model.intercept[pairs],
    )
    if model.kernel.name != "precomputed":
        result.support_vectors = model.support_vectors[vectors]
    if len(model.prob_a):
        result.prob_a, result.prob_b = model.prob_a[pairs], signs * model.prob_b[pairs]
    return result
