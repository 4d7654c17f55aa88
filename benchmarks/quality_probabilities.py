"""Compares the log loss of `SVC(probability=True)` with that of Platt scaling for each pair."""

from itertools import combinations

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.metrics import log_loss

from svmfast import SVC
from svmfast.engine.prediction.calibration import couple_probabilities

FOLD_COUNT = 5


def fit_platt_sigmoid(scores, is_positive):
    """Return the slope and offset of the log odds, fitted to Platt's (1999) smoothed targets."""
    positive_count = np.count_nonzero(is_positive)
    negative_count = len(scores) - positive_count
    targets = np.where(is_positive, 1 - 1 / (positive_count + 2), 1 / (negative_count + 2))
    mean = scores.mean()
    deviation = scores.std() or 1.0
    design = np.column_stack([(scores - mean) / deviation, np.ones(len(scores))])

    def compute_loss_and_gradient(parameters):
        log_odds = design @ parameters
        loss = np.sum(np.logaddexp(0, log_odds) - targets * log_odds)
        return loss, (expit(log_odds) - targets) @ design

    slope, offset = minimize(compute_loss_and_gradient, [0, 0], jac=True, method="L-BFGS-B").x
    return slope / deviation, offset - slope * mean / deviation


def predict_platt_probabilities(problem):
    """Return the test rows' probabilities by LIBSVM's method, whose sigmoids ignore weights."""
    X, y = problem.X, problem.y
    weights = np.ones(len(y)) if problem.sample_weight is None else problem.sample_weight
    class_count = y.max() + 1
    pairs = list(combinations(range(class_count), 2))

    def compute_pair_scores(training_rows, query_X):
        model = SVC(decision_function_shape="ovo", **problem.parameters)
        model.fit(X[training_rows], y[training_rows], weights[training_rows])
        scores = model.decision_function(query_X)
        return scores if class_count > 2 else -scores[:, None]

    folds = np.empty(len(y), int)
    folds[np.argsort(y, kind="stable")] = np.arange(len(y)) % FOLD_COUNT  # rows are shuffled
    scores = np.empty((len(y), len(pairs)))
    for fold in range(FOLD_COUNT):
        scores[folds == fold] = compute_pair_scores(folds != fold, X[folds == fold])
    sigmoids = []
    for index, pair in enumerate(pairs):
        rows = np.isin(y, pair)
        sigmoids.append(fit_platt_sigmoid(scores[rows, index], y[rows] == pair[0]))
    slopes, offsets = np.array(sigmoids).T
    test_scores = compute_pair_scores(slice(None), problem.test_X)
    return couple_probabilities(test_scores, -slopes, -offsets, class_count)


def compare_probabilities(problem):
    """Return the test log loss of svmfast's probabilities, and that of the baseline's."""
    model = SVC(probability=True, random_state=0, **problem.parameters)
    model.fit(problem.X, problem.y, problem.sample_weight)
    return (
        log_loss(problem.test_y, model.predict_proba(problem.test_X)),
        log_loss(problem.test_y, predict_platt_probabilities(problem)),
    )
