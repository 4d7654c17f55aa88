"""The values that each constructor parameter may take."""

import re
from collections.abc import Callable, Mapping
from math import inf
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from svmfast.engine import DEVICE_NAMES, FORMULAS
from svmfast.estimators.schema import layout


class InvalidParameterError(ValueError, TypeError):
    """A constructor parameter has a wrong type or value."""


class Rule(NamedTuple):
    """A test of a value, and the words for what passes it."""

    accepts: Callable[[Any], Any]
    description: str


def either(*rules: Rule) -> Rule:
    return Rule(
        lambda value: any(rule.accepts(value) for rule in rules),
        " or ".join(rule.description for rule in rules),
    )


def among(*options: str) -> Rule:
    listed = ", ".join(map(repr, options))
    return Rule(lambda v: isinstance(v, str) and v in options, f"a str among {{{listed}}}")


def real(test: Callable[[Any], bool], interval: str) -> Rule:
    kinds = (float, int, Real)
    return Rule(lambda v: isinstance(v, kinds) and test(v), f"a float in the range {interval}")


def integer(least: int, bits: int = 63) -> Rule:
    kinds: Any = (int, Integral)
    end = 2**bits
    return Rule(
        lambda v: isinstance(v, kinds) and least <= v < end,
        f"an int in the range [{least}, 2**{bits})",
    )


NONE = Rule(lambda v: v is None, "None")
BOOLEAN = Rule(lambda v: isinstance(v, (bool, np.bool_)), "a bool")
CALLABLE = Rule(callable, "a callable")
POSITIVE = real(lambda v: 0 < v < inf, "(0.0, inf)")
NON_NEGATIVE = real(lambda v: 0 <= v < inf, "[0.0, inf)")

RULES: Mapping[str, Rule] = {
    "C": real(lambda v: v > 0, "(0.0, inf]"),
    "nu": real(lambda v: 0 < v <= 1, "(0.0, 1.0]"),
    "quantile": real(lambda v: 0 < v < 1, "(0.0, 1.0)"),
    "epsilon": NON_NEGATIVE,
    "kernel": either(among(*FORMULAS, "precomputed"), CALLABLE),
    "degree": integer(0, 31),
    "gamma": either(among("scale", "auto"), NON_NEGATIVE),
    "coef0": real(lambda v: -inf < v < inf, "(-inf, inf)"),
    "tol": POSITIVE,
    "shrinking": BOOLEAN,
    "probability": either(BOOLEAN, among("deprecated")),
    "cache_size": either(among("auto"), POSITIVE),
    "class_weight": either(NONE, among("balanced"), Rule(lambda v: isinstance(v, dict), "a dict")),
    "verbose": either(BOOLEAN, integer(0)),
    "max_iter": integer(-1),
    "max_support": either(
        NONE, Rule(lambda v: type(v) is not bool and integer(1).accepts(v), "a positive int")
    ),
    "max_time": either(NONE, real(lambda v: v > 0, "(0.0, inf]")),
    "decision_function_shape": among("ovr", "ovo"),
    "break_ties": BOOLEAN,
    "random_state": either(
        NONE,
        integer(0, 32),
        Rule(lambda v: isinstance(v, np.random.RandomState), "a RandomState"),
    ),
    "n_jobs": either(NONE, Rule(lambda v: isinstance(v, Integral) and v != 0, "a nonzero int")),
    "device": Rule(
        lambda v: isinstance(v, str) and (v == "cpu" or re.fullmatch(DEVICE_NAMES, v)),
        "'cpu', 'cuda' or 'cuda:<index>', the last two perhaps after 'cupy:' or 'torch:'",
    ),
    "warm_start": BOOLEAN,
    "callback": either(NONE, CALLABLE),
}


def check_parameters(estimator: Any, rules: Mapping[str, Rule] = RULES) -> None:
    """Raise for the first of the estimator's parameters that its rule refuses."""
    kind: type = type(estimator)
    defaults = layout(kind)[1]  # which are valid
    for name, value in vars(estimator).items():
        if value is defaults.get(name, rules):
            continue
        if (rule := rules.get(name)) and not rule.accepts(value):
            raise InvalidParameterError(
                f"The {name!r} parameter of {type(estimator).__name__} must be "
                f"{rule.description}. Got {value!r} instead."
            )


def draw_seed(random_state: Any) -> int:
    """None gives a fixed seed: an order or a sample of the rows is no wanted randomness."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    return int(random_state or 0)
