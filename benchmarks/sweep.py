"""Find the slow corners: time each public call beside the fastest peer, and list the worst first.

python benchmarks/sweep.py                  every case, in several minutes
python benchmarks/sweep.py sparse classes   only the cases with these words in their names
"""

import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from contenders import SKLEARN, SVMFAST, Workload, peers
from measure import CALLS, Result, measure, seconds, show_ratio, speed_up
from sklearn.datasets import dump_svmlight_file, load_svmlight_file
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics.pairwise import kernel_metrics
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from sources import clusters, documents, friedman, hyperplane, images, moons
from workloads import GRID, SEEDED, command_line, select

ROWS = 3000  # where size is not the corner: scikit-learn fits this many in under a second
SVMFAST_TIMEOUT_FACTOR = 5  # times a peer's timeout, so that a loss is still measured


def layout(name, convert):
    return Workload(name, lambda n: images(n, 64).converted(convert), ROWS)


def model(name, estimator="SVC", make=clusters, rows=ROWS, stand_in=None, **parameters):
    return Workload(name, make, rows, estimator, parameters, stand_in)


def linear(name, make=clusters, rows=20_000, estimator="LinearSVC", **parameters):
    return model(f"{estimator}, {name}", estimator, make, rows, **parameters, **SEEDED)


def frame(X):
    return pd.DataFrame(X).add_prefix("pixel ")


def outputs(n, dtype):
    """Ten noisy columns of y: targets, or labels."""
    data = clusters(n)
    y = data.X[:, :10] + np.random.default_rng(0).normal(size=(n, 10))
    return replace(data, y=y if dtype is float else (y > 0.5).astype(dtype))


def bits(n):
    return images(n, 256).converted(lambda X: (X > 190).astype(np.uint8))


def one_for_each_output(kind, **parameters):
    wrapper = MultiOutputRegressor if "SVR" in kind.__name__ else OneVsRestClassifier
    return wrapper(kind(**parameters), n_jobs=-1)


def tanimoto(A, B):
    A, B = A.astype(np.float32), B.astype(np.float32)
    shared = A @ B.T
    return shared / np.maximum(A.sum(axis=1)[:, None] + B.sum(axis=1) - shared, 1)


def callable_kernel(kind, kernel, **parameters):
    function = tanimoto if kernel == "tanimoto" else kernel_metrics()[kernel]
    return kind(kernel=partial(function, **parameters))


def nystroem(kind, max_support, gamma, **parameters):
    features = Nystroem(gamma=gamma, n_components=max_support, **parameters)
    return make_pipeline(features, LinearSVC())


CASES = [
    *[Workload(f"{n:,} rows", clusters, n) for n in (100, 1000, 10_000)],
    Workload("200,000 rows", partial(moons, noise=0.08), 200_000),
    Workload("2 features", moons, 10_000),
    Workload("100 features", partial(clusters, d=100), ROWS),
    Workload("1,000 features", partial(images, d=1000), 1500),
    Workload("10,000 features in 100 rows", partial(images, d=10_000), 100),
    *[Workload(f"{k} classes", partial(clusters, classes=k), ROWS) for k in (3, 20)],
    Workload("200 classes", partial(clusters, classes=200, separation=2), 2000),
    Workload("imbalance 1:1000", partial(clusters, shares=[0.999], flipped=0), 20_000),
    Workload("nearly all support vectors", partial(clusters, flipped=1), ROWS),
    Workload("nearly no support vectors", partial(clusters, separation=8, flipped=0), 30_000),
    *[model(f"{kernel} kernel", kernel=kernel) for kernel in ("linear", "poly", "sigmoid")],
    model("linear kernel, 1,000 features", "SVC", partial(clusters, d=1000), 600, kernel="linear"),
    model("precomputed kernel", make=lambda n: clusters(n).precomputed(), kernel="precomputed"),
    *[model(f"C={C}", make=partial(clusters, d=6), C=C) for C in (0.01, 1000)],
    *[model(f"gamma={gamma}", gamma=gamma) for gamma in (1e-4, 2)],
    layout("float32", lambda X: X.astype(np.float32)),
    layout("integers", lambda X: X.astype(np.uint8)),
    layout("Fortran order", np.asfortranarray),
    layout("DataFrame", frame),
    Workload("sparse 0.01%", partial(documents, d=500_000), ROWS),
    Workload("sparse 1%", partial(documents, d=5000), ROWS),
    Workload("sparse 30%", partial(documents, d=100), ROWS),
    Workload("sparse, 20 classes", partial(documents, classes=20), 2000),
    model("sparse, linear kernel", make=documents, kernel="linear"),
    Workload("sample weights", lambda n: clusters(n).weighted(), ROWS),
    model("class weights", make=partial(clusters, shares=[0.9]), class_weight="balanced"),
    model("probability", probability=True, **SEEDED),
    model("probability, 10 classes", make=partial(clusters, classes=10), probability=True),
    model("NuSVC", "NuSVC"),
    model("SVR", "SVR", friedman),
    model("SVR, linear kernel", "SVR", friedman, kernel="linear"),
    model("NuSVR", "NuSVR", friedman),
    model("OneClassSVM", "OneClassSVM"),
    linear("150 rows", partial(clusters, d=4), 150),
    linear("float32", partial(hyperplane, d=100)),
    linear("10,000 features", partial(clusters, d=10_000), 100),
    linear("sparse", documents),
    linear("20 classes", partial(clusters, classes=20)),
    linear("hinge", loss="hinge"),
    linear("L1 penalty", documents, penalty="l1"),
    linear("Crammer-Singer", partial(clusters, classes=5), ROWS, multi_class="crammer_singer"),
    linear("dense", friedman, estimator="LinearSVR"),
    model("OnlineSVC", "OnlineSVC", documents, 50_000, **SEEDED),
    model("SVCCV", "SVCCV", rows=600, **GRID),
    model("SVRCV", "SVRCV", friedman, 300, epsilons=[0.1], **GRID),
    model("LinearSVCCV", "LinearSVCCV", Cs=GRID["Cs"], cv=5),
    *[
        model(f"{name}, 10 outputs", name, partial(outputs, dtype=dtype), 1000, one_for_each_output)
        for name, dtype in {"SVC": int, "SVR": float, "LinearSVC": int, "LinearSVR": float}.items()
    ],
    model("tanimoto kernel", "SVC", bits, 1500, callable_kernel, kernel="tanimoto"),
    *[
        model(f"{kernel} kernel", "SVC", bits, 1500, callable_kernel, kernel=kernel, gamma=0.01)
        for kernel in ("laplacian", "chi2")
    ],
    model("max_support", "SVC", clusters, 20_000, nystroem, max_support=200, gamma=0.05, **SEEDED),
    Workload("text files", documents, 20_000),
    *[Workload(f"command line, {n:,} rows", clusters, n) for n in (300, 10_000)],
    Workload("import", None),
]


