from typing import Any

class Samples:
    is_binary: bool
    def __init__(self, X: Any, detects_binary: bool = False) -> None: ...

def aligned(array: Any, dtype: Any = None) -> Any: ...
