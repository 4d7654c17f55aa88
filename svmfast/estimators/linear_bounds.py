"""Where a path over C starts under the L1 penalty."""

from typing import Any

import numpy as np

from svmfast.engine.linear.problem import Data
from svmfast.estimators import inputs
from svmfast.estimators.linear import LinearSVC
from svmfast.estimators.parameters import BOOLEAN, POSITIVE, InvalidParameterError, among

_DERIVATIVE_AT_ZERO = {"squared_hinge": 2.0, "log": 0.5}


def l1_min_c(
    X: Any,
    y: Any,
    *,
    loss: str = "squared_hinge",
    fit_intercept: bool = True,
    intercept_scaling: float = 1.0,
) -> float:
    """Return the largest C at which an L1-penalised classifier has no weight but zero.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
    y : array-like of shape (n_samples,)
    loss : {'squared_hinge', 'log'}, default='squared_hinge'
        That of `LinearSVC`, or of logistic regression.
    fit_intercept : bool, default=True
    intercept_scaling : float, default=1.0
        As in `LinearSVC`.

    Returns
    -------
    float
        The bound for a fit without class or sample weights.

    Examples
    --------
    >>> from svmfast import l1_min_c
    >>> l1_min_c([[-1.0], [1.0]], [0, 1])
    0.25
    """
    for name, value, rule in (
        ("loss", loss, among(*_DERIVATIVE_AT_ZERO)),
        ("fit_intercept", fit_intercept, BOOLEAN),
        ("intercept_scaling", intercept_scaling, POSITIVE),
    ):
        if not rule.accepts(value):
            raise InvalidParameterError(
                f"The {name!r} parameter of l1_min_c must be {rule.description}. "
                f"Got {value!r} instead."
            )
    model = LinearSVC()
    X = inputs.check_samples(model, X, reset=True, compact=True)
    data = Data(X, intercept_scaling * fit_intercept)
    classes, labels = inputs.check_labels(model, y, data.n_rows)
    # Zero is optimal while no entry of the loss's gradient exceeds the penalty's, which is 1.
    steepest = max(
        np.abs(data.design.combine(np.where(labels == label, 1.0, -1.0)[:, None])).max()
        for label in range(1 if len(classes) == 2 else len(classes))
    )
    if steepest == 0:
        raise ValueError("Ill-posed l1_min_c calculation: every C gives zero weights on this data")
    return float(1 / (_DERIVATIVE_AT_ZERO[loss] * steepest))
