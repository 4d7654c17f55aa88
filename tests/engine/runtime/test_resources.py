"""Threads, memory and time, under the limits and the settings of a larger program."""

import sys
import time
import tracemalloc

import numpy as np
import pytest
import sklearn
from certify import kkt_gap
from problems import KINDS, assert_identical, make, problem, run_python, scores
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from svmfast import SVC
from svmfast.engine.formulations import CSvcFormulation
from svmfast.engine.runtime import resources

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs fork, affinity and /proc")


@on_linux
def test_a_child_fits_after_its_parent_used_openmp_before_loading_the_core():
    code = """
        import os, signal, sys
        import numpy as np
        from sklearn.cluster import KMeans
        KMeans(3, n_init=1).fit(np.random.default_rng(0).normal(size=(5000, 4)))
        assert "svmfast" not in sys.modules
        if not os.fork():
            signal.alarm(60)
            from problems import make, problem
            X, y = problem("SVC", (1500, 130, 1))
            os._exit(make("SVC", n_jobs=2).fit(X, y).score(X, y) < 0.6)
        print(os.wait()[1])
    """
    assert run_python(code, OMP_NUM_THREADS="2") == "0"


@on_linux
@pytest.mark.parametrize("setting", [{"OMP_PROC_BIND": "true"}, {"OMP_PLACES": "threads"}], ids=str)
def test_openmps_pinning_leaves_the_threads_every_core(setting, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    code = """
        import os, threading
        cores = os.sched_getaffinity(0)
        from svmfast import SVC
        from svmfast.engine.runtime import resources
        barrier, seen = threading.Barrier(2), []
        with resources.create_thread_pool(2) as pool:
            pool.map(lambda _: (barrier.wait(60), seen.append(os.sched_getaffinity(0))), 2, 1e12)
        print(*map(resources.resolve_thread_count, (None, -1)), cores in seen)
    """
    cores = resources.count_usable_cores()
    assert run_python(code, **setting) == f"{cores} {cores} True"


@on_linux
@pytest.mark.measures_memory
def test_the_automatic_cache_keeps_within_an_address_space_limit():
    code = """
        import resource
        from problems import make, problem
        X, y = problem("SVC", (9000, 100, 1))  # whose kernel rows would take 300 MB
        model = make("SVC", n_jobs=1).fit(X[:500], y[:500])
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (100 << 20), -1))
        print(model.fit(X, y).fit_status_)
    """
    assert run_python(code) == "0"


@on_linux
@pytest.mark.measures_memory
@pytest.mark.parametrize(
    ("setup", "call", "megabytes"),
    [
        ("X = rng.normal(size=(1200, 4)); m = SVC().fit(X, np.arange(1200) % 600)",
         "m.predict(X[:400])", 100),
        ("X = rng.integers(9, size=(100_000, 200), dtype=np.int8); y = X[:, 0] > 4; X[y] += 9",
         "SVC(cache_size=1).fit(X, y).predict(X)", 140),  # the float32 panels take 80
        ("X = rng.normal(size=(200_000, 2)); y = X[:, 0] > 0; X[y] += 2",
         "SVC(probability=True).fit(X, y)", 130),
    ],
    ids=["600 classes", "int8", "probabilities"],
)  # fmt: skip
def test_peak_memory(setup, call, megabytes):
    code = f"""
        import re
        import numpy as np
        from svmfast import SVC
        def read(name):
            return int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10
        rng = np.random.default_rng(0)
        SVC(probability=True).fit(rng.normal(size=(50, 2)), np.arange(50) % 2)
        {setup}
        with open("/proc/self/clear_refs", "w") as file:
            file.write("5")  # resets VmHWM, so that the setup's peak does not count
        before = read("VmRSS")
        {call}
        print(read("VmHWM") - before)
    """
    assert int(run_python(code, OMP_NUM_THREADS="2")) < megabytes


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, bool])
def test_small_integers_are_not_copied_to_float64_and_give_the_same_model(dtype):
    rng = np.random.default_rng(0)
    y = np.arange(20_000) % 2
    X = (rng.random((20_000, 100)) < 0.4 + 0.55 * y[:, None]).astype(dtype)
    expected = SVC(gamma=0.01).fit(X.astype(float), y)
    tracemalloc.start()
    model = SVC(gamma=0.01).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * X.size * 0.75
    assert_identical(model, expected)


@pytest.mark.parametrize("kind", KINDS)
def test_little_work_follows_max_time_even_in_the_first_gradient(kind):
    X, y = problem(kind, (20_000, 2, 1))
    entries = []

    def kernel(A, B):
        time.sleep(0 if entries else 0.2)  # the first call outlasts the limit and its grace
        entries.append(len(A) * len(B))
        return A @ B.T

    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = make(kind, kernel=kernel, max_time=0.01).fit(X, y)
    assert sum(entries) < 0.02 * len(X) ** 2
    assert model.fit_status_ == 2
    assert np.isfinite(scores(model, X[:9])).all()
    assert model.tol < kkt_gap(model.set_params(kernel="linear"), X, y) < np.inf


def test_pairs_of_classes_are_not_even_set_up_after_max_time(monkeypatch):
    X, y = problem("SVC", (4000, 2, 1), n_classes=1000)
    n_pairs = []
    build_problems = CSvcFormulation.build_problems

    def build_slowly(formulation, inputs):
        time.sleep(0 if n_pairs else 0.2)
        n_pairs.append(len(inputs.tasks))
        return build_problems(formulation, inputs)

    monkeypatch.setattr(CSvcFormulation, "build_problems", build_slowly)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = SVC(max_time=0.01).fit(X, y)
    assert 0 < sum(n_pairs) < len(model.intercept_) / 5
    assert not model.n_iter_.any()
    assert model.predict(X[:3]).shape == (3,)


@pytest.mark.parametrize("layout", [sparse.csr_matrix, sparse.csr_array])
@pytest.mark.parametrize(
    ("name", "kind"), [("spmatrix", sparse.spmatrix), ("sparray", sparse.sparray)]
)
def test_sparse_attributes_follow_scikit_learns_setting(name, kind, layout):
    X, y = problem("SVC", "sparse")
    with sklearn.config_context(sparse_interface=name):
        model = SVC(kernel="linear").fit(layout(X), y)
        for values in (model.support_vectors_, model.dual_coef_, model.coef_):
            assert isinstance(values, sparse.sparray if layout is sparse.csr_array else kind)
