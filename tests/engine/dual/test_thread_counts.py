"""A fit on more threads than the machine has cores is bit-identical to a fit on one."""

import pytest
from certify import as_array
from numpy.testing import assert_array_equal
from problems import assert_identical, clusters, make, problem
from scipy import sparse

from svmfast.inspection import profile_fit

# The estimator, its parameters, the shape of X, the class count, and the plan fields to force.
CASES = {
    "binary": ("SVC", {"C": 10}, (4000, 10, 1), 2, {"matrix_route": "rows", "caches_rows": False}),
    "regression": ("NuSVR", {}, (2000, 10, 1), 2, {"matrix_route": "rows", "caches_rows": False}),
    "many classes": ("SVC", {}, (3000, 10, 1), 12, {"matrix_route": "rows", "caches_rows": False}),
    "gram": ("SVC", {}, (1000, 200, 1), 12, {"matrix_route": "gram"}),
    "ball tree": ("SVC", {"gamma": 25}, None, 3, {"matrix_route": "ball_tree"}),
    "cached": ("SVC", {"C": 10}, (2000, 130, 1), 2, {"matrix_route": "rows", "caches_rows": True}),
    "small shared cache": (
        "SVC", {"C": 10}, (2400, 130, 1), 4,
        {"matrix_route": "rows", "caches_rows": True, "cache_bytes": 2**20},
    ),
    "sparse": ("SVC", {}, (2000, 300, 0.05), 2, {"matrix_route": "rows", "storage": "sparse"}),
    "calibrated": (
        "SVC", {"probability": True, "random_state": 0}, (1500, 10, 1), 2,
        {"matrix_route": "rows", "caches_rows": False},
    ),
    "calibrated and cached": (
        "SVC", {"probability": True, "random_state": 0}, (1500, 130, 1), 4,
        {"matrix_route": "rows", "caches_rows": True},
    ),
}  # fmt: skip


@pytest.mark.parametrize(
    ("kind", "parameters", "shape", "class_count", "fields"), CASES.values(), ids=CASES
)
def test_16_threads_give_the_model_and_the_counts_of_1(
    kind, parameters, shape, class_count, fields
):
    if shape is None:
        X, y = clusters(kind, 6000, n_classes=class_count)
    else:
        X, y = problem(kind, shape, n_classes=class_count)
    if fields.get("storage") == "sparse":
        X = sparse.csr_array(X)
    models = []
    counts = []
    for thread_count in (1, 16):
        model = make(kind, **parameters)
        forced = {**fields, "thread_count": thread_count}
        plan, statistics = profile_fit(model, X, y, **forced)
        assert {name: getattr(plan, name) for name in forced} == forced
        if plan.caches_rows:  # the thread that reaches a row first computes it
            statistics = statistics._replace(kernel_entries=0, cache_hits=0)
        models.append(model)
        counts.append(statistics)
    assert_identical(*models)
    for name in ("dual_objective_", "kkt_gap_", "probB_"):
        assert_array_equal(*(as_array(getattr(model, name)) for model in models), name)
    assert counts[0].rounds > 0
    assert counts[0] == counts[1]
