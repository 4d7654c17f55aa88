"""Life beside other libraries' threads, without the GIL, and without the optional packages."""

import os
import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from problems import clusters, make, problem, run_python, scores

from svmfast.engine.control import display_progress
from svmfast.engine.runtime import resources

OPENMP_WORK = {
    "sklearn": "from sklearn.cluster import KMeans; KMeans(3).fit(np.random.rand(5000, 4))",
    "torch": "import torch; torch.ones(10**6).exp().sum()",
}


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize("library", OPENMP_WORK)
def test_a_fit_keeps_its_threads_and_its_result_beside_openmp(library, is_first, monkeypatch):
    if not find_spec(library):
        pytest.skip(f"needs {library}")
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    code = f"""
        import os, signal, threading
        import numpy as np
        {OPENMP_WORK[library] if is_first else ""}
        from problems import assert_identical, make, problem
        X, y = problem("SVC", (1500, 130, 1))

        def fit():
            names = set()  # a profile function is called on each thread that starts
            threading.setprofile(lambda *_: names.add(threading.current_thread().name))
            model = make("SVC").fit(X, y)
            print(any(name.startswith("svmfast") for name in names), flush=True)
            return model

        expected = fit()
        {OPENMP_WORK[library]}
        assert_identical(fit(), expected)
        if hasattr(os, "fork"):
            if not os.fork():
                signal.alarm(60)
                assert_identical(fit(), expected)
                os._exit(0)
            assert os.wait()[1] == 0
    """
    assert set(run_python(code).split()) == {str(resources.count_usable_cores() > 1)}


@pytest.mark.parametrize(("n_workers", "share"), [(2, 8), (5, 3), (20, 1)])
def test_joblibs_threads_share_the_cores(n_workers, share):
    code = f"""
        from joblib import Parallel, delayed
        from svmfast.engine.runtime import resources
        resources.count_usable_cores = lambda: 16
        count = delayed(resources.resolve_thread_count)
        print(*set(Parallel({n_workers}, backend="threading")(count(None) for _ in range(40))))
    """
    assert run_python(code, OMP_NUM_THREADS="16") == str(share)


@pytest.mark.parametrize("kind", ["SVC", "NuSVR", "LinearSVC"])
def test_fits_under_joblibs_threading_backend_match_serial_ones(kind):
    X, y = problem(kind, "wide", n_classes=3)

    def fit(C):
        return scores(make(kind, C=C, n_jobs=2).fit(X, y), X)

    costs = [0.5, 1, 2, 4]
    found = joblib.Parallel(4, backend="threading")(joblib.delayed(fit)(C) for C in costs)
    np.testing.assert_allclose(found, [fit(C) for C in costs], rtol=0, atol=1e-3)


@pytest.mark.parametrize("X_y", [problem("SVC", "wide", n_classes=3), clusters("SVC", 6000)])
def test_threads_may_race_to_a_models_first_prediction(X_y):
    X, y = X_y
    models = [make("SVC", gamma=2).fit(X, y) for _ in range(4)]
    expected, barrier = scores(models.pop(), X), threading.Barrier(4)

    def predict(model):
        barrier.wait(60)
        return scores(model, X)

    with ThreadPoolExecutor(4) as pool:
        for model in models:
            for found in pool.map(predict, [model] * 4):
                assert_array_equal(found, expected)


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="Python has a GIL")
def test_no_compiled_module_turns_the_gil_on():
    code = """
        import pathlib, sys, svmfast._core as core
        for folder in map(pathlib.Path, core.__path__):
            for path in folder.rglob("*" + __import__("sysconfig").get_config_var("EXT_SUFFIX")):
                if "avx" not in path.name:
                    name = ".".join(path.relative_to(folder).parts).rsplit(".", 2)[0]
                    __import__(f"svmfast._core.{name}")
        print("svmfast._core.smo.solver" in sys.modules, sys._is_gil_enabled())
    """
    assert run_python(code) == "True False"


def show_progress():
    with display_progress(1, True):
        pass


@pytest.mark.parametrize(
    ("package", "use"),
    [("matplotlib", lambda: __import__("svmfast.plot")), ("tqdm", show_progress)],
)
def test_a_broken_package_is_not_taken_for_a_missing_one(package, use, tmp_path, monkeypatch):
    (tmp_path / f"{package}.py").write_text("import a_module_that_it_needs")
    monkeypatch.syspath_prepend(tmp_path)
    for name in [name for name in sys.modules if name.startswith((package, "svmfast.plot"))]:
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(ImportError, match="a_module_that_it_needs"):
        use()


def test_the_memory_limit_is_read_from_the_machine():
    psutil = pytest.importorskip("psutil")
    assert 0 < resources.get_memory_limit() <= psutil.virtual_memory().total
    assert os.name != "nt" or resources.get_memory_limit() == psutil.virtual_memory().total
