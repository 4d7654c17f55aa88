"""Probabilities from scores: Platt's sigmoids, and the coupling of pairwise probabilities."""

from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray

from svmfast._core.prediction.sigmoids import fit_sigmoids
from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast._core.smo.pairs import list_class_pairs
from svmfast.engine.data.duplicates import find_conflicting_rows
from svmfast.engine.data.matrices import Floats, Indices
from svmfast.engine.prediction.pooling import fit_pooling_coefficients

FOLD_COUNT = 5
NEVER_HELD_OUT = -1  # the fold of a class's only row, of aggregated rows, and of weight 0
UNSCORED = -2  # the fold of rows whose scores are not needed
# With many classes, the pairs share so many scores that fewer folds need to be held out.
SUFFICIENT_SCORE_COUNT = 5000
MIN_HELD_OUT_FOLDS = 2
MAX_SCORES_AFTER_DEADLINE = 100_000  # about 20 ms of calibration
MIN_PAIRWISE_PROBABILITY = 1e-7  # as in LIBSVM
MIN_RELATIVE_WEIGHT = 1e-12  # of the largest weight; keeps every class's total weight positive
CERTAIN_SLOPE = 50.0  # for a pair with an empty class, whose score is the constant 1 or -1


def assign_stratified_folds(X: Any, labels: Indices, weights: Floats, seed: int) -> NDArray[Any]:
    """Return each row's fold, at random within each class. Rows without weight affect no other.

    Every class starts at fold 0, so that a fold removes as many rows from each small class.
    """
    rows = np.flatnonzero(weights > 0)
    if np.ptp(weights[rows]):
        # Equal rows of different classes show that the weights count repetitions. Holding out all
        # of one's weight would leave the other to decide its score, which would then mislead.
        rows = np.setdiff1d(rows, find_conflicting_rows(X, labels, rows), assume_unique=True)
    rows = rows[np.random.default_rng(seed).permutation(len(rows))]
    rows = rows[np.argsort(labels[rows], kind="stable")]
    counts = np.bincount(labels[rows])
    ranks = np.arange(len(rows)) - (counts.cumsum() - counts).repeat(counts)
    folds = np.full(len(labels), NEVER_HELD_OUT, np.int8)
    folds[rows] = np.where(counts.repeat(counts) > 1, ranks % FOLD_COUNT, NEVER_HELD_OUT)
    return folds


def assign_calibration_folds(X: Any, y: NDArray[Any], weights: Floats, seed: int) -> Indices:
    """Return each row's fold or UNSCORED. A matrix of labels is not stratified."""
    strata = y if y.ndim == 1 else np.zeros(len(y), np.intp)
    folds = assign_stratified_folds(X, strata, weights, seed)
    folds[folds >= count_held_out_folds(y, weights)] = UNSCORED
    return folds


def count_held_out_folds(y: NDArray[Any], weights: Floats) -> int:
    """Return how many of the FOLD_COUNT folds are held out in turn."""
    if y.ndim == 2:
        return FOLD_COUNT
    counts = np.sort(np.bincount(y[weights > 0]))[::-1]
    # Only the smaller class of each pair is counted, since it limits the sigmoid's accuracy.
    score_count = counts @ np.arange(len(counts)) if len(counts) > 2 else 1
    fold_count = ceil(FOLD_COUNT * SUFFICIENT_SCORE_COUNT / max(score_count, 1))
    return min(max(fold_count, MIN_HELD_OUT_FOLDS), FOLD_COUNT)


