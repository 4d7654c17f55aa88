import numpy as np
import pytest
from dual_problems import EPSILON, FORMULATIONS, formulate, nasty, nasty_kernel, two_classes
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_moons
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import scale

from svmfast._core.runtime.monitor import Monitor
from svmfast.engine.dual import active_set


def solve(problem, tile, tol=1e-3, start=None, monitor=None):
    start = problem.start() if start is None else start
    arrays = tile, problem.linear + tile @ start, start, problem.lower, problem.upper
    for array in arrays:
        array.flags.writeable = False
    result = active_set.minimize_block(*arrays, problem.groups, tol, monitor or Monitor())
    problem.assert_feasible(result.coef)
    return result


def gap(problem, tile, coef):
    return problem.gap(problem.linear + tile @ coef, coef)


def objective(problem, tile, coef):
    return coef @ (tile @ coef / 2 + problem.linear)


def classify(X, y, C):
    problem = formulate("c_svc", X, y)
    problem.lower, problem.upper = np.where(y > 0, 0, -C), np.where(y > 0, C, 0)
    return problem


@pytest.mark.parametrize("seed", range(120))
def test_nasty_problems_are_solved_as_far_as_float64_allows(seed):
    problem, tol = nasty(seed), 1e-3 if seed % 7 else 1e-8
    tile, start = problem.tile(nasty_kernel(seed, problem.X)), problem.start()
    result = solve(problem, tile, tol)
    size = np.maximum(np.abs(result.coef), np.abs(start))
    rounding = EPSILON * (np.abs(tile) @ size).max()
    assert not result.is_unbounded
    assert gap(problem, tile, result.coef) <= tol + 20 * rounding
    gain = objective(problem, tile, start) - objective(problem, tile, result.coef)
    assert gain >= -10 * rounding * size.sum()


def test_two_points_give_the_closed_form():
    X = np.array([[2.0], [0.0]])
    result = solve(classify(X, np.array([1.0, -1.0]), 10.0), X @ X.T)
    assert_allclose(result.coef, [0.5, -0.5])


def test_a_diagonal_block_is_clipped():
    gradient, ones = np.array([-4.0, -0.5, 0.5]), np.ones(3)
    result = active_set.minimize_block(
        2 * np.eye(3), gradient, 0 * ones, -ones, ones, [slice(0, 3)], 1e-9, Monitor()
    )
    assert_allclose(result.coef, [1, -0.25, -0.75])


@pytest.mark.parametrize(("C", "scales"), [(1.0, [1, 1e5, 1]), (1e4, 1), (1e9, 1)])
def test_stiff_linear_problems_meet_tol(C, scales):
    X, y = two_classes(np.random.default_rng(0), 80, 3)
    X = X * scales
    problem, tile = classify(X, y, C), X @ X.T
    assert gap(problem, tile, solve(problem, tile).coef) <= 1e-3


def test_a_diagonal_of_1e24_meets_tol():
    X, y = make_moons(100, noise=0.15, random_state=42)
    X = scale(X)
    problem, tile = classify(X, 2.0 * y - 1, 5.0), (X @ X.T / 2 + 100) ** 12
    assert gap(problem, tile, solve(problem, tile).coef) <= 1e-3


@pytest.mark.parametrize("formulation", FORMULATIONS)
def test_a_start_with_every_variable_free_reaches_a_tight_tol(formulation):
    X, y = two_classes(np.random.default_rng(1), 400, 6)
    problem = formulate(formulation, X, y, C=10)
    tile, start = problem.tile(rbf_kernel(X)), problem.lower.copy()
    for group, total in zip(problem.groups, problem.totals, strict=True):
        width = (problem.upper - problem.lower)[group]
        start[group] += width * (total - start[group].sum()) / width.sum()
    assert gap(problem, tile, solve(problem, tile, 1e-8, start).coef) <= 1e-8


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("separable", [True, False])
def test_a_hard_margin_is_solved_or_found_unbounded(seed, separable):
    rng = np.random.default_rng(seed)
    X, y = two_classes(rng, 100, 1 + seed % 6)
    if separable:
        X[:, 0] = y * (np.abs(X[:, 0]) + 1e-3)
    else:
        X[0] = X[y < 0][:3].mean(axis=0)
    X *= 10 ** rng.uniform(-2, 2, X.shape[1])
    problem, tile = classify(X, y, np.inf), X @ X.T
    result = solve(problem, tile)
    assert result.is_unbounded != separable
    assert not separable or gap(problem, tile, result.coef) <= 1e-3


@pytest.mark.parametrize("kernel", [rbf_kernel, lambda X: 0 * X @ X.T, lambda X: np.tanh(X @ X.T)])
def test_one_point_in_both_classes_leaves_no_hard_margin(kernel):
    X, y = two_classes(np.random.default_rng(2), 60, 3)
    X[0] = X[-1]
    assert solve(classify(X, y, np.inf), kernel(X)).is_unbounded


@pytest.mark.parametrize("entry", [np.nan, np.inf, 1e308])
def test_a_block_that_overflowed_leaves_a_feasible_point(entry):
    ones = np.ones(4)
    result = active_set.minimize_block(
        np.full((4, 4), entry),
        np.arange(4.0),
        0 * ones,
        -ones,
        ones,
        [slice(0, 4)],
        1e-3,
        Monitor(),
    )
    assert np.abs(result.coef).max() <= 1
    assert result.coef.sum() == 0


def test_a_stop_returns_a_feasible_point_that_is_better():
    X, y = two_classes(np.random.default_rng(3), 200, 4)
    problem, tile, calls = classify(X, y, 100.0), rbf_kernel(X), iter(range(10**6))
    monitor = Monitor(hook=lambda _: next(calls) == 10, calls_hook_on_every_report=True)
    result = solve(problem, tile, monitor=monitor)
    assert result.gap > 1e-3
    assert objective(problem, tile, result.coef) < 0


def test_an_optimal_start_is_left_alone():
    X, y = two_classes(np.random.default_rng(4), 50, 4)
    problem, tile = classify(X, y, 1.0), rbf_kernel(X)
    coef = solve(problem, tile).coef
    assert_array_equal(solve(problem, tile, start=coef).coef, coef)
