from collections.abc import Callable
from typing import Any

from svmfast._core.kernel.evaluator import Evaluator
from svmfast._core.runtime.thread_pool import ThreadPool

class PrecomputedEvaluator(Evaluator):
    def __init__(self, pool: ThreadPool) -> None: ...

class CallableEvaluator(Evaluator):
    def __init__(self, pool: ThreadPool, block: Callable[[Any, Any], Any]) -> None: ...
