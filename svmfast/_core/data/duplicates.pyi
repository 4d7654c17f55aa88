from typing import Any

from svmfast._core.data.samples import Samples
from svmfast._core.runtime.thread_pool import ThreadPool

def find_first_equal_rows(samples: Samples, rows: Any, targets: Any, pool: ThreadPool) -> Any: ...
def hash_rows(samples: Samples, rows: Any, targets: Any, pool: ThreadPool) -> Any: ...
