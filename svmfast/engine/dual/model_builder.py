"""Collects solved dual problems into a model."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from svmfast._core.runtime.monitor import Status
from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast._core.smo.pairs import add_coefficients, compute_gaps_and_margins, find_support
from svmfast._core.smo.problem import PROBLEM
from svmfast.engine.data.matrices import Floats, Indices, take_rows
from svmfast.engine.dual.batch import is_linear_and_centred
from svmfast.engine.dual.plan import SolverPlan, SolverStatistics
from svmfast.engine.dual.training_set import TrainingSet
from svmfast.engine.formulations import Formulation
from svmfast.engine.formulations.problems import COEF, DualProblems
from svmfast.engine.kernel.formulas import LIBSVM_KERNELS, Kernel
from svmfast.engine.options import SmoOptions
from svmfast.engine.prediction.model import KernelModel
from svmfast.engine.runtime.diagnostics import describe_early_stop

COPY_BLOCK_SIZE = 2**18  # values of the support vectors: a huge page for each thread to map
MIN_IN_PLACE_SIZE = 2**20  # dual coefficients; the allocator recycles smaller arrays


@dataclass
class KernelFitResult:
    """A model and the diagnostics of its fit. Each array has an entry for each binary problem."""

    model: KernelModel
    n_iter: NDArray[np.int64]
    gap: Floats
    objective: Floats
    margin: Floats
    scale: Floats
    """What the solver's coefficients were divided by."""
    status: int
    """The worst of any problem, those of the calibration folds included."""
    warning: str | None
    duality_gap: Floats | None = None
    """Under `max_support`, in place of the KKT gap: a bound on the objective's relative excess."""
    plan: SolverPlan | None = None
    """None if `max_support` restricted the fit, which then does not use the dual solver."""
    records: list[NDArray[Any]] = field(default_factory=list)
    """Arrays of the `PROBLEM` records of all solved problems."""
    held_out_scores: Floats | None = None
    """Those of the rows that a search held out."""

    def compute_statistics(self) -> SolverStatistics:
        totals: list[Any] = [
            sum(records[name].sum().item() for records in self.records)
            for name in SolverStatistics._fields
        ]
        return SolverStatistics(*totals)


