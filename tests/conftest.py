import os
import signal

import pytest

SANITIZED = "asan" in os.environ.get("LD_PRELOAD", "")


def pytest_configure(config):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores Ctrl-C
    config.addinivalue_line("markers", "measures_memory: caps or reads the process's memory")
    config.addinivalue_line("markers", "gpu: needs CUDA, and skips without it")


def pytest_runtest_setup(item):
    if item.get_closest_marker("measures_memory") and SANITIZED:
        pytest.skip("the address sanitizer reserves terabytes and holds on to freed memory")


@pytest.fixture(autouse=True, scope="session")
def outside_the_checkout(tmp_path_factory):
    """There, svmfast/ has no compiled core and would hide the installed one from a subprocess."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("cwd"))
        yield


@pytest.fixture(autouse=True)
def extend_timeout_under_sanitizers(monkeypatch):
    """The sanitizer build is not vectorised, so a converging fit can exceed the timeout."""
    if SANITIZED:
        monkeypatch.setattr("nasty.TIMEOUT_SECONDS", 600)
