import itertools
import os
import pickle
import signal
import time
from collections import Counter
from contextlib import closing, contextmanager

import numpy as np
import pytest
import scipy.sparse as sp
from certify import kkt_gap
from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal
from problems import clusters, make, scores
from restricted import assert_near_its_optimum
from scipy.spatial import KDTree
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.exceptions import ConvergenceWarning

from svmfast import SVC, SVCCV, SVR, LinearSVC, NuSVC, NuSVR, OneClassSVM
from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast.engine.budget import train
from svmfast.engine.kernel.formulas import Kernel
from svmfast.engine.prediction import calibration

distributed = pytest.importorskip("distributed")
import dask  # noqa: E402
import dask.array as da  # noqa: E402

import svmfast.dask  # noqa: E402
from svmfast.dask import matrix, partition  # noqa: E402
from svmfast.dask.cluster import TIMEOUT_SETTING, Cluster  # noqa: E402
from svmfast.dask.rows import RemoteRows  # noqa: E402


@contextmanager
def local_client(n_workers, **options):
    with (
        distributed.LocalCluster(
            n_workers=n_workers, threads_per_worker=1, memory_limit=2**31,
            host="127.0.0.1", dashboard_address=None, protocol="tcp",
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"}, **options,
        ) as cluster,
        distributed.Client(cluster, set_as_default=n_workers == 2) as client,
    ):  # fmt: skip
        yield client


@pytest.fixture(scope="module")
def client():
    with local_client(2) as client:
        yield client


def before_each_call(monkeypatch, act):
    """`act(cluster, method)` runs before each round trip to the parts."""
    call = Cluster.call

    def act_first(cluster, method, *arguments, **options):
        act(cluster, method)
        return call(cluster, method, *arguments, **options)

    monkeypatch.setattr(Cluster, "call", act_first)


def data(n=1200, n_features=8, n_classes=2):
    return make_classification(n, n_features, n_informative=5, n_classes=n_classes, random_state=0)


def chunked(X):
    return da.from_array(X, chunks=(250, X.shape[1]), asarray=False)


def assert_same_optimum(model, X, y, weights=None):
    local = clone(model).fit(X, y, sample_weight=weights)
    svmfast.dask.fit(model, chunked(X), y, sample_weight=weights)
    assert model.fit_status_ == 0
    assert kkt_gap(model, X, y, weights) <= model.tol
    assert_allclose(model.dual_objective_, local.dual_objective_, rtol=1e-4)
    assert_allclose(scores(model, X), scores(local, X), atol=0.02)
    return local


def held_on_cluster(client):
    for _ in range(200):  # releases reach the workers asynchronously
        held = sum(client.run(lambda dask_worker: len(dask_worker.data)).values())
        if not held:
            break
        time.sleep(0.02)
    return held


@pytest.mark.parametrize(
    "model",
    [SVC(C=3), NuSVC(), SVR(), NuSVR(), OneClassSVM(), SVC(kernel="poly"), SVC(tol=1e-7)],
    ids=repr,
)
def test_every_estimator_reaches_the_local_optimum(client, model):
    X, y = data()
    assert_same_optimum(model, X, y, np.arange(1200) % 3 * 1.0)


@pytest.mark.parametrize("kernel", ["laplacian", "chi2", "tanimoto", "minmax", "intersection"])
def test_every_kernel_gives_the_local_model(client, kernel):
    X, y = data(600)
    local = SVC(kernel=kernel).fit(abs(X), y)
    model = svmfast.dask.fit(SVC(kernel=kernel), chunked(abs(X)), y)
    assert_allclose(model.decision_function(abs(X)), local.decision_function(abs(X)), atol=0.02)
    if kernel == "chi2":
        with pytest.raises(ValueError, match="Negative"):
            svmfast.dask.fit(model, chunked(X), y)


@pytest.mark.parametrize("kind", ["SVC", "SVR"])
def test_a_matrix_of_labels_or_targets_gives_the_local_model(client, kind):
    X, _ = data(600)
    Y = (X[:, :3] > 0).astype(int)
    model, local = svmfast.dask.fit(make(kind), chunked(X), chunked(Y)), make(kind).fit(X, Y)
    assert_allclose(scores(model, X), scores(local, X), atol=0.02)
    assert_array_equal(svmfast.dask.predict(model, chunked(X)).compute(), model.predict(X))


@pytest.mark.parametrize("value", [1e6, 1e17, 1e30])
def test_one_huge_cell_changes_no_other_row(client, value):
    X, y = data(600)
    X[5, 2] = value
    assert_same_optimum(SVC(gamma=0.1), X, y)


