"""Class probabilities for a linear classifier: a sigmoid for each score, then normalisation."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from svmfast.engine.data.matrices import Floats, Indices
from svmfast.engine.held_out import predict_held_out
from svmfast.engine.linear.problem import Data, LinearOptions, loops
from svmfast.engine.linear.train import LinearFitResult, ProblemFactory, train
from svmfast.engine.prediction.calibration import assign_stratified_folds, fit_binary_sigmoid

UNFITTED_SIGMOID = -2.0, 0.0  # for a fit that was stopped: a row on the margin gets 0.88


def calibrate(
    data: Data,
    pose: ProblemFactory,
    C: float,
    weights: Floats,
    labels: Indices,
    positives: Callable[[int], NDArray[np.bool_]],
    settings: LinearOptions,
    fit: LinearFitResult,
) -> Floats:
    """Return the sigmoids' slopes and offsets. A fold that ends early shows in `fit.status`.

    The folds are stratified by `labels`, and `positives(i)` marks the rows that score i is for.
    Class weights shape the folds' models, as they do `fit`, but not the sigmoids.
    """
    monitor, n_scores, is_used = settings.monitor, len(fit.weights), weights > 0
    folds = assign_stratified_folds(data.X, labels, weights, settings.seed)
    sigmoids = np.tile(UNFITTED_SIGMOID, (n_scores, 1))

    def is_stopped() -> bool:
        if stop := monitor.should_stop(monitor.gap, monitor.n_iter):
            fit.status = max(fit.status, monitor.stop_reason)
        return stop

    def score_rows(model: LinearFitResult, rows: Indices) -> Floats | None:
        with suppress(loops.DeadlineExceeded):
            return data.design.times(model.weights, rows)
        return None

    def score_fold(fold: int, rows: Indices) -> Floats | None:
        is_kept = is_used & (folds != fold)
        fold_fit = train(data, pose(C * weights * is_kept), settings)
        fit.status = max(fit.status, fold_fit.status)
        if is_stopped():
            return None
        # A model that never saw a label says nothing true of it, so the full model replaces it.
        kept_count = np.count_nonzero(is_kept)
        for line in range(n_scores):
            if np.count_nonzero(positives(line) & is_kept) in (0, kept_count):
                fold_fit.weights[line] = fit.weights[line]
        return score_rows(fold_fit, rows)

    scores = np.zeros((data.n_rows, n_scores))
    predict_held_out(folds, score_fold, scores)
    unsplit_rows = np.flatnonzero(is_used & (folds < 0))
    if (unsplit_scores := score_rows(fit, unsplit_rows)) is not None:
        scores[unsplit_rows] = unsplit_scores
    for line in range(n_scores):
        if is_stopped():
            break
        column = scores[is_used, line]
        sigmoids[line] = fit_binary_sigmoid(
            column, positives(line)[is_used], weights[is_used], data.pool
        )
    return sigmoids.T.copy()


def log_probabilities(scores: Floats, slopes: Floats, offsets: Floats, exclusive: bool) -> Floats:
    """Turn each row's scores into one value for each class, or each label if not `exclusive`."""
    exponents = scores * slopes + offsets
    if scores.shape[1] == 1:
        exponents = np.hstack([-exponents, exponents])
    logs = -np.logaddexp(0, exponents)
    return logs - np.logaddexp.reduce(logs, axis=1, keepdims=True) if exclusive else logs
