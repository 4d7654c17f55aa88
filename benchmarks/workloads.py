"""Named workloads that the suite, the sweep and the published page have in common."""

import argparse
from functools import partial

import numpy as np
from contenders import Workload
from sources import bundled, clusters, documents, friedman, hyperplane, images, moons

GRID = {"Cs": np.logspace(-1, 3, 5), "gammas": np.logspace(-3, -1, 3), "cv": 5}
SEEDED = {"random_state": 0}

SMALL = [  # the reference can run these
    Workload("breast cancer", lambda _: bundled("breast_cancer").standardised()),
    Workload("digits", lambda _: bundled("digits")),
    Workload("2,000 rows", clusters, 2000),
]
KERNEL = [
    Workload("moons", moons, 30_000),
    Workload("10 features", partial(clusters, d=10), 15_000, parameters={"C": 10}),
    Workload("20 classes", partial(clusters, d=16, classes=20, separation=2), 10_000),
    Workload("400 pixels", partial(images, d=400), 6000),
    Workload("documents", documents, 3500),
    Workload("linear kernel", clusters, 6000, parameters={"kernel": "linear"}),
    Workload("large C", partial(clusters, d=6), 4000, parameters={"C": 1000}),
    Workload("NuSVC", clusters, 8000, "NuSVC", {"nu": 0.2}),
    Workload("SVR", friedman, 8000, "SVR"),
    Workload("NuSVR", friedman, 6000, "NuSVR"),
    Workload("OneClassSVM", clusters, 12_000, "OneClassSVM", {"nu": 0.2}),
]
LINEAR = [
    Workload("LinearSVC, dense", partial(hyperplane, d=100), 100_000, "LinearSVC", SEEDED),
    Workload("LinearSVC, sparse", documents, 100_000, "LinearSVC", SEEDED),
]


def command_line(description, timeout):
    """Return a parser with the options that the scripts share."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", help="run only cases whose name contains one of these")
    parser.add_argument("--list", action="store_true", help="print the cases' names and stop")
    parser.add_argument("--scale", type=float, default=1.0, help="multiply the generated rows")
    parser.add_argument(
        "--timeout", type=float, default=timeout, help="seconds for one call (%(default)s)"
    )
    return parser


def select(parser, options, workloads):
    """Return the workloads that the command line names."""
    if options.list:
        print(*(workload.name for workload in workloads), sep="\n")
        parser.exit()
    for name in options.names:
        if not any(name in workload.name for workload in workloads):
            parser.error(f"no case's name contains {name!r}; see --list")
    return [w for w in workloads if any(name in w.name for name in options.names or [""])]
