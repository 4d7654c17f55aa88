"""LIBSVM's and LIBLINEAR's model files, to and from estimators."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from svmfast.engine import Kernel, KernelModel
from svmfast.estimators.classifiers import SVC, NuSVC
from svmfast.estimators.linear import LinearSVC, LinearSVR
from svmfast.estimators.outliers import OneClassSVM
from svmfast.estimators.regressors import SVR, NuSVR
from svmfast.io.class_order import reorder_classes
from svmfast.io.data import check_count
from svmfast.io.header import are_integers
from svmfast.io.liblinear import LiblinearModel
from svmfast.io.model_text import LibsvmModel, read_text, write_text
from svmfast.io.streams import File, name_of
from svmfast.io.tables import Schema

_ESTIMATORS: dict[str, Any] = {k.__name__: k for k in (SVC, NuSVC, SVR, NuSVR, OneClassSVM)}


def read_model(file: File, n_features: int | None = None, *, zero_based: bool = False) -> Any:
    """Read a model file of LIBSVM, LIBLINEAR or ``svmfast train`` as a fitted estimator.

    Parameters
    ----------
    file : path or binary file
    n_features : int, optional
        The width of the data to predict; with a precomputed kernel, the number of training rows.
        LIBSVM does not record it, so the default is the least that its support vectors need.
    zero_based : bool, default=False
        Whether the first column has index 0.

    Returns
    -------
    estimator : SVC, NuSVC, SVR, NuSVR, OneClassSVM, LinearSVC, LinearSVR or Pipeline
        The file has no ``C``, ``nu`` or ``epsilon``, so these have their defaults. A model from a
        table has its column names and labels; with ``--scale``, it follows a ``StandardScaler``.

    Examples
    --------
    >>> from io import BytesIO
    >>> file = BytesIO()
    >>> write_model(file, SVC().fit([[0.0], [1.0]], [3, 7]))
    >>> read_model(BytesIO(file.getvalue())).predict([[0.9]]).tolist()
    [7]
    """
    content = read_text(file, zero_based=zero_based)
    if isinstance(content, LiblinearModel):
        return _linear(content, _width(file, len(content.weights), n_features))
    model, schema, classes = content.model, content.schema, None
    if model.kernel.name == "precomputed":
        n_features = _width(file, int(model.support.max(initial=0)) + 1, n_features)
    else:
        needed = len(schema.columns) if schema else model.support_vectors.shape[1]
        n_features = _width(file, needed, n_features)
        if schema and n_features != needed:
            raise ValueError(f"{name_of(file)} has {needed} columns, not {n_features}")
        model.support_vectors.resize(len(model.support), n_features)
    if model.is_classifier:
        order = np.argsort(content.labels)
        model = reorder_classes(model, order)
        classes = schema.classes if schema else content.labels[order].astype(np.int64)
    if schema:
        model.support_vectors = model.support_vectors.toarray()
    estimator = _ESTIMATORS[model.kind]._from_engine_model(model, n_features, classes)
    if content.laplace_scale is not None or len(content.density_marks):
        # No estimator uses these. The intercept tells `write_model` whether they still apply.
        estimator._from_file = model.intercept, content.laplace_scale, content.density_marks
    return _for_table(estimator, schema) if schema else estimator


def _width(file: File, needed: int, n_features: int | None) -> int:
    if n_features is None:
        return max(1, needed)
    check_count("n_features", n_features)
    if n_features < needed:
        raise ValueError(f"{name_of(file)} uses {needed} features, but n_features is {n_features}")
    return n_features


def _for_table(estimator: Any, schema: Schema) -> Any:
    first = StandardScaler() if schema.scale else estimator
    first.feature_names_in_ = np.array(schema.columns, object)
    if not schema.scale:
        return estimator
    first.mean_, first.scale_ = np.array(schema.mean), np.array(schema.scale)
    first.n_features_in_ = len(schema.columns)
    return make_pipeline(first, estimator)


def _linear(content: LiblinearModel, n_features: int) -> Any:
    kind, labels, weights, intercept = content
    coef = np.pad(weights.T, [(0, 0), (0, n_features - len(weights))])
    if kind == "OneClassSVM":  # the weights serve as the one support vector
        zero, vectors = np.zeros(1, np.int32), sp.csr_matrix(coef)
        model = KernelModel(
            "OneClassSVM", Kernel("linear"), zero, vectors, zero + 1, np.ones((1, 1)), intercept
        )
        return OneClassSVM._from_engine_model(model, n_features)
    estimator: Any = LinearSVR() if kind == "SVR" else LinearSVC(probability=kind == "logistic")
    estimator.n_features_in_ = n_features
    if kind == "SVR":
        estimator.coef_, estimator.intercept_ = coef[0], intercept
        return estimator
    order = np.argsort(labels)
    if len(labels) > 2:
        coef, intercept = coef[order], intercept[order]
    elif labels[0] < labels[1]:
        coef, intercept = -coef, -intercept
    estimator.coef_, estimator.intercept_ = coef, intercept
    estimator.classes_ = labels[order].astype(np.int64)
    if kind == "logistic":
        estimator.probA_, estimator.probB_ = -np.ones(len(coef)), np.zeros(len(coef))
    return estimator


def write_model(file: File, estimator: Any, *, zero_based: bool = False) -> None:
    """Write a fitted estimator as a LIBSVM model file, at full precision.

    Parameters
    ----------
    file : path or binary file
        A path is replaced only when all is written.
    estimator : SVC, NuSVC, SVR, NuSVR, QuantileSVR or OneClassSVM
        Class labels must be 32-bit integers, there must be one output, and the kernel must be
        one of LIBSVM's five. A `QuantileSVR` is written as an SVR with the same predictions.
    zero_based : bool, default=False
        Whether the first column gets index 0.

    Examples
    --------
    >>> from io import BytesIO
    >>> file = BytesIO()
    >>> write_model(file, SVR(kernel="linear").fit([[0.0], [1.0]], [0.0, 1.0]))
    >>> file.getvalue().splitlines()[:2]
    [b'svm_type epsilon_svr', b'kernel_type linear']
    """
    if not hasattr(estimator, "_engine_model"):
        raise TypeError(
            "A LIBSVM model file holds svmfast's SVC, NuSVC, SVR, NuSVR, QuantileSVR or "
            f"OneClassSVM, not {type(estimator)}"
        )
    estimator._require_fitted()
    if getattr(estimator, "n_outputs_", 1) > 1:
        raise ValueError(
            f"A LIBSVM model file holds one output, not {estimator.n_outputs_}. Use svmfast.save"
        )
    content = LibsvmModel(estimator._engine_model())
    intercept, *probabilities = getattr(estimator, "_from_file", [()])
    if np.array_equal(intercept, content.model.intercept):
        content.laplace_scale, content.density_marks = probabilities
    if content.model.is_classifier:
        classes = np.array(estimator.classes_.tolist())
        if classes.dtype.kind not in "biuf" or not are_integers(classes.astype(float)).all():
            raise ValueError(
                f"A LIBSVM model file takes 32-bit integers as labels, not {classes}. "
                "Encode the labels before fitting, or use svmfast.save"
            )
        content.labels = classes.astype(np.float64)
    write_text(file, content, zero_based=zero_based)
