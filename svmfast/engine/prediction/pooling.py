"""Chooses by held-out log loss how far the pairs of classes share one sigmoid.

A pair's log odds are ``shared_slope * score + pair_factor * (its own sigmoid's log odds)``. With
(0, 1) this is Platt's method for each pair; with (s, 0) all pairs have one slope and no offset.
"""

import numpy as np
from numpy.typing import NDArray

from svmfast.engine.data.matrices import Floats

# Two coefficients need only a sample of the rows: this many scores, or else this many rows.
MAX_SCORE_COUNT = 100_000
MIN_ROW_COUNT = 300
MAX_NEWTON_STEPS = 50  # 4 to 10 are usual
MIN_DECREMENT = 1e-2  # nats over all sampled rows
MIN_STEP_LENGTH = 1e-6
MIN_SHARED_SLOPE = 1e-6  # for margins of unit size; with both coefficients 0, no class would lead


def fit_pooling_coefficients(
    margins: Floats, log_odds: Floats, weights: Floats, is_valid: NDArray[np.bool_]
) -> tuple[float, float]:
    """Return the `shared_slope` and `pair_factor` with the least log loss, neither negative.

    Each matrix has a column for each row of data, and an entry for each class but the row's own.
    `margins` are held-out scores, and `log_odds` leave-one-out values of the pairs' own sigmoids,
    both in favour of the row's class. `is_valid` is false where the other class is empty.
    """
    row_limit = max(MAX_SCORE_COUNT // len(margins), MIN_ROW_COUNT)
    sample = slice(None, None, len(weights) // (row_limit + 1) + 1)
    is_valid = is_valid[:, sample]
    features = np.stack([margins[:, sample], log_odds[:, sample]]) * is_valid
    margin_size = float(np.sqrt(np.mean(features[0] ** 2))) or 1.0
    features[0] /= margin_size
    loss = _CoupledLogLoss(features, weights[sample] / weights[sample].mean(), is_valid)
    coefficients = _minimize_nonnegative(loss, np.array([0.0, 1.0]))
    shared_slope, pair_factor = coefficients.tolist()
    if not pair_factor:
        shared_slope = max(shared_slope, MIN_SHARED_SLOPE)
    return shared_slope / margin_size, pair_factor


class _CoupledLogLoss:
    """The log loss of the rows' own classes, which is convex in the coefficients.

    If the pairs are consistent, coupling gives a row's own class 1 / (1 + sum(exp(-log odds))).
    """

    def __init__(self, features: Floats, weights: Floats, is_valid: NDArray[np.bool_]) -> None:
        self.features = features
        self.weights = weights
        self.is_valid = is_valid
        # As in Platt's targets, one row in n + 2 is counted for its closest other class. That
        # keeps the coefficients finite if the classes are separable.
        closest = features.min(axis=1, where=is_valid, initial=np.inf).clip(min=0)
        self.smoothing = (closest * weights).sum(axis=1) / (len(weights) + 2)

    def evaluate(self, coefficients: Floats) -> tuple[float, Floats, Floats]:
        """Return the loss, its gradient and its Hessian."""
        log_odds = np.einsum("f,fij->ij", coefficients, self.features)
        shift = np.minimum(log_odds.min(axis=0), 0)
        probabilities = np.exp(shift - log_odds) * self.is_valid
        totals = probabilities.sum(axis=0) + np.exp(shift)
        terms = self.features * (probabilities / totals)
        means = terms.sum(axis=1)
        value = (self.weights * (np.log(totals) - shift)).sum() + self.smoothing @ coefficients
        gradient = self.smoothing - (means * self.weights).sum(axis=1)
        covariances = np.einsum("fij,gij->fgj", terms, self.features) - means[:, None] * means
        return float(value), gradient, (covariances * self.weights).sum(axis=2)


def _minimize_nonnegative(loss: _CoupledLogLoss, point: Floats) -> Floats:
    """Return the minimiser over non-negative coefficients, by projected Newton steps."""
    value, gradient, hessian = loss.evaluate(point)
    for _ in range(MAX_NEWTON_STEPS):
        step = _solve_quadratic_model(point, gradient, hessian)
        decrement = -float(gradient @ step)
        if not decrement > MIN_DECREMENT:
            break
        step_length = 1.0
        while (trial := loss.evaluate(point + step_length * step))[0] > value:
            step_length /= 4
            if step_length < MIN_STEP_LENGTH:
                return point
        point = point + step_length * step
        value, gradient, hessian = trial
    return point


def _solve_quadratic_model(point: Floats, gradient: Floats, hessian: Floats) -> Floats:
    """Return the step that minimises the quadratic model and keeps both coefficients >= 0."""
    hessian = hessian + np.diag(1e-9 * hessian.diagonal() + 1e-3)
    step = -np.linalg.solve(hessian, gradient)
    if (point + step >= 0).all():
        return step
    boundary_steps = []
    for zeroed, free in (0, 1), (1, 0):
        step = -point
        unconstrained = (hessian[free, zeroed] * point[zeroed] - gradient[free]) / hessian[
            free, free
        ]
        step[free] = max(unconstrained, -point[free])
        boundary_steps.append(step)
    return min(boundary_steps, key=lambda step: step @ (gradient + hessian @ step / 2))