@pytest.mark.parametrize(
    "model", [SVC(kernel="linear", C=1e4), SVC(C=1e6, gamma=0.01), NuSVC(nu=0.01)], ids=repr
)
def test_stiff_problems_meet_tol(client, model):
    X, y = data(600)
    assert svmfast.dask.fit(model, chunked(X), y).fit_status_ == 0
    assert kkt_gap(model, X, y) <= model.tol


def test_sparse_chunks_and_classes_that_lie_on_one_worker(client):
    X, y = data(900, 200, n_classes=3)
    order = np.argsort(y, kind="stable")
    X = sp.csr_array(X * (abs(X) > 1.5))[order]
    assert_same_optimum(NuSVC(decision_function_shape="ovo"), X, y[order])


def test_wide_rows_are_cached_and_a_linear_kernel_bears_an_offset(client):
    X, y = data(800, 150)
    assert_same_optimum(SVC(C=10), X, y)
    local = SVC(kernel="linear").fit(X[:, :5], y)
    far = svmfast.dask.fit(SVC(kernel="linear"), chunked(X[:, :5] + 1e6), y)
    assert_allclose(
        far.decision_function(X[:, :5] + 1e6), local.decision_function(X[:, :5]), atol=0.02
    )


def test_probabilities_equal_the_local_ones(client):
    X, y = data(600)
    model = SVC(probability=True, random_state=0)
    local = assert_same_optimum(model, X, y)
    assert_allclose(model.predict_proba(X), local.predict_proba(X), atol=5e-3)


def test_workers_that_die_one_after_another_in_mid_fit_change_nothing(client, monkeypatch):
    X, y = data()
    calls, survivors = Counter(), list(client.run(os.getpid).values())

    def end_a_worker(cluster, method):
        calls[method] += 1
        if (method, calls[method]) in [
            (partition.WorkerPartition.expand_at_groups, 1),
            (partition.WorkerPartition.take_rows, 2),
        ]:
            os.kill(survivors.pop(), signal.SIGTERM)  # as a rule, before the first is replaced

    before_each_call(monkeypatch, end_a_worker)
    assert_same_optimum(SVC(), X, y)
    assert not survivors
    client.wait_for_workers(2)


def test_parts_leave_a_lost_or_a_crowded_worker(client):
    X, _ = data(300)
    with closing(Cluster(client)) as cluster:
        rows = RemoteRows(cluster, chunked(X), 10)
        rows.distribute_rows(
            partition.PartitionSpec(Kernel(), None, 10, [np.arange(300)]), ThreadPool()
        )
        for address in ("lost", cluster.part_addresses[1]):
            cluster.part_addresses[0] = address
            assert cluster._reassign_parts(cluster.get_workers(), False) == [0]
        assert sorted(cluster.part_addresses) == list(cluster.get_workers())
        assert_array_equal(rows[np.arange(300)[::-1]], X[::-1])


def test_a_fit_ends_once_all_workers_are_gone(monkeypatch):
    X, y = data(300)
    with (
        local_client(1, processes=False) as client,
        dask.config.set({"distributed.deploy.lost-worker-timeout": "300ms"}),
    ):
        before_each_call(
            monkeypatch,
            lambda _, method: (
                method is partition.WorkerPartition.take_rows and client.cluster.scale(0)
            ),
        )
        with pytest.raises(RuntimeError, match="no workers"):
            svmfast.dask.fit(SVC(), chunked(X), y, client)


def set_pause_threshold(client, addresses, fraction):
    """Pause (a tiny `fraction`) or resume workers, and wait until the scheduler has the status."""

    def set_fraction(dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = fraction

    client.run(set_fraction, workers=addresses)
    for _ in range(3000):
        workers = Cluster(client).get_workers()
        if all(workers[address] == (fraction > 0.5) for address in addresses):
            return
        time.sleep(0.02)
    pytest.fail("the workers' status did not change")


@pytest.fixture
def pause_workers(client):
    """Return a function that pauses the first `count` workers until the end of the test."""
    addresses = list(Cluster(client).get_workers())
    yield lambda count: set_pause_threshold(client, addresses[:count], 1e-9)
    set_pause_threshold(client, addresses, 0.8)


def test_a_worker_that_is_paused_before_the_fit_gets_no_part(client, pause_workers):
    pause_workers(1)
    assert_same_optimum(SVC(), *data(300))


def test_parts_move_from_a_worker_that_stays_paused(client, pause_workers, monkeypatch):
    before_each_call(
        monkeypatch,
        lambda _, method: method is partition.WorkerPartition.take_rows and pause_workers(1),
    )
    with dask.config.set({TIMEOUT_SETTING: "300ms"}):
        assert_same_optimum(SVC(), *data(300))


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (SVC(), partition.WorkerPartition.take_rows),
        (SVC(), partition.WorkerPartition.expand_at_groups),
        (NuSVC(), partition.WorkerPartition.take_rows),
        (SVC(max_support=8), partition.WorkerPartition.call_method),
    ],
)
def test_max_time_returns_a_model_despite_a_paused_worker(
    client, pause_workers, monkeypatch, model, method
):
    X, y = data(300)
    before_each_call(monkeypatch, lambda _, called: called is method and pause_workers(1))
    with (
        dask.config.set({TIMEOUT_SETTING: "1h"}),
        pytest.warns(ConvergenceWarning, match="max_time"),
    ):
        svmfast.dask.fit(model.set_params(max_time=1), chunked(X), y)
    assert model.fit_status_ == 2
    assert np.isfinite(model.decision_function(X)).all()


