"""The same optima as SciPy's general solver, on the duals written in unsigned multipliers."""

import numpy as np
import pytest
from scipy import optimize

from svmfast import reference

N = 14


@pytest.fixture(params=range(4))
def data(request):
    rng = np.random.default_rng(request.param)
    X, signs = rng.normal(size=(N, 3)), rng.permutation(np.resize([1.0, -1.0], N))
    K = np.exp(-0.5 * ((X[:, None] - X) ** 2).sum(axis=2))
    weights = rng.uniform(0.5, 2, N)
    weights[0] = 0
    return X, K, signs, rng.normal(size=N), weights


def minimum(Q, linear, upper, sums=(), totals=()):
    """Return the least x'Qx/2 + linear'x with 0 <= x <= upper and sums @ x = totals."""
    result = optimize.minimize(
        lambda x: (x @ Q @ x / 2 + linear @ x, Q @ x + linear),
        np.zeros(len(linear)),
        jac=True,
        method="SLSQP",
        bounds=optimize.Bounds(0, upper),
        constraints=[optimize.LinearConstraint(sums, totals, totals)] if len(sums) else [],
        options={"ftol": 1e-12, "maxiter": 1000},
    )
    return pytest.approx(result.fun, rel=1e-6)


def objective(kind, X, y, weights, **parameters):
    model = kind(gamma=0.5, tol=1e-8, **parameters).fit(X, y, weights)
    assert model.kkt_gap_[0] <= 1e-8
    return model.dual_objective_[0]


def test_svc(data):
    X, K, s, _, w = data
    expected = minimum(K * np.outer(s, s), -np.ones(N), 3 * w, [s], [0])
    assert objective(reference.SVC, X, s, w, C=3) == expected


def test_nu_svc_with_class_weights(data):
    X, K, s, _, w = data
    upper = w * np.where(s > 0, 1.5, 1)
    sums, totals = [s, np.ones(N)], [0, 0.4 * upper.sum()]
    expected = minimum(K * np.outer(s, s), np.zeros(N), upper, sums, totals)
    assert objective(reference.NuSVC, X, s, w, nu=0.4, class_weight={1: 1.5}) == expected


def test_svr_and_nu_svr(data):
    X, K, _, y, w = data
    Q, linear, upper = np.block([[K, -K], [-K, K]]), np.r_[-y, y], 2 * np.r_[w, w]
    s = np.repeat([1.0, -1.0], N)
    expected = minimum(Q, linear + 0.2, upper, [s], [0])
    assert objective(reference.SVR, X, y, w, C=2, epsilon=0.2) == expected
    expected = minimum(Q, linear, upper, [s, np.ones(2 * N)], [0, 2 * 0.3 * w.sum()])
    assert objective(reference.NuSVR, X, y, w, C=2, nu=0.3) == expected


def test_one_class(data):
    X, K, _, _, w = data
    expected = minimum(K, np.zeros(N), w, [np.ones(N)], [0.3 * w.sum()])
    assert objective(reference.OneClassSVM, X, None, w, nu=0.3) == expected


def test_linear_primal_optima_meet_their_duals(data):
    X, _, s, y, w = data
    K = X @ X.T + 1
    expected = minimum(K * np.outer(s, s), -np.ones(N), w)
    assert -reference.LinearSVC(loss="hinge").fit(X, s, w).objective_ == expected
    expected = minimum(np.block([[K, -K], [-K, K]]), np.r_[-y, y] + 0.2, np.r_[w, w])
    assert -reference.LinearSVR(epsilon=0.2).fit(X, y, w).objective_ == expected


@pytest.mark.parametrize("quantile", [0.1, 0.5, 0.8])
def test_quantile_svr_meets_its_primal_pinball_objective(data, quantile):
    X, K, _, y, weights = data
    model = reference.QuantileSVR(quantile=quantile, C=2, gamma=0.5, tol=1e-9).fit(X, y, weights)
    coef = model.coefficients_[0]
    residuals = y - model.predict(X)
    losses = np.maximum(quantile * residuals, (quantile - 1) * residuals)
    primal_objective = coef @ K @ coef / 2 + 2 * weights @ losses
    assert -model.dual_objective_[0] == pytest.approx(primal_objective, rel=1e-6)
