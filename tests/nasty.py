"""A seeded sweep of small, badly posed problems: each fit must end, and be optimal or say so.

    python tests/nasty.py [--count 3000] [--first 0]

Problem number s is `draw(s)`. The exit status is 1 if any fit hung or claimed a false success.
"""

import argparse
import sys
import warnings
from collections import Counter

import numpy as np
from certify import certain_gap
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import svmfast

KINDS = ("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM")
OUTCOMES = ("optimal", "warned", "refused", "hung", "wrong")
REFUSALS = ("would be noise", "overflows float64", "leaves no margin")
TIMEOUT_SECONDS = 20  # a fit that takes longer counts as hung
LARGE_SHARE = 0.1  # of the problems have 300 to 800 rows, and so can take float32 tiles


def draw(seed):
    """Return an unfitted estimator, X, y and the weights."""
    rng = np.random.default_rng(seed)
    kind = KINDS[seed % len(KINDS)]
    n = rng.integers(300, 801) if rng.random() < LARGE_SHARE else rng.integers(8, 120)
    d = rng.choice([1, 2, 3, 5, 10, 20, 60])
    X = rng.normal(size=(n, d))
    y = X[:, 0] + np.sin(2 * X[:, -1]) + rng.choice([0, 0.1, 1]) * rng.normal(size=n)
    if rng.random() < 0.2:
        X = X.round()
    if rng.random() < 0.4:
        X *= 10 ** rng.uniform(0, rng.uniform(0, 6), d)
    if rng.random() < 0.25:
        X += 10 ** rng.uniform(0, 9) * (rng.random(d) < 0.5)
    if rng.random() < 0.3:  # duplicates, whose targets may disagree
        X[rng.integers(n, size=n // 3)] = X[rng.integers(n, size=n // 3)]
    if rng.random() < 0.15:
        X = sparse.csr_array(X * (rng.random((n, d)) < 0.15))
    weights = np.ones(n)
    if rng.random() < 0.4:
        weights = 10 ** rng.uniform(-1, 1, n)
        weights[3:] *= rng.random(n - 3) > 0.2
    parameters = {
        "kernel": str(rng.choice(["linear", "poly", "rbf", "rbf", "sigmoid"])),
        "gamma": "scale" if rng.random() < 0.3 else 10 ** rng.uniform(-8, 4),
        "degree": int(rng.integers(1, 7)),
        "coef0": rng.choice([0.0, 1.0, -1.0]),
        "tol": rng.choice([1e-3, 1e-3, 1e-3, 1e-5, 1e-8]),
        "shrinking": bool(rng.random() < 0.8),
    }
    if kind in ("SVC", "SVR", "NuSVR"):
        parameters["C"] = 10 ** rng.uniform(-6, 9)
    if kind in ("NuSVC", "NuSVR", "OneClassSVM"):
        parameters["nu"] = rng.uniform(0.02, 0.98)
    if kind.endswith("SVC"):
        n_classes = rng.choice([2, 2, 3])
        y = y.argsort().argsort() * n_classes // n
        y[:n_classes] = range(n_classes)
    if kind == "NuSVC":
        totals = np.bincount(y, weights)
        parameters["nu"] *= 2 * totals.min() / (totals.min() + totals.max())
    model = getattr(svmfast, kind)(n_jobs=1, max_time=TIMEOUT_SECONDS, **parameters)
    return add_extremes(np.random.default_rng([seed, 1]), model, X, y, weights)


def add_extremes(rng, model, X, y, weights):
    """Perhaps add tiny classes, outliers, a tiny nu, or weights of any scale."""
    kind = type(model).__name__
    if kind.endswith("SVC") and rng.random() < 0.15:  # one to three rows a class
        rows = np.concatenate([np.flatnonzero(y == c)[: rng.integers(1, 4)] for c in np.unique(y)])
        X, y, weights = X[rows], y[rows], weights[rows]
    if rng.random() < 0.2 and X.size:
        cells = X.data if sparse.issparse(X) else X
        cells.flat[rng.integers(cells.size, size=rng.integers(1, 3))] = outlier(rng)
    if kind.endswith("SVR") and rng.random() < 0.25:
        y[rng.integers(len(y), size=rng.integers(1, 3))] = outlier(rng)
    if kind.endswith("SVR") and rng.random() < 0.1:
        y += 10 ** rng.uniform(3, 14)
    if rng.random() < 0.25:
        spread = rng.choice([0, 0, 3, 10])
        weights = weights * 10 ** (rng.uniform(-12, 12) + spread * rng.uniform(-1, 1, len(y)))
    if kind == "NuSVC":
        totals = np.bincount(y, weights)
        model.nu = min(model.nu, 1.96 * totals.min() / (totals.min() + totals.max()))
    if "nu" in model.get_params() and rng.random() < 0.2:
        model.nu *= 10 ** rng.uniform(-8, -1)
    return model, X, y, weights


def outlier(rng):
    return rng.choice([-1, 1]) * 10 ** rng.uniform(6, 30)


def judge(seed):
    """Fit one problem, and return one of OUTCOMES."""
    model, X, y, weights = draw(seed)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("error")
        warnings.simplefilter("always", ConvergenceWarning)
        try:
            model.fit(X, y, weights)
        except ValueError as error:
            if not any(cause in str(error) for cause in REFUSALS):
                raise
            return "refused"
    if model.fit_status_ == 2:
        return "hung"
    if bool(caught) != bool(model.fit_status_):
        return "wrong"
    if caught:
        return "warned"
    return "optimal" if certain_gap(model, X, y, weights) <= model.tol else "wrong"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--count", type=int, default=3000)
    parser.add_argument("--first", type=int, default=0)
    arguments = parser.parse_args()
    counts = Counter()
    for seed in range(arguments.first, arguments.first + arguments.count):
        outcome = judge(seed)
        counts[outcome] += 1
        if outcome in ("hung", "wrong"):
            print(f"problem {seed}: {outcome}", flush=True)
    print(", ".join(f"{counts[outcome]} {outcome}" for outcome in OUTCOMES))
    return int(counts["hung"] + counts["wrong"] > 0)


if __name__ == "__main__":
    sys.exit(main())
