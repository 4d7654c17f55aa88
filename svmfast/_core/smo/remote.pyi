from typing import Any

from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast._core.smo.store import GradientStore

class RemoteStore(GradientStore):
    shrinks: bool
    def __init__(
        self, pool: ThreadPool, groups: list[Any], itemsize: int, entry_cost: float
    ) -> None: ...
    def expand_at_groups(
        self, groups: list[int], rows: Any, weights: Any, itemsize: int, cutoff: float
    ) -> Any: ...
    def expand_at(
        self, points: Any, rows: Any, weights: Any, itemsize: int, cutoff: float
    ) -> Any: ...
    def create_shrunk_store(self) -> RemoteStore: ...
    def fetch_local_store(self, rows: Any, itemsize: int) -> tuple[GradientStore, Any]: ...
