"""The SMO step on one block, against the oracle."""

import numpy as np
import pytest
from dual_problems import FORMULATIONS, formulate
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import rbf_kernel

from svmfast._core.smo import probes
from svmfast.reference import smo

pytestmark = [
    pytest.mark.parametrize("formulation", FORMULATIONS),
    pytest.mark.parametrize("dtype", [np.float32, np.float64]),
]


def block(formulation, dtype):
    """The problem, its tile, and the values of its variables at a feasible start."""
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(48, 3)), np.repeat([1.0, -1], [16, 32])
    y = y + rng.normal(size=48) * formulation.endswith("svr")
    problem = formulate(formulation, X, y, C=2, weights=rng.uniform(0.2, 2, 48))
    tile = np.ascontiguousarray(problem.tile(rbf_kernel(X) + X @ X.T / 4), dtype)
    coef = problem.start()
    values = np.array([coef, tile @ coef + problem.linear, problem.lower, problem.upper])
    return problem, tile, values


def oracle(problem, tile, start, lower, upper, tol=1e-9):
    masks = [np.isin(range(len(start)), range(g.start, g.stop)) for g in problem.groups]
    dual = smo.DualProblem(problem.linear, lower, upper, start, masks)
    return smo.solve(tile.astype(float).__getitem__, dual, tol)


def test_each_step_solves_the_pair_that_second_order_selection_finds(formulation, dtype):
    problem, tile, values = block(formulation, dtype)
    (coef, gradient, lower, upper), on_bound = values, set()
    curvatures = np.maximum(tile.diagonal()[:, None] + tile.diagonal() - 2 * tile, 1e-6)
    for _ in range(40):
        start, before = coef.copy(), gradient.copy()
        up, down = (
            np.where(coef < upper, gradient, np.inf),
            np.where(coef > lower, gradient, -np.inf),
        )
        assert probes.run_smo(tile, values, problem.groups[-1].start, 1e-9, 1) == 1
        (i,), (j,) = np.flatnonzero(coef > start), np.flatnonzero(coef < start)

        # The arg-maxes are approximate: the first to 1% of the gap, the second to a fifth.
        (group,) = (g for g in problem.groups if g.start <= i < g.stop and g.start <= j < g.stop)
        assert up[i] <= up[group].min() + 0.01 * problem.gap(before, start)
        gains = np.maximum(down[group] - up[i], 0) ** 2 / curvatures[i, group]
        assert gains[j - group.start] >= 0.8 * gains.max()

        pinned = coef == start
        best = oracle(problem, tile, start, *np.where(pinned, start, [lower, upper])).a
        assert_allclose(coef, best, rtol=0, atol=1e-4 if dtype is np.float32 else 1e-11)
        assert_allclose(gradient, tile @ coef + problem.linear, rtol=0, atol=1e-4)
        problem.assert_feasible(coef)
        on_bound.add(bool(coef[i] == upper[i] or coef[j] == lower[j]))
    assert on_bound == {False, True}


def test_steps_reach_the_oracles_optimum_and_then_stop(formulation, dtype):
    problem, tile, values = block(formulation, dtype)
    best = oracle(problem, tile, problem.start(), problem.lower, problem.upper)
    assert 0 < probes.run_smo(tile, values, problem.groups[-1].start, 1e-4, 10**5) < best.n_steps
    coef = values[0]
    assert problem.gap(tile @ coef + problem.linear, coef) <= 1.2e-4
    assert coef @ (tile @ coef / 2 + problem.linear) == pytest.approx(best.objective, abs=1e-5)
    assert probes.run_smo(tile, values, problem.groups[-1].start, 1e-4, 10**5) == 0


def test_a_stiff_block_takes_under_half_of_the_oracles_steps(formulation, dtype):
    rng = np.random.default_rng(1)
    X, y = rng.normal(size=(160, 5)), np.repeat([1.0, -1], 80)
    y = y + 0.3 * rng.normal(size=160) * formulation.endswith("svr")
    problem = formulate(formulation, X, y, C=300, weights=np.full(160, 1.0))
    tile = np.ascontiguousarray(problem.tile(rbf_kernel(X, gamma=0.1)), dtype)
    start = problem.start()
    values = np.array([start, tile @ start + problem.linear, problem.lower, problem.upper])
    objectives, coef = [], values[0]
    for max_steps in (1, 200, 400, 800, 10**6):  # a line search may come just before any stop
        values[:2] = start, tile @ start + problem.linear
        n_steps = probes.run_smo(tile, values, problem.groups[-1].start, 1e-3, max_steps)
        problem.assert_feasible(coef)
        objectives.append(coef @ (tile @ coef / 2 + problem.linear))
    assert np.diff(objectives).max() <= 1e-9
    best = oracle(problem, tile, start, problem.lower, problem.upper, 1e-3)
    assert objectives[-1] == pytest.approx(best.objective, rel=1e-5, abs=1e-3)
    assert n_steps < max(best.n_steps / 2, 100)  # one class is never stiff