@pytest.mark.parametrize("is_reading_input", [True, False])
def test_max_time_raises_if_all_workers_are_paused(
    client, pause_workers, monkeypatch, is_reading_input
):
    X, y = data(300)
    if is_reading_input:
        pause_workers(2)
    before_each_call(monkeypatch, lambda *_: pause_workers(2))
    with (
        dask.config.set({TIMEOUT_SETTING: "300ms"}),
        pytest.raises(TimeoutError, match="max_time.*Paused workers: tcp"),
    ):
        svmfast.dask.fit(SVC(max_time=0.1), chunked(X), y)


def test_a_timeout_error_from_a_task_propagates(client):
    def read_chunk(rows):
        raise TimeoutError("the storage server timed out")

    X, y = data(300)
    with pytest.raises(TimeoutError, match="storage server"):
        svmfast.dask.fit(SVC(), chunked(X).map_blocks(read_chunk, meta=X[:0]), y)


def test_an_adaptive_cluster_may_start_with_no_workers():
    X, y = data(300)
    with local_client(0, processes=False) as client:
        client.cluster.adapt(minimum=0, maximum=1, interval="50ms", wait_count=20)
        assert kkt_gap(svmfast.dask.fit(SVC(), chunked(X), y, client), X, y) <= 1e-3


def test_parts_that_are_spilled_to_disk_before_every_call_still_give_probabilities(
    client, monkeypatch
):
    def spill(dask_worker):
        held = dask_worker.data.fast
        n_parts = sum(type(value).__name__ == "WorkerPartition" for value in held.d.values())
        while len(held):
            dask_worker.data.evict()
        return n_parts

    X, y = data(400)
    spilled, model = [], SVC(probability=True, random_state=0)
    before_each_call(monkeypatch, lambda *_: spilled.extend(client.run(spill).values()))
    local = assert_same_optimum(model, X, y)
    assert sum(spilled) > 5
    assert_allclose(model.predict_proba(X), local.predict_proba(X), atol=5e-3)


def test_the_client_never_connects_to_a_worker(client, monkeypatch):
    X, y = data(400)
    pool, addresses = type(client.rpc), set()
    connect = pool.connect

    def note(self, address, *arguments, **options):
        if self is client.rpc:
            addresses.add(address)
        return connect(self, address, *arguments, **options)

    monkeypatch.setattr(pool, "connect", note)
    svmfast.dask.fit(SVC(), chunked(X), y)
    assert addresses == {client.scheduler.address}


def test_a_lazy_prediction_is_that_of_the_model_at_the_time(client):
    X, y = data(300)
    model = SVC().fit(X, y)
    lazy, expected = svmfast.dask.predict(model, chunked(X)), model.predict(X)
    model.fit(X, 1 - y)
    assert_array_equal(lazy.compute(), expected)


@pytest.mark.parametrize("kind", ["SVC", "NuSVC", "SVR", "OneClassSVM"])
def test_under_a_sharp_kernel_workers_get_regions_and_the_fit_is_exact(client, kind, monkeypatch):
    X, y = clusters(kind, 17_000, n_classes=3)
    weights, place, placed = 1.0 + np.arange(len(X)) % 2, RemoteRows.distribute_rows, []
    monkeypatch.setattr(
        RemoteRows, "distribute_rows", lambda *given: placed.append(given[0]) or place(*given)
    )
    model = make(kind, gamma=8, **({"nu": 0.15} if "SVC" != kind != "SVR" else {}))
    svmfast.dask.fit(model, da.from_array(X, (3000, -1)), y, sample_weight=weights)
    owners, nearest = placed[0].owners, KDTree(X).query(X, 2)[1][:, 1]
    assert np.mean(owners == owners[nearest]) > 0.9
    assert 0.3 < owners.mean() < 0.7
    assert kkt_gap(model, X, y, weights) <= model.tol


