"""The compiled solver's options and counters, on problems built without the engine's planner."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from svmfast._core.data.samples import Samples
from svmfast._core.kernel.evaluator import FormulaEvaluator
from svmfast._core.kernel.expansion import pack
from svmfast._core.kernel.packed_samples import PackedSamples
from svmfast._core.runtime.monitor import Status
from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast._core.smo.local import LocalStore
from svmfast._core.smo.pairs import lay_out_pairs, list_class_pairs
from svmfast._core.smo.solver import Solver, solve_problems
from svmfast.engine.kernel.formulas import Kernel

COUNTERS = ["n_iter", "operations", "kernel_entries", "rounds", "cache_hits", "solver_switches"]
# A substitute for the active-set method that leaves the coefficients unchanged.
IDLE_SECOND_ORDER = SimpleNamespace(
    restart_cost=np.inf,
    get_block_sizes=lambda: (1000, 100),
    solve_block=lambda tile, gradient, coef, *_: coef,
)


def solve_pairs(
    row_count, gamma=1.0, C=1.0, class_count=2, n_threads=1, cache_bytes=0, repeats=1, **options
):
    """Solve the RBF problem of each pair of classes in float64; return the `PROBLEM` records."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, 4))
    ranks = (X[:, 0] + 0.5 * rng.normal(size=row_count)).argsort().argsort()
    groups = [np.flatnonzero(ranks * class_count // row_count == i) for i in range(class_count)]
    pairs = list_class_pairs(class_count)
    problems, variables, *_ = lay_out_pairs(groups, pairs, np.full(row_count, C), 1e-3)
    with ThreadPool(n_threads) as pool:
        evaluator = FormulaEvaluator(pool, Kernel("rbf", gamma=gamma), 8, X.shape[1])
        evaluator.caches_rows = cache_bytes > 0
        packed = [pack(evaluator, PackedSamples(Samples(X), rows), cache_bytes) for rows in groups]

        def create_solver():
            store = LocalStore(evaluator, evaluator, packed, 0)
            error_scales = np.ones((3, row_count))
            return Solver(store, error_scales, IDLE_SECOND_ORDER, True, -1, False, **options)

        solvers, indices = [None] * n_threads, np.arange(len(pairs))
        for repeat in range(repeats):
            problems["tol"] = 1e-3 / 100**repeat
            solve_problems(
                pool, solvers, create_solver, problems, indices, variables, 1, repeat > 0, 1e12
            )
    return problems


@pytest.mark.parametrize(
    ("option", "parameters"),
    [
        ("uses_neighbor_sets", {"row_count": 4000, "gamma": 4.0, "C": 10.0}),
        ("randomizes_ranking", {"row_count": 8000, "gamma": 0.1}),
        ("accelerates_steps", {"row_count": 1000, "C": 10.0}),
    ],
)
def test_disabling_an_optimisation_changes_the_steps_but_not_the_optimum(option, parameters):
    (enabled,) = solve_pairs(**parameters)
    (disabled,) = solve_pairs(**parameters, **{option: False})
    assert disabled["status"] == enabled["status"] == Status.OPTIMAL
    assert disabled["n_iter"] != enabled["n_iter"]
    assert_allclose(disabled["objective"], enabled["objective"], rtol=1e-5)


def test_without_second_order_methods_smo_finishes_an_ill_conditioned_problem():
    (enabled,) = solve_pairs(300, gamma=0.1, C=1e5)
    (disabled,) = solve_pairs(300, gamma=0.1, C=1e5, uses_second_order=False)
    assert enabled["solver_switches"] > disabled["solver_switches"] == 0
    assert disabled["status"] == Status.OPTIMAL


def test_a_problem_of_one_block_computes_its_tile_once():
    (problem,) = solve_pairs(320)
    assert problem["kernel_entries"] == 320 * 321 // 2
    assert problem["rounds"] >= 1
    assert problem["operations"] > problem["kernel_entries"]
    assert problem["cache_hits"] == problem["solver_switches"] == 0


def test_cached_rows_count_as_hits_and_not_as_kernel_entries():
    (uncached,) = solve_pairs(900, C=10.0)
    (cached,) = solve_pairs(900, C=10.0, cache_bytes=1 << 24)
    assert cached["cache_hits"] > uncached["cache_hits"] == 0
    assert uncached["kernel_entries"] - cached["kernel_entries"] == 450 * cached["cache_hits"]
    assert cached["operations"] == uncached["operations"]


def test_counters_accumulate_over_repeated_solves():
    (once,) = solve_pairs(900)
    (twice,) = solve_pairs(900, repeats=2)
    for counter in ["n_iter", "operations", "kernel_entries", "rounds"]:
        assert twice[counter] > once[counter]


def test_counters_do_not_depend_on_the_number_of_threads():
    serial = solve_pairs(6000, gamma=0.3, class_count=4)
    parallel = solve_pairs(6000, gamma=0.3, class_count=4, n_threads=5)
    assert serial[COUNTERS].tolist() == parallel[COUNTERS].tolist()
