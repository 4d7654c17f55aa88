"""Seeded classification problems, real and generated, for the model quality benchmarks."""

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn import datasets
from sklearn.preprocessing import normalize, scale

type Floats = NDArray[np.float64]
type Integers = NDArray[np.intp]

MIN_ROW_COUNT = 30
MAX_ROW_COUNT = 1500
MIN_CLASS_SIZE = 3
TEST_ROW_COUNT = 3000
REAL_FRACTION = 0.35
FEW_SHOT_FRACTION = 0.1
IMBALANCE_RATIOS = (1, 1, 2, 5, 10, 20, 50)
FEATURE_UNITS = (1.0, 1.0, 1.0, 1e-3, 0.1, 30.0, 1e3)
REAL_DATASETS = ("iris", "wine", "breast_cancer", "digits", "digits")


@dataclass(frozen=True)
class QualityProblem:
    """A training set, a test set, and the `SVC` parameters for one fit.

    Labels are 0 to class_count - 1, and every class occurs in both sets in about the same
    proportion. `sample_weight` is independent of X and y, so test metrics are unweighted.
    """

    description: str
    X: Floats
    y: Integers
    sample_weight: Floats | None
    test_X: Floats
    test_y: Integers
    parameters: dict[str, Any]


class Split(NamedTuple):
    """The rows of a problem, before units and weights are applied."""

    name: str
    X: Floats
    y: Integers
    test_X: Floats
    test_y: Integers


def generate_problem(seed: int) -> QualityProblem:
    """Return the problem for `seed`; equal seeds give equal problems."""
    rng = np.random.default_rng(seed)
    source = rng.random()
    if source < FEW_SHOT_FRACTION:
        split = generate_few_shot_split(rng)
    elif source < FEW_SHOT_FRACTION + REAL_FRACTION:
        split = sample_real_split(rng)
    else:
        split = generate_mixture_split(rng)
    unit = float(rng.choice(FEATURE_UNITS))
    X = unit * split.X
    weighting, sample_weight = draw_sample_weight(rng, len(X))
    kernel = str(rng.choice(["rbf", "rbf", "linear", "poly"]))
    relative_C = draw_log_uniform(rng, 1e-3, 1e3)
    relative_gamma = draw_log_uniform(rng, 0.01, 10)
    parameters = {
        # A linear kernel scales with unit**2. Uncompensated, C would span 18 orders of magnitude.
        "C": relative_C / unit**2 if kernel == "linear" else relative_C,
        "gamma": relative_gamma / float(X.shape[1] * X.var()),
        "kernel": kernel,
    }
    class_sizes = np.bincount(split.y)
    description = (
        f"seed {seed}: {split.name}, {X.shape[0]}x{X.shape[1]}, {len(class_sizes)} classes of "
        f"{class_sizes.min()} to {class_sizes.max()} rows, {kernel}, C={relative_C:.2g}, "
        f"gamma={relative_gamma:.2g}*scale, {weighting} weights, unit={unit:g}"
    )
    return QualityProblem(
        description, X, split.y, sample_weight, unit * split.test_X, split.test_y, parameters
    )


def draw_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def draw_class_sizes(rng: np.random.Generator, class_count: int, row_count: float) -> Integers:
    """Return sizes in geometric progression and random order, which sum to about `row_count`."""
    proportions = np.geomspace(1, rng.choice(IMBALANCE_RATIOS), class_count)
    sizes = np.rint(row_count * proportions / proportions.sum()).astype(np.intp)
    return rng.permutation(np.maximum(sizes, MIN_CLASS_SIZE))


