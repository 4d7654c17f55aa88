"""One huge cell or target, or an offset, gives the right model, and a status of 0 is true.

Objectives are compared in exact arithmetic, against models that the oracle fits to tame data.
`python tests/engine/linear/test_huge_values.py 600` runs that many problems.
"""

import sys
import warnings
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

import svmfast
from svmfast import LinearSVC, LinearSVR, OnlineSVC, reference

OBJECTIVES = [
    ("LinearSVC", {"loss": "squared_hinge"}),
    ("LinearSVC", {"loss": "hinge"}),
    ("LinearSVC", {"loss": "squared_hinge", "penalty": "l1"}),
    ("LinearSVC", {"loss": "hinge", "multi_class": "crammer_singer"}),
    ("LinearSVR", {"loss": "epsilon_insensitive", "epsilon": 0.0}),
    ("LinearSVR", {"loss": "epsilon_insensitive", "epsilon": 0.25}),
    ("LinearSVR", {"loss": "squared_epsilon_insensitive", "epsilon": 0.25}),
]
FAULTS = ["cell", "target", "cell", "target offset", "fill value", "column offset"]
exact = np.vectorize(Fraction, otypes=[object])


def exact_objective(params, weights, X, y):
    """`weights` has a last column for the intercept."""
    w = exact(weights)
    scores = exact(X) @ w[:, :-1].T + w[:, -1]
    if "epsilon" in params:
        misses = abs(exact(y) - scores[:, 0]) - Fraction(params["epsilon"])
    elif len(w) == 1:
        misses = 1 - np.where(y == 1, scores[:, 0], -scores[:, 0])
    else:
        margins = scores - scores[np.arange(len(y)), y][:, None] + 1
        misses = np.where(np.arange(len(w)) == y[:, None], 0, margins).max(axis=1)
    loss = (np.maximum(misses, 0) ** (1 + params["loss"].startswith("squared"))).sum()
    penalty = abs(w).sum() if "penalty" in params else (w * w).sum() / 2
    return penalty + Fraction(params["C"]) * loss


def weights_of(model):
    return np.column_stack([np.atleast_2d(model.coef_), model.intercept_])


def check(seed):
    """Fit one problem; return the fault and the model, after checking its certificate."""
    rng = np.random.default_rng(seed)
    (name, params), fault = OBJECTIVES[seed % 7], FAULTS[seed // 7 % 6]
    params = {**params, "C": rng.choice([0.05, 1.0, 20.0])}
    X = rng.normal(size=(40, 4))
    y = X @ rng.normal(size=4) + rng.choice([0.1, 1]) * rng.normal(size=40)
    if name == "LinearSVC":
        y = y.argsort().argsort() * (2 + ("multi_class" in params)) // 40
        fault = "cell" if "target" in fault else fault
    huge, tame_X, tame_y = rng.choice([-1, 1]) * 10 ** rng.uniform(4, 30), X.copy(), y.copy()
    rows = slice(None) if "offset" in fault else slice(1 + 3 * (fault == "fill value"))
    if "target" in fault:
        y[rows] += huge
        tame_y[rows] += np.sign(huge) * 1e4
    else:
        X[rows, 0] += huge
        tame_X[rows, 0] += np.sign(huge) * 1e4

    # Empty columns send the problem to the solvers for wide data, and change no answer.
    given = sp.hstack([sp.csr_array(X), sp.csr_array((40, 2100))]) if rng.random() < 0.3 else X
    with warnings.catch_warnings(action="ignore"):
        model = getattr(svmfast, name)(**params).fit(given, y)
    weights = weights_of(model)[:, [0, 1, 2, 3, -1]]
    tame = weights_of(getattr(reference, name)(**params).fit(tame_X, tame_y))
    rivals = [tame, tame * [1e4 / abs(huge), 1, 1, 1, 1], 0 * tame]
    if fault == "cell" and name == "LinearSVR":
        rivals[1][0, 0] = (y[0] - X[0, 1:] @ tame[0, 1:-1] - tame[0, -1]) / X[0, 0]
    objective = exact_objective(params, weights, X, y)
    excess = objective - min(exact_objective(params, rival, X, y) for rival in rivals)
    if fault == "target" and "squared" not in params["loss"]:  # the outlier's loss is no measure
        objective = exact_objective(params, weights, X, np.clip(y, -1e3, 1e3))
    assert excess / objective <= model.duality_gap_ + 1e-9
    assert model.fit_status_ or model.duality_gap_ <= model.tol
    return fault, model, float(excess / objective)


@pytest.mark.parametrize("seed", range(84))
def test_the_certificate_holds_on_the_callers_data(seed):
    fault, model, _ = check(seed)
    is_joint = getattr(model, "multi_class", "ovr") != "ovr"
    assert model.fit_status_ == 0 or fault == "column offset" or (is_joint and "fill" in fault)


@pytest.mark.parametrize("target", [1e6, 1e12, -1e30])
def test_a_huge_target_is_one_outlier(target):
    X = np.random.default_rng(0).normal(size=(300, 3))
    y = X @ [2.0, -1.0, 0.25]
    y[7] = target
    assert_allclose(LinearSVR().fit(X, y).coef_, [2, -1, 0.25], atol=1e-3)


def test_targets_out_of_reach_pull_with_all_their_cost():
    X = np.random.default_rng(0).normal(size=(300, 3))
    assert_allclose(LinearSVR().fit(X, X[:, 0] + 1e30).coef_, X.sum(axis=0))


@pytest.mark.parametrize("estimator", [LinearSVC, OnlineSVC])
@pytest.mark.parametrize("value", [1e9, -1e30])
def test_a_huge_cell_in_an_idle_column_leaves_the_model_accurate(estimator, value):
    X, y = np.random.default_rng(0).normal(size=(2000, 3)), np.arange(2000) % 2
    X[:, 0] += 5 * y - 2.5
    X[3, 2] = value
    assert estimator().fit(X, y).score(X, y) > 0.98


if __name__ == "__main__":
    for number in range(int(sys.argv[1])):
        kind, fitted, over = check(number)
        if fitted.fit_status_:
            print(number, kind, fitted, fitted.fit_status_, fitted.duality_gap_, over)
