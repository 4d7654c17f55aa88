from typing import Any

def lay_out(
    groups: list[Any], pairs: Any, bounds: Any, problems: Any, n_fields: int
) -> tuple[Any, Any, Any, Any]: ...
