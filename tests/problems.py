"""Seeded problems for the five kernel estimators, and a way to run code in a new process."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
from certify import as_array

import svmfast

KINDS = ("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM")
# Each takes its own path through the core: rows, features, and the share of values that is not 0.
SHAPES = {
    "tiny": (40, 3, 1),
    "narrow": (700, 4, 1),  # float32 tiles from differences, and shrinking
    "middling": (400, 30, 1),  # tiles from products
    "wide": (400, 130, 1),  # cached rows
    "sparse": (400, 200, 0.06),
    "long sparse": (300, 700, 0.08),  # sparse and cached
}


def problem(kind, shape="tiny", seed=0, n_classes=2):
    """Return a dense X whose rows are about 1 long, and a y that suits this kind."""
    n, d, density = SHAPES.get(shape, shape)
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d)) * (rng.random((n, d)) < density) / np.sqrt(d * density)
    y = np.sin(2 * X @ rng.normal(size=d)) + 0.2 * rng.normal(size=n)
    return X, y.argsort().argsort() * n_classes // n if kind.endswith("SVC") else y


def clusters(kind, n, seed=0, n_classes=2, d=3):
    """Rows in 40 clusters about 1 wide, most of them far apart, and a y that varies within each."""
    rng = np.random.default_rng(seed)
    offsets = 0.25 * rng.normal(size=(n, d))
    X = rng.uniform(0, 8, (40, d))[rng.integers(40, size=n)] + offsets
    y = offsets[:, 0] + offsets[:, -1] ** 2 + 0.04 * rng.normal(size=n)
    return X, y.argsort().argsort() * n_classes // n if kind.endswith("SVC") else y


def make(kind, library=svmfast, **parameters):
    """An estimator from this library; a classifier of ours or scikit-learn's scores each pair."""
    model = getattr(library, kind)(**parameters)
    if hasattr(model, "decision_function_shape"):
        model.decision_function_shape = "ovo"
    return model


def scores(model, X):
    return getattr(model, "decision_function", model.predict)(X)


def advised_nu(refusal):
    """The nu that NuSVC names when it refuses one that leaves no margin."""
    return float(re.search(r"no margin.*Use nu=([\d.]+)", str(refusal))[1])


def assert_identical(model, other):
    for name in ("support_", "dual_coef_", "intercept_", "n_iter_", "probA_"):
        np.testing.assert_array_equal(
            as_array(getattr(model, name)), as_array(getattr(other, name)), name
        )


def run_python(code, **environment):
    """Run code in a new interpreter that sees the same svmfast, and return what it printed."""
    homes = [Path(svmfast.__file__).parents[1], Path(__file__).parent]
    result = subprocess.run(
        [sys.executable, "-P", "-c", textwrap.dedent(code)],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, homes)), **environment},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()
