from typing import Any

from svmfast._core.data.samples import Samples
from svmfast._core.runtime.thread_pool import ThreadPool

def order_by_ball_tree(samples: Samples, rows: Any, pool: ThreadPool) -> tuple[Any, Any]: ...
