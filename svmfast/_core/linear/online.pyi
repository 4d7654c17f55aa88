from svmfast._core.data.samples import Samples
from svmfast._core.runtime.monitor import Monitor
from svmfast.engine.data.matrices import Floats, Indices

def hinge_pass(
    samples: Samples,
    bias: float,
    order: Indices,
    labels: Indices,
    weights: Floats,
    positive: int,
    alpha: float,
    delay: float,
    n_steps: int,
    total: Floats,
    dated_total: Floats,
    monitor: Monitor,
) -> None: ...
