"""Hard margins, stalls, limits, interrupts, and life inside a larger program."""

import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import nasty
import numpy as np
import pytest
from certify import kkt_gap
from numpy.testing import assert_allclose, assert_array_equal
from problems import KINDS, assert_identical, make, problem, run_python, scores
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel
from threadpoolctl import threadpool_info, threadpool_limits

from svmfast import SVC, SVR


@pytest.mark.parametrize("width", [1, 1e-3])
def test_a_hard_margin_is_the_widest(width):
    X = np.random.default_rng(0).normal(size=(400, 3))
    X[:, 0] += np.sign(X[:, 0]) * width / 2
    X[:6] = [
        [side * width / 2, *corner] for side in (-1, 1) for corner in [(0, 1), (1, -1), (-1, -1)]
    ]
    model = SVC(kernel="linear", C=np.inf, tol=1e-6).fit(X, X[:, 0] > 0)
    assert_allclose(model.margin_, width, rtol=1e-5)
    assert_allclose(model.coef_ * width / 2, [[1, 0, 0]], atol=1e-5)


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly", "sigmoid"])
@pytest.mark.parametrize("n", [40, 300])
def test_a_hard_margin_on_inseparable_classes_suggests_a_finite_c(n, kernel):
    X, y = problem("SVC", (n, 4, 1))
    X[1], y[1] = X[0], 1 - y[0]
    with pytest.raises(ValueError, match="not separable.*finite C"):
        SVC(kernel=kernel, C=np.inf).fit(X, y)


def test_a_stall_warns_with_the_gap_and_the_worst_column():
    X, y = problem("SVC", (80, 3, 1))
    with pytest.warns(ConvergenceWarning, match="stalled.*gap reached.*column 1"):
        model = SVC(kernel="linear", C=10).fit(X * [1, 1e6, 1], y)
    assert model.fit_status_ == 4
    assert model.kkt_gap_[0] > model.tol


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("limit", "status", "message"),
    [("max_iter", 1, "max_iter=5"), ("max_time", 2, "max_time"), ("callback", 3, "callback")],
)
def test_a_stopped_fit_is_feasible_warns_and_resumes(kind, kernel, limit, status, message):
    X, y = problem(kind, "middling", n_classes=3)
    model = make(kind, kernel=kernel, warm_start=True, **({"nu": 0.8} if kind == "NuSVC" else {}))
    model.n_jobs = 1  # another thread could finish a problem before the callback's first call
    unlimited = getattr(model, limit)
    setattr(model, limit, {"max_iter": 5, "max_time": 1e-9, "callback": lambda _: True}[limit])
    with pytest.warns(ConvergenceWarning, match=message):
        model.fit(X, y)
    assert model.fit_status_ == status
    assert np.max(model.n_iter_) <= 5
    assert np.isfinite(scores(model, X)).all()
    assert model.tol < kkt_gap(model, X, y) <= model.kkt_gap_.max() * 1.001
    model.set_params(**{limit: unlimited}).fit(X, y)
    assert model.fit_status_ == 0
    assert kkt_gap(model, X, y) <= model.tol


@pytest.mark.parametrize("kind", KINDS)
def test_a_warm_start_saves_steps_and_survives_any_change(kind):
    X, y = problem(kind, "narrow", n_classes=3)
    model = make(kind, gamma=1, warm_start=True)
    cold = np.sum(model.fit(X[:650], y[:650]).n_iter_)
    assert np.sum(model.fit(X[:650], y[:650]).n_iter_) < cold / 2
    strength = "C" if hasattr(model, "C") else "nu"
    for parameters, data, targets in [
        ({}, X, y),
        ({strength: 0.7}, X, y),
        ({"kernel": "poly"}, X[::-1], y[::-1]),
        ({"kernel": "rbf"}, X[:90, :2], y[:90]),
        ({}, X[y != 2], y[y != 2]),
    ]:
        model.set_params(**parameters).fit(data, targets)
        assert kkt_gap(model, data, targets) <= model.tol


@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize(("probability", "total"), [(False, 10), (True, 60)])
def test_a_callback_hears_progress_on_the_callers_thread(probability, total, n_jobs):
    X, y = problem("SVC", (1000, 4, 1), n_classes=5)
    heard, model = [], SVC(n_jobs=n_jobs, probability=probability, random_state=0)
    model.callback = lambda progress: heard.append((threading.get_ident(), progress))
    model.fit(X, y)
    threads, reports = zip(*heard, strict=True)
    assert set(threads) == {threading.get_ident()}
    assert (np.diff([report.elapsed for report in reports]) >= 0).all()
    assert reports[-1].problems_done == reports[-1].n_problems == total
    assert_identical(model, SVC(probability=probability, random_state=0).fit(X, y))


@pytest.mark.parametrize(
    ("kind", "first", "then"),
    [
        ("SVC", {"C": 1e-6}, {"C": 1e12}),
        ("SVC", {"C": 1e9, "kernel": "linear"}, {"C": np.inf, "kernel": "rbf"}),
        ("SVR", {}, {"epsilon": 9}),
    ],
)
def test_a_start_far_larger_than_the_solution_leaves_no_trace(kind, first, then):
    X, y = problem(kind, (400, 4, 1), n_classes=3)
    model = make(kind, gamma=30, warm_start=True, **first).fit(X, y)
    assert kkt_gap(model.set_params(**then).fit(X, y), X, y) <= model.tol


