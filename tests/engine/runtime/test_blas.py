import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from problems import run_python
from threadpoolctl import LibController, threadpool_info

from svmfast.engine.runtime import blas, resources
from svmfast.engine.runtime.blas import factor_with_ridge, serial_blas


class FakeController(LibController):
    """A BLAS library with a default of 8 threads, whose limit is thread-local or process-wide."""

    user_api = "blas"

    def __init__(self, internal_api, threading_layer, is_thread_local):
        self.internal_api = internal_api
        self.threading_layer = threading_layer
        self.state = threading.local() if is_thread_local else SimpleNamespace()
        self.prefix = "libfake"
        self.dynlib = None

    def get_num_threads(self):
        return getattr(self.state, "limit", 8)

    def set_num_threads(self, num_threads):
        self.state.limit = num_threads

    def get_version(self):
        return None


@pytest.fixture(
    params=[
        ("mkl", "intel", True),
        ("mkl", "gnu", True),
        ("openblas", "pthreads", False),
        ("openblas", "openmp", True),
        ("openblas", "openmp", False),  # Microsoft's OpenMP runtime
        ("blis", "openmp", False),
        ("blis", "pthreads", True),
    ],
    ids=str,
)
def fake_library(request, monkeypatch):
    library = FakeController(*request.param)
    monkeypatch.setattr(blas, "_find_blas_libraries", lambda: [library])
    return library


def get_blas_limits():
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]


def run_overlapping_contexts(get_limits):
    """Exit `serial_blas` here before a second thread does. Return the limits that it observes."""
    has_entered = threading.Event()
    may_exit = threading.Event()
    observed = {}

    def run_second_context():
        with serial_blas():
            has_entered.set()
            may_exit.wait()
            observed["inside"] = get_limits()
        observed["after"] = get_limits()

    thread = threading.Thread(target=run_second_context)
    with serial_blas():
        thread.start()
        has_entered.wait(60)
    may_exit.set()
    thread.join()
    return observed


def test_the_blas_limit_is_restored_by_a_thread_that_did_not_set_it():
    expected = get_blas_limits()
    assert set(run_overlapping_contexts(get_blas_limits)["inside"]) == {1}
    assert get_blas_limits() == expected


def test_overlapping_contexts_restore_the_limit_of_both_threads(fake_library):
    assert run_overlapping_contexts(fake_library.get_num_threads) == {"inside": 1, "after": 8}
    assert fake_library.num_threads == 8


def test_worker_threads_use_one_blas_thread(fake_library):
    barrier = threading.Barrier(2)
    limits = []

    def record_limit(_):
        barrier.wait(60)
        limits.append(fake_library.num_threads)

    with resources.create_thread_pool(2) as pool, serial_blas(2):
        pool.map(record_limit, 2, 1e12)
    assert limits == [1, 1]
    assert fake_library.num_threads == 8


@pytest.mark.parametrize("order", "CF")
def test_cholesky_takes_the_first_ridge_that_works_and_reads_one_triangle(order):
    lower = np.array([[4.0, 99], [4, 4]], order=order)
    root = np.tril(factor_with_ridge(lower, [0, 0.5, 9]))
    assert_allclose(root @ root.T, [[6, 4], [4, 6]])
    root = np.tril(factor_with_ridge(lower, [1], np.array([0.0, 3])))
    assert_allclose(root @ root.T, [[4, 4], [4, 7]])
    assert factor_with_ridge(lower, [0]) is None
    assert factor_with_ridge(lower * np.nan, [1]) is None


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_under_an_address_space_limit_a_fit_ends_or_raises_memory_error():
    code = """
        import resource, signal
        import numpy as np
        from svmfast import LinearSVC

        X, y = np.random.default_rng(0).normal(size=(3000, 60)), np.arange(3000) % 4
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        signal.alarm(120)
        for megabytes in (*range(8, 200, 8), 2000):
            resource.setrlimit(resource.RLIMIT_AS, (used + (megabytes << 20), -1))
            try:
                print(LinearSVC(n_jobs=2).fit(X, y).predict(X).size)
            except MemoryError:
                print("refused")
    """
    outcomes = run_python(code).split()
    assert set(outcomes) <= {"refused", "3000"}
    assert outcomes[-1] == "3000"