def process_time(*command):
    run = partial(subprocess.run, command, check=True, timeout=60, capture_output=True)
    return min(seconds(run), seconds(run))


def import_time(contender):
    """With the first fit of a new process, which nothing has warmed up."""
    code = f"""from {contender.module} import SVC
import numpy, time
X = numpy.random.default_rng(0).normal(size=(500, 20))
start = time.perf_counter()
SVC().fit(X, X[:, 0] > 0)
print(time.perf_counter() - start)"""
    first = subprocess.check_output([sys.executable, "-P", "-c", code], timeout=60)
    importing = process_time(sys.executable, "-P", "-c", code.splitlines()[0])
    return Result({"import": importing, "first fit": float(first)})


def command_times(data):
    """Beside LIBSVM's programs, if they are installed."""
    commands = {"svmfast": [sys.executable, "-P", "-m", "svmfast"]}
    commands |= {"LIBSVM": []} if shutil.which("svm-train") else {}
    results = {name: Result() for name in commands}
    with tempfile.TemporaryDirectory() as folder:
        files = [f"{folder}/{name}" for name in ("data", "model", "predictions")]
        dump_svmlight_file(data.X, data.y, files[0], zero_based=False)
        for name, start in commands.items():
            for call, used in {"train": files[:2], "predict": files}.items():
                program = [*start, call] if start else [f"svm-{call}"]
                results[name].seconds[call] = process_time(*program, *used)
    return results.pop("svmfast"), results


def file_times(data):
    from svmfast import io  # not at the top: the measuring processes load this module too

    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/data.txt"
        ours = {
            "write": seconds(lambda: io.write_data(path, data.X, data.y)),
            "read": seconds(lambda: io.read_data(path)),
        }
        theirs = {
            "write": seconds(lambda: dump_svmlight_file(data.X, data.y, path, zero_based=False)),
            "read": seconds(lambda: load_svmlight_file(path)),
        }
    return Result(ours), {SKLEARN.name: Result(theirs)}


def run_case(case, options):
    """Return svmfast's result, and each peer's by name."""
    if case.name == "import":
        return import_time(SVMFAST), {peer.name: import_time(peer) for peer in peers(case)}
    if case.name.startswith("command line"):
        return command_times(case.load(options.scale))
    if case.name == "text files":
        return file_times(case.load(options.scale))
    run = partial(measure, workload=case, data=case.load(options.scale), calls=tuple(CALLS))
    ours = run(SVMFAST, timeout=SVMFAST_TIMEOUT_FACTOR * options.timeout)
    return ours, {peer.name: run(peer, timeout=options.timeout) for peer in peers(case)}


def compare(case, ours, rivals):
    """Yield a ratio and a line of the table for each call."""
    for call in ours.seconds:
        ratio = speed_up(ours, rivals.values(), call)
        theirs = ", ".join(f"{name} {rival.show(call)}" for name, rival in rivals.items())
        line = f"{show_ratio(ratio):>9}  {case.name:<31}{call:<18}{ours.show(call):>9}  {theirs}"
        unknown = 0 if ours.timed_out == call else np.inf
        yield (ratio[0] if ratio else unknown), line


def main():
    parser = command_line(__doc__, timeout=3)
    options = parser.parse_args()
    table, failed = [], False
    for case in select(parser, options, CASES):
        ours, rivals = run_case(case, options)
        lines = sorted(compare(case, ours, rivals))
        table += lines
        failed |= ours.error is not None
        if lines:
            print(lines[0][1], file=sys.stderr)  # progress: the case's worst call
        for name, result in {"svmfast": ours, **rivals}.items():
            if result.error:
                print(f"{case.name}: {name} failed: {result.error}", file=sys.stderr)
    print(f"\n{'speed-up':>9}  {'case':<31}{'call':<18}{'svmfast':>9}  peers")
    print(*(line for _, line in sorted(table)), sep="\n")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
