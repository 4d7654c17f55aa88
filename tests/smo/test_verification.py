"""Float32 tiles on rows whose rounding errors are correlated."""

import numpy as np
import pytest
from certify import kernel_block, kkt_gap
from problems import clusters, make

from svmfast.engine.dual.batch import BatchSolver
from svmfast.engine.formulations.problems import COEF, ERROR, GRADIENT, LINEAR
from svmfast.inspection import profile_fit


def copies(rng, jitter=0.0, d=5):
    X = rng.normal(size=(1500, d))[rng.zipf(1.3, 1500) % 1500]
    return X + jitter * rng.normal(size=X.shape), X[:, 0] + rng.normal(size=1500), 20 / d


def discrete(rng, d=12):
    X = rng.integers(3, size=(1500, d)) * (rng.random((1500, d)) < 0.5) * 0.7
    return X, X[:, 0] - X[:, 1] + 0.5 * rng.normal(size=1500), 2 / d


def parity(rng):
    X = (np.arange(1024)[:, None] >> np.arange(10) & 1) * rng.uniform(0.5, 2)
    return X, (X > 0).sum(axis=1) % 2 - 0.5, 1.5 / X.max() ** 2


def ordered(rng):
    return *clusters("SVR", 3000, rng.integers(99)), 8


ROWS = {
    "duplicates": copies,
    "near duplicates": lambda rng: copies(rng, 1e-7),
    "wide near duplicates": lambda rng: copies(rng, 1e-5, 40),
    "discrete": discrete,
    "wide discrete": lambda rng: discrete(rng, 120),
    "parity": parity,
    "ordered": ordered,
}


@pytest.mark.parametrize(("kind", "C"), [("SVC", 1), ("SVC", 30), ("SVC", 800), ("SVR", 10)])
@pytest.mark.parametrize("rows", ROWS)
def test_the_gap_is_within_tol_and_each_gradient_within_its_error_bound(rows, kind, C, monkeypatch):
    solved, solve = [], BatchSolver.solve
    monkeypatch.setattr(
        BatchSolver, "solve", lambda *given: solved.append(given[2]) or solve(*given)
    )
    forced = {} if C == 30 else {"merges_duplicates": False}  # merging hides the correlation
    X, y, gamma = ROWS[rows](np.random.default_rng(C))
    y = y > 0 if kind == "SVC" else y
    model = make(kind, C=C, gamma=gamma)
    profile_fit(model, X, y, **forced)
    assert kkt_gap(model, X, y) <= model.tol

    (duals,) = solved
    X, values = X[duals.rows], duals.variables
    used = values[COEF] != 0
    exact = kernel_block(model, gamma, X, X[used]) @ values[COEF, used] + values[LINEAR]
    assert (abs(values[GRADIENT] - exact) <= values[ERROR] + 1e-6 * model.tol).all()
