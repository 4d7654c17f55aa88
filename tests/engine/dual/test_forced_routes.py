"""Every value of every `SolverPlan` field leads to the oracle's optimum."""

from enum import Enum
from functools import cache
from typing import get_type_hints

import numpy as np
import pytest
from certify import kkt_gap
from numpy.testing import assert_allclose
from problems import KINDS, make, problem, scores

from svmfast import reference
from svmfast._core.kernel.evaluator import CAN_QUANTISE
from svmfast.inspection import SolverPlan, profile_fit

ROW_COUNT = 600  # more than one working set holds, so that selection and shrinking run
INTEGER_VALUES = {"thread_count": [1, 3], "cache_bytes": [0, 50_000, 2**26]}
# The data set on which a field has an effect, and the other fields that it needs.
SETUPS = {
    "storage": ("binary", {}),
    "interpolates_leaves": ("line", {"matrix_route": "ball_tree"}),
    "merges_duplicates": ("duplicates", {}),
    "second_order_solver": ("linear", {}),
    "keeps_rows_across_pairs": ("three classes", {"caches_rows": True}),
    "cache_bytes": ("three classes", {"caches_rows": True}),
    "shares_class_squares": ("three classes", {}),
    "thread_count": ("three classes", {}),
    "polishes": ("tiny", {}),
}


def list_forced_values():
    """Yield (field, value) for all fields, so that a new field is tested without an edit here."""
    for name, field_type in get_type_hints(SolverPlan).items():
        if field_type is bool:
            values = [False, True]
        elif isinstance(field_type, type) and issubclass(field_type, Enum):
            values = list(field_type)
        else:
            values = INTEGER_VALUES[name]
        for value in values:
            yield pytest.param(name, value, id=f"{name}={getattr(value, 'name', value)}")


@cache
def solve_with_oracle(kind, data_name):
    """Return X, y, the sample weights, the estimator's parameters and the fitted oracle."""
    rng = np.random.default_rng(0)
    parameters = {"gamma": 1.0}
    class_count = 3 if data_name == "three classes" else 2
    X, y = problem(kind, (ROW_COUNT, 6, 1), n_classes=class_count)
    match data_name:
        case "binary":
            X = 1.0 * (X @ rng.normal(size=(6, 40)) > 1)
            parameters = {"gamma": 0.1}
        case "line":
            X, y = problem(kind, (ROW_COUNT, 1, 1))
            parameters = {"gamma": 0.1} | ({"nu": 0.83} if kind == "NuSVC" else {})
        case "duplicates":
            rows = rng.integers(ROW_COUNT // 2, size=ROW_COUNT)
            X, y = X[rows], y[rows]
        case "linear":
            X, y = problem(kind, (60, 3, 1))  # textbook SMO is slow on a large matrix of low rank
            X = abs(X) if kind == "OneClassSVM" else X
            parameters = {"kernel": "linear"} | ({"nu": 0.83} if kind == "NuSVC" else {})
        case "tiny":
            X, y = problem(kind, "tiny")
    weights = rng.uniform(0.5, 2, len(X))
    oracle = make(kind, reference, tol=1e-5, **parameters).fit(X, y, weights)
    return X, y, weights, parameters, oracle


@pytest.mark.parametrize(("name", "value"), list(list_forced_values()))
@pytest.mark.parametrize("kind", KINDS)
def test_a_forced_route_agrees_with_the_oracle(kind, name, value):
    if getattr(value, "name", None) == "INT16" and not CAN_QUANTISE:
        pytest.skip("needs AVX2 or AVX-512 VNNI")
    data_name, other_fields = SETUPS.get(name, ("dense", {}))
    X, y, weights, parameters, oracle = solve_with_oracle(kind, data_name)
    fields = {"matrix_route": "rows", **other_fields, name: value}
    model = make(kind, **parameters)
    plan = profile_fit(model, X, y, weights, **fields).plan
    assert {field: getattr(plan, field) for field in fields} == fields
    assert model.fit_status_ == 0
    assert kkt_gap(model, X, y, weights) <= model.tol
    assert_allclose(model.dual_objective_, oracle.dual_objective_, rtol=1e-4)
    assert_allclose(scores(model, X), scores(oracle, X), atol=0.01)


@pytest.mark.parametrize("solver", ["none", "active_set", "interior_point"])
@pytest.mark.parametrize("kind", ["SVC", "SVR", "NuSVR"])
def test_only_a_plan_with_a_second_order_solver_switches_on_a_stiff_problem(kind, solver):
    X, y = problem(kind, (ROW_COUNT, 20, 1))
    model = make(kind, kernel="linear", C=3000)
    statistics = profile_fit(model, X, y, second_order_solver=solver).statistics
    assert (statistics.solver_switches > 0) == (solver != "none")
    assert kkt_gap(model, X, y) <= model.tol
