"""Progress reports, and the monitor that stops a fit."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import NamedTuple

from svmfast._core.runtime.monitor import Monitor


class Progress(NamedTuple):
    """What a ``callback`` receives while a fit runs. A true result stops the fit."""

    elapsed: float
    """Seconds since the fit began."""
    gap: float
    """The latest optimality gap of a running problem; NaN before the first is known."""
    n_iter: int
    """Steps taken on that problem."""
    problems_done: int
    """Binary problems (class pairs, folds) that are finished."""
    n_problems: int
    """Binary problems in all."""


type Callback = Callable[[Progress], object]


@contextmanager
def display_progress(total: int, enabled: object) -> Iterator[Callable[[int, str], None]]:
    """Yield ``show_progress(done, status)``, which updates a tqdm bar or else one stderr line."""
    if not enabled:
        yield lambda done, status: None
        return
    if find_spec("tqdm") is None:
        yield lambda done, status: print(f"\r{done}/{total} {status}", end="", file=sys.stderr)
        print(file=sys.stderr)
        return
    from tqdm.auto import tqdm

    with tqdm(total=total, desc="svmfast", unit="problem", miniters=0) as bar:

        def show_progress(done: int, status: str) -> None:
            bar.set_postfix_str(status, refresh=False)
            bar.update(done - bar.n)

        yield show_progress


@contextmanager
def create_monitor(
    n_problems: int,
    max_time: float | None = None,
    verbose: object = False,
    callback: Callback | None = None,
) -> Iterator[Monitor]:
    """Yield the monitor of one fit. The bar and `callback` also receive the final progress."""
    if not verbose and callback is None:
        yield Monitor(max_time)
        return
    with display_progress(n_problems, verbose) as show_progress:

        def report_progress(monitor: Monitor) -> object:
            show_progress(monitor.problems_done, f"gap {monitor.gap:.2e}")
            progress = Progress(
                monitor.elapsed, monitor.gap, monitor.n_iter, monitor.problems_done, n_problems
            )
            return callback is not None and callback(progress)

        monitor = Monitor(
            max_time, report_progress, calls_hook_on_every_report=callback is not None
        )
        yield monitor
        report_progress(monitor)
