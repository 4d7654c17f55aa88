from typing import Any, final

from svmfast._core.data.samples import Samples
from svmfast._core.kernel.evaluator import Evaluator
from svmfast._core.kernel.packed_samples import PackedSamples

@final
class Columns:
    evaluator: Evaluator
    def __init__(
        self,
        evaluator: Evaluator,
        samples: Samples,
        rows: Any,
        points: PackedSamples,
        cache_bytes: int = 0,
    ) -> None: ...
    def times(self, coef: Any, indices: Any = None) -> Any: ...
    def combine(self, factors: Any, indices: Any) -> Any: ...
    def take(self, indices: Any) -> Any: ...
