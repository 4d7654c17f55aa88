"""Checks of X, y and the weights.

Plain arrays that are already valid take a short path, since scikit-learn's checks cost more than
a small fit. Everything else, and so every error message, goes through scikit-learn.

NaN and infinity are rejected even under scikit-learn's ``assume_finite=True``: the compiled kernels
do not propagate NaN, so they would return a plausible score for such a row.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn import config_context, get_config
from sklearn.utils import Tags, check_array, check_consistent_length, column_or_1d
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from svmfast.engine import (
    FORMULAS,
    Backend,
    Floats,
    Indices,
    Matrix,
    all_finite,
    as_matrix,
    count_rows,
)


def check_finite_array(values: Any, **options: Any) -> Any:
    """Call `check_array` with its check for NaN and infinity always enabled."""
    with config_context(assume_finite=False):
        return check_array(values, **options)


def check_samples(estimator: Any, X: Any, *, reset: bool, compact: bool = False) -> Matrix:
    """Return X as a `Matrix`, and record (``reset``) or check its width and column names."""
    names = vars(estimator).get("feature_names_in_")
    if not reset and names is not None and hasattr(X, "to_numpy") and hasattr(X, "columns"):
        values = X.to_numpy() if np.array_equal(X.columns, names) else np.empty(0)
        if values.size and values.dtype.kind in "fiub" and all_finite(values):
            return as_matrix(values, compact)
    is_plain = type(X) is np.ndarray or sp.issparse(X)
    if is_plain and X.ndim == 2 and X.dtype.kind in "fiub" and 0 not in X.shape:
        X = as_matrix(X, compact)
        if names is None and all_finite(
            X if type(X) is np.ndarray else X.data, vars(estimator).get("n_jobs", 1)
        ):
            if reset:
                estimator.n_features_in_ = X.shape[1]
            if X.shape[1] == estimator.n_features_in_:
                return X
    dtypes = [np.float64, np.float32, np.int8, np.uint8, np.bool_]
    with config_context(assume_finite=False):
        X = validate_data(estimator, X, reset=reset, accept_sparse="csr", dtype=dtypes)
    return as_matrix(X, compact)


def check_kernel_input(estimator: Any, X: Any, kernel: Any, *, reset: bool) -> Any:
    """`check_samples`, or what takes its place for a precomputed or a callable kernel."""
    if callable(kernel):
        if isinstance(X, str) or not (sp.issparse(X) or hasattr(X, "__len__")):
            raise TypeError(f"X must be a sequence of samples; got {type(X).__name__}")
        if not count_rows(X):
            raise ValueError("X has no samples")
        if len(getattr(X, "shape", ())) == 2:
            validate_data(estimator, X, reset=reset, skip_check_array=True)
        elif reset:
            vars(estimator).pop("n_features_in_", None)
            vars(estimator).pop("feature_names_in_", None)
        return X.tocsr() if sp.issparse(X) else X
    if kernel == "precomputed" and reset and sp.issparse(X):
        raise TypeError("Sparse precomputed kernels are not supported.")
    X = check_samples(estimator, X, reset=reset, compact=True)
    if kernel == "precomputed" and reset and X.shape[0] != X.shape[1]:
        raise ValueError(
            f"Precomputed matrix must be a square matrix. Input is {X.shape[0]}x{X.shape[1]}."
        )
    return X


def check_backend_input(estimator: Any, X: Any, kernel: Any, backend: Backend, reset: bool) -> Any:
    """Return X from `check_kernel_input`; if it lies on the back end, check only its shape."""
    if not backend.is_resident(X):
        return check_kernel_input(estimator, backend.copy_to_host(X), kernel, reset=reset)
    if X.ndim != 2 or 0 in X.shape:
        raise ValueError(
            f"X has shape {tuple(X.shape)}; expected a 2D array with rows and features"
        )
    return validate_data(estimator, X, reset=reset, skip_check_array=True)


def set_kernel_tags(tags: Tags, kernel: Any) -> Tags:
    """Say what input this kernel takes."""
    name = kernel if isinstance(kernel, str) else None
    tags.input_tags.pairwise, tags.input_tags.sparse = name == "precomputed", name != "precomputed"
    tags.input_tags.positive_only = name in FORMULAS and FORMULAS[name].takes_counts
    return tags


def sparse_container(like: Any = None) -> Any:
    """The class of fitted CSR attributes: an array if the input or the setting is one."""
    wants_array = get_config()["sparse_interface"] == "sparray"
    return sp.csr_array if wants_array or isinstance(like, sp.sparray) else sp.csr_matrix


def _check_column(estimator: Any, y: Any, n_rows: int, dtype: Any) -> NDArray[Any]:
    if y is None:
        name = type(estimator).__name__
        raise ValueError(
            f"This {name} estimator requires y to be passed, but the target y is None."
        )
    is_plain = type(y) is np.ndarray and y.shape == (n_rows,)
    if is_plain and (y.dtype.kind in "iub" or (y.dtype.kind == "f" and all_finite(y))):
        return np.asarray(y, dtype)
    y = check_finite_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=dtype, input_name="y")
    check_consistent_length(range(n_rows), y)
    return np.asarray(y)


def check_targets(estimator: Any, y: Any, n_rows: int) -> Floats:
    """Return a regressor's targets as finite float64."""
    return _check_column(estimator, y, n_rows, np.float64)


def check_labels(estimator: Any, y: Any, n_rows: int) -> tuple[NDArray[Any], Indices]:
    """Return the sorted classes, and each row's position among them."""
    y = _check_column(estimator, y, n_rows, None)
    is_plain = y.dtype.kind in "iubU" or (y.dtype.kind == "f" and (y == np.rint(y)).all())
    if not is_plain:
        check_classification_targets(y)
    ordered = np.sort(y)
    classes = ordered[np.concatenate(([True], ordered[1:] != ordered[:-1]))]
    return classes, classes.searchsorted(y)


def require_two_classes(classes: NDArray[Any]) -> None:
    if len(classes) < 2:
        raise ValueError("The number of classes has to be greater than one; got 1 class")


def check_weights(sample_weight: Any, n_rows: int) -> Floats:
    """Return a new array of weights, in which negative ones have become 0."""
    if sample_weight is None:
        return np.ones(n_rows)
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weights = check_finite_array(
        sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
    )
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected {(n_rows,)}!")
    if not (weights > 0).any():
        raise ValueError(
            "Invalid input - all samples have zero or negative weights. "
            "sample_weight must contain at least one non-zero number."
        )
    return np.maximum(weights, 0)


def class_weights(
    class_weight: Any, classes: NDArray[Any], labels: Indices, weights: Floats | None = None
) -> Floats:
    """One factor for each class. 'balanced' counts rows, or sums ``weights`` if given."""
    if class_weight is None:
        return np.ones(len(classes))
    if class_weight == "balanced":
        totals = np.bincount(labels, weights, len(classes))
        return totals.sum() / (len(classes) * np.where(totals > 0, totals, np.inf))
    factors = compute_class_weight(class_weight, classes=classes, y=classes)
    if not (np.isfinite(factors) & (factors >= 0)).all():
        raise ValueError(f"class_weight must be finite and not negative; got {class_weight!r}")
    return np.asarray(factors, np.float64)
