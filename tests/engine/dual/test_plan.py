"""`select_plan` as a pure function, and the plan that a fit logs."""

import logging

import numpy as np
import pytest
from problems import problem

from svmfast import SVC
from svmfast.engine import DataStatistics, Kernel, SmoOptions, SolverPlan, select_plan
from svmfast.engine.dual.plan import MatrixRoute, Precision
from svmfast.inspection import profile_fit

RBF = Kernel("rbf")
LINEAR = Kernel("linear")
POLY = Kernel("poly")
DEFAULTS = SmoOptions()


def describe_data(row_count, feature_count=0, density=1.0, class_count=2, **fields):
    """Return the statistics of a classification problem with classes of equal size."""
    return DataStatistics(
        row_count,
        feature_count,
        density * row_count * feature_count,
        group_sizes=[row_count // class_count] * class_count,
        problem_count=class_count * (class_count - 1) // 2,
        **fields,
    )


def force_fields(**fields):
    return SmoOptions(plan_overrides=fields)


# Each row is far from every boundary of the plan, so that retuning one does not change the table.
# fmt: off
CASES = {
    "tiny": (
        describe_data(20, 2), RBF, DEFAULTS,
        {"precision": Precision.FLOAT64, "thread_count": 1, "merges_duplicates": False,
         "polishes": True, "uses_norm_distances": False, "caches_rows": False},
    ),
    "tiny, with a cache size": (
        describe_data(20, 2), RBF, SmoOptions(cache_size=10), {"cache_bytes": None},
    ),
    "narrow": (
        describe_data(50_000, 10), POLY, DEFAULTS,
        {"storage": "dense", "matrix_route": "rows", "precision": Precision.FLOAT32,
         "caches_rows": False, "keeps_rows_across_pairs": False, "merges_duplicates": True,
         "shrinking": True, "uses_neighbor_sets": True, "randomizes_ranking": True,
         "accelerates_steps": True, "second_order_solver": "active_set", "thread_count": None,
         "cache_bytes": None},
    ),
    "narrow, with a decaying kernel": (
        describe_data(50_000, 10), RBF, DEFAULTS,
        {"matrix_route": "ball_tree", "interpolates_leaves": False, "uses_norm_distances": True},
    ),
    "two features": (
        describe_data(200_000, 2), RBF, DEFAULTS,
        {"matrix_route": "ball_tree", "interpolates_leaves": True},
    ),
    "tight tol": (
        describe_data(50_000, 10), RBF, SmoOptions(tol=1e-9), {"precision": Precision.FLOAT64},
    ),
    "shrinking=False": (
        describe_data(50_000, 10), RBF, SmoOptions(shrinking=False), {"shrinking": False},
    ),
    "medium width": (describe_data(50_000, 50), POLY, DEFAULTS, {"caches_rows": False}),
    "medium width, reused": (
        describe_data(50_000, 50, reuses_matrix=True), POLY, DEFAULTS,
        {"caches_rows": True, "keeps_rows_across_pairs": True},
    ),
    "wide": (
        describe_data(50_000, 3000), RBF, DEFAULTS,
        {"matrix_route": "ball_tree", "caches_rows": True, "precision": Precision.FLOAT32},
    ),
    "standardised one-hot columns": (
        describe_data(2000, 120, shifted_count=2000 * 10), RBF, DEFAULTS,
        {"storage": "shifted", "caches_rows": False, "caches_reused_rows": True},
    ),
    "a dozen classes of a few hundred rows": (
        describe_data(2400, 10, class_count=12), RBF, DEFAULTS,
        {"matrix_route": "rows", "shares_class_squares": True, "caches_reused_rows": False},
    ),
    "linear, wider than long": (
        describe_data(6000, 20_000), LINEAR, DEFAULTS, {"matrix_route": "gram"},
    ),
    "wide, with int16": (
        describe_data(50_000, 3000, supports_int16=True), RBF, DEFAULTS,
        {"precision": Precision.INT16},
    ),
    "wide, with int16, reused": (
        describe_data(50_000, 3000, supports_int16=True, reuses_matrix=True), RBF, DEFAULTS,
        {"precision": Precision.FLOAT32},
    ),
    "far more features than rows": (
        describe_data(200, 50_000), RBF, DEFAULTS,
        {"matrix_route": "gram", "precision": Precision.FLOAT64, "caches_rows": False},
    ),
    "many small classes": (
        describe_data(2000, 500, class_count=100), RBF, DEFAULTS,
        {"matrix_route": "gram", "polishes": False},
    ),
    "subproblem": (
        describe_data(200, 50_000, is_subproblem=True), RBF, DEFAULTS, {"matrix_route": "rows"},
    ),
    "sparse": (
        describe_data(50_000, 100_000, 0.003), RBF, DEFAULTS,
        {"storage": "sparse", "matrix_route": "rows", "caches_rows": True},
    ),
    "short documents": (
        describe_data(50_000, 50_000, density=2e-4), RBF, DEFAULTS,
        {"storage": "sparse", "caches_rows": False, "caches_reused_rows": False},
    ),
    "sparse and binary": (
        describe_data(50_000, 100_000, 1e-4, is_binary=True), RBF, DEFAULTS,
        {"storage": "binary", "caches_rows": False},
    ),
    "half of the values are 0": (
        describe_data(50_000, 200, 0.5), POLY, DEFAULTS, {"storage": "dense"},
    ),
    "linear and narrow": (
        describe_data(50_000, 20), LINEAR, DEFAULTS,
        {"matrix_route": "rows", "precision": Precision.FLOAT64,
         "second_order_solver": "interior_point"},
    ),
    "linear and wide": (
        describe_data(50_000, 5000), LINEAR, DEFAULTS,
        {"caches_rows": False, "second_order_solver": "active_set"},
    ),
    "precomputed": (
        describe_data(20_000), Kernel("precomputed"), DEFAULTS,
        {"matrix_route": "rows", "precision": Precision.FLOAT64, "caches_rows": False,
         "merges_duplicates": False, "thread_count": None},
    ),
    "callable, few rows": (
        describe_data(500), Kernel(np.inner), DEFAULTS, {"matrix_route": "gram"},
    ),
    "callable, many rows": (
        describe_data(50_000), Kernel(np.inner), DEFAULTS,
        {"matrix_route": "rows", "caches_rows": True, "thread_count": 1},
    ),
    "a forced route informs the precision and the cache": (
        describe_data(50_000, 3000), RBF, force_fields(matrix_route=MatrixRoute.GRAM),
        {"matrix_route": "gram", "precision": Precision.FLOAT64, "caches_rows": False},
    ),
    "a forced storage informs the cache": (
        describe_data(50_000, 100_000, 1e-4), RBF, force_fields(storage="dense"),
        {"storage": "dense", "caches_rows": True},
    ),
    "forced fields override the options": (
        describe_data(20, 2), RBF,
        force_fields(precision="float32", shrinking=False, thread_count=16, cache_bytes=0),
        {"precision": Precision.FLOAT32, "shrinking": False, "thread_count": 16, "cache_bytes": 0},
    ),
}
# fmt: on


@pytest.mark.parametrize(("statistics", "kernel", "options", "expected"), CASES.values(), ids=CASES)
def test_select_plan(statistics, kernel, options, expected):
    plan = select_plan(statistics, kernel, options)
    assert {name: getattr(plan, name) for name in expected} == expected


def test_the_table_covers_every_field():
    assert {name for *_, expected in CASES.values() for name in expected} == set(SolverPlan._fields)


@pytest.mark.parametrize(
    ("kernel", "fields", "message"),
    [
        (RBF, {"route": "rows"}, "no field 'route'.*matrix_route"),
        (RBF, {"matrix_route": "tree"}, "matrix_route must be one of .*'ball_tree'.*got 'tree'"),
        (RBF, {"storage": None}, "storage must be one of .*got None"),
        (RBF, {"precision": "float16"}, "precision must be one of .*got 'float16'"),
        (RBF, {"second_order_solver": False}, "second_order_solver must be one of"),
        (RBF, {"thread_count": 0}, "thread_count must be None or an integer >= 1; got 0"),
        (RBF, {"thread_count": 1.5}, "thread_count must be None or an integer >= 1; got 1.5"),
        (RBF, {"cache_bytes": "1GB"}, "cache_bytes must be None or an integer >= 0; got '1GB'"),
        (RBF, {"caches_rows": "False"}, "caches_rows must be True or False; got 'False'"),
        (Kernel(np.inner), {"merges_duplicates": True}, "needs a built-in kernel"),
        (POLY, {"matrix_route": "ball_tree"}, "decaying kernel; got 'poly'"),
        (Kernel("precomputed"), {"matrix_route": "ball_tree"}, "kernel; got 'precomputed'"),
        (RBF, {"second_order_solver": "interior_point"}, "linear kernel; got 'rbf'"),
        (POLY, {"precision": "int16"}, "rbf kernel; got 'poly'"),
    ],
)
def test_an_invalid_forced_field_raises(kernel, fields, message):
    with pytest.raises(ValueError, match=message):
        select_plan(describe_data(1000, 10), kernel, force_fields(**fields))


def test_a_fit_logs_its_final_plan_at_debug_level(caplog):
    X, y = problem("SVC", (4000, 8, 1))  # the trials reject the ball tree and the merging
    with caplog.at_level(logging.DEBUG, "svmfast"):
        plan = profile_fit(SVC(), X, y).plan
    (record,) = caplog.records
    assert (record.name, record.levelno) == ("svmfast", logging.DEBUG)
    assert repr(plan) in record.getMessage()
    assert plan.matrix_route == "rows"
    assert not plan.merges_duplicates


def test_a_fit_logs_nothing_above_debug_level(caplog):
    with caplog.at_level(logging.INFO, "svmfast"):
        SVC().fit(*problem("SVC"))
    assert not caplog.records
