"""Against a general QP solver, since LIBLINEAR's result varied from one run to the next."""

import numpy as np
import pytest
from scipy.optimize import minimize

from svmfast import reference


@pytest.mark.parametrize("n_classes", [2, 3, 4])
def test_crammer_singer_reaches_the_optimum_of_its_dual_problem(n_classes):
    rng = np.random.default_rng(n_classes)
    y, weights = np.arange(16) % n_classes, rng.uniform(0.5, 2, 16)
    X = rng.normal(size=(16, 2)) + y[:, None]
    rows, costs = np.c_[X, np.ones(16)], 0.5 * weights * np.where(y == 0, 3, 1)
    is_own = y[:, None] == np.arange(n_classes)

    def room(z):
        scores = rows @ z[16:].reshape(3, n_classes)
        return (z[:16, None] + scores[is_own][:, None] - scores - ~is_own).ravel()

    best = minimize(
        lambda z: costs @ z[:16] + z[16:] @ z[16:] / 2,
        np.r_[np.ones(16), np.zeros(3 * n_classes)],
        jac=lambda z: np.r_[costs, z[16:]],
        constraints={"type": "ineq", "fun": room},
        method="SLSQP",
        options={"ftol": 1e-10, "maxiter": 500},
    )
    ours = reference.LinearSVC(C=0.5, multi_class="crammer_singer", class_weight={0: 3})
    assert ours.fit(X, y, weights).objective_ == pytest.approx(best.fun, rel=1e-6)
