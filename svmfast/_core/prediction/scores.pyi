from typing import Any

from svmfast._core.data.samples import Samples
from svmfast._core.kernel.evaluator import Evaluator
from svmfast._core.kernel.packed_samples import PackedSamples

def get_group_padding(n_coef_rows: int) -> int: ...
def count_sum_roundings(n_coef_rows: int) -> int: ...

class Scorer:
    def __init__(
        self, support: PackedSamples, edges: Any, coef: Any, indices: Any, dtype: str, cutoff: float
    ) -> None: ...
    def sums(self, evaluator: Evaluator, samples: Samples, ids: Any) -> Any: ...
