from typing import Any

from svmfast._core.runtime.thread_pool import ThreadPool

COMBINATIONS: dict[str, int]

def sum_derivatives(
    combine: str,
    queries: Any,
    vectors: Any,
    slopes: Any,
    coef: Any,
    groups: Any,
    n_groups: int,
    pool: ThreadPool,
) -> Any: ...
