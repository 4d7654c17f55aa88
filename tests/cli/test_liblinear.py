import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from libsvm_tools import write_problem
from numpy.testing import assert_allclose

from svmfast.io import read_model


def liblinear(tool, line):
    if not shutil.which(f"liblinear-{tool}"):
        pytest.skip("needs LIBLINEAR's programs (Debian's liblinear-tools has them)")
    words = [f"liblinear-{tool}", *line.split()]
    return subprocess.run(words, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("labels", [(1, -1), (2, 5), (7, -2, 3, 5)])
@pytest.mark.parametrize("flags", ["-s 0 -B 2", "-s 1", "-s 4 -B 1", "-s 5", "-s 6", "-s 11 -B 3"])
def test_liblinears_models_predict_as_in_liblinear(command, flags, labels):
    _, _, X, _ = write_problem(labels=labels)
    Path("test").write_text(Path("test").read_text().replace("\n", " 6:1 9:2\n"))
    liblinear("train", f"{flags} train model")
    expected = liblinear("predict", "test model expected")
    assert command("predict test model found").out.startswith(expected.splitlines()[0])
    model = read_model("model")
    for found in (np.loadtxt("found"), model.predict(X)):
        assert_allclose(found, np.loadtxt("expected"), atol=1e-9)
    if flags.startswith(("-s 0", "-s 6")):
        liblinear("predict", "-b 1 test model expected")
        command("predict -b 1 test model found")
        assert Path("found").read_text() == Path("expected").read_text()
        chances = np.loadtxt("expected", skiprows=1)[:, 1:][:, np.argsort(labels)]
        assert_allclose(model.predict_proba(X), chances, atol=1e-5)


def test_a_one_class_model_subtracts_rho(command):
    header = "solver_type ONECLASS_SVM\nnr_class 2\nnr_feature 2\nbias -1\nrho 3\n"
    Path("model").write_text(header + "w\n1 \n2 \n")
    Path("test").write_text("1 1:1 2:2\n-1 1:1\n")
    assert command("predict -q --decision-values test model -").out == "1 2\n-1 -2\n"
    assert read_model("model", 3).decision_function([[1, 2, 9], [1, 0, 9]]).tolist() == [2, -2]
    Path("model").write_text(header + "w\n1 \n")
    assert "cut short" in command("predict test model -", 1).err
