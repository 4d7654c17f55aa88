from collections.abc import Iterable
from enum import IntEnum
from typing import Self

class Lookup(IntEnum):
    ABSENT = 0
    HIT = 1
    VACANT = 2

class RowCache:
    def __new__(cls, row_bytes: int = 64, max_bytes: int = 0) -> Self: ...
    def replay(
        self, rounds: Iterable[Iterable[tuple[int, bool]]]
    ) -> list[tuple[int, int | None]]: ...
