from typing import Any

from svmfast._core.runtime.thread_pool import ThreadPool

def fit_sigmoids(
    margins: Any, weights: Any, counts: Any, pool: ThreadPool
) -> tuple[Any, Any, Any]: ...
