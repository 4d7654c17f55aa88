"""The threads of one call."""

import threading

import numpy as np
import pytest

from svmfast._core.runtime.thread_pool import ThreadPool

COSTLY = 1e12  # operations that pay for every thread


@pytest.mark.parametrize("n_threads", [1, 2, 5])
@pytest.mark.parametrize("size", [0, 1, 300])
def test_every_index_is_done_once_and_no_thread_outlives_the_pool(n_threads, size):
    done, before = [], set(threading.enumerate())
    with ThreadPool(n_threads) as pool:
        pool.map(done.append, size, COSTLY)
        assert sorted(done) == list(range(size))
    assert set(threading.enumerate()) <= before


def test_costly_work_is_shared_by_initialised_threads_and_cheap_work_is_not():
    seen, initialised, barrier = set(), set(), threading.Barrier(3)

    def meet(_):
        seen.add(threading.get_ident())
        barrier.wait(60)

    with ThreadPool(3, initializer=lambda: initialised.add(threading.get_ident())) as pool:
        pool.map(lambda _: seen.add(threading.get_ident()), 100, 1)
        assert (seen, initialised) == ({threading.get_ident()}, set())
        pool.map(meet, 3, COSTLY)
    assert len(initialised) == 2
    assert seen == initialised | {threading.get_ident()}


@pytest.mark.parametrize("n_threads", [1, 4])
def test_a_nested_loop_is_complete_when_it_returns(n_threads):
    counts, sums = np.zeros((6, 50), int), np.zeros(6, int)

    def outer(i):
        pool.map(lambda j: np.add.at(counts, (i, j), 1), 50, COSTLY)
        sums[i] = counts[i].sum()

    with ThreadPool(n_threads) as pool:
        pool.map(outer, 6, COSTLY)
    assert (counts == 1).all()
    assert (sums == 50).all()


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("on_caller", [False, True])
def test_an_error_on_any_thread_reaches_the_caller(on_caller, is_nested):
    caller, barrier = threading.get_ident(), threading.Barrier(2)

    def fail(_):
        raise KeyError("the cause")

    def work(index):
        barrier.wait(60)
        if (threading.get_ident() == caller) == on_caller:
            pool.map(fail, 3, COSTLY) if is_nested else fail(index)

    with pytest.raises(KeyError, match="the cause"), ThreadPool(2) as pool:
        pool.map(work, 2, COSTLY)


def test_an_error_ends_the_loop():
    done = []
    with pytest.raises(ZeroDivisionError), ThreadPool() as pool:
        pool.map(lambda index: done.append(1 / (3 - index)), 100, COSTLY)
    assert len(done) == 3


@pytest.mark.parametrize("inner_thread_count", [1, 3])
def test_a_task_can_run_its_own_pool_with_the_same_monitor(inner_thread_count):
    counts, initial_threads = np.zeros((2, 50), int), set(threading.enumerate())
    outer_barrier = threading.Barrier(2)

    def run_inner_pool(i):
        outer_barrier.wait(60)  # one task runs on a worker, and one on the caller
        inner_barrier = threading.Barrier(inner_thread_count)
        with ThreadPool(inner_thread_count, outer_pool.monitor) as inner_pool:
            inner_pool.map(lambda _: inner_barrier.wait(60), inner_thread_count, COSTLY)
            inner_pool.map(lambda j: np.add.at(counts, (i, j), 1), 50, COSTLY)

    with ThreadPool(2) as outer_pool:
        outer_pool.map(run_inner_pool, 2, COSTLY)
    assert (counts == 1).all()
    assert set(threading.enumerate()) <= initial_threads


@pytest.mark.parametrize("on_caller", [False, True])
def test_an_error_in_a_tasks_own_pool_reaches_the_outer_caller(on_caller):
    caller, barrier = threading.get_ident(), threading.Barrier(2)

    def run_inner_pool(_):
        barrier.wait(60)
        if (threading.get_ident() == caller) == on_caller:
            with ThreadPool(2, outer_pool.monitor) as inner_pool:
                inner_pool.map(lambda index: {}[index], 4, COSTLY)

    with pytest.raises(KeyError), ThreadPool(2) as outer_pool:
        outer_pool.map(run_inner_pool, 2, COSTLY)