def test_an_interrupt_or_an_error_releases_the_cluster(client):
    X, y = data()

    def interrupt(progress):
        if progress.n_iter:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as kept:
        svmfast.dask.fit(SVC(callback=interrupt), chunked(X), y)
    assert kept.traceback
    assert held_on_cluster(client) == 0
    X[700, 2] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        svmfast.dask.fit(SVC(), chunked(X), y)
    assert held_on_cluster(client) == 0


@pytest.mark.parametrize(("limit", "status"), [({"max_time": 1e-3}, 2), ({"max_iter": 50}, 1)])
def test_a_limit_gives_a_model_that_warm_start_finishes(client, limit, status):
    X, y = data()
    with pytest.warns(ConvergenceWarning):
        model = svmfast.dask.fit(SVC(warm_start=True, **limit), chunked(X), y)
    assert model.fit_status_ == status
    if "max_iter" in limit or np.isfinite(model.kkt_gap_[0]):  # or an update was cut short
        assert model.kkt_gap_[0] == pytest.approx(kkt_gap(model, X, y), abs=1e-4)
    svmfast.dask.fit(model.set_params(max_time=None, max_iter=-1), chunked(X), y)
    assert kkt_gap(model, X, y) <= model.tol


@pytest.mark.parametrize("n_classes", [2, 3])
def test_predictions_are_lazy_and_equal_the_local_ones(client, n_classes):
    X, y = data(n_classes=n_classes)
    model = SVC().fit(X, y.astype(str))
    for name in ("predict", "decision_function"):
        lazy, expected = (
            getattr(svmfast.dask, name)(model, da.from_array(X, (500, 3))),
            getattr(model, name)(X),
        )
        assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
        assert_array_equal(lazy.compute(), expected)


def test_a_search_on_joblibs_dask_backend_gives_the_local_scores(client):
    X, y = data(400)
    search = SVCCV(Cs=[1, 10], gammas=[0.01, 0.1], cv=3)
    local = search.fit(X, y).cv_results_["mean_test_score"]
    with distributed.get_task_stream() as stream, parallel_config("dask"):
        assert_array_equal(search.fit(X, y).cv_results_["mean_test_score"], local)
    assert stream.data


def test_what_cannot_be_distributed_is_refused(client):
    X, y = data(100)
    with pytest.raises(TypeError, match="Dask array"):
        svmfast.dask.fit(SVC(), X, y)
    with pytest.raises(TypeError, match="takes SVC"):
        svmfast.dask.fit(LinearSVC(), chunked(X), y)
    with pytest.raises(ValueError, match="built-in kernel"):
        svmfast.dask.fit(SVC(kernel="precomputed"), chunked(X @ X.T), y)
    with pytest.raises(ValueError, match="inconsistent"):
        svmfast.dask.fit(SVC(), chunked(X), y[:50])


def test_empty_and_unknown_chunks_with_lazy_labels_and_weights(client):
    X, y = data(400)
    X, weights, kept = X.astype(np.float32), np.arange(400) % 3 * 1.0, X[:, 0] > 0
    rows = ((0, 10, 0, 390),)
    lazy_X, lazy_y, lazy_weights = (
        da.from_array(values, rows + values.shape[1:])[da.from_array(kept, rows)]
        for values in (X, y, weights)
    )
    model = svmfast.dask.fit(SVC(), lazy_X, lazy_y, sample_weight=lazy_weights)
    assert kkt_gap(model, X[kept], y[kept], weights[kept]) <= model.tol
    assert_array_equal(svmfast.dask.predict(model, lazy_X).compute(), model.predict(X[kept]))


@pytest.mark.parametrize("dense_as", [np.asarray, sp.csr_matrix])
def test_one_part_may_be_sparse_and_another_dense(client, dense_as):
    X, y = data(400, 200)
    X[:200] *= abs(X[:200]) > 2
    mixed = da.from_array(X, (200, 200)).map_blocks(
        lambda rows, block_id=None: (dense_as if block_id[0] else sp.csr_matrix)(rows), meta=X[:0]
    )
    model = svmfast.dask.fit(SVC(), mixed, y)
    assert kkt_gap(model, X, y) <= model.tol
    assert_allclose(model.dual_objective_, SVC().fit(X, y).dual_objective_, rtol=1e-5)


