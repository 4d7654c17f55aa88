from collections.abc import Callable
from enum import IntEnum

class Status(IntEnum):
    OPTIMAL = 0
    MAX_ITER = 1
    MAX_TIME = 2
    CALLBACK = 3
    STALLED = 4

class Monitor:
    stop_reason: int
    gap: float
    n_iter: int
    problems_done: int
    @property
    def aborted(self) -> bool: ...
    @property
    def is_deadline_exceeded(self) -> bool: ...
    @property
    def elapsed(self) -> float: ...
    def __init__(
        self,
        max_time: float | None = None,
        hook: Callable[[Monitor], object] | None = None,
        calls_hook_on_every_report: bool = False,
    ) -> None: ...
    def should_stop(self, gap: float, n_iter: int) -> bool: ...
    def abort(self, error: BaseException) -> None: ...
    def check(self) -> None: ...
