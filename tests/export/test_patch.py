"""Patching runs in new interpreters, since whatever is imported under a patch stays patched."""

import pytest
from problems import run_python

from svmfast.cli import main


def test_a_patch_reaches_workers_breaks_no_conversion_and_is_undone():
    pytest.importorskip("skl2onnx")
    pytest.importorskip("onnxruntime")
    pytest.importorskip("skops")
    run_python("""
        import io, pickle, joblib, numpy as np, onnxruntime, sklearn.svm, svmfast
        from sklearn.model_selection import GridSearchCV
        from sklearn.pipeline import make_pipeline

        def home_in_a_worker():
            code = "__import__('sklearn.svm').svm.LinearSVC.__module__"
            return joblib.Parallel(2)([joblib.delayed(eval)(code)])[0].split(".")[0]

        X, y = np.random.default_rng(0).normal(size=(40, 2)).astype("f"), np.arange(40) % 2
        names = [name for name in sklearn.svm.__all__ if name != "l1_min_c"]
        before = {name: getattr(sklearn.svm, name) for name in names}
        assert svmfast.patch_sklearn and sklearn.svm.SVC is not svmfast.SVC
        stored = pickle.dumps(sklearn.svm.SVC().fit(X, y))

        svmfast.patch_sklearn()
        svmfast.patch_sklearn()
        assert all(getattr(sklearn.svm, name) is getattr(svmfast, name) for name in names)
        assert home_in_a_worker() == "svmfast"
        search = GridSearchCV(sklearn.svm.SVC(), {"C": [1, 2]}, cv=2, n_jobs=2).fit(X, y)
        assert type(svmfast.to_sklearn(search)) is before["SVC"]
        theirs = pickle.loads(pickle.dumps(pickle.loads(stored)))
        assert type(theirs) is before["SVC"] and type(svmfast.from_sklearn(theirs)) is svmfast.SVC
        svmfast.save(make_pipeline(theirs), io.BytesIO())

        import skl2onnx  # which now knows our classes, and not scikit-learn's
        models = [getattr(svmfast, name)().fit(X, y) for name in names]
        models += [theirs, svmfast.SVR(epsilon=9).fit(X, y)]
        for step in (svmfast.patch_sklearn, svmfast.unpatch_sklearn):
            step()
            for model in models:
                session = onnxruntime.InferenceSession(svmfast.to_onnx(model).SerializeToString())
                found = session.run(None, {"X": X + 0.1})
                assert np.allclose(found[0].ravel(), model.predict(X + 0.1), atol=1e-4), model
        assert {name: getattr(sklearn.svm, name) for name in names} == before
        assert home_in_a_worker() == "sklearn"
    """)


@pytest.mark.parametrize("words", [["folder/job.py"], ["-m", "folder.job"]])
def test_a_program_runs_as_under_python_and_keeps_its_own_errors(words, tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder" / "job.py").write_text(
        "import os, sys\n"
        "from sklearn.svm import SVC\n"
        "print(__name__, SVC.__module__[:7], os.path.basename(sys.argv[0]), *sys.argv[1:])\n"
        "print(os.path.relpath(sys.path[0]))\n"
        "raise ValueError('its own')\n"
    )
    printed = run_python(f"""
        import subprocess, sys
        command = [sys.executable, "-m", "svmfast", "run", *{words}, "-m", "--help"]
        done = subprocess.run(command, cwd={str(tmp_path)!r}, capture_output=True, text=True)
        print(done.stdout, done.returncode, done.stderr.splitlines()[-1])
    """)
    first_path = "." if "-m" in words else "folder"
    assert printed == f"__main__ svmfast job.py -m --help\n{first_path}\n 1 ValueError: its own"


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ([], 2, "give a script"),
        (["-m"], 2, "give a script"),
        (["absent.py"], 1, "absent.py: No"),
        (["-m", "absent.job"], 1, "no module named 'absent'"),
    ],
)
def test_a_wrong_command_line_is_one_line(words, status, message, capsys):
    assert main(["run", *words]) == status
    assert message in capsys.readouterr().err


def test_imbalanced_learns_oversampler_fits_ours():
    pytest.importorskip("imblearn")
    run_python("""
        import numpy as np, svmfast
        svmfast.patch_sklearn()
        from imblearn.over_sampling import SVMSMOTE
        X = np.random.default_rng(0).normal(size=(300, 3))
        sampler = SVMSMOTE(random_state=0)
        y = sampler.fit_resample(X, X[:, 0] > 1)[1]
        assert type(sampler.svm_estimator_) is svmfast.SVC and y.mean() > 0.45
    """)


def test_nilearns_decoder_searches_its_grid_in_workers():
    pytest.importorskip("nilearn")
    run_python("""
        import numpy as np, svmfast
        svmfast.patch_sklearn()
        from nibabel import Nifti1Image
        from nilearn.decoding import Decoder
        y = np.arange(40) % 2
        scans = Nifti1Image(np.random.default_rng(0).normal(size=(4, 4, 4, 40)) + y, np.eye(4))
        mask = Nifti1Image(np.ones((4, 4, 4), np.int8), np.eye(4))
        for kind in ("svc", "svc_l1"):
            decoder = Decoder(kind, mask=mask, cv=2, screening_percentile=100, n_jobs=2)
            assert (decoder.fit(scans, y).predict(scans) == y).mean() > 0.9
            assert type(decoder.estimator_) is svmfast.LinearSVC
            assert all(len(chosen["C"]) == 2 for chosen in decoder.cv_params_.values())
    """)
