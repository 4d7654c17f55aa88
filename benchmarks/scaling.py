"""Print the tables of docs/scaling.md: growth with n, fits under a budget, and a fit on Dask.

    python benchmarks/scaling.py [growth] [millions] [budgets] [cluster]

`budgets` also draws docs/images/budgets.png.
It all takes about five minutes, and wants an otherwise idle machine with two cores or more.
"""

import time
import warnings
from collections import Counter
from functools import partial
from pathlib import Path
from unittest import mock

import dask.array as da
from contenders import SVMFAST, Workload
from distributed import Client, LocalCluster
from matplotlib.figure import Figure
from measure import kkt_gap, measure, peak_memory, seconds
from publish import replace_file, table
from sources import chessboard, clusters, hyperplane, moons
from workloads import SEEDED, command_line, select

import svmfast
import svmfast.dask
from svmfast.dask.cluster import Cluster

SIZES = (10_000, 100_000, 1_000_000)
GROWING = [
    ("SVC, 2 features", "SVC", moons, {}),
    ("LinearSVC, 100 features", "LinearSVC", partial(hyperplane, d=100), SEEDED),
    ("OnlineSVC, 100 features", "OnlineSVC", partial(hyperplane, d=100), SEEDED),
]
CLUSTER_ROWS = 400_000
MILLIONS, BUDGETS = (500_000, 5_000_000), (30, 100, 300, 1000, 2000)
NOISY = partial(clusters, d=20, flipped=0.3)
TRADES = [
    Workload("200,000 rows, 15% mislabelled", NOISY, 200_000),
    Workload("50,000 clean rows on a chessboard", chessboard, 50_000, "SVC", {"gamma": 1, "C": 10}),
]


def growth(options):
    lines = []
    for name, estimator, make, parameters in GROWING:
        cells = [name]
        for n in SIZES:
            workload = Workload(name, make, n, estimator, parameters)
            result = measure(
                SVMFAST, workload, workload.load(options.scale), timeout=options.timeout
            )
            cells.append(f"{result.show('fit')}, {result.facts.get('memory_mb', 0):.0f} MB")
        lines.append(cells)
    print(table(["Model", *(f"{n:,} rows" for n in SIZES)], lines, 1), end="\n\n")


def millions(options):
    lines = []
    for n in MILLIONS:
        workload = Workload("", NOISY, n, "SVC", {"max_support": 1000})
        data, model, facts = workload.load(options.scale), SVMFAST.build(workload), {}
        with peak_memory(facts):
            taken = seconds(partial(model.fit, data.X, data.y))
        figures = f"{taken:.1f} s", f"{facts.get('memory_mb', 0):.0f} MB"
        quality = f"{model.duality_gap_[0]:.1e}", f"{model.score(data.X_test, data.y_test):.3f}"
        lines.append([f"{len(data.y):,}", *figures, *quality])
    print(table(["Rows", "Fit", "Memory", "Duality gap", "Accuracy"], lines, 0), end="\n\n")


def budgets(options):
    figure = Figure((8, 5), layout="constrained")
    for workload, panels in zip(TRADES, figure.subplots(2, 2, sharex=True).T, strict=True):
        data, points = workload.load(options.scale), []
        for size in (*BUDGETS, None):
            model = SVMFAST.build(workload).set_params(max_support=size)
            taken = seconds(partial(model.fit, data.X, data.y))
            points.append((len(model.support_), model.score(data.X_test, data.y_test), taken))
            print("{}: {:,} support vectors, {:.3f}, {:.2f} s".format(workload.name, *points[-1]))
        counts, *lines = zip(*points, strict=True)
        for panel, line, name in zip(panels, lines, ("Accuracy", "Fit (s)"), strict=True):
            panel.semilogx(counts[:-1], line[:-1], "o-", label="under a budget")
            panel.axhline(line[-1], color="C1", linestyle=":")
            panel.plot(counts[-1], line[-1], "s", label="exact")
            panel.set_ylabel(name)
        panels[0].set_title(workload.name)
        panels[1].set(xlabel="Support vectors", yscale="log")
    figure.axes[0].legend(loc="lower right")
    replace_file(options.chart, lambda draft: figure.savefig(draft, format="png", dpi=100))


def traced_fit(data, n_workers):
    """Fit on a local cluster. Return the model, and where the time went."""
    tally, call = Counter(), Cluster.call

    def traced(*arguments, **options):
        start = time.perf_counter()
        results = call(*arguments, **options)
        tally.update(calls=1, remote=time.perf_counter() - start)
        return results

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=n_workers, **local) as workers, Client(workers):
        X = da.from_array(data.X, chunks=(len(data.X) // 8, -1)).persist()
        svmfast.dask.fit(svmfast.SVC(), X[:2000], data.y[:2000])  # loads the workers' code
        model = svmfast.SVC()
        with mock.patch.object(Cluster, "call", traced):
            tally["total"] = seconds(lambda: svmfast.dask.fit(model, X, data.y))
    return model, tally


def cluster(options):
    data = clusters(int(CLUSTER_ROWS * options.scale))
    n, local = len(data.y), svmfast.SVC(n_jobs=1)
    alone = seconds(lambda: local.fit(data.X, data.y))
    print(f"{n:,} x {data.X.shape[1]}, {len(local.support_):,} support vectors")
    lines = [["Local fit, one thread", f"{alone:.1f} s", "", ""]]
    for n_workers in (1, 2):
        model, tally = traced_fit(data, n_workers)
        times = tally["total"], tally["total"] - tally["remote"]
        lines.append([f"{n_workers}", *(f"{t:.1f} s" for t in times), f"{tally['calls']}"])
    print(table(["Workers", "Fit", "Of which the driver", "Calls"], lines, 1))
    agreement = (model.predict(data.X_test) == local.predict(data.X_test)).mean()
    print(f"predictions agree on {agreement:.2%}; KKT gap {kkt_gap(model, data.X, data.y):.2e}")


def main():
    parser = command_line(__doc__, timeout=300)
    chart = Path(__file__).parents[1] / "docs" / "images" / "budgets.png"
    parser.add_argument("--chart", type=Path, default=chart, help="the picture to rewrite")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "Sending large graph")
    parts = [Workload(part.__name__, part) for part in (growth, millions, budgets, cluster)]
    for part in select(parser, options, parts):
        part.make(options)


if __name__ == "__main__":
    main()
