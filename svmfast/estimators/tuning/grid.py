"""The candidates of a search."""

from collections.abc import Callable
from itertools import product
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from svmfast.engine import FORMULAS
from svmfast.estimators.parameters import Rule, among, either, integer

type Candidate = dict[str, Any]

MAX_INITIAL_EXTENSIONS = 4  # steps: each makes a fit slower, and the search can add three more


def several(rule: Rule) -> Rule:
    def accepts(values: Any) -> bool:
        is_list = isinstance(values, (list, tuple, range)) or np.ndim(values) == 1
        return is_list and len(values) > 0 and all(map(rule.accepts, values))

    return Rule(accepts, f"a non-empty sequence, each {rule.description}")


def axis_rule(rule: Rule) -> Rule:
    return either(among("auto"), integer(1), several(rule))


def uses_gamma(kernel: Any) -> bool:
    return isinstance(kernel, str) and "gamma" in getattr(FORMULAS.get(kernel), "parameters", ())


class Axis(NamedTuple):
    """A parameter's values. Only an 'auto' axis has a `step`: the ratio by which it may grow."""

    values: list[Any]
    step: float | None = None


def log_axis(given: Any, unit: Callable[[], float], least: float, most: float, n: int = 5) -> Axis:
    """The given values, or that many (n for 'auto') from `least` to `most` units."""
    if isinstance(given, str):
        return Axis(log_axis(n, unit, least, most).values, (most / least) ** (1 / (n - 1)))
    if not isinstance(given, Integral):
        return Axis([value if isinstance(value, str) else float(value) for value in given])
    values = np.geomspace(least, most, int(given)) if given != 1 else [(least * most) ** 0.5]
    return Axis((unit() * np.array(values)).tolist())


def extend_axis(axis: Axis, factor: float) -> Axis:
    """Return an 'auto' axis with the further steps that lie within `factor` of its last value."""
    assert axis.step is not None
    step_count = int(min(np.log(factor) / np.log(axis.step), MAX_INITIAL_EXTENSIONS))
    added = axis.values[-1] * axis.step ** np.arange(1, step_count + 1)
    return Axis(axis.values + added.tolist(), axis.step)


def extend_axis_to(axis: Axis, largest_C: float) -> Axis:
    """Return an 'auto' axis with all further steps that do not exceed `largest_C`."""
    assert axis.step is not None
    values = list(axis.values)
    while 0 < values[-1] * axis.step <= largest_C < np.inf:
        values.append(values[-1] * axis.step)
    return Axis(values, axis.step)


class Grid:
    """Each kernel has a dict of axes, since the unit of gamma is its own."""

    def __init__(self, blocks: list[dict[str, Axis]]) -> None:
        self.blocks = blocks
        self.is_automatic = all(
            block[name].step for block in blocks for name in ("C", "gamma") if name in block
        )

    def candidates(self) -> list[Candidate]:
        """In `GridSearchCV`'s order."""
        names = sorted({name for block in self.blocks for name in block} - {"kernel"})
        found = []
        for number, block in enumerate(self.blocks):
            for cell in product(*(enumerate(block[name].values) for name in sorted(block))):
                parts = dict(zip(sorted(block), cell, strict=True))
                place = [parts.get(name, (0,))[0] for name in names]
                found.append(([*place, number], {name: parts[name][1] for name in parts}))
        return [candidate for _, candidate in sorted(found, key=lambda pair: pair[0])]

    def grow(self, best: Candidate, may_raise_C: bool) -> list[Candidate]:
        """Add a value past each edge on which `best` lies; return the new cells next to it."""
        kernel = Axis([best.get("kernel")])
        block = next(block for block in self.blocks if block.get("kernel", kernel) == kernel)
        near, added = {name: [value] for name, value in best.items()}, {}
        for name in ("C", "gamma"):
            if name not in block:
                continue
            values, step = block[name]
            if step and best[name] == values[0]:
                added[name] = values[0] / step
                values.insert(0, added[name])
            elif step and best[name] == values[-1] and (name != "C" or may_raise_C):
                added[name] = values[-1] * step
                values.append(added[name])
            place = values.index(best[name])
            near[name] = values[max(0, place - 1) : place + 2] if step else values
        cells = [dict(zip(near, cell, strict=True)) for cell in product(*near.values())]
        return [cell for cell in cells if any(cell[name] == added[name] for name in added)]