class ModelBuilder:
    """Takes the batches of one model's problems. `costs` are those of the unmerged rows."""

    def __init__(
        self, formulation: Formulation, training_set: TrainingSet, costs: Floats, output_count: int
    ) -> None:
        self.formulation = formulation
        self.training_set = training_set
        self.costs = costs
        coef_row_count = max(len(training_set.groups) - 1, output_count)
        self.dual_coef = np.zeros((coef_row_count, costs.shape[-1]))
        self.indices: list[Indices] = []
        self.records: list[NDArray[Any]] = []
        self.intercepts: list[Floats] = []
        self.scales: list[Floats] = []
        self.fold_records: list[NDArray[Any]] = []
        self.warning: str | None = None  # takes precedence over the one that the statuses give

    def add_solution(self, solved: DualProblems, indices: Indices) -> None:
        """Add solved problems, whose positions in the model are `indices`."""
        formulation = self.formulation
        scales = formulation.compute_scales(solved)
        coef = solved.variables[COEF]
        rows = solved.rows
        variables: Any = slice(None)
        if (duplicates := self.training_set.duplicates) is not None:
            variables = coef.nonzero()[0]
            rows, sources, coef = duplicates.split_coefficients(
                rows[variables], coef[variables], *formulation.compute_bounds(self.costs)
            )
            variables = variables[sources]
        if np.count_nonzero(scales - 1):
            coef = coef / scales.repeat(solved.sizes)[variables]
        add_coefficients(self.dual_coef, solved.coef_rows[variables], rows, coef)
        intercepts = formulation.compute_intercepts(solved) / scales
        self._add_results(indices, solved.records, intercepts, scales)

    def add_unsolved(self, indices: Indices) -> None:
        """Add problems that were not started, since `max_time` had passed."""
        records = np.zeros(len(indices), PROBLEM)
        records["status"] = Status.MAX_TIME
        records["gap"] = np.inf
        self._add_results(indices, records, np.zeros(len(indices)), np.ones(len(indices)))

    def _add_results(
        self, indices: Indices, records: NDArray[Any], intercepts: Floats, scales: Floats
    ) -> None:
        self.indices.append(indices)
        self.records.append(records)
        self.intercepts.append(intercepts)
        self.scales.append(scales)

    def build_result(self, options: SmoOptions, pool: ThreadPool) -> KernelFitResult:
        """Return the result, once all problems have been added. Call this only once."""
        matrix = self.training_set.matrix
        dataset = matrix.dataset
        order = np.concatenate(self.indices).argsort() if len(self.indices) > 1 else slice(None)
        records = _concatenate(self.records)[order]
        scales = _concatenate(self.scales)[order]
        support, support_counts = find_support(self.dual_coef, self.training_set.groups)
        model = KernelModel(
            self.formulation.model_kind,
            dataset.kernel,
            support.astype(np.int32 if dataset.n_rows < 2**31 else np.int64),
            take_support_vectors(self.training_set.X, support, dataset.kernel, pool),
            support_counts,
            _take_columns_in_place(self.dual_coef, support),
            _concatenate(self.intercepts)[order],
        )
        objective = records["objective"].copy()
        gap, margin = compute_gaps_and_margins(records, scales)
        if is_linear_and_centred(dataset):
            weights = model.compute_weights()
            model.intercept = model.intercept - weights @ dataset.centre
            squared_norm = (weights * weights).sum(axis=1)
            if not self.formulation.is_shift_invariant:
                objective = squared_norm / 2
            with np.errstate(divide="ignore"):
                margin = 2 / np.sqrt(squared_norm)
        statuses = _concatenate([part["status"] for part in (records, *self.fold_records)])
        gaps = _concatenate([gap, *(part["gap"] for part in self.fold_records)])
        warning = self.warning or describe_early_stop(statuses, gaps, dataset, options)
        return KernelFitResult(
            model,
            records["n_iter"].copy(),
            gap,
            objective,
            margin,
            scales,
            int(statuses.max()) if warning else 0,
            warning,
            plan=matrix.plan,
            records=[records, *self.fold_records],
        )


def take_support_vectors(X: Any, support: Indices, kernel: Kernel, pool: ThreadPool) -> Any:
    """Return these rows: in float64 for scikit-learn's kernels, and otherwise in X's own type."""
    if kernel.name == "precomputed":
        return np.empty((0, 0))
    if callable(kernel.name):
        return take_rows(X, support)
    dtype = float if kernel.name in LIBSVM_KERNELS else None
    if not isinstance(X, np.ndarray) or len(support) * X.shape[1] < 2 * COPY_BLOCK_SIZE:
        return X[support] if dtype is None else X[support].astype(dtype, copy=False)
    vectors = np.empty((len(support), X.shape[1]), dtype or X.dtype)
    block_size = COPY_BLOCK_SIZE // X.shape[1] + 1

    def copy_block(index: int) -> None:
        block = slice(index * block_size, (index + 1) * block_size)
        vectors[block] = X[support[block]]

    pool.map(copy_block, -(-len(support) // block_size), 100.0 * vectors.size)
    return vectors


def _take_columns_in_place(matrix: Floats, columns: Indices) -> Floats:
    """Return these columns. A large result reuses `matrix`, since new pages are slow to map."""
    size = len(matrix) * len(columns)
    if size < max(MIN_IN_PLACE_SIZE, matrix.size // 2):
        return matrix.take(columns, axis=1)
    result = matrix.ravel()[:size].reshape(len(matrix), len(columns))
    for source, destination in zip(matrix, result, strict=True):
        destination[:] = source.take(columns)
    return result


def _concatenate(parts: list[NDArray[Any]]) -> NDArray[Any]:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
