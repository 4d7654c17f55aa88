"""Explains why a fit ended short of its tolerance, and what the user can do."""

from typing import Any

import numpy as np

from svmfast._core.runtime.monitor import Status
from svmfast.engine.data.matrices import Floats, Indices, to_dense
from svmfast.engine.kernel.dataset import KernelDataset
from svmfast.engine.kernel.precomputed import PrecomputedKernel
from svmfast.engine.options import SmoOptions

STALL_MESSAGE = "The solver stalled: float64 cannot resolve this problem."
SCALING_ADVICE = "Scale the features and targets, lower C, or raise tol."
MAX_COLUMN_MAGNITUDE = 100  # a larger column is worth naming; a standardised one is about 1
# With a larger gap, relative to the scores or the objective, predictions are mostly rounding error.
MAX_RELATIVE_GAP = 0.25


def describe_early_stop(
    statuses: Indices, gaps: Floats, dataset: Any, options: SmoOptions
) -> str | None:
    """Return the warning for problems with these statuses and KKT gaps, or None if all met tol."""
    unconverged = statuses.nonzero()[0]
    if not len(unconverged):
        return None
    worst = unconverged[gaps[unconverged].argmax()]
    summary = f"The KKT gap reached is {gaps[worst]:.3g}, and tol is {options.tol:.3g}"
    if gaps[worst] <= options.tol:
        summary += ", which is scaled down with the size of the scores"
    summary += "."
    if len(statuses) > 1:
        summary += f" {len(unconverged)} of {len(statuses)} binary problems are affected."
    if statuses[worst] == Status.MAX_ITER:  # scikit-learn's text, which warning filters match
        return (
            f"Solver terminated early (max_iter={options.max_iter}).  Consider pre-processing "
            f"your data with StandardScaler or MinMaxScaler. {summary}"
        )
    if statuses[worst] != Status.STALLED:
        cause = "max_time" if statuses[worst] == Status.MAX_TIME else "the callback"
        return f"Solver terminated early by {cause}. {summary} Use warm_start=True to resume."
    if isinstance(dataset, PrecomputedKernel) and dataset.is_asymmetric:
        return f"The solver stalled: the kernel is not symmetric. {summary} Use (K + K.T) / 2."
    advice = describe_oversized_column(dataset, options) or SCALING_ADVICE
    return f"{STALL_MESSAGE} {summary} {advice}"


def describe_restricted_stop(status: int, gap: float, options: SmoOptions) -> str | None:
    """Return the warning for a fit under `max_support`, given its worst status and duality gap."""
    if status == Status.OPTIMAL:
        return None
    summary = f"The duality gap reached is {gap:.3g} of the objective, and tol is {options.tol:g}."
    if status == Status.STALLED:
        return f"{STALL_MESSAGE} {summary} {SCALING_ADVICE}"
    causes: dict[int, str] = {
        Status.MAX_ITER: f"max_iter={options.max_iter}",
        Status.MAX_TIME: "max_time",
        Status.CALLBACK: "the callback",
    }
    return f"Solver terminated early by {causes[status]}. {summary}"


def require_meaningful_model(relative_gap: float, dataset: Any, options: SmoOptions) -> None:
    """Raise ValueError if the size of a column has left a stalled fit's predictions as noise."""
    if relative_gap > MAX_RELATIVE_GAP and (
        cause := describe_oversized_column(dataset, options, 0.5)
    ):
        raise ValueError(
            f"float64 cannot resolve this problem with the {dataset.kernel.name} kernel, so the "
            f"model would be noise. {cause}"
        )


def describe_oversized_column(dataset: Any, options: SmoOptions, quantile: float = 1) -> str | None:
    """Name the largest column, if that quantile of its magnitudes is far above a scaled one's."""
    if not isinstance(dataset, KernelDataset) or dataset.kernel.formula.decays:
        return None
    X = dataset.X if dataset.centre is None else dataset.X - dataset.centre
    magnitudes = abs(X.astype(float))
    column = int(magnitudes.sum(axis=0).argmax())
    values = to_dense(magnitudes[:, [column]])
    if np.quantile(values, quantile) <= MAX_COLUMN_MAGNITUDE:
        return None
    if dataset.columns is not None:
        column = int(dataset.columns[column // 2])
    name = column if options.column_names is None else options.column_names[column]
    return (
        f"The likely cause is column {repr(str(name)) if isinstance(name, str) else name}, whose "
        f"values reach {values.max():.3g}: drop it if it is an identifier, or scale the features, "
        "for example with StandardScaler."
    )
