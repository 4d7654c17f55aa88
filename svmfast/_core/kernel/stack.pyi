from typing import Any

from svmfast._core.data.samples import Samples
from svmfast._core.kernel.evaluator import FormulaEvaluator

def compute_view(
    samples: Samples, columns: Any, counts: Any, centres: bool, scales: bool
) -> Any: ...
def compute_stack(
    evaluator: FormulaEvaluator,
    samples: Samples,
    columns: list[Any],
    counts: list[Any],
    centres: bool,
    scales: bool,
    applies_transform: bool,
) -> tuple[Any, Any]: ...
