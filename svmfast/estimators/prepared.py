"""Keeps a model's prepared form true to its fitted arrays, which users may replace or edit."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


def prepared[Prepared](
    estimator: Any,
    parts: Sequence[Any],
    large: Sequence[Any],
    small: Sequence[Any],
    make: Callable[[], Prepared],
) -> Prepared:
    """What `make` last returned for this estimator, unless one of `parts` has changed since.

    An edit of a `small` array takes effect. Comparing the `large` ones would cost as much as
    predicting, so they become read-only, and an edit raises.
    """
    arrays = [array for part in large for array in _arrays_of(part)]
    held, content = [*parts, *arrays], [np.asarray(part).tobytes() for part in small]
    last = getattr(estimator, "_prepared", None)
    if not (
        last
        and last[1] == content
        and all(map(operator.is_, last[0], held, strict=False))
        and not any(array.flags.writeable for array in arrays)
    ):
        estimator._prepared = last = (held, content, make())
        for array in arrays:
            array.flags.writeable = False
    return last[2]


def _arrays_of(part: Any) -> tuple[Any, ...]:
    if isinstance(part, np.ndarray):
        return (part,)
    return (part.data, part.indices, part.indptr) if hasattr(part, "indptr") else ()
