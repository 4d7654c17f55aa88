from collections.abc import Callable
from typing import Any

from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast._core.smo.store import GradientStore

class Solver:
    def __init__(
        self,
        store: GradientStore,
        error_scales: Any,
        second_order: Any,
        shrinking: bool,
        max_iter: int,
        polishes: bool,
        *,
        uses_neighbor_sets: bool = True,
        randomizes_ranking: bool = True,
        accelerates_steps: bool = True,
        uses_second_order: bool = True,
    ) -> None: ...

def solve_problems(
    pool: ThreadPool,
    solvers: list[Solver | None],
    create_solver: Callable[[], Solver],
    problems: Any,
    indices: Any,
    variables: Any,
    variables_per_sample: int,
    knows_gradient: bool,
    operations: float,
) -> None: ...
