import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from libsvm_tools import libsvm, write_problem
from numpy.testing import assert_allclose

from svmfast.io import read_model, write_data


def figures(text, name):
    return [float(word) for word in re.findall(rf"\b{name} ?= ?([-+.\de]+)", text)]


def assert_predicts_like_libsvm(command, model, flags=""):
    expected = libsvm("predict", *flags.split(), "test", model, "expected")
    assert command(f"predict {flags} test {model} found").out == expected
    assert_allclose(np.loadtxt("found"), np.loadtxt("expected"), atol=1e-9)


@pytest.mark.parametrize("kernel", range(5))
@pytest.mark.parametrize("kind", range(5))
def test_each_type_and_kernel_matches_libsvm(command, kind, kernel):
    write_problem(regression=kind > 2, precomputed=kernel == 4)
    # This nu leaves a free variable in each class, so that the intercept is unique.
    flags = f"-s {kind} -t {kernel} -c 2 -d 2 -r {1 if kernel == 1 else -0.1} -n 0.57 -e 1e-7"
    flags += " -g 0.02" * (kernel == 3)  # keeps the sigmoid problem convex
    expected = libsvm("train", *flags.split(), "train", "theirs")
    found = command(f"train {flags} train ours").out
    for name in ("obj", "rho", "nu", "C", "epsilon", "nSV", "nBSV"):
        assert_allclose(figures(found, name), figures(expected, name), 1e-3, 1e-4, err_msg=name)
    assert_predicts_like_libsvm(command, "ours")
    assert_predicts_like_libsvm(command, "theirs")


@pytest.mark.parametrize("labels", [(-1, 1), (2, 1), (3, -1, 1)])
def test_label_order_and_class_weights_are_libsvms(command, labels):
    write_problem(labels=labels)
    flags = "-w1 5 -w-1 0.5 -e 1e-6 -h 0 -m 1"
    expected = libsvm("train", *flags.split(), "train", "theirs")
    found = command(f"train {flags} train").out
    assert_allclose(figures(found, "obj"), figures(expected, "obj"), 1e-5)
    ours, theirs = (Path(name).read_text() for name in ("train.model", "theirs"))
    assert re.findall("(?:label|gamma).*", ours) == re.findall("(?:label|gamma).*", theirs)


@pytest.mark.parametrize(
    "flags",
    [
        "-s 0 -n 0 -p -1 -d -1",
        "-s 1 -c 0",
        "-s 3 -n 7 -t 0 -g -1",
        "-w7 0",
        "-w3 0 -w-2 0 -w7 0",
        "-c inf -g 2",
    ],
)
def test_flags_that_svm_train_takes_give_its_predictions(command, flags):
    write_problem()
    libsvm("train", *flags.split(), "-e", 1e-7, "train", "theirs")
    libsvm("predict", "test", "theirs", "expected")
    command(f"train {flags} -e 1e-7 train ours")
    command("predict test ours found")
    assert_allclose(np.loadtxt("found"), np.loadtxt("expected"), atol=1e-4)


def test_a_whole_number_may_be_printed_as_a_float(command):
    write_problem()
    flags = "-s 0.0 -t 1.0 -d 2.0 -h 1.0 -b 0.0 -v 4.0"
    assert command(f"train {flags} train").out == command("train -t 1 -d 2 -v 4 train").out


def test_a_one_class_models_probability_follows_the_rank_of_the_score(command):
    write_problem()
    command("train -s 2 -b 1 train model")
    header, *rows = command("predict -q -b 1 train model -").out.splitlines()
    side, normal, outlier = np.loadtxt(rows).T
    assert header == "label normal outlier"
    assert_allclose(normal + outlier, 1)
    assert normal[side < 0].max() <= 0.5 <= normal[side > 0].min()
    assert set(normal) == {0.001, 0.999, *(tenths / 10 for tenths in range(1, 10))}


