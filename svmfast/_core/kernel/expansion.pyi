from typing import Any

from svmfast._core.data.samples import Samples
from svmfast._core.kernel.evaluator import Evaluator
from svmfast._core.kernel.packed_samples import PackedSamples

def pack(
    evaluator: Evaluator, points: PackedSamples, cache_bytes: int = 0, packed: bool = True
) -> PackedSamples: ...
def expand_at(
    evaluator: Evaluator,
    points: PackedSamples,
    samples: Samples,
    ids: Any,
    weights: Any,
    cutoff: float = 0.0,
    keys: Any = None,
) -> tuple[Any, Any, float]: ...
