"""A warm start recognises its support vectors among the new rows."""

import numpy as np
import pytest
import scipy.sparse as sp
from certify import kkt_gap
from problems import KINDS, make, problem

CHANGES = {
    "first row deleted": lambda rows: rows[1:],
    "reordered": lambda rows: np.random.default_rng(0).permutation(rows),
    "window moved": lambda rows: np.r_[rows[3:], len(rows) : len(rows) + 3],
}


def count_steps(model, X, y):
    step_count = np.sum(model.fit(X, y).n_iter_)
    assert kkt_gap(model, X, y) <= model.tol
    return step_count


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@pytest.mark.parametrize("kind", KINDS)
def test_changed_rows_need_fewer_steps_than_a_cold_fit(kind, change):
    X, y = problem(kind, (803, 6, 1), n_classes=3)
    rows = change(np.arange(800))
    model = make(kind, gamma=3, warm_start=True).fit(X[:800], y[:800])
    assert count_steps(model, X[rows], y[rows]) < 0.8 * count_steps(
        make(kind, gamma=3), X[rows], y[rows]
    )


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, np.float32])
def test_duplicates_and_other_storage_are_matched_one_to_one(form):
    X, y = problem("SVC", (200, 6, 1))
    rows = np.random.default_rng(0).integers(200, size=700)
    X, y = X[rows].astype(np.float32), y[rows]
    model = make("SVC", gamma=1, warm_start=True)
    cold = count_steps(model, X.astype(float), y)
    assert count_steps(model, form(X[::-1]), y[::-1]) < 0.1 * cold


def test_rescaled_rows_are_recognised_by_their_index():
    X, y = problem("SVC", (800, 6, 1))
    model = make("SVC", gamma=1, warm_start=True)
    cold = count_steps(model, X, y)
    assert count_steps(model, 1.0001 * X, y) < 0.3 * cold
