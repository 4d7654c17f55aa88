"""Print the table of docs/scaling.md on cores: what a second gains, and what stays serial.

    python benchmarks/cores.py [NAME ...]

The serial share is the time that a two-thread fit spends outside its parallel loops, over the time
of a one-thread fit.
"""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest import mock

import numpy as np
from contenders import SVMFAST, Workload
from measure import seconds, show_seconds
from publish import table
from sources import clusters, documents, hyperplane, images, moons
from threadpoolctl import threadpool_limits
from workloads import SEEDED, command_line, select

from svmfast.engine.runtime import resources

REPEAT_SECONDS = 3
WORKLOADS = [
    Workload("SVC, 100,000 x 2", moons, 100_000),
    Workload("SVC, 15,000 x 10, C=10", partial(clusters, d=10), 15_000, parameters={"C": 10}),
    Workload("SVC, 100,000 x 20", clusters, 100_000),
    Workload("SVC, 20,000 x 400", partial(images, d=400), 20_000),
    Workload("SVC, 20 classes", partial(clusters, d=16, classes=20, separation=2), 10_000),
    Workload("SVC, 15,000 documents", documents, 15_000),
    Workload("LinearSVC, 300,000 x 100", partial(hyperplane, d=100), 300_000, "LinearSVC", SEEDED),
    Workload("LinearSVC, 100,000 documents", documents, 100_000, "LinearSVC", SEEDED),
    Workload(
        "The same in 10 classes", partial(documents, classes=10), 100_000, "LinearSVC", SEEDED
    ),
]


def arithmetic_gain():
    """What a second core gives to products of matrices that stay in its cache."""

    def multiply(_):
        matrix, out = np.ones((160, 160)), np.empty((160, 160))
        for _ in range(1000):
            np.matmul(matrix, matrix.T.copy(), out=out)

    def best(n_threads):
        with ThreadPoolExecutor(n_threads) as pool:
            return min(seconds(lambda: list(pool.map(multiply, range(2)))) for _ in range(5))

    with threadpool_limits(1):
        return best(1) / best(2)


def timed_fit(model, X, y):
    """The seconds of a fit, and those outside its parallel loops."""
    pools = []

    class RecordedThreadPool(resources.ThreadPool):
        def __enter__(self):
            pools.append(self)
            return self

    with mock.patch.object(resources, "ThreadPool", RecordedThreadPool):
        taken = seconds(partial(model.fit, X, y))
    return taken, taken - sum(pool.shared_seconds for pool in pools)


def cells(model, X, y):
    fits, start = [], time.perf_counter()
    while len(fits) < 2 or time.perf_counter() < start + REPEAT_SECONDS:
        fits.append([timed_fit(model.set_params(n_jobs=n_jobs), X, y) for n_jobs in (1, 2)])
    (alone, _), (shared, serial) = np.min(fits, axis=0)
    share = min(serial / alone, 1)
    return [show_seconds(alone), f"{alone / shared:.2f}x", f"{share:.1%}"]


def print_table(lines):
    names = ["Fit", "One thread", "Gain from a second", "Serial share"]
    print(table(names, lines, 1))
    print(f"\nPure arithmetic gains {arithmetic_gain():.2f}x, on {os.cpu_count()} cores.")


def main():
    parser = command_line(__doc__, timeout=0)
    options, lines = parser.parse_args(), []
    for workload in select(parser, options, WORKLOADS):
        data = workload.load(options.scale)
        lines.append([workload.name, *cells(SVMFAST.build(workload), data.X, data.y)])
    print_table(lines)


if __name__ == "__main__":
    main()
