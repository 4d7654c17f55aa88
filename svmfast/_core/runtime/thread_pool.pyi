from collections.abc import Callable
from typing import Self

from svmfast._core.runtime.monitor import Monitor

OPERATIONS_PER_THREAD: float

class ThreadPool:
    monitor: Monitor
    n_threads: int
    shared_seconds: float
    def __init__(
        self,
        n_threads: int = 1,
        monitor: Monitor | None = None,
        initializer: Callable[[], object] | None = None,
    ) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *_: object) -> None: ...
    def map(self, work: Callable[[int], object], size: int, operations: float) -> None: ...