@pytest.mark.parametrize("kind", ["SVC", "SVR"])
def test_an_asymmetric_kernel_ends_and_is_named(kind):
    K, y = problem(kind, (200, 200, 1))
    with pytest.warns(ConvergenceWarning, match="not symmetric"):
        assert make(kind, kernel="precomputed", C=100).fit(K, y).fit_status_ == 4


def test_a_kernel_with_asymmetric_rounding_is_still_solved():
    X, y = problem("SVR", (400, 4, 1))
    K = rbf_kernel(X) + 1e-7 * np.random.default_rng(0).normal(size=(400, 400))
    assert SVR(kernel="precomputed", C=1e4).fit(K, y).fit_status_ == 0


def test_a_hopeless_problem_stalls_and_does_not_creep_on():
    assert nasty.judge(718) == "warned"


@pytest.mark.parametrize("has_tqdm", [True, False])
def test_only_verbose_prints(has_tqdm, capfd, monkeypatch):
    if not has_tqdm:
        monkeypatch.setitem(sys.modules, "tqdm", None)
    X, y = problem("SVC", n_classes=3)
    SVC().fit(X, y)
    assert capfd.readouterr() == ("", "")
    SVC(verbose=True).fit(X, y)
    out, err = capfd.readouterr()
    assert not out
    assert "3/3" in err
    assert "gap" in err


def interrupt(call):
    """Send Ctrl-C soon after starting a call that would run for far longer."""
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.1, signal.raise_signal, [signal.SIGINT])
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            call()
    finally:
        timer.cancel()
        timer.join()
        signal.signal(signal.SIGINT, handler)


@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize("n_classes", [2, 8])
def test_ctrl_c_ends_a_fit_and_its_threads(n_classes, n_jobs):
    X, y = problem("SVC", (60_000, 10, 1), n_classes=n_classes)
    model, threads = SVC(C=100, n_jobs=n_jobs), set(threading.enumerate())
    interrupt(lambda: model.fit(X, y))
    assert not hasattr(model, "classes_")
    assert set(threading.enumerate()) <= threads


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_ctrl_c_ends_a_prediction_and_leaves_the_model_usable(n_jobs):
    X, y = problem("SVR", (4000, 2, 1))
    model = SVR(epsilon=0, n_jobs=n_jobs).fit(X, y)
    expected, queries = model.predict(X[:99]), np.tile(X, (1000, 1))
    interrupt(lambda: model.predict(queries))
    assert_array_equal(model.predict(X[:99]), expected)


def test_concurrent_calls_match_serial_ones_and_leave_blas_and_the_fpu_alone():
    X, y = problem("SVC", "narrow", n_classes=3)
    shared = SVC().fit(X, y)

    def work(task):  # a stiff linear fit limits BLAS while it runs
        model = SVC(kernel=["linear", "rbf"][task % 2], C=1000 // (1 + 99 * (task % 2))).fit(X, y)
        return np.c_[model.decision_function(X), shared.predict(X), shared.decision_function(X)]

    with threadpool_limits(2, "blas"), ThreadPoolExecutor(4) as pool:
        limits = threadpool_info()
        for task, result in enumerate(list(pool.map(work, range(6)))):
            assert_allclose(result, work(task), rtol=0, atol=1e-9)
        assert all(library in threadpool_info() for library in limits)
    assert np.float64(5e-324) * 2 > 0


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_fits_after_its_parent_used_threads():
    code = """
        import os, signal
        from problems import assert_identical, make, problem
        X, y = problem("SVC", (1500, 130, 1))
        parent = make("SVC", n_jobs=2).fit(X, y)
        if not os.fork():
            signal.alarm(60)
            assert_identical(make("SVC", n_jobs=2).fit(X, y), parent)
            parent.predict(X)
            os._exit(0)
        print(os.wait()[1])
    """
    assert run_python(code) == "0"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.measures_memory
def test_memory_is_flat_over_a_thousand_fits_some_interrupted():
    code = """
        import ctypes, gc, resource
        from problems import KINDS, make, problem

        def press(progress):
            if progress.n_iter:
                raise KeyboardInterrupt

        data = {kind: problem(kind, (450, 110, 1)) for kind in KINDS}
        gc.disable()  # a reference cycle would hold its buffers for an unknown time
        interrupted, resident = 0, []
        trim = getattr(ctypes.CDLL(None), "malloc_trim", int)  # glibc keeps what is freed
        for fit in range(1000):
            kind = KINDS[fit % 5]
            X, y = data[kind]
            try:
                make(kind, n_jobs=1, callback=None if fit % 3 else press).fit(X, y).predict(X[:9])
            except KeyboardInterrupt:
                interrupted += 1
            if 80 <= fit < 100 or fit >= 980:
                trim(0)
                with open("/proc/self/statm") as statm:
                    resident.append(int(statm.read().split()[1]) * resource.getpagesize())
        print(min(resident[:20]), min(resident[20:]), interrupted)
    """
    early, late, interrupted = map(int, run_python(code).split())
    assert interrupted > 300
    assert late - early < 2e6
