"""Bounds on the solver's work. A broken heuristic still gives the optimum, so only these show it.

Each bound lies between the count of the full plan and the count without the case's heuristic, and
about a third above the former, as headroom for other instruction sets and random sequences.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
from problems import clusters, make, problem

from svmfast import SVC, NuSVC
from svmfast.inspection import profile_fit

UNCACHED_ROWS = {"matrix_route": "rows", "caches_rows": False}


def generate_checkerboard(row_count):
    X = np.random.default_rng(0).random((row_count, 2))
    return X, (4 * X).astype(int).sum(axis=1) % 2


class Case(NamedTuple):
    kind: str
    parameters: dict
    generate_data: Callable
    plan_fields: dict
    """Forced, so that retuning `select_plan` does not change the counts."""
    upper_bounds: dict
    min_cache_hits: int = 0


# Each key is the plan field that the case depends on. The comments give the measured operations,
# kernel entries and rounds with that field true, and then with it false.
CASES = {
    # 1.5e9, 5.0e7, 20; 2.4e9, 1.0e8, 14. Most rows lie far from the margin.
    "shrinking": Case(
        "SVC",
        {"C": 300, "gamma": 100},
        lambda: generate_checkerboard(30_000),
        UNCACHED_ROWS,
        {"operations": 2e9, "kernel_entries": 7e7, "rounds": 35},
    ),
    # 1.4e9, 7.8e6, 43; 1.4e9, 3.1e7, 43. The cache serves 23,000 rows.
    "caches_rows": Case(
        "SVC",
        {"C": 10},
        lambda: problem("SVC", (2000, 130, 1)),
        {"matrix_route": "rows", "caches_rows": True, "cache_bytes": 2**27},
        {"operations": 1.9e9, "kernel_entries": 1.1e7, "rounds": 60},
        min_cache_hits=16_000,
    ),
    # 4.0e9, 1.2e8, 199; 3.0e10, 9.3e8, 1784. Many free variables interact only with neighbours.
    "uses_neighbor_sets": Case(
        "SVR",
        {"C": 100, "gamma": 300, "epsilon": 0.01},
        lambda: clusters("SVR", 6000, d=2),
        {"matrix_route": "ball_tree", "interpolates_leaves": False},
        {"operations": 6e9, "kernel_entries": 1.9e8, "rounds": 300},
    ),
    # 8.5e9, 4.3e8, 68; 2.3e10, 8.5e8, 745. The worst violators lie close together.
    "randomizes_ranking": Case(
        "SVC",
        {"C": 1, "gamma": 10},
        lambda: generate_checkerboard(30_000),
        UNCACHED_ROWS,
        {"operations": 1.2e10, "kernel_entries": 5.9e8, "rounds": 110},
    ),
}


def find_violated_bounds(case, **plan_fields):
    """Fit the case, and return the counts that violate its bounds."""
    model = make(case.kind, **case.parameters)
    fields = {"precision": "float32", **case.plan_fields, **plan_fields}
    statistics = profile_fit(model, *case.generate_data(), **fields).statistics
    assert model.fit_status_ == 0
    counts = {name: getattr(statistics, name) for name in case.upper_bounds}
    assert min(counts.values()) > 0
    violations = {name: count for name, count in counts.items() if count > case.upper_bounds[name]}
    if statistics.cache_hits < case.min_cache_hits:
        violations["cache_hits"] = statistics.cache_hits
    return violations


@pytest.mark.parametrize("heuristic", CASES)
def test_the_counts_are_within_their_bounds(heuristic):
    assert find_violated_bounds(CASES[heuristic]) == {}


@pytest.mark.parametrize(
    ("heuristic", "plan_fields", "expected"),
    [
        ("shrinking", {"shrinking": False}, {"kernel_entries"}),
        ("caches_rows", {"caches_rows": False}, {"kernel_entries", "cache_hits"}),
        ("caches_rows", {"cache_bytes": 2**18}, {"kernel_entries", "cache_hits"}),
        ("uses_neighbor_sets", {"uses_neighbor_sets": False}, {"operations", "rounds"}),
        ("randomizes_ranking", {"randomizes_ranking": False}, {"operations", "rounds"}),
    ],
    ids=["no shrinking", "no cache", "tiny cache", "no neighbour sets", "no random ranking"],
)
def test_without_its_heuristic_a_case_violates_its_bounds(heuristic, plan_fields, expected):
    assert set(find_violated_bounds(CASES[heuristic], **plan_fields)) >= expected


def count_entries(model, X, y, **plan_fields):
    """Return the kernel entries of a fit on one thread, and the bytes of its coefficients."""
    statistics = profile_fit(model, X, y, thread_count=1, **plan_fields).statistics
    return statistics.kernel_entries, model.dual_coef_.tobytes()


@pytest.mark.parametrize("estimator", [SVC, NuSVC])
@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_class_squares_save_entries_and_change_no_bit(estimator, precision):
    y = np.arange(6).repeat([64, 70, 90, 128, 130, 150])
    X = np.random.default_rng(0).normal(size=(len(y), 9)) + y[:, None] / 3
    fields = {"matrix_route": "rows", "precision": precision}
    shared, separate = (
        count_entries(estimator(), X, y, shares_class_squares=value, **fields)
        for value in (True, False)
    )
    assert shared[0] < 0.7 * separate[0]
    assert shared[1] == separate[1]


def test_cheap_rows_are_cached_only_once_their_reuse_is_observed():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2500, 30))
    y = X[:, 0] * X[:, 1] + rng.normal(size=2500) > 0
    observed = count_entries(SVC(C=10), X, y)[0]
    assert observed < 0.6 * count_entries(SVC(C=10), X, y, caches_reused_rows=False)[0]
    assert profile_fit(SVC(C=0.01), X, y).statistics.cache_hits == 0  # nearly all are bounded
