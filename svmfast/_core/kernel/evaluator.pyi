from typing import Any

from svmfast._core.data.samples import Samples
from svmfast._core.runtime.thread_pool import ThreadPool

FEATURES_SUMMED_AT_ONCE: int
TRANSFORM_COST: int
CAN_QUANTISE: bool
QUANTISATION_ERROR: float

class Evaluator:
    itemsize: int
    entry_cost: float
    pool: ThreadPool
    @property
    def is_costly(self) -> bool: ...
    caches_rows: bool
    caches_reused_rows: bool
    interpolates: bool
    sums_in_float64: bool
    def __init__(self, pool: ThreadPool, itemsize: int, entry_cost: float) -> None: ...
    def join(self, pool: ThreadPool) -> None: ...

class FormulaEvaluator(Evaluator):
    def __init__(
        self,
        pool: ThreadPool,
        kernel: Any,
        itemsize: int,
        row_length: float,
        centre: Any = None,
        by_norms: bool = False,
        far_norm: float = ...,
        slots: Any = None,
    ) -> None: ...
    def quantise(self) -> None: ...
    def norms(self, samples: Samples) -> Any: ...
