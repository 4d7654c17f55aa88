import numpy as np
import pytest
from problems import problem
from sklearn.datasets import dump_svmlight_file

import svmfast


@pytest.mark.parametrize("line", ["train", "train -s 3", "train -b 1", "tune -c 1,5 -g 1"])
def test_max_support_limits_the_model(command, line):
    X, _ = problem("SVC", (300, 3, 1))
    y = (X[:, 0] > X[:, 1] ** 2) * 1
    dump_svmlight_file(X, y, "data", zero_based=False)
    printed = command(f"{line} --max-support 12 data model").out
    assert "tune" in line or "nSV = 12, relative duality gap" in printed
    assert len(svmfast.read_model("model").support_) == 12
    command("predict data model out")
    assert (np.loadtxt("out").round() == y).mean() > 0.8


def test_max_support_is_refused_where_it_does_not_apply(command):
    assert "types 0" in command("train -s 2 --max-support 5 data", 2).err
    assert "--max-support" in command("train --max-support 0 data", 2).err
