"""Fit and predict two data sets with svmfast and with scikit-learn, and compare them."""

from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
from sklearn import datasets, svm
from sklearn.model_selection import train_test_split

import svmfast
from svmfast.cli.arguments import Parser, integer
from svmfast.engine.runtime.resources import resolve_thread_count

_EXAMPLES = "  svmfast demo\n  svmfast demo --rows 60000 --threads 1"
_REPEAT_SECONDS = 0.3


def run(arguments: list[str]) -> None:
    parser = Parser("demo", __doc__, _EXAMPLES)
    parser.option("--rows", integer(100), 20_000, "rows to generate (default 20000)", metavar="N")
    parser.option("-j --threads", integer(1), None, "(default: every usable core)", metavar="N")
    options = parser.parse(arguments)
    data_sets = {
        "digits": datasets.load_digits(return_X_y=True),
        "generated": datasets.make_classification(
            options.rows, n_informative=10, n_clusters_per_class=4, flip_y=0.03, random_state=0
        ),
    }
    print(
        "SVC with an RBF kernel. "
        f"Threads: svmfast {resolve_thread_count(options.threads)}, scikit-learn 1."
    )
    for name, (X, y) in data_sets.items():
        X, X_test, y, y_test = train_test_split(X, y, random_state=0, stratify=y)
        gamma = 1 / (X.shape[1] * X.var())
        print(
            f"\n{name}: {len(y):,} training rows, {len(y_test):,} test rows, "
            f"{X.shape[1]} features, {len(set(y))} classes"
        )
        print(f"  {'':<14}{'fit':>10}{'predict':>10}{'accuracy':>10}{'KKT gap':>10}", flush=True)
        models = {
            "svmfast": svmfast.SVC(gamma=gamma, n_jobs=options.threads),
            "scikit-learn": svm.SVC(gamma=gamma),
        }
        times = []
        for library, model in models.items():
            calls = partial(model.fit, X, y), partial(model.predict, X_test)
            times.append(np.array([_best_time(call) for call in calls]))
            accuracy = model.score(X_test, y_test)
            shown = "".join(f"{_duration(time):>10}" for time in times[-1])
            gap = f"{model.kkt_gap_.max():>10.1e}" if library == "svmfast" else ""
            print(f"  {library:<14}{shown}{accuracy:>10.2%}{gap}", flush=True)
        print(f"  {'speed-up':<14}" + "".join(f"{ratio:>9.1f}x" for ratio in times[1] / times[0]))
    print(f"\nEach time is the best of the calls that fit in {_REPEAT_SECONDS} s.")
    print("The KKT gap is 0 at the optimum. Both aim for 1e-03; scikit-learn does not report it.")


def _best_time(call: Callable[[], Any]) -> float:
    """A short call is repeated, so that neither imports nor threads that are starting count."""
    times: list[float] = []
    while sum(times) < _REPEAT_SECONDS:
        start = perf_counter()
        call()
        times.append(perf_counter() - start)
    return min(times)


def _duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"
