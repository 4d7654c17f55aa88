from svmfast._core.kernel.evaluator import Evaluator
from svmfast._core.kernel.packed_samples import PackedSamples
from svmfast._core.smo.store import GradientStore

class LocalStore(GradientStore):
    def __init__(
        self,
        fast: Evaluator,
        exact: Evaluator,
        groups: list[PackedSamples],
        spare_bytes: int,
        keeps_rows: bool = False,
    ) -> None: ...
