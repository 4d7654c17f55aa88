"""Predictions of each row by a model that was fitted without it."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from svmfast.engine.data.matrices import Indices


def predict_held_out(
    folds: NDArray[Any],
    predict_fold: Callable[[int, Indices], NDArray[Any] | None],
    predictions: NDArray[Any],
) -> bool:
    """Overwrite `predictions` fold by fold, and return whether every fold was predicted.

    `folds` has each row's fold; a row with a negative one keeps its entry. `predict_fold(fold,
    rows)` fits without these rows and returns their predictions, or None to stop.
    """
    for fold in range(int(folds.max(initial=-1)) + 1):
        rows = (folds == fold).nonzero()[0]
        values = predict_fold(fold, rows)
        if values is None:
            return False
        predictions[rows] = values
    return True
