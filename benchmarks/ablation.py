"""Force each optimisation of a kernel fit off in turn, and print how much slower the fit becomes.

    python benchmarks/ablation.py [NAME ...] [--data FILE ...]

Each FILE is fitted by a default SVC, as `sources.from_file` reads it.
"""

import warnings
from functools import partial
from typing import NamedTuple

from contenders import SVMFAST, Workload
from measure import seconds, show_seconds
from sources import from_file
from workloads import KERNEL, SMALL, command_line, select

from svmfast.engine.dual.plan import Precision
from svmfast.inspection import profile_fit

MIN_TOTAL_SECONDS = 1.0  # a shorter fit is repeated, and its best time counts
MAX_REPETITIONS = 20
MAX_SLOWDOWN = 4  # a fit without an optimisation is stopped here
MAX_DENSE_VALUES = 50_000_000


class Optimisation(NamedTuple):
    """It is in use if the plan's `field` has `enabled_value`."""

    name: str
    field: str
    enabled_value: object
    disabled_value: object


OPTIMISATIONS = [
    Optimisation("sparse storage", "storage", "sparse", "dense"),
    Optimisation("binary storage", "storage", "binary", "sparse"),
    Optimisation("shifted storage", "storage", "shifted", "dense"),
    Optimisation("class squares", "shares_class_squares", True, False),
    Optimisation("cache of reused rows", "caches_reused_rows", True, False),
    Optimisation("Gram matrix", "matrix_route", "gram", "rows"),
    Optimisation("ball tree", "matrix_route", "ball_tree", "rows"),
    Optimisation("leaf interpolation", "interpolates_leaves", True, False),
    Optimisation("int16 tiles", "precision", Precision.INT16, "float32"),
    Optimisation("float32 tiles", "precision", Precision.FLOAT32, "float64"),
    Optimisation("distances from norms", "uses_norm_distances", True, False),
    Optimisation("row cache", "caches_rows", True, False),
    Optimisation("merged duplicates", "merges_duplicates", True, False),
    Optimisation("shrinking", "shrinking", True, False),
    Optimisation("neighbour sets", "uses_neighbor_sets", True, False),
    Optimisation("randomised ranking", "randomizes_ranking", True, False),
    Optimisation("accelerated steps", "accelerates_steps", True, False),
    Optimisation("active-set method", "second_order_solver", "active_set", "none"),
    Optimisation("interior-point method", "second_order_solver", "interior_point", "active_set"),
]


def measure_fit(model, X, y, **plan_fields):
    """Return the best of the fit's times."""
    times = []
    while sum(times) < MIN_TOTAL_SECONDS and len(times) < MAX_REPETITIONS:
        times.append(seconds(partial(profile_fit, model, X, y, **plan_fields)))
    return min(times)


def measure_slowdowns(model, X, y, optimisations=OPTIMISATIONS):
    """Return the default fit's time, and the slowdown without each optimisation that it uses."""
    plan = profile_fit(model, X, y).plan
    default_seconds = measure_fit(model, X, y)
    model.set_params(max_time=MAX_SLOWDOWN * default_seconds)
    slowdowns = {}
    for name, field, enabled_value, disabled_value in optimisations:
        is_too_large = disabled_value == "dense" and X.shape[0] * X.shape[1] > MAX_DENSE_VALUES
        if getattr(plan, field) == enabled_value and not is_too_large:
            slowdowns[name] = measure_fit(model, X, y, **{field: disabled_value}) / default_seconds
    return default_seconds, slowdowns


def print_slowdowns(name, default_seconds, slowdowns):
    cells = (f"{optimisation} {ratio:.2f}x" for optimisation, ratio in slowdowns.items())
    print(f"{name}, {show_seconds(default_seconds)}: {', '.join(cells)}", flush=True)


def main():
    parser = command_line(__doc__, timeout=0)
    parser.add_argument("--data", nargs="*", default=[], metavar="FILE")
    options = parser.parse_args()
    files = [Workload(path, lambda _, path=path: from_file(path)) for path in options.data]
    warnings.filterwarnings("ignore", "Solver terminated early by max_time")
    for workload in select(parser, options, files or SMALL + KERNEL):
        data = workload.load(options.scale)
        print_slowdowns(workload.name, *measure_slowdowns(SVMFAST.build(workload), data.X, data.y))


if __name__ == "__main__":
    main()
