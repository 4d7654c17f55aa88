"""Time fits on both sides of each size at which the plan changes; exit 1 if one is a cliff.

    python benchmarks/thresholds.py [NAME ...]

A cliff is a size at which one more row or feature makes the fit 1.5 times slower.
"""

import sys
from collections.abc import Callable
from functools import cache, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from measure import seconds, show_seconds
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel
from workloads import command_line, select

from svmfast import SVC
from svmfast.engine import CPU_BACKEND, Kernel, SmoOptions, select_plan

MAX_SLOWDOWN = 1.5
GRID_SIZE = 40  # sizes at which the plan is sampled, before each change is located by bisection
MIN_TOTAL_SECONDS = 2.0
MAX_REPETITIONS = 200


class Family(NamedTuple):
    """Problems `make(size) -> (X, y)`, each of which extends the one before."""

    name: str
    make: Callable
    min_size: int
    max_size: int
    parameters: dict = {}


@cache
def generate_classes(row_count, feature_count, class_count, separation=3.0):
    """Return overlapping Gaussian classes, whose centres differ only in the first four features."""
    rng = np.random.default_rng(0)
    y = np.arange(row_count) % class_count
    X = rng.normal(size=(row_count, feature_count))
    X[:, :4] += separation / 2 * rng.normal(size=(class_count, min(4, feature_count)))[y]
    return X, y


def add_rows(size, *, limit, **shape):
    X, y = generate_classes(limit, **shape)
    return X[:size], y[:size]


def add_features(size, *, limit, **shape):
    X, y = generate_classes(feature_count=limit, **shape)
    return X[:, :size].copy(), y


def grow_largest_class(size):
    X, y = generate_classes(100 * 2200, 100, 100)
    rows = np.flatnonzero(np.arange(len(y)) // 100 < np.where(y, 30, size))
    return X[rows], y[rows]


def add_empty_features(size):
    X, y = generate_classes(4000, 60, 2)
    X = sparse.csr_array(np.where(abs(X) > 1, X, 0))
    X.resize(4000, size)
    return X, y


def add_features_to_clusters(size):
    """Return rows in distant clusters, between which an RBF kernel with gamma=1 is negligible."""
    X, y = generate_classes(8000, 8, 2)
    X = np.hstack([0.3 * X, np.zeros((8000, size - 8))])
    X += 2 * np.random.default_rng(0).normal(size=(size, 40)).T[np.arange(8000) // 200]
    return X, y


def grow_rows(name, limit, parameters=None, **shape):
    make = partial(add_rows, limit=limit, **shape)
    return Family(f"rows: {name}", make, 4 * shape["class_count"] + 20, limit, parameters or {})


def grow_features(name, limit, parameters=None, **shape):
    make = partial(add_features, limit=limit, **shape)
    return Family(f"features: {name}", make, 2, limit, parameters or {})


FAMILIES = [
    grow_rows("2 features", 25_000, feature_count=2, class_count=2),
    grow_rows("20 features", 6000, feature_count=20, class_count=2),
    grow_rows("500 features", 4000, feature_count=500, class_count=2),
    grow_rows("5,000 features", 4500, feature_count=5000, class_count=2),
    Family(
        "rows: 9,000 features, linear",
        partial(add_rows, limit=8500, feature_count=9000, class_count=2),
        4000,
        8500,
        {"kernel": "linear"},
    ),
    grow_rows("10 classes", 7000, feature_count=60, class_count=10),
    grow_rows("100 classes", 14_000, feature_count=200, class_count=100),
    grow_rows("callable kernel", 4500, {"kernel": rbf_kernel}, feature_count=20, class_count=2),
    grow_features("300 rows", 600, row_count=300, class_count=2),
    grow_features("4,000 rows", 1200, row_count=4000, class_count=2),
    grow_features("25,000 rows", 8, row_count=25_000, class_count=2),
    grow_features("60 classes", 300, row_count=2400, class_count=60),
    grow_features("probabilities", 120, {"probability": True}, row_count=3000, class_count=2),
    grow_features(
        "linear, C=10", 600, {"kernel": "linear", "C": 10}, row_count=4000, class_count=2
    ),
    Family("rows: the largest of 100 classes", grow_largest_class, 30, 2200),
    Family("features: sparse", add_empty_features, 60, 1200),
    Family("features: clusters", add_features_to_clusters, 900, 1200, {"gamma": 1.0}),
]


def compute_plan(family, size):
    """Return the plan before its trials, without the size of the cache."""
    X, y = family.make(size)
    kernel = Kernel(family.parameters.get("kernel", "rbf"))
    group_sizes = np.bincount(y).tolist()
    is_calibrated = family.parameters.get("probability", False)
    statistics = CPU_BACKEND.compute_statistics(X, kernel)._replace(
        group_sizes=group_sizes,
        problem_count=len(group_sizes) * (len(group_sizes) - 1) // 2 * (6 if is_calibrated else 1),
        reuses_matrix=is_calibrated,
    )
    return select_plan(statistics, kernel, SmoOptions())._replace(cache_bytes=None)


def find_thresholds(family):
    """Yield each size whose plan differs from that of the next size."""
    get_plan = cache(partial(compute_plan, family))

    def bisect(low, high):
        if get_plan(low) == get_plan(high):
            return
        if high == low + 1:
            yield low
        else:
            yield from bisect(low, (low + high) // 2)
            yield from bisect((low + high) // 2, high)

    sizes = np.geomspace(family.min_size, family.max_size, GRID_SIZE).round().astype(int).tolist()
    for low, high in pairwise(sizes):
        yield from bisect(low, high)


def measure_both_sides(family, size):
    """Return the best times at `size` and at the next size, from alternating fits."""
    fits = [partial(SVC(**family.parameters).fit, *family.make(n)) for n in (size, size + 1)]
    times = []
    while len(times) < 2 or (np.sum(times) < MIN_TOTAL_SECONDS and len(times) < MAX_REPETITIONS):
        times.append([seconds(fit) for fit in fits])
    return np.min(times, axis=0)


def main():
    parser = command_line(__doc__, timeout=0)
    slowdowns = []
    for family in select(parser, parser.parse_args(), FAMILIES):
        for size in find_thresholds(family):
            before, after = measure_both_sides(family, size)
            plans = compute_plan(family, size), compute_plan(family, size + 1)
            fields = [name for name, a, b in zip(plans[0]._fields, *plans, strict=True) if a != b]
            slowdowns.append(after / before)
            print(
                f"{after / before:5.2f}x  {family.name}, {size} to {size + 1}: "
                f"{show_seconds(before)} to {show_seconds(after)}; {', '.join(fields)}",
                flush=True,
            )
    print(f"The worst of {len(slowdowns)} thresholds: {max(slowdowns, default=1):.2f}x")
    sys.exit(int(max(slowdowns, default=1) > MAX_SLOWDOWN))


if __name__ == "__main__":
    main()
