from enum import IntEnum
from typing import Any

PROBLEM: Any

class Field(IntEnum):
    LINEAR = 0
    LOWER = 1
    UPPER = 2
    COEF = 3
    GRADIENT = 4
    ERROR = 5
    KNOWN = 6
