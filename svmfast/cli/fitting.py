"""Training and prediction with LIBSVM's conventions, on matrices in which column j is index j."""

import re
from argparse import ArgumentTypeError, Namespace
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmfast._core.smo.pairs import list_class_pairs
from svmfast.cli.arguments import Parser
from svmfast.cli.columns import for_engine, select, spread, used_columns
from svmfast.cli.messages import warn
from svmfast.engine import (
    DEVICE_NAMES,
    Budget,
    Floats,
    Indices,
    Kernel,
    KernelFitResult,
    KernelModel,
    Matrix,
    SmoOptions,
    WeightedTargets,
    fit_kernel_model,
    select_backend,
    to_dense,
)
from svmfast.engine.formulations import LIBSVM_FORMULATIONS
from svmfast.engine.runtime import resources
from svmfast.io.header import are_integers
from svmfast.io.model_text import KERNELS, LibsvmModel
from svmfast.io.tables import Schema

CLASSIFIERS = ("SVC", "NuSVC")
REGRESSORS = ("SVR", "NuSVR")
SMALL_FILE = 5000  # values


def add_device_option(parser: Parser) -> None:
    def device(name: str) -> str:
        if name != "cpu" and not re.fullmatch(DEVICE_NAMES, name):
            raise ArgumentTypeError(f"expected cpu, cuda or cuda:N, not {name!r}")
        return name

    parser.option("--device", device, "cpu", "cpu (default), cuda or cuda:N", metavar="D")


def check_labels(y: Floats, name: str) -> None:
    """Refuse labels that cannot be a classifier's."""
    if len(wrong := np.flatnonzero(~are_integers(y))):
        raise ValueError(
            f"{name}: row {wrong[0] + 1} has the label {y[wrong[0]]}, but classes are 32-bit "
            "integers. For regression, use -s 3"
        )
    if (y == y[0]).all():
        raise ValueError(f"{name} has only the class {y[0]:.0f}. For a one-class model, use -s 2")


def label_order(y: Floats) -> tuple[Floats, Indices]:
    """The labels by first appearance, but +1 before -1, and each row's position among them."""
    labels, first_rows, positions = np.unique(y, return_index=True, return_inverse=True)
    order = np.array([1, 0]) if labels.tolist() == [-1, 1] else np.argsort(first_rows)
    return labels[order] + 0.0, np.argsort(order)[positions]  # adding zero turns -0 into 0


def serial_numbers(X: Matrix) -> Indices:
    """With a precomputed kernel, the index at which each training row's values lie."""
    serials = select(X, np.zeros(1, np.intp))[0].toarray().ravel()
    if len(wrong := np.flatnonzero((serials % 1 != 0) | (serials < 1) | (serials >= X.shape[1]))):
        raise ValueError(
            f"row {wrong[0] + 1} of a precomputed kernel must start with 0:n, where n is its "
            f"number, from 1 to the largest index ({X.shape[1] - 1})"
        )
    return serials.astype(np.intp)


def _threads_for(X: Matrix, threads: int | None) -> int:
    """Counting the cores takes longer than the work on a small file."""
    return resources.resolve_thread_count(threads if X.size > SMALL_FILE else 1)


def _kernel_columns(X: Matrix, indices: Indices) -> Floats:
    resources.require_memory(16 * X.shape[0] * len(indices), "The precomputed kernel")
    columns, positions = np.unique(indices, return_inverse=True)
    return select(X, columns)[0].toarray().take(positions, axis=1)


def is_centred(kernel: str) -> bool:
    """Whether --scale subtracts the mean. The other kernels need signs kept, or do not mind."""
    return kernel in KERNELS.values()


def _standardised(X: Floats, schema: Schema, kernel: str) -> tuple[Matrix, Schema]:
    with np.errstate(all="ignore"):
        mean = X.mean(axis=0) if is_centred(kernel) else np.zeros(X.shape[1])
        deviation = X.std(axis=0)
    if not (fine := np.isfinite(deviation)).all():
        raise ValueError(f"the column {schema.columns[fine.argmin()]!r} is too large to scale")
    scale = np.where((np.ptp(X, axis=0) > 0) & (deviation > 0), deviation, 1.0)
    schema = schema._replace(mean=mean.tolist(), scale=scale.tolist())
    return sp.csr_matrix(schema.scaled(X)), schema


def fit(
    X: Matrix, y: Floats, options: Namespace, show_progress: bool = False
) -> tuple[LibsvmModel, KernelFitResult | None]:
    """Train as the options of ``svmfast train`` say. The `KernelFitResult` counts the rows of X.

    There is none if only one class has weight, since that class is then always predicted.
    """
    precomputed, schema = options.kernel == "precomputed", options.schema
    if options.scale:
        X, schema = _standardised(X.toarray(), schema, options.kernel)
    columns = serial_numbers(X) if precomputed else used_columns(X)
    matrix = _kernel_columns(X, columns) if precomputed else for_engine(select(X, columns)[0])
    kernel = Kernel(options.kernel, options.gamma, options.degree, options.coef0)
    labels, weights, seed = np.empty(0), None, None
    targets: Any = y if options.type in REGRESSORS else None
    if options.type in CLASSIFIERS:
        labels, targets = label_order(y)
        seed = options.seed if options.probability else None
        weights = np.ones(len(labels))
        for label, weight in options.weight:
            weights[labels == label] *= weight
        if len(present := weights.nonzero()[0]) == 1:
            model = _constant(options, kernel, len(labels), int(present[0]))
            return LibsvmModel(model, labels, schema=schema), None

    parameters = {"C": options.cost, "nu": options.nu, "epsilon": options.epsilon}
    formulation = LIBSVM_FORMULATIONS[options.type].from_parameters(parameters)
    fit_options = SmoOptions(
        tol=options.tolerance,
        shrinking=bool(options.shrinking),
        cache_size=options.cache_size or "auto",
        n_jobs=options.threads,
        verbose=show_progress,
        probability_seed=seed,
        budget=options.max_support and Budget(options.max_support, options.seed),
        column_names=[schema.columns[j] for j in columns] if schema else columns.tolist(),
    )
    backend = select_backend(options.device)
    backend.validate_options(kernel, fit_options)
    result = fit_kernel_model(
        backend.validate_input(matrix),
        WeightedTargets(targets, np.ones(len(y)), weights),
        formulation,
        kernel,
        fit_options,
        backend,
    )
    if result.warning:
        warn(result.warning)

    model = result.model
    if precomputed:
        model = replace(model, support=(columns[model.support] - 1).astype(np.int32))
    else:
        model = replace(model, support_vectors=spread(model.support_vectors, columns))
    return LibsvmModel(model, labels, schema=schema), result