def draw_sample_weight(rng: np.random.Generator, row_count: int) -> tuple[str, Floats | None]:
    """Return the name of a weighting and its weights, whose median is about 1."""
    weighting = str(
        rng.choice(["no", "mild", "heavy-tailed", "outlying"], p=[0.5, 0.2, 0.15, 0.15])
    )
    if weighting == "no":
        return weighting, None
    if weighting == "mild":
        return weighting, rng.uniform(0.5, 2, row_count)
    if weighting == "heavy-tailed":
        return weighting, rng.lognormal(0, 2, row_count)
    weights = np.ones(row_count)
    weights[rng.choice(row_count, 1 + row_count // 200, replace=False)] = 1000
    return weighting, weights


def generate_few_shot_split(rng: np.random.Generator) -> Split:
    """Return 20 to 40 classes of 3 to 10 rows, which resemble unit-length embeddings."""
    class_count = int(rng.integers(20, 41))
    class_sizes = rng.integers(MIN_CLASS_SIZE, 11, class_count)
    if rng.random() < 0.5:
        class_sizes[:] = class_sizes[0]
    feature_count = int(rng.choice([16, 64, 128]))
    centres = rng.uniform(3, 7) * normalize(rng.normal(size=(class_count, feature_count)))
    split = sample_mixture(rng, "few-shot", centres[:, None], np.ones(class_count), class_sizes)
    return split._replace(X=normalize(split.X), test_X=normalize(split.test_X))


def generate_mixture_split(rng: np.random.Generator) -> Split:
    """Return classes of one or three Gaussian clusters, from overlapping to separable."""
    class_count = int(rng.choice([2, 2, 2, 2, 3, 3, 4, 5, 7, 10]))
    row_count = draw_log_uniform(rng, MIN_ROW_COUNT, MAX_ROW_COUNT)
    class_sizes = draw_class_sizes(rng, class_count, row_count)
    feature_count = int(rng.choice([2, 5, 10, 30]))
    cluster_count = int(rng.choice([1, 1, 3]))
    separation = draw_log_uniform(rng, 1, 6)
    centres = rng.normal(size=(class_count, cluster_count, feature_count))
    centres *= separation / np.sqrt(feature_count)
    deviations = rng.uniform(0.7, 1.3, class_count)
    name = f"{cluster_count}-cluster mixture at separation {separation:.1f}"
    return sample_mixture(rng, name, centres, deviations, class_sizes)


def sample_mixture(
    rng: np.random.Generator, name: str, centres: Floats, deviations: Floats, class_sizes: Integers
) -> Split:
    """Sample both sets. `centres` has shape (class_count, cluster_count, feature_count)."""
    class_count, cluster_count, feature_count = centres.shape

    def sample_rows(sizes: Integers) -> tuple[Floats, Integers]:
        y = rng.permutation(np.repeat(np.arange(class_count), sizes))
        noise = deviations[y, None] * rng.normal(size=(len(y), feature_count))
        return centres[y, rng.integers(cluster_count, size=len(y))] + noise, y

    test_sizes = np.ceil(TEST_ROW_COUNT * class_sizes / class_sizes.sum()).astype(np.intp)
    return Split(name, *sample_rows(class_sizes), *sample_rows(test_sizes))


@cache
def load_real_dataset(name: str) -> tuple[Floats, Integers]:
    """Return a data set bundled with scikit-learn, with features of about unit variance."""
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    if name == "digits":  # standardizing would amplify the nearly constant border pixels
        return (X - X.mean(axis=0)) / X.std(), y
    return scale(X), y


def sample_real_split(rng: np.random.Generator) -> Split:
    """Split each class of a real data set, and subsample the training rows to unequal sizes.

    Every remaining row is a test row. Rows of the larger training classes are repeated, so that
    the test set has the training set's class proportions without discarding any row.
    """
    name = str(rng.choice(REAL_DATASETS))
    X, y = load_real_dataset(name)
    classes = np.unique(y)
    if name == "digits":
        classes = rng.choice(classes, rng.choice([2, 3, 5, 10]), replace=False)
    class_rows = [rng.permutation(np.flatnonzero(y == label)) for label in classes]
    max_sizes = np.array([len(rows) // 2 for rows in class_rows])
    row_count = draw_log_uniform(rng, MIN_ROW_COUNT, max_sizes.sum())
    class_sizes = np.minimum(draw_class_sizes(rng, len(classes), row_count), max_sizes)
    remaining_rows = [rows[size:] for rows, size in zip(class_rows, class_sizes, strict=True)]
    test_ratio = max(
        len(rows) / size for rows, size in zip(remaining_rows, class_sizes, strict=True)
    )
    test_sizes = np.ceil(test_ratio * class_sizes).astype(np.intp)
    train_rows = np.concatenate([rows[:n] for rows, n in zip(class_rows, class_sizes, strict=True)])
    test_rows = np.concatenate(list(map(np.resize, remaining_rows, test_sizes, strict=True)))
    labels = np.arange(len(classes))
    order = rng.permutation(len(train_rows))
    train_y = labels.repeat(class_sizes)
    return Split(
        name, X[train_rows[order]], train_y[order], X[test_rows], labels.repeat(test_sizes)
    )