@pytest.mark.parametrize("nu", [0.001, 0.02, 0.05, 0.1, 0.99])
def test_one_class_probabilities_with_few_rows_on_one_side(command, nu):
    X = np.random.default_rng(0).normal(size=(150, 6))
    write_data("train", X, np.ones(150))
    write_data("test", np.vstack([X, X * 1.5, X[:1] + 50]), np.ones(301))
    command(f"train -s 2 -n {nu} -b 1 train model")
    marks = re.search("^prob_density_marks (.*)", Path("model").read_text(), re.M)[1].split()
    assert len(marks) == 10
    lines = command("predict -q -b 1 --decision-values test model -").out.splitlines()
    side, normal, _, scores = np.loadtxt(lines[1:]).T
    assert normal[side < 0].max() <= 0.5 <= normal[side > 0].min()
    assert (np.diff(normal[scores.argsort()]) >= 0).all()
    assert normal[-1] == 0.001
    assert normal[scores[:150].argmin()] == (0.001 if scores[:150].min() < 0 else 0.5)
    assert normal[scores.argmax()] == 0.999


@pytest.mark.parametrize("line", ["scale train", "train train -", "train --help", "--version"])
@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_full_standard_output_is_a_failure(command, line, unbuffered):
    pytest.importorskip("resource")
    write_problem()
    code = "import resource as r, svmfast.cli as c; r.setrlimit(r.RLIMIT_FSIZE, (9, 9)); "
    with open("out", "wb") as out:
        done = subprocess.run(
            [sys.executable, "-B", "-c", code + "exit(c.main())", *line.split()],
            stdout=out,
            stderr=subprocess.PIPE,
            env={**os.environ, "PYTHONUNBUFFERED": unbuffered},
        )
    assert (done.returncode, done.stderr) == (1, b"svmfast: error: File too large\n")


def test_probabilities_have_libsvms_columns(command):
    write_problem()
    command("train -q -b 1 train model")
    libsvm("predict", "-b", 1, "test", "model", "expected")
    command("predict -b 1 test model found")
    assert Path("found").read_text().startswith("labels 7 -2 3 5\n")
    found, expected = (np.loadtxt(name, skiprows=1) for name in ("found", "expected"))
    assert_allclose(found, expected, atol=5e-3)


def test_decision_values_follow_the_files_labels(command):
    _, _, X, _ = write_problem(labels=(2, 7))
    command("train train model")
    header, *rows = command("predict -q --decision-values test model -").out.splitlines()
    assert header == "labels 2 7"
    assert_allclose(np.loadtxt(rows)[:, 1], -read_model("model").decision_function(X), atol=1e-9)


def test_a_regressors_laplace_scale_is_near_libsvms(command):
    write_problem(regression=True)
    expected = figures(libsvm("train", "-s", 3, "-b", 1, "train", "theirs"), "sigma")
    found = figures(command("train -s 3 -b 1 train model").out, "sigma")
    assert found == pytest.approx(expected, rel=0.2)
    assert figures(libsvm("predict", "-b", 1, "test", "model", "out"), "sigma") == found
    assert figures(command("predict -b 1 test model out").out, "sigma") == found


@pytest.mark.parametrize("flags", ["-s 0", "-s 2", "-s 3", "-t 4"])
def test_leaving_one_out_gives_libsvms_figures(command, flags):
    write_problem(regression=flags == "-s 3", precomputed=flags == "-t 4", labels=(1, -1))
    Path("few").write_text("".join(Path("train").read_text().splitlines(True)[:20]))
    expected = libsvm("train", *flags.split(), "-q", "-e", 1e-9, "-v", 20, "few")
    found = command(f"train {flags} -e 1e-9 -v 99 few").out
    assert re.sub(r"[.\d]", "", found) == re.sub(r"[.\d]", "", expected)
    assert figures(found, r"\w+") == pytest.approx(figures(expected, r"\w+"), rel=1e-4)
    assert not Path("few.model").exists()


@pytest.mark.parametrize("kernel", [1, 2])
@pytest.mark.parametrize("rows", ["1 1:1\n0\n", "1 0:1 2:1 6:0.5 2000000000:1\n0 3:1\n"])
def test_a_test_file_may_be_narrower_or_wider(command, kernel, rows):
    write_problem(regression=True)
    command(f"train -s 3 -t {kernel} train model")
    Path("test").write_text(rows)
    assert_predicts_like_libsvm(command, "model")


