"""Options of the benchmark suite, its `race` fixture, and the table of ratios."""

import sys
from collections import defaultdict
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parent))  # as when the scripts beside this file run
from contenders import Workload
from measure import fit, quality, show_seconds, warm_up
from sources import from_file

STANDINGS = pytest.StashKey[dict]()
ROWS_PER_ENTRY = 30_000  # a fit is repeated until it has seen about this many rows


def pytest_addoption(parser):
    group = parser.getgroup("svmfast benchmarks")
    group.addoption(
        "--heavy", action="store_true", help="add a million rows, and searches of --data"
    )
    group.addoption("--scale", type=float, default=1.0, help="multiply the generated rows")
    group.addoption(
        "--data",
        action="append",
        default=[],
        type=Path,
        help="also classify this file: LIBSVM text, or .npz with arrays X and y (--data=FILE)",
    )


def pytest_configure(config):
    config.stash[STANDINGS] = defaultdict(list)
    config.addinivalue_line("markers", "heavy: runs only with --heavy")
    for path in config.getoption("data", []):
        if not path.is_file():
            raise pytest.UsageError(f"--data: no such file: {path}")


def pytest_runtest_setup(item):
    if item.get_closest_marker("heavy") and not item.config.getoption("heavy", False):
        pytest.skip("needs --heavy")


def pytest_generate_tests(metafunc):
    if "own_workload" in metafunc.fixturenames:
        paths = metafunc.config.getoption("data", [])
        workloads = [Workload(str(path), lambda _, path=path: from_file(path)) for path in paths]
        metafunc.parametrize("own_workload", workloads, ids=[path.name for path in paths])


@pytest.fixture(scope="session")
def load(pytestconfig):
    """Return a workload's data. Only the latest is kept, since some is large."""
    latest = {}

    def load(workload):
        key = workload.name, workload.rows
        if key not in latest:
            latest.clear()
            latest[key] = workload.load(pytestconfig.getoption("scale", 1.0))
        return latest[key]

    return load


@pytest.fixture
def race(benchmark, pytestconfig):
    """Time a model's fit, or `call` if given, as one entry of a group. Return its facts."""

    def race(group, name, model, data, call=None, rounds=None):
        benchmark.group = group
        if call:
            benchmark.pedantic(call, rounds=3)
        else:
            warm_up(model)
            rounds = rounds or max(3, ROWS_PER_ENTRY // len(data.y))
            benchmark.pedantic(fit, (model, data), rounds=rounds)
            benchmark.extra_info.update(quality(model, data))
        if benchmark.stats:  # absent under --benchmark-disable
            entry = name, benchmark.stats["min"], benchmark.extra_info
            pytestconfig.stash[STANDINGS][group].append(entry)
        return benchmark.extra_info

    return race


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter, config):
    if config.stash[STANDINGS]:
        terminalreporter.section("best times, and their ratio to the first of the group")
    for group, entries in config.stash[STANDINGS].items():
        terminalreporter.line(group, bold=True)
        for name, seconds, facts in entries:
            notes = "  ".join(f"{key} {value:.4g}" for key, value in facts.items())
            ratio = seconds / entries[0][1]
            terminalreporter.line(f"  {name:<32}{show_seconds(seconds):>9}{ratio:9.2f}x  {notes}")
