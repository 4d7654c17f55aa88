"""svmfast beside its peers. Times are reported, never asserted; the quality of a model is."""

from dataclasses import replace
from functools import partial

import pytest
from contenders import INTELEX, REFERENCE, SKLEARN, SVMFAST, Workload, peers
from measure import fit, measure
from sklearn.linear_model import SGDClassifier
from sources import clusters, documents
from workloads import GRID, KERNEL, LINEAR, SEEDED, SMALL

# The peers often stop unconverged, which their scores and gaps will show.
pytestmark = pytest.mark.filterwarnings(
    "default::sklearn.exceptions.ConvergenceWarning",
    "ignore::FutureWarning",
    "ignore:random_state does not influence",
)

TINY = [
    Workload(f"{name}, 150 rows", partial(clusters, d=4, classes=3), 150, name)
    for name in ("SVC", "LinearSVC")
]
PRECOMPUTED = Workload(
    "precomputed", lambda n: clusters(n).precomputed(), 10_000, "SVC", {"kernel": "precomputed"}
)
SEARCH = Workload("SVCCV", clusters, 2000, "SVCCV", GRID)
STREAM = Workload("OnlineSVC", partial(documents, classes=5), 100_000, "OnlineSVC", SEEDED)
EPOCHS = (1, 2, 3, 4, 6, 8, 12, 16, 24)  # SGDClassifier gets the fewest that match OnlineSVC


def entries(workloads, reference=False):
    """Pair each workload with svmfast first, then with each rival."""
    return [
        pytest.param(workload, contender, id=f"{workload.name}-{contender.name}")
        for workload in workloads
        for contender in [SVMFAST, *peers(workload), *[REFERENCE] * reference]
    ]


def race_fit(race, workload, contender, data):
    model = contender.build(workload)
    facts = race(f"fit: {workload.name}", contender.name, model, data)
    if contender is SVMFAST and "kkt_gap" in facts:
        assert facts["kkt_gap"] <= model.tol


@pytest.mark.parametrize(
    ("workload", "contender"),
    entries(SMALL, reference=True) + entries([*TINY, *KERNEL, PRECOMPUTED, *LINEAR]),
)
def test_fit(race, load, workload, contender):
    race_fit(race, workload, contender, load(workload))


@pytest.mark.parametrize("contender", [SVMFAST, SKLEARN, INTELEX], ids=lambda c: c.name)
def test_fit_own_data(race, load, own_workload, contender):
    if not contender.runs(own_workload):
        pytest.skip(f"{contender.name} is not installed")
    race_fit(race, own_workload, contender, load(own_workload))


@pytest.mark.parametrize("rows", [None, 1], ids=["all rows", "one row"])
@pytest.mark.parametrize(("workload", "contender"), entries(SMALL[1:]))
def test_predict(race, load, workload, contender, rows):
    data = load(workload)
    model = fit(contender.build(workload), data)
    group = f"predict{' one row' if rows else ''}: {workload.name}"
    race(group, contender.name, model, data, partial(model.predict, data.X_test[:rows]))


@pytest.mark.parametrize("probability", [False, True])
@pytest.mark.parametrize(("workload", "contender"), entries([Workload("8,000", clusters, 8000)]))
def test_cost_of_probability(race, load, workload, contender, probability):
    model = contender.build(replace(workload, parameters={"probability": probability, **SEEDED}))
    name = f"{contender.name}, probability={probability}"
    race("fit: probability against a plain fit", name, model, load(workload))


@pytest.mark.parametrize("rows", [100_000, pytest.param(1_000_000, marks=pytest.mark.heavy)])
@pytest.mark.parametrize("workload", LINEAR, ids=lambda workload: workload.name)
def test_linear_growth_and_memory(race, load, workload, rows):
    data = load(replace(workload, rows=rows))
    group = f"growth: {workload.name}"
    facts = race(group, f"svmfast, {len(data.y):,} rows", SVMFAST.build(workload), data)
    alone = measure(SVMFAST, workload, data, timeout=300)  # this process has memory to reuse
    assert alone.error is None
    facts.update(alone.facts, X_mb=data.megabytes)


@pytest.fixture(scope="module")
def our_search(load):
    return fit(SVMFAST.build(SEARCH), load(SEARCH))


def test_search(race, load):
    race("search", "SVCCV", SVMFAST.build(SEARCH), load(SEARCH), rounds=2)


@pytest.mark.parametrize("contender", [SVMFAST, *peers(SEARCH)], ids=lambda c: c.name)
def test_grid_search(race, load, our_search, contender):
    name = f"GridSearchCV, {contender.name}"
    facts = race("search", name, contender.grid_search(SEARCH), load(SEARCH), rounds=2)
    assert facts["best_score"] == pytest.approx(our_search.best_score_, abs=0.002)


@pytest.mark.heavy
@pytest.mark.parametrize("contender", [SVMFAST, *peers(SEARCH)], ids=lambda c: c.name)
def test_search_own_data(race, load, own_workload, contender):
    group = f"search: {own_workload.name}"
    race(group, contender.name, contender.build(SEARCH), load(own_workload), rounds=1)


def test_online(race, load):
    race("stream", "OnlineSVC", SVMFAST.build(STREAM), load(STREAM))


def test_linear_svc_on_the_stream(race, load):
    race("stream", "LinearSVC", SVMFAST.build(replace(STREAM, estimator="LinearSVC")), load(STREAM))


def test_sgd_to_the_same_accuracy(race, load):
    data = load(STREAM)
    goal = fit(SVMFAST.build(STREAM), data).score(data.X_test, data.y_test)
    # The same objective as C = 1, averaged as OnlineSVC is, and on every core.
    model = SGDClassifier(alpha=1 / len(data.y), average=True, tol=None, n_jobs=-1, **SEEDED)
    for epochs in EPOCHS:
        if fit(model.set_params(max_iter=epochs), data).score(data.X_test, data.y_test) >= goal:
            break
    race("stream", f"SGDClassifier, {epochs} epochs", model, data)
