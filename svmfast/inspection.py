"""Explains predictions by their gradients, and reports or forces the route of a fit."""

from typing import Any, NamedTuple

from svmfast.engine import SolverPlan, SolverStatistics
from svmfast.estimators.gradients import compute_input_gradients
from svmfast.estimators.kernel_base import KernelEstimator

__all__ = ["FitProfile", "SolverPlan", "SolverStatistics", "compute_input_gradients", "profile_fit"]


class FitProfile(NamedTuple):
    """The result of `profile_fit`."""

    plan: SolverPlan | None
    """The route that was taken; None if ``max_support`` restricted the fit."""
    statistics: SolverStatistics
    """The solver's counts of its work; all 0 if ``max_support`` restricted the fit."""


def profile_fit(
    estimator: KernelEstimator, X: Any, y: Any = None, sample_weight: Any = None, **plan_fields: Any
) -> FitProfile:
    """Fit a kernel estimator in place, and return its plan and its counts of work.

    Parameters
    ----------
    estimator : SVC, NuSVC, SVR, NuSVR, QuantileSVR or OneClassSVM
    X, y, sample_weight
        As the estimator's ``fit`` takes them.
    **plan_fields
        Fields of `SolverPlan` to force, with an enumeration's member or its lower-case name. Every
        route meets ``tol``. A field that the kernel does not support raises ValueError. A field
        that the data or the route rules out, such as a cache beside a Gram matrix, is replaced or
        has no effect: read the returned plan.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from svmfast import SVC
    >>> from svmfast.inspection import profile_fit
    >>> plan, statistics = profile_fit(SVC(), *load_digits(return_X_y=True), matrix_route="rows")
    >>> str(plan.matrix_route), statistics.rounds >= 45
    ('rows', True)
    """
    if not isinstance(estimator, KernelEstimator):
        raise TypeError(
            f"estimator must be an SVC, NuSVC, SVR, NuSVR, QuantileSVR or OneClassSVM; got "
            f"{estimator!r}. Pass a search's best_estimator_, or a pipeline's last step."
        )
    result = estimator._fit(X, y, sample_weight, plan_overrides=plan_fields)
    return FitProfile(result.plan, result.compute_statistics())
