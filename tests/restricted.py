"""Judges a model that was fitted under a budget, from its public attributes alone."""

from itertools import combinations

import numpy as np
from certify import as_array, as_samples, kernel_block, resolve_gamma

from svmfast.reference.restricted import least_objective


def binary_problems(model, y, weights):
    """Yield each problem's rows, costs and targets, and its support, coefficients and bias."""
    coef, support = as_array(model.dual_coef_), model.support_
    if y.ndim == 2 or not hasattr(model, "classes_"):
        for output, targets in enumerate(y.reshape(len(y), -1).T):
            costs = model.C * weights
            if hasattr(model, "classes_"):
                costs, targets = costs * model.class_weight_[output][targets], 2.0 * targets - 1
            rows = np.flatnonzero(costs)
            yield rows, costs[rows], targets[rows], support, coef[output], model.intercept_[output]
        return
    labels, sign = model.classes_.searchsorted(y), -1 if len(model.classes_) == 2 else 1
    costs = model.C * weights * model.class_weight_[labels]
    for pair, (i, j) in enumerate(combinations(range(len(model.classes_)), 2)):
        rows = np.flatnonzero(np.isin(labels, (i, j)) & (costs > 0))
        own = np.isin(labels[support], (i, j))
        line = np.where(labels[support] == i, coef[j - 1], coef[i])[own]
        targets = np.where(labels[rows] == i, sign, -sign)
        yield rows, costs[rows], targets, support[own], line, model.intercept_[pair]


def objectives(model, X, y, weights=None, with_oracle=True):
    """For each problem, the model's objective, and the oracle's least over the same rows."""
    weights = np.ones(len(y)) if weights is None else weights
    X, epsilon, found = as_samples(model, X), getattr(model, "epsilon", None), []
    if model.kernel == "precomputed":
        K = as_array(X)
    else:
        K = kernel_block(model, resolve_gamma(model, X), X, X)
    for rows, costs, targets, support, coef, bias in binary_problems(model, y, weights):
        columns, basis = K[np.ix_(rows, support)], K[np.ix_(support, support)]
        scores = columns @ coef + bias
        misses = 1 - targets * scores if epsilon is None else abs(targets - scores) - epsilon
        least = least_objective(columns, basis, costs, targets, epsilon) if with_oracle else 0
        found.append((coef @ basis @ coef / 2 + costs @ np.maximum(misses, 0), least))
    return np.array(found).T


def assert_near_its_optimum(model, X, y, weights=None):
    found, least = objectives(model, X, y, weights)
    assert model.fit_status_ == 0
    assert len(set(model.support_)) == len(model.support_) <= model.max_support
    assert (model.duality_gap_ <= model.tol).all()
    assert (found >= least * (1 - 1e-7)).all()
    assert (found * (1 - model.duality_gap_) <= least * (1 + 1e-7)).all()
    if model.kernel == "linear":  # which predicts through its weights
        vectors, problems = (
            as_array(model.support_vectors_),
            binary_problems(model, y, np.ones(len(y))),
        )
        for line, (*_, support, coef, _) in zip(as_array(model.coef_), problems, strict=True):
            expected = coef @ vectors[np.isin(model.support_, support)]
            np.testing.assert_allclose(line, expected, atol=1e-8)
    np.testing.assert_allclose(-model.dual_objective_, found, rtol=1e-6)
    return found
