"""The options of a kernel fit."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from svmfast.engine.control import Callback
from svmfast.engine.data.matrices import Floats


class Budget(NamedTuple):
    """A ceiling on the support vectors, and the seed from which their candidates are drawn."""

    max_support: int
    seed: int


class SmoOptions(NamedTuple):
    """Everything about a fit but its data, its kernel and its loss. See `svmfast.SVC`."""

    tol: float = 1e-3
    max_iter: int = -1
    shrinking: bool = True
    cache_size: float | str = "auto"
    n_jobs: int | None = None
    max_time: float | None = None
    verbose: object = False
    callback: Callback | None = None
    probability_seed: int | None = None
    """Seeds the calibration folds. With None, the model has no probabilities."""
    budget: Budget | None = None
    initial_coef: Floats | None = None
    """A warm start: unscaled dual coefficients, with a column for each training row."""
    column_names: Sequence[Any] | None = None
    """For messages. With None, a column is named by its index."""
    plan_overrides: Mapping[str, Any] = {}
    """Fields of the `SolverPlan` to force."""