def test_index_zero_and_huge_indices_stay_where_they_are(command):
    Path("test").write_text("1 0:1\n-1 2000000000:1\n")
    command("train -g 1 test model")
    assert Path("model").read_text().endswith("SV\n1 0:1\n-1 2000000000:1\n")
    assert_predicts_like_libsvm(command, "model")


def test_a_model_with_no_support_vectors_predicts_its_intercept(command):
    write_problem(regression=True)
    command("train -s 3 -p 9 train model")
    assert "total_sv 0" in Path("model").read_text()
    assert np.ptp([float(word) for word in command("predict -q test model -").out.split()]) == 0


def test_precomputed_rows_may_come_in_any_order(command):
    write_problem(regression=True, precomputed=True)
    Path("back").write_text("".join(Path("train").read_text().splitlines(True)[::-1]))
    for name in ("train", "back"):
        command(f"train -s 3 -t 4 -e 1e-8 {name}")
        command(f"predict test {name}.model {name}.out")
    assert_allclose(np.loadtxt("back.out"), np.loadtxt("train.out"), atol=1e-5)


def test_options_may_be_long_and_follow_the_files(command):
    write_problem()
    command("train -q -s 1 -t 1 -r -1e-1 train short")
    assert command("train train --type nu-svc long --kernel poly --coef0 -1e-1 --quiet").out == ""
    assert Path("long").read_text() == Path("short").read_text()


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("train missing out", 1, "missing: No such file"),
        ("train empty out", 1, "empty has no rows"),
        ("train fractions out", 1, "row 2 has the label 0.5"),
        ("train alike out", 1, "only the class 1"),
        ("train -t 4 train out", 1, "must start with 0:n"),
        ("train -s 1 -n 1 uneven out", 1, "nu"),
        ("train empty nowhere/out", 1, "nowhere/out: No such file"),
        ("train empty .", 1, ".: Is a directory"),
        ("train -c 0 train out", 2, "above 0"),
        ("train -g nan train out", 2, "'nan'"),
        ("train -s 5 train out", 2, "4 nu_svr"),
        ("train -t 1 -d 2.5 train out", 2, "-d: expected an integer"),
        ("train -w3 -1 train out", 2, "0 or more"),
        ("train -z 1 train out", 2, "unrecognized"),
        ("train out ./out", 2, "is an input"),
        ("predict test cut out", 1, "cut short"),
        ("predict model test out", 1, "not part of a LIBSVM model"),
        ("predict -b 1 test model out", 1, "train it with -b 1"),
        ("predict empty model out", 1, "no rows"),
        ("fit train out", 2, "not a command"),
    ],
)
def test_a_failure_is_one_line_and_leaves_the_output_alone(command, line, status, message):
    write_problem()
    command("train train model")
    for name, labels in (("fractions", [1, 0.5, 2]), ("alike", [1, 1, 1]), ("uneven", [1, 1, 2])):
        write_data(name, np.eye(3), labels)
    Path("cut").write_bytes(b"".join(Path("model").read_bytes().splitlines(True)[:-1]))
    Path("empty").touch()
    Path("out").write_text("old")
    before = set(Path().iterdir())
    assert message in command(line, status).err
    assert Path("out").read_text() == "old"
    assert set(Path().iterdir()) == before


def test_the_commands_work_in_pipes_and_without_scikit_learn(command):
    def piped(line, text):
        program = [sys.executable, "-X", "importtime", "-m", "svmfast", *line.split()]
        done = subprocess.run(program, input=text, capture_output=True, text=True, check=True)
        assert "numpy" in done.stderr
        assert "sklearn" not in done.stderr
        return done.stdout

    write_problem()
    Path("scaled").write_text(piped("scale -", Path("train").read_text()))
    model = piped("train - -", Path("scaled").read_text())
    command("train scaled model")
    assert piped("predict scaled - -", model) == command("predict scaled model -").out


@pytest.mark.parametrize("name", ["train", "predict", "scale", "tune", "demo"])
def test_each_command_has_help_with_examples(command, capsys, name):
    assert name in command("--help").out
    with pytest.raises(SystemExit, match="0"):
        command(f"{name} -h")
    assert f"examples:\n  svmfast {name}" in capsys.readouterr().out
