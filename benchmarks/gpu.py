"""Time SVC on a GPU, beside the CPU path at 1 to 16 threads, and cuML if it is installed.

    python benchmarks/gpu.py [NAME ...] [--device cuda] [--scale 1] [--timeout 600]

Every fit starts from a NumPy array, so a GPU's time includes the copy. `--device torch:cpu` with
`--scale 0.02` tries the script without a GPU.
"""

import warnings
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import numpy as np
from contenders import Workload
from measure import seconds, show_ratio, show_seconds
from publish import table
from sources import hyperplane, images
from workloads import command_line, select

import svmfast
from svmfast.engine.runtime.resources import count_usable_cores

THREADS = (1, 2, 4, 8, 16)
WARM_UP_ROWS = 4000  # enough for several rounds, whose GPU kernels are compiled on first use
WORKLOADS = [
    Workload("images", partial(images, d=784, classes=10), 60_000, parameters={"C": 10}),
    Workload("noisy", partial(hyperplane, d=100), 1_000_000),
]


def contenders(options):
    """Names and makers of models. The last on the CPU has all the cores."""
    ours = partial(svmfast.SVC, max_time=options.timeout)
    cores = count_usable_cores()
    for n in sorted({cores, *(n for n in THREADS if n < cores)}):
        yield f"cpu, n_jobs={n}", partial(ours, n_jobs=n)
    yield options.device, partial(ours, device=options.device)
    if find_spec("cuml"):
        yield "cuML", import_module("cuml.svm").SVC


def run(model, data):
    """The fit's seconds, whether it ended by itself, and the table's other cells."""
    model.fit(data.X[:WARM_UP_ROWS], data.y[:WARM_UP_ROWS]).predict(data.X_test[:10])
    fit = seconds(lambda: model.fit(data.X, data.y))
    accuracy = np.mean(model.predict(data.X_test) == data.y_test)
    predict = seconds(lambda: model.predict(data.X_test))
    is_ours = isinstance(model, svmfast.SVC)
    gap = f"{model.kkt_gap_.max():.1e}" if is_ours else ""
    return fit, not (is_ours and model.fit_status_), [show_seconds(predict), f"{accuracy:.4f}", gap]


def report(workload, options):
    data = workload.load(options.scale).converted(lambda X: X.astype(np.float32))
    results = {name: run(make(**workload.parameters), data) for name, make in contenders(options)}
    on_cpu = [result for name, result in results.items() if name.startswith("cpu")]
    lines = []
    for name, (fit, has_ended, facts) in results.items():
        ratios = [
            show_ratio((other / fit, "" if other_ended else ">") if has_ended else None)
            for other, other_ended, _ in (on_cpu[0], on_cpu[-1])
        ]
        lines.append([name, "> " * (not has_ended) + show_seconds(fit), *ratios, *facts])
    header = ["Path", "Fit", "Over one thread", "Over all cores", "Predict", "Accuracy", "KKT gap"]
    print("{}: {:,} x {:,}\n".format(workload.name, *data.X.shape))
    print(table(header, lines, 1), end="\n\n", flush=True)


def main():
    parser = command_line(__doc__, timeout=600)
    parser.add_argument("--device", default="cuda", help="as SVC takes it (default cuda)")
    options = parser.parse_args()
    workloads = select(parser, options, WORKLOADS)
    svmfast.SVC(device=options.device).fit([[0], [1]], [0, 1])  # fails before the long CPU fits
    warnings.filterwarnings("ignore", "Solver terminated early by max_time")
    for workload in workloads:
        report(workload, options)


if __name__ == "__main__":
    main()