def fit_model_sigmoids(
    scores: Floats, y: NDArray[Any], weights: Floats, groups: list[Indices], pool: ThreadPool
) -> tuple[Floats, Floats]:
    """Return each binary problem's `a` and `b`, as `fit_binary_sigmoid` defines them.

    `scores` are held-out scores in the layout of the dual coefficients. Rows of weight 0 are
    ignored.
    """
    groups = [rows[weights[rows] > 0] for rows in groups]
    if pool.monitor.is_deadline_exceeded:
        row_limit = max(1, MAX_SCORES_AFTER_DEADLINE // (len(scores) * len(groups)))
        groups = [rows[:: len(rows) // row_limit + 1] for rows in groups]
    rows = np.concatenate(groups)
    scores = scores.take(rows, axis=1)
    if y.ndim == 1:
        group_sizes = list(map(len, groups))
        return _fit_pair_sigmoids(scores, weights[rows], np.array(group_sizes), pool)
    sigmoids = [
        fit_binary_sigmoid(label_scores, has_label, weights[rows], pool)
        for label_scores, has_label in zip(scores, y[rows].T, strict=True)
    ]
    a, b = np.array(sigmoids).T
    return a, b


def limit_slopes(
    a: Floats, b: Floats, max_slopes: Floats, prior_log_odds: Floats
) -> tuple[Floats, Floats]:
    """Return the sigmoids, with each that exceeds its largest slope shrunk towards its prior."""
    factors = np.minimum(1, max_slopes / -a)
    return factors * a, factors * b - (1 - factors) * prior_log_odds


def fit_binary_sigmoid(
    scores: Floats, is_positive: NDArray[np.bool_], weights: Floats, pool: ThreadPool
) -> tuple[float, float]:
    """Return the a < 0 and b for which 1 / (1 + exp(a * score + b)) best predicts `is_positive`."""
    order = np.argsort(~is_positive, kind="stable")
    counts = np.bincount(~is_positive, minlength=2)
    a, b = _fit_pair_sigmoids(scores[None, order], weights[order], counts, pool)
    return float(a[0]), float(b[0])


def _fit_pair_sigmoids(
    scores: Floats, weights: Floats, counts: Indices, pool: ThreadPool
) -> tuple[Floats, Floats]:
    """Return `a` and `b` for each pair of classes. Rows are grouped by class, `counts` in each."""
    class_count = len(counts)
    is_trivial = (counts[list_class_pairs(class_count)] == 0).any(axis=1)
    if is_trivial.all():
        return np.full(len(is_trivial), -CERTAIN_SLOPE), np.zeros(len(is_trivial))
    labels = np.arange(class_count).repeat(counts)
    weights = _normalize_weights(weights, labels, counts)
    score_rows = np.arange(class_count - 1)[:, None]
    is_first_class = score_rows >= np.arange(class_count)
    margins = np.ascontiguousarray(np.where(is_first_class[:, labels], scores, -scores))
    slopes, offsets, log_odds = fit_sigmoids(margins, weights, counts, pool)
    if np.count_nonzero(counts) > 2:
        has_opponent = counts[score_rows + is_first_class] > 0
        shared_slope, pair_factor = fit_pooling_coefficients(
            margins, log_odds, weights, has_opponent[:, labels]
        )
        slopes = shared_slope + pair_factor * slopes
        offsets = pair_factor * offsets
    return -np.where(is_trivial, CERTAIN_SLOPE, slopes), -offsets


def _normalize_weights(weights: Floats, labels: Indices, counts: Indices) -> Floats:
    """Return positive weights whose mean is 1 in the lightest class.

    In a class of n rows, none weighs more than the sqrt(n)-th heaviest. A held-out row has no
    copies in the training folds, as a repeated row would, so a few heavy rows would add only noise.
    """
    if weights.min() == weights.max():
        return np.ones(len(weights))
    ascending = weights[np.lexsort((weights, labels))]
    cap_indices = counts.cumsum() - np.sqrt(counts).astype(np.intp)
    class_caps: Floats = ascending[cap_indices]
    row_caps: Floats = class_caps[labels]
    capped = np.minimum(weights, row_caps)
    relative: Floats = capped / capped.max()
    np.maximum(relative, MIN_RELATIVE_WEIGHT, out=relative)
    class_means = np.bincount(labels, relative / counts[labels])
    return relative / class_means[class_means > 0].min()


def couple_probabilities(scores: Floats, a: Floats, b: Floats, class_count: int) -> Floats:
    """Return the class probabilities p that best satisfy p_i / p_j = r_ij / r_ji for pairwise r.

    This is the second method of Wu, Lin and Weng (2004), solved exactly.
    """
    exponents = (a * scores + b).clip(-50, 50)
    first = 1 / (1 + np.exp(exponents))
    first = first.clip(MIN_PAIRWISE_PROBABILITY, 1 - MIN_PAIRWISE_PROBABILITY)
    second = 1 - first
    if class_count == 1:  # a matrix of labels, whose columns are independent
        return first
    if class_count == 2:
        return np.hstack([first, second])
    i, j = np.triu_indices(class_count, 1)
    losing = np.zeros((len(scores), class_count, class_count))  # [row, i, j] is r_ji
    losing[:, i, j] = second
    losing[:, j, i] = first
    # Adding 1 everywhere leaves the minimiser on the simplex alone, and makes the system regular.
    system = 1 - losing * losing.transpose(0, 2, 1)
    diagonal = np.arange(class_count)
    system[:, diagonal, diagonal] += np.einsum("nij,nij->ni", losing, losing)
    solution = np.linalg.solve(system, np.ones((len(scores), class_count, 1)))[:, :, 0]
    solution = solution.clip(min=1e-300)
    return solution / solution.sum(axis=1, keepdims=True)
