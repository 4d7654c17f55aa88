"""Runs LIBSVM's own programs, and makes small files for them."""

import shutil
import subprocess

import numpy as np
import pytest

from svmfast.io import write_data


def libsvm(tool, *arguments):
    """What svm-<tool> prints. Skips the test where it is not installed."""
    if not shutil.which(f"svm-{tool}"):
        pytest.skip(f"svm-{tool} is not installed (Debian's libsvm-tools has it)")
    command = [f"svm-{tool}", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def write_problem(regression=False, precomputed=False, labels=(7, -2, 3, 5)):
    """Write the files 'train' and 'test', and return their X and y. The labels are not in order."""
    rng = np.random.default_rng(0)
    classes = np.arange(140) % len(labels)
    X = (rng.normal(size=(len(labels), 5))[classes] + rng.normal(size=(140, 5))).round(3) / 2
    X[:, 0] += 2  # with the origin among the rows, a linear one-class model has no unique solution
    X[rng.random(X.shape) < 0.2] = 0
    y = np.sin(X.sum(axis=1)) if regression else np.array(labels)[classes]
    if precomputed:
        X = (1 + X @ X[:80].T / 5) ** 2
    columns = np.column_stack([np.arange(1, 141), X]) if precomputed else X
    write_data("train", columns[:80], y[:80], zero_based=precomputed)
    write_data("test", columns[80:], y[80:], zero_based=precomputed)
    return X[:80], y[:80], X[80:], y[80:]
