from typing import Any, final

from svmfast._core.data.samples import Samples

@final
class PackedSamples:
    indices: Any
    is_interpolated: bool
    def __init__(
        self, samples: Samples | None = None, rows: Any = None, cells: Any = None
    ) -> None: ...
    def __len__(self) -> int: ...
