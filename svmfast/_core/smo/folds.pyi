from typing import Any

from svmfast._core.data.samples import Samples
from svmfast._core.kernel.evaluator import FormulaEvaluator
from svmfast._core.kernel.precomputed import PrecomputedEvaluator
from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast._core.smo.local import LocalStore

class SumEvaluator(PrecomputedEvaluator):
    def __init__(self, kernel: FormulaEvaluator) -> None: ...

class FoldStore(LocalStore):
    def __init__(
        self,
        pool: ThreadPool,
        kernel: FormulaEvaluator | None,
        matrices: Samples,
        matrix_indices: Any,
        gammas: Any,
        rows: Any,
        starts: Any,
        test_rows: Any,
        test_offsets: Any,
        scores: Any,
    ) -> None: ...
