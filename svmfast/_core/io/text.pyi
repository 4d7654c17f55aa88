from typing import Any

from numpy.typing import NDArray

MAX_INDEX: int

class LineError(ValueError): ...

def parse(block: bytes, n_leading: int, first_index: int, last_index: int) -> tuple[Any, ...]: ...
def format_rows(
    leading: NDArray[Any],
    offsets: NDArray[Any],
    indices: NDArray[Any],
    values: NDArray[Any],
    digits: int,
    keep_zeros: bool,
) -> bytes: ...
