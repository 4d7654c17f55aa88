import numpy as np
import pytest
import scipy.sparse as sp
from dual_problems import EPSILON, FORMULATIONS, formulate, nasty, two_classes
from kernel_matrices import build_kernel_matrix
from numpy.testing import assert_allclose
from sklearn.datasets import load_breast_cancer
from sklearn.svm import SVC

from svmfast._core.runtime.monitor import Monitor
from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast.engine import Kernel, SmoOptions
from svmfast.engine.dual import interior_point
from svmfast.engine.dual.batch import BatchSolver
from svmfast.engine.formulations import CSvcFormulation, OneClassFormulation
from svmfast.engine.formulations.problems import COEF, UPPER, DualProblems


def solve(problem, tol=1e-3, monitor=None):
    for array in (problem.linear, problem.lower, problem.upper):
        array.flags.writeable = False
    coef = interior_point.minimize_dual(*problem.arguments(), tol, monitor or Monitor())
    assert (problem.lower <= coef).all() and (coef <= problem.upper).all()
    return coef


def weights(problem, coef):
    return coef.reshape(-1, problem.X.shape[0]).sum(axis=0) @ problem.X


def finish(problem, tol):
    """The method gives only a start, which the solver calls for when SMO is slow."""
    pool = ThreadPool()
    matrix = build_kernel_matrix(problem.X, Kernel("linear"), pool, tol)
    variables_per_sample = len(problem.lower) // len(problem.X)
    duals = DualProblems.allocate(matrix.groups[0], 0, tol, variables_per_sample)
    duals.variables[: UPPER + 1] = problem.linear, problem.lower, problem.upper
    duals.records["split"] = problem.groups[-1].start
    duals.records["total"] = problem.totals[0]
    # The solver only asks the formulation whether the coefficients sum to 0.
    formulation = OneClassFormulation() if sum(problem.totals) else CSvcFormulation()
    BatchSolver(matrix, SmoOptions(tol), pool).solve(formulation, duals)
    return duals.variables[COEF]


def gap_and_rounding(problem, coef):
    centre = problem.X.mean(axis=0)
    points = np.resize(problem.X - centre, (len(coef), len(centre)))
    shift = sum(problem.totals) * centre
    gradient = problem.linear + points @ (coef @ points + shift)
    size = np.abs(points) @ (np.abs(coef) @ np.abs(points) + np.abs(shift))
    return problem.gap(gradient, coef), EPSILON * size.max()


@pytest.mark.parametrize("seed", range(150))
def test_the_solver_finishes_nasty_problems_from_it_as_far_as_float64_allows(seed):
    problem, tol = nasty(seed), 1e-3 if seed % 7 else 1e-8
    solve(problem, tol)
    coef = finish(problem, tol)
    problem.assert_feasible(coef)
    gap, rounding = gap_and_rounding(problem, coef)
    assert gap <= tol + 10 * rounding


def test_weights_and_support_match_libsvm():
    X, y = two_classes(np.random.default_rng(0), 300, 5)
    coef, peer = solve(formulate("c_svc", X, y)), SVC(kernel="linear", tol=1e-6).fit(X, y)
    assert_allclose(coef @ X, peer.coef_[0], atol=1e-4)
    assert set(np.flatnonzero(coef)) == set(peer.support_)


def test_unscaled_real_data_meets_tol():
    X, y = load_breast_cancer(return_X_y=True)
    problem = formulate("c_svc", X, 2.0 * y - 1, C=100)
    assert gap_and_rounding(problem, solve(problem))[0] <= 1e-3


def test_an_offset_leaves_the_margin_alone():
    coef = solve(formulate("c_svc", np.array([[1.1], [0.1]]) + 1e7, np.array([1.0, -1]), C=100))
    assert_allclose(coef, [2, -2], rtol=1e-6)


@pytest.mark.parametrize("formulation", FORMULATIONS)
def test_thousands_of_points_on_the_margin_are_no_obstacle(formulation):
    X, y = two_classes(np.random.default_rng(1), 6000, 3, spacing=0)
    problem = formulate(formulation, X.round(), y, C=10, nu=0.2)
    assert gap_and_rounding(problem, solve(problem))[0] <= 1e-3


def test_nu_of_one_puts_every_variable_on_its_bound():
    X, y = two_classes(np.random.default_rng(2), 40, 3)
    assert (solve(formulate("one_class", X, y, nu=1)) == 1).all()


@pytest.mark.parametrize("formulation", FORMULATIONS)
@pytest.mark.parametrize("store", [np.float32, sp.csr_array])
def test_storage_and_blocking_leave_the_answer_alone(formulation, store, monkeypatch):
    X, y = two_classes(np.random.default_rng(3), 200, 4)
    problem = formulate(formulation, (X + 1).astype(np.float32).astype(float), y, nu=0.8)
    expected = weights(problem, solve(problem, 1e-8))
    for name, value in {"MAX_CACHED_ENTRIES": 0, "BLOCK_ENTRIES": 0, "MIN_BLOCK_ROWS": 64}.items():
        monkeypatch.setattr(interior_point, name, value)
    problem.X = store(problem.X)
    assert_allclose(weights(problem, solve(problem, 1e-8)), expected, atol=1e-6)


def test_a_stop_ends_it_at_once_within_the_bounds():
    X, y = two_classes(np.random.default_rng(4), 300, 5)
    gaps = []
    monitor = Monitor(
        hook=lambda m: gaps.append(m.gap) or len(gaps) > 1, calls_hook_on_every_report=True
    )
    solve(formulate("nu_svc", X, y), monitor=monitor)
    assert len(set(gaps)) == 2


def test_data_that_overflows_ends_within_the_bounds():
    X, y = two_classes(np.random.default_rng(5), 30, 2)
    assert np.isfinite(solve(formulate("c_svc", X * 1e200, y))).all()
