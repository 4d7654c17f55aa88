"""Exact training and lazy prediction on Dask arrays. Needs the ``dask`` extra."""

import copy
from contextlib import closing
from typing import Any

import dask
import dask.array as da
import numpy as np
from distributed import Client, get_client
from sklearn.utils.validation import check_is_fitted

from svmfast.dask.backend import DaskBackend
from svmfast.dask.cluster import Cluster
from svmfast.estimators.kernel_base import KernelEstimator
from svmfast.estimators.parameters import check_parameters

__all__ = ["decision_function", "fit", "predict"]


def fit[Model: KernelEstimator](
    estimator: Model, X: Any, y: Any = None, client: Client | None = None, sample_weight: Any = None
) -> Model:
    """Fit a kernel estimator on a cluster, to the same optimum and ``tol`` as its own ``fit``.

    Parameters
    ----------
    estimator : SVC, NuSVC, SVR, NuSVR, QuantileSVR or OneClassSVM
        With a built-in kernel. It is fitted in place, and returned. ``cache_size`` applies to
        each worker, up to a quarter of that worker's memory limit.
    X : dask.array.Array of shape (n_samples, n_features)
        With NumPy or SciPy sparse chunks. Each worker takes about an equal share of the rows.
    y, sample_weight : array-like or Dask array of shape (n_samples,)
        These are brought to the calling process.
    client : distributed.Client, optional
        The default is the current client.
    """
    if not isinstance(estimator, KernelEstimator):
        raise TypeError(
            "svmfast.dask.fit takes SVC, NuSVC, SVR, NuSVR, QuantileSVR or OneClassSVM; "
            f"got {estimator!r}"
        )
    check_parameters(estimator)
    if estimator.device != "cpu":
        raise ValueError(f"A fit on Dask needs device='cpu'; got device={estimator.device!r}")
    X = _in_row_chunks(X)
    with closing(Cluster(client or get_client(), estimator.max_time)) as cluster:
        estimator._fit(X, y, sample_weight, DaskBackend(cluster, estimator.cache_size))
    return estimator


def predict(estimator: Any, X: Any) -> Any:
    """A lazy Dask array of ``estimator.predict``, chunk by chunk."""
    return _map(estimator, "predict", X)


def decision_function(estimator: Any, X: Any) -> Any:
    """A lazy Dask array of ``estimator.decision_function``, chunk by chunk."""
    return _map(estimator, "decision_function", X)


def _in_row_chunks(X: Any) -> Any:
    if not isinstance(X, da.Array) or X.ndim != 2:
        hint = ". Pass X.to_dask_array()" if hasattr(X, "to_dask_array") else ""
        raise TypeError(f"X must be a two-dimensional Dask array; got {type(X).__name__}{hint}")
    return X.rechunk({1: -1}) if X.numblocks[1] > 1 else X.copy()


def _map(estimator: Any, method: str, X: Any) -> Any:
    check_is_fitted(estimator)
    X, estimator = _in_row_chunks(X), copy.deepcopy(estimator)  # a later fit must not change it
    empty = getattr(estimator, method)(np.zeros((1, X.shape[1])))[:0]  # also checks the width
    return X.map_blocks(
        _apply, dask.delayed(estimator, traverse=False), method, empty.shape, empty.dtype,
        meta=empty, chunks=(X.chunks[0], *empty.shape[1:]), drop_axis=[1] * (empty.ndim == 1),
    )  # fmt: skip


def _apply(X: Any, estimator: Any, method: str, empty_shape: tuple[int, ...], dtype: Any) -> Any:
    return getattr(estimator, method)(X) if X.shape[0] else np.empty(empty_shape, dtype)
