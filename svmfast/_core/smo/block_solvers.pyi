from typing import Any

def find_group_extremes(
    gradient: Any, coef: Any, lower: Any, upper: Any, group: slice
) -> tuple[float, float]: ...