def test_a_linear_kernel_bears_an_offset_in_sparse_chunks(client):
    X, y = data(300)
    far = svmfast.dask.fit(SVC(kernel="linear"), chunked(sp.csr_matrix(X + 1e6)), y)
    assert_allclose(far.dual_objective_, SVC(kernel="linear").fit(X, y).dual_objective_, rtol=1e-5)


def test_a_hard_margin_is_found_or_refused(client):
    X, y = data(300)
    assert_same_optimum(SVC(C=np.inf), X, y)
    with pytest.raises(ValueError, match="not separable"):
        svmfast.dask.fit(SVC(C=np.inf, kernel="linear"), chunked(X), y)


@pytest.mark.parametrize("cache_size", ["auto", 10**6])
def test_a_cache_takes_at_most_a_quarter_of_its_workers_memory(client, cache_size):
    def resolve_cache_bytes():
        made = partition.WorkerPartition(
            partition.PartitionSpec(Kernel(), None, cache_size, [np.arange(3)]), np.eye(3)
        )
        made.compute_error_scales(8)
        return made.matrices[8].cache_bytes

    assert 0 < client.submit(resolve_cache_bytes).result() <= 2**29


@pytest.mark.parametrize("kind", ["SVC", "SVR"])
def test_under_a_budget_only_sums_and_a_few_rows_cross_the_network(client, monkeypatch, kind):
    X, y = data(8000, n_classes=3 if kind == "SVC" else 2)
    order = np.argsort(y, kind="stable")  # so that a worker has no row of some pair
    X, y, sizes, call = X[order], y[order], [], Cluster.call

    def measured(cluster, method, arguments, **options):
        found = call(cluster, method, arguments, **options)
        sizes.extend(len(pickle.dumps(item)) for item in (*arguments.values(), *found))
        return found

    monkeypatch.setattr(Cluster, "call", measured)
    monkeypatch.setattr(train, "LEAST_CANDIDATES", 16)
    monkeypatch.setattr(train, "CANDIDATES", 2)
    monkeypatch.setattr(train, "ROUNDS", 1)
    model = svmfast.dask.fit(make(kind, max_support=6, tol=0.1), da.from_array(X, (2000, -1)), y)
    assert max(sizes) < len(y) * 2
    monkeypatch.undo()
    objective, support = model.dual_objective_, model.support_
    model.set_params(warm_start=True, tol=1e-5).fit(X, y)
    assert_array_equal(model.support_, support)
    assert_allclose(model.dual_objective_, objective, rtol=0.1)


def test_max_support_above_the_exact_model_returns_it(client):
    X, y = data(900)
    X[y == 1] += 20
    model = SVC(kernel="linear", max_support=40, probability=True)
    svmfast.dask.fit(model, chunked(X), y)
    assert not model.is_restricted_
    assert kkt_gap(model, X, y) <= model.tol
    assert held_on_cluster(client) == 0


def test_under_a_budget_a_problem_that_a_worker_loses_is_opened_again(client, monkeypatch):
    def spill(dask_worker):
        while len(dask_worker.data.fast):
            dask_worker.data.evict()

    X, y = data(80)
    turns = itertools.count()
    monkeypatch.setattr(train, "ROUNDS", 1)
    before_each_call(monkeypatch, lambda *_: next(turns) in (4, 30) and client.run(spill))
    model = SVC(max_support=8, probability=True, tol=0.03)
    monkeypatch.setattr(calibration, "FOLD_COUNT", 2)
    assert_near_its_optimum(svmfast.dask.fit(model, da.from_array(X, (40, -1)), y), X, y)
    assert next(turns) > 30
    before_each_call(monkeypatch, lambda *_: client.run(spill))
    with pytest.raises(RuntimeError, match="more memory"):
        svmfast.dask.fit(model, chunked(X), y)


@pytest.mark.parametrize("kind", ["SVC", "SVR"])
@pytest.mark.parametrize("shrinking", [True, False])
def test_with_many_rows_workers_shrink_and_the_fit_is_exact(client, monkeypatch, kind, shrinking):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60_000, 4))
    y = (X[:, 0] + X[:, 1] ** 2 > 4) if kind == "SVC" else np.sin(X[:, 0]) * X[:, 1]
    precisions, expand_at = [], matrix._ClusterStore.expand_at

    def noted(store, points, rows, weights, itemsize, cutoff):
        precisions.append(itemsize)
        return expand_at(store, points, rows, weights, itemsize, cutoff)

    monkeypatch.setattr(matrix._ClusterStore, "expand_at", noted)
    model = svmfast.dask.fit(make(kind, shrinking=shrinking), da.from_array(X, (20_000, -1)), y)
    assert (4 in precisions) == shrinking
    assert kkt_gap(model, X, y) <= model.tol
