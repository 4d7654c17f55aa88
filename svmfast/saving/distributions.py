"""The SciPy distributions of a randomised search, as names and arguments.

A SciPy distribution executes source text from its state when it is restored, so `load` cannot
trust the object itself.
"""

from collections.abc import Callable
from typing import Any

from scipy import stats
from sklearn.base import BaseEstimator

_TAG = "@scipy.stats"


def encode_distributions(search: Any) -> None:
    """Replace each distribution in ``search.param_distributions``, if any, with a tuple."""
    _convert_values(search, _encode_value)


def decode_distributions(search: Any) -> None:
    """Undo `encode_distributions`."""
    _convert_values(search, _decode_value)


def _convert_values(search: Any, convert: Callable[[Any], Any]) -> None:
    if not isinstance(search, BaseEstimator):
        return
    grids = vars(search).get("param_distributions", [])
    for grid in grids if isinstance(grids, list | tuple) else [grids]:
        grid.update({parameter: convert(value) for parameter, value in grid.items()})


def _encode_value(value: Any) -> Any:
    if not isinstance(value, stats.distributions.rv_frozen):
        return value
    if type(_find_family(value.dist.name)) is not type(value.dist):
        raise TypeError(
            f"Cannot save the distribution {type(value.dist).__name__} in param_distributions: it "
            "is not a named distribution of scipy.stats. Replace it, or use pickle"
        )
    return _TAG, value.dist.name, value.args, value.kwds


def _decode_value(value: Any) -> Any:
    match value:
        case (str(tag), str(name), tuple(arguments), dict(keywords)) if tag == _TAG:
            family = _find_family(name)
            if family is None:
                raise ValueError(f"scipy.stats has no distribution named {name[:60]!r}")
            return family(*arguments, **keywords)
    return value


def _find_family(name: str) -> Any:
    """Return the distribution family of ``scipy.stats`` with this name, or None."""
    family = vars(stats).get(name)
    return family if isinstance(family, stats.rv_continuous | stats.rv_discrete) else None
