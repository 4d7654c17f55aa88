"""Seeded, badly conditioned dual problems of all five formulations, and checks of solutions."""

from dataclasses import dataclass

import numpy as np

FORMULATIONS = ("c_svc", "nu_svc", "svr", "nu_svr", "one_class")
EPSILON = np.finfo(float).eps


@dataclass
class DualProblem:
    X: np.ndarray
    linear: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    groups: list
    totals: list

    def arguments(self):
        return self.X, self.linear, self.lower, self.upper, self.groups, self.totals

    def start(self):
        coef = np.zeros(len(self.lower))
        for group, total in zip(self.groups, self.totals, strict=True):
            room = np.abs((self.upper if total > 0 else self.lower)[group])
            if total:
                coef[group] = np.sign(total) * np.clip(abs(total) - room.cumsum() + room, 0, room)
        return coef

    def tile(self, kernel):
        rows = np.arange(len(self.lower)) % len(self.X)
        return kernel[np.ix_(rows, rows)]

    def assert_feasible(self, coef):
        assert (coef >= self.lower).all() and (coef <= self.upper).all()
        for group, total in zip(self.groups, self.totals, strict=True):
            assert abs(coef[group].sum() - total) <= 1e-11 * np.abs(coef).sum()

    def gap(self, gradient, coef):
        up = np.where(coef < self.upper, gradient, np.inf)
        down = np.where(coef > self.lower, gradient, -np.inf)
        return max(down[group].max() - up[group].min() for group in self.groups)


def formulate(formulation, X, y, C=1.0, nu=0.5, weights=1.0):
    """For classes, `y` holds signs with the positive ones first."""
    n, weights = len(X), np.broadcast_to(weights, len(X))
    if formulation == "one_class":
        return DualProblem(
            X, np.zeros(n), np.zeros(n), 1.0 * weights, [slice(0, n)], [nu * weights.sum()]
        )
    if formulation.endswith("svr"):
        bounds, half = C * np.r_[weights, -weights], n
        linear = np.r_[0.1 - y, -0.1 - y] if formulation == "svr" else -np.r_[y, y]
    else:
        bounds, half = y * weights * (C if formulation == "c_svc" else 1), (y > 0).sum()
        linear = -1.0 * y if formulation == "c_svc" else np.zeros(n)
    groups, totals = [slice(0, len(bounds))], [0.0]
    if formulation.startswith("nu"):
        total = nu * min(bounds[:half].sum(), -bounds[half:].sum())
        groups, totals = [slice(0, half), slice(half, len(bounds))], [total, -total]
    return DualProblem(X, linear, np.minimum(bounds, 0), np.maximum(bounds, 0), groups, totals)


def two_classes(rng, n, d, spacing=1.0):
    y = np.where(np.arange(n) < max(1, int(n * rng.uniform(0.1, 0.6))), 1.0, -1.0)
    return rng.normal(size=(n, d)) + spacing * y[:, None] / 2, y


def nasty(seed):
    rng, formulation = np.random.default_rng(seed), FORMULATIONS[seed % 5]
    n, d = rng.choice([2, 5, 20, 60, 200]), rng.choice([1, 2, 5, 30])
    X, y = two_classes(rng, n, d, rng.choice([0, 1, 4]))
    if formulation.endswith("svr"):
        y = X[:, 0] + rng.choice([0, 0.3]) * rng.normal(size=n)
    if rng.random() < 0.2:
        X = X.round()
    if rng.random() < 0.3:
        X[rng.integers(n, size=n // 2)] = X[rng.integers(n, size=n // 2)]
    if rng.random() < 0.2:
        X[:, -1] = X[:, 0]
    if rng.random() < 0.4:
        X *= 10 ** rng.uniform(0, rng.choice([2, 6]), d)
    if rng.random() < 0.2:
        X += 10 ** rng.uniform(0, 7)
    weights = rng.choice([0, 0.1, 1, 7], n) if rng.random() < 0.3 else 1.0
    C, nu = 10 ** rng.uniform(-6, 9), rng.choice([0.01, 0.3, 0.7, 1])
    return formulate(formulation, X, y, C, nu, weights)


def nasty_kernel(seed, X):
    rng, centred = np.random.default_rng([seed, 1]), X - X.mean(axis=0)
    gamma, products = 10 ** rng.uniform(-8, 4), centred @ centred.T
    match seed // 5 % 4:
        case 0:
            return products
        case 1:
            return np.exp(-gamma * np.square(X[:, None] - X).sum(axis=2))
        case 2:
            return (gamma * products + rng.choice([0, 1, 100])) ** rng.choice([2, 3, 7])
    return np.tanh(gamma * products + rng.choice([-1, 0, 1]))
