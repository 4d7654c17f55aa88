from typing import Any

from svmfast._core.kernel.evaluator import Evaluator
from svmfast._core.kernel.packed_samples import PackedSamples

def gram_matrix(evaluator: Evaluator, points: PackedSamples) -> Any: ...
def store_square(evaluator: Evaluator, points: PackedSamples) -> None: ...
