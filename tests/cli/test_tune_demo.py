import re

import numpy as np
import pytest
from libsvm_tools import write_problem
from numpy.testing import assert_allclose


@pytest.mark.parametrize("kind", [0, 3])
def test_tune_prints_the_flags_that_train_its_best_model(command, kind):
    write_problem(regression=kind == 3, labels=(7, 2))  # two classes have no tied votes
    grid = "-c 0.5,4 -g 0.2,300" + " -p 0.1" * (kind == 3)
    *table, best = command(f"tune -s {kind} {grid} -v 4 train tuned").out.splitlines()
    assert len(table) == 4
    flags, score = best.removeprefix("Best: ").split("  ")
    assert "-g 0.2" in flags
    assert best == "Best: " + max(table, key=lambda line: float(line.split()[-1].rstrip("%")))
    command(f"train {flags} train trained")
    for name in ("tuned", "trained"):
        command(f"predict test {name} {name}.out")
    assert_allclose(np.loadtxt("tuned.out"), np.loadtxt("trained.out"), atol=1e-2)
    if kind == 0:
        assert command(f"train {flags} -v 4 train").out == f"Cross Validation {score}\n"


@pytest.mark.parametrize("flags", ["-s 1", "-t 4", "-p 1", "-c 1,x"])
def test_tune_refuses_what_it_cannot_search(command, flags):
    command(f"tune {flags} train", status=2)


def test_the_demo_shows_both_libraries_at_the_optimum(command):
    printed = command("demo --rows 400 -j 1").out
    assert all(float(time) > 0 for time in re.findall(r"([.\d]+) m?s\b", printed))
    rows = re.findall(r"(\S+) +\S+ m?s +\S+ m?s +(\S+)% *(\S*)", printed)
    assert [row[0] for row in rows] == ["svmfast", "scikit-learn"] * 2
    for ours, theirs in (rows[:2], rows[2:]):
        assert float(ours[1]) == pytest.approx(float(theirs[1]), abs=1)
        assert float(ours[2]) <= 1e-3


def test_tune_names_a_class_too_rare_to_fold_and_keeps_the_old_model(command, tmp_path):
    (tmp_path / "train").write_text("1 1:1\n1 1:2\n1 1:3\n2 1:9\n")
    (tmp_path / "model").write_text("old")
    assert "fewer than two classes" in command("tune -v 2 train model", status=1).err
    assert (tmp_path / "model").read_text() == "old"


def test_tune_searches_a_default_grid_over_several_kernels(command):
    write_problem()
    *table, best = command("tune -t 0,2 -c 1 -v 2 train").out.splitlines()
    assert [line.split()[1] for line in table] == ["linear"] + ["rbf"] * 5
    assert best.removeprefix("Best: ") in table
