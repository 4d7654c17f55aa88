"""The gradients of an estimator's decision function, through searches and scalers."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler
from sklearn.utils.validation import check_is_fitted

from svmfast._core.smo.pairs import list_class_pairs
from svmfast.engine import Floats, to_dense
from svmfast.engine.prediction.gradients import compute_score_gradients
from svmfast.engine.runtime import resources
from svmfast.estimators.inputs import check_kernel_input, check_samples
from svmfast.estimators.kernel_base import KernelEstimator
from svmfast.estimators.linear import LinearSVC, LinearSVR
from svmfast.estimators.tuning.base import Search


def compute_input_gradients(model: Any, X: Any) -> Floats:
    """Return the derivative of the decision function, or of a regression, by each feature.

    Where a kernel has a kink, as the Laplacian has at equal values, it is the mean of both sides.
    The votes of an 'ovr' decision function are steps, which have no derivative.

    Parameters
    ----------
    model : fitted kernel or linear SVM with a built-in kernel
        It may be inside one of svmfast's searches, or behind scikit-learn's scalers in a Pipeline.
    X : array-like or sparse matrix of shape (n_samples, n_features)

    Returns
    -------
    ndarray
        With the shape of the decision function, and a last axis for the features.

    Examples
    --------
    >>> from svmfast import SVC
    >>> from svmfast.inspection import compute_input_gradients
    >>> model = SVC(kernel="linear", C=10).fit([[0, 0], [2, 0]], ["no", "yes"])
    >>> compute_input_gradients(model, [[3, 1]]).tolist()
    [[1.0, 0.0]]
    """
    check_is_fitted(model)
    if isinstance(model, Pipeline):
        factors: Any = 1.0
        for _, step in model.steps[:-1]:
            if step not in (None, "passthrough"):
                factors = factors * _compute_scaler_slopes(step)
                X = step.transform(X)
        return compute_input_gradients(model[-1], X) * factors
    if isinstance(model, Search):
        gradients = compute_input_gradients(model.best_estimator_, model._scaled(X))
        return gradients if model.scale_ is None else gradients / model.scale_
    if isinstance(model, LinearSVC | LinearSVR):
        coef = np.atleast_2d(to_dense(model.coef_))
        gradients = np.tile(coef, (check_samples(model, X, reset=False).shape[0], 1, 1))
    elif isinstance(model, KernelEstimator):
        gradients = _compute_kernel_gradients(model, X)
    else:
        raise TypeError(f"compute_input_gradients needs an svmfast SVM; got {type(model).__name__}")
    return gradients if gradients.shape[1] > 1 else gradients[:, 0]


def _compute_scaler_slopes(step: Any) -> Any:
    if isinstance(step, StandardScaler | RobustScaler | MaxAbsScaler | MinMaxScaler):
        if getattr(step, "clip", False):
            raise TypeError(f"{step!r} clips its output, so it has no constant derivative")
        if isinstance(step, MinMaxScaler):
            return step.scale_
        return 1.0 if step.scale_ is None else 1 / step.scale_
    raise TypeError(
        f"compute_input_gradients cannot differentiate the step {type(step).__name__}. "
        "Pass the last step and the transformed X."
    )


def _compute_kernel_gradients(model: Any, X: Any) -> Floats:
    engine_model = model._engine_model()
    rows = check_kernel_input(model, X, engine_model.kernel.name, reset=False)
    thread_count = resources.resolve_thread_count(model.n_jobs)
    with resources.create_thread_pool(thread_count) as pool:
        gradients = compute_score_gradients(engine_model, rows, pool)
    class_count = len(engine_model.n_support)
    if class_count == 2:
        return 0.0 - gradients  # avoids -0.0
    if class_count == 1 or not is_classifier(model) or model.decision_function_shape == "ovo":
        return gradients
    # A class's score is its votes plus s / (3 (|s| + 1)), where s sums its pairs' signed scores.
    first, second = list_class_pairs(class_count).T
    signs = np.eye(class_count)[:, first] - np.eye(class_count)[:, second]
    sums = model._scores(X) @ signs.T
    return (signs @ gradients) / (3 * (abs(sums) + 1) ** 2)[:, :, None]