def _constant(options: Namespace, kernel: Kernel, n_classes: int, winner: int) -> KernelModel:
    return KernelModel(
        options.type,
        kernel,
        support=np.empty(0, np.int32),
        support_vectors=sp.csr_matrix((0, 1)),
        n_support=np.zeros(n_classes, np.int32),
        dual_coef=np.empty((n_classes - 1, 0)),
        intercept=np.where(list_class_pairs(n_classes)[:, 0] == winner, 1.0, -1.0),
    )


class FilePredictor:
    """Predicts rows of any width."""

    def __init__(self, content: LibsvmModel, threads: int | None, device: str = "cpu") -> None:
        self.content = content
        self.threads = threads
        self.backend = select_backend(device)
        model = content.model
        if model.kernel.name == "precomputed":
            model = replace(model, support=np.arange(len(model.support), dtype=np.int32))
            self.predictor = self.backend.build_predictor(model, 1)
        else:
            self.columns = used_columns(model.support_vectors)
            self._widen(0)

    def _widen(self, n_spare: int) -> None:
        """Give the support vectors columns of zeros, for features that none of them has."""
        model, self.n_spare = self.content.model, n_spare
        vectors = select(model.support_vectors, self.columns)[0]
        vectors.resize(vectors.shape[0], len(self.columns) + n_spare)
        model = replace(model, support_vectors=for_engine(vectors))
        self.predictor = self.backend.build_predictor(model, 1)

    def _prepare(self, X: Matrix) -> Matrix:
        if schema := self.content.schema:
            X = sp.csr_matrix(schema.scaled(to_dense(X)))
        model = self.content.model
        if model.kernel.name == "precomputed":
            if X.shape[1] <= (needed := int(model.support.max(initial=-1)) + 1):
                raise ValueError(
                    f"the model needs kernel values up to index {needed}, "
                    f"but the rows end at index {X.shape[1] - 1}"
                )
            return _kernel_columns(X, model.support.astype(np.intp) + 1)
        known, others = select(X, self.columns)
        # It does not matter which spare column an entry gets, so each row fills the first ones.
        counts = np.diff(others.indptr)
        if counts.max() > self.n_spare:
            self._widen(int(counts.max()))
        places = np.arange(others.nnz) - others.indptr[:-1].repeat(counts)
        spare = sp.csr_matrix((others.data, places, others.indptr), (len(counts), self.n_spare))
        return for_engine(sp.hstack([known, spare], format="csr"))

    def compute_scores(self, X: Matrix) -> Floats:
        """The decision values, a column for each pair of classes."""
        X = self._prepare(X)
        return self.predictor.compute_scores(X, _threads_for(X, self.threads))

    def predict(self, X: Matrix, probability: bool = False) -> Floats:
        """A row for each of X: the prediction, and then any probabilities of classes."""
        model, labels = self.content.model, self.content.labels
        if model.kind in REGRESSORS:
            return self.compute_scores(X)
        if model.kind == "OneClassSVM":
            scores = self.compute_scores(X)
            sides = np.where(scores > 0, 1.0, -1.0)
            if not probability:
                return sides
            tenths = np.searchsorted(self.content.density_marks, scores, "right")
            normal = np.clip(tenths / 10, 0.001, 0.999)
            return np.hstack([sides, normal, 1 - normal])
        X = self._prepare(X)
        if not probability:
            return labels[
                self.predictor.predict_class_indices(X, _threads_for(X, self.threads)), None
            ]
        chances = self.predictor.compute_probabilities(X, _threads_for(X, self.threads))
        return np.column_stack([labels[chances.argmax(axis=1)], chances])


def assign_folds(y: Floats, fold_count: int, stratified: bool, seed: int) -> Indices:
    """Return each row's fold. With fewer rows than folds, the last folds are empty."""
    rows = np.random.default_rng(seed).permutation(len(y))
    if stratified:
        rows = rows[np.argsort(y[rows], kind="stable")]
    folds = np.empty(len(y), np.intp)
    folds[rows] = np.arange(len(y)) % fold_count
    return folds


def regression_scores(predicted: Floats, actual: Floats) -> tuple[float, float]:
    """The mean squared error, and the squared correlation (NaN if a side is constant)."""
    with np.errstate(all="ignore"):
        u, v = predicted - predicted.mean(), actual - actual.mean()
        return float(np.mean((predicted - actual) ** 2)), (u @ v) ** 2 / ((u @ u) * (v @ v))


def laplace_note(scale: float) -> str:
    """How LIBSVM's tools report a regressor's probability model; scripts look for 'sigma='."""
    return f"Errors follow a Laplace distribution e^(-|z|/sigma)/(2sigma),sigma={scale:g}"
