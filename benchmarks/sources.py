"""Bundled, generated and local data for the benchmarks. Nothing is downloaded."""

import gzip
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import datasets
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler, normalize

N_TEST = 2000  # held-out rows, beyond the n training rows that a generator is asked for
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist


@dataclass
class Data:
    X: Any
    y: np.ndarray
    X_test: Any
    y_test: np.ndarray
    sample_weight: np.ndarray | None = None

    @property
    def megabytes(self):
        X = self.X
        parts = [X.data, X.indices, X.indptr] if sparse.issparse(X) else [np.asarray(X)]
        return sum(part.nbytes for part in parts) / 1e6

    def converted(self, convert):
        return replace(self, X=convert(self.X), X_test=convert(self.X_test))

    def weighted(self):
        weights = np.random.default_rng(0).uniform(0.1, 3, len(self.y))
        return replace(self, sample_weight=weights)

    def precomputed(self):
        return self.converted(lambda X: rbf_kernel(X, self.X, gamma=1 / self.X.shape[1]))

    def standardised(self):
        return self.converted(StandardScaler().fit(self.X).transform)


def first_rows(X, y, n):
    return Data(X[:n], y[:n], X[n:], y[n:])


def held_out(X, y):
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.2, random_state=0)
    return Data(X, y, X_test, y_test)


def bundled(name):
    return held_out(*getattr(datasets, f"load_{name}")(return_X_y=True))


def moons(n, noise=0.25):
    return first_rows(*datasets.make_moons(n + N_TEST, noise=noise, random_state=0), n)


def clusters(n, d=20, classes=2, separation=1.0, flipped=0.02, shares=None):
    """Two Gaussian clusters a class in up to 20 features; any other features are noise."""
    X, y = datasets.make_classification(
        n + N_TEST,
        d,
        n_informative=min(d, 20),
        n_redundant=0,
        n_classes=classes,
        weights=shares,
        flip_y=flipped,
        class_sep=separation,
        random_state=0,
    )
    return first_rows(X, y, n).standardised()


def chessboard(n, side=5, d=4):
    """Uniform rows, labelled without noise by the colour of their cell."""
    X = np.random.default_rng(0).uniform(0, side, (n + N_TEST, d))
    return first_rows(X, X.astype(int).sum(axis=1) % 2, n)


def images(n, d, classes=2):
    """Pixels from 0 to 255: noisy mixtures of a few patterns, so that they are correlated."""
    rng = np.random.default_rng(0)
    mixtures = clusters(n, 20, classes)
    patterns = rng.normal(0, 12, (20, d))
    return mixtures.converted(
        lambda X: (X @ patterns + rng.uniform(64, 192, (len(X), d))).clip(0, 255).round()
    )


def hyperplane(n, d):
    """float32 rows labelled by a noisy plane; cheap enough to make by the million."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n + N_TEST, d), dtype=np.float32)
    return first_rows(X, noisy_labels(X, rng, 2), n)


def documents(n, d=50_000, words=50, classes=2):
    """Sparse rows of unit length, each of about `words` words; a few words are common."""
    rng = np.random.default_rng(0)
    size = (n + N_TEST) * words
    columns = (d * rng.random(size) ** 4).astype(np.int32)
    starts = np.arange(0, size + 1, words, dtype=np.int32)
    X = sparse.csr_matrix((np.ones(size), columns, starts), shape=(n + N_TEST, d))
    X.sum_duplicates()
    X = normalize(X, copy=False)
    return first_rows(X, noisy_labels(X, rng, classes), n)


def noisy_labels(X, rng, classes):
    scores = X @ rng.standard_normal((X.shape[1], classes), dtype=np.float32)
    scores -= scores.mean(axis=0)
    return (scores + rng.normal(0, 0.3 * scores.std(), scores.shape)).argmax(axis=1)


def friedman(n, d=10):
    X, y = datasets.make_friedman1(n + N_TEST, d, noise=1, random_state=0)
    return first_rows(X, (y - y.mean()) / y.std(), n).standardised()


def fashion_mnist(n, classes=range(10)):
    def read(name, header):
        packed = (FASHION_MNIST / f"train-{name}-ubyte.gz").read_bytes()
        return np.frombuffer(gzip.decompress(packed), np.uint8, offset=header)

    X, y = read("images-idx3", 16).reshape(-1, 28 * 28), read("labels-idx1", 8)
    rows = np.flatnonzero(np.isin(y, classes))[: n + N_TEST]
    return first_rows(X[rows] / 255, y[rows], n)


def from_file(path):
    """Read a LIBSVM text file, or an .npz with X and y and perhaps X_test and y_test."""
    if Path(path).suffix != ".npz":
        X, y = datasets.load_svmlight_file(path)
        # scikit-learn's SVMs refuse the 64-bit indices that its reader returns.
        return held_out(sparse.csr_matrix((X.data, X.indices, X.indptr), shape=X.shape), y)
    with np.load(path) as arrays:
        if not {"X", "y"} <= set(arrays):
            raise ValueError(f"{path} must hold arrays named X and y, but holds {list(arrays)}")
        if "X_test" in arrays:
            return Data(arrays["X"], arrays["y"], arrays["X_test"], arrays["y_test"])
        return held_out(arrays["X"], arrays["y"])
