"""Solves a batch of folds in one compiled call, on kernel matrices that are computed ahead."""

from typing import Any, NamedTuple

import numpy as np

from svmfast._core.data import statistics as core_statistics
from svmfast._core.data.samples import Samples
from svmfast._core.kernel.evaluator import FormulaEvaluator
from svmfast._core.kernel.stack import compute_stack
from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast._core.smo.folds import FoldStore
from svmfast._core.smo.pairs import add_coefficients, group_by_class, list_class_pairs
from svmfast._core.smo.store import GradientStore
from svmfast.engine.backends.base import KernelMatrix
from svmfast.engine.data.matrices import Floats, Indices, count_rows, to_dense
from svmfast.engine.data.statistics import DataStatistics
from svmfast.engine.dual.batch import BatchSolver
from svmfast.engine.dual.plan import select_plan
from svmfast.engine.formulations.problems import COEF, DualProblems, ProblemInputs
from svmfast.engine.kernel.dataset import FLOAT64, MAX_SQUARED_OFFSET, KernelDataset
from svmfast.engine.kernel.error_bounds import compute_float64_error_scales
from svmfast.engine.kernel.formulas import Kernel
from svmfast.engine.kernel.precomputed import PrecomputedKernel
from svmfast.engine.resampling.folds import FoldBatch, FoldModel, FoldSolution, FullSolution

PRECOMPUTED = Kernel("precomputed")


class MatrixStack(NamedTuple):
    """The kernel matrices of a batch."""

    values: Floats
    """Of shape (matrices, rows, rows). With `gammas`, the sums before the kernel's transform."""
    indices: Indices
    """Each fold's matrix."""
    gammas: Floats | None = None


class StackedRoute:
    """Computes each distinct matrix of a batch once, and keeps it while the batches share it."""

    def __init__(self, X: Any, model: FoldModel, pool: ThreadPool) -> None:
        self.X = X
        self.model = model
        self.pool = pool
        self.row_count = count_rows(X)
        self._samples: Samples | None = None
        self._keys: list[Any] = []
        self._matrices: tuple[Floats, Any] | None = None
        self._start: tuple[DualProblems, Floats] | None = None

    def solve_full(self, batch: FoldBatch) -> FullSolution | None:
        """Solve a batch of one fold, and start from it until `clear_start`. None if it failed."""
        stack = self._build_stack(batch)
        problems = build_fold_problems(self.model, batch.y, batch.costs)
        solution = solve_fold_problems(self.model, stack, problems, batch, self.pool)
        if solution.is_failed.any():
            return None
        self._start = problems, batch.costs
        dual_coef = np.zeros((max(1, self.model.class_count - 1), self.row_count))
        add_coefficients(dual_coef, problems.coef_rows, problems.rows, problems.variables[COEF])
        return FullSolution(solution.scores, dual_coef, problems.records)

    def clear_start(self) -> None:
        self._start = None

    def solve_batch(self, batch: FoldBatch) -> FoldSolution:
        stack = self._build_stack(batch)
        if self._start is None:
            problems = build_fold_problems(self.model, batch.y, batch.costs)
        else:
            solved, full_costs = self._start
            problems = build_fold_problems(self.model, batch.y, batch.costs, full_costs)
            problems.start_from_solution(solved)
            problems.has_gradient = not self.model.has_fold_kernel
        return solve_fold_problems(self.model, stack, problems, batch, self.pool)

    def _build_stack(self, batch: FoldBatch) -> MatrixStack:
        model = self.model
        keys: list[Any] = [
            None if columns is None else columns.tobytes() for columns in batch.columns
        ]
        if any(model.standardization):
            keys = [(key, counts.tobytes()) for key, counts in zip(keys, batch.counts, strict=True)]
        sample_folds = dict(zip(keys, range(len(keys)), strict=True))
        if self._matrices is None or list(sample_folds) != self._keys:
            self._matrices = None  # frees the earlier ones first
            self._matrices = self._compute_matrices(batch, list(sample_folds.values()))
            self._keys = list(sample_folds)
        values, moments = self._matrices
        key_indices = {key: index for index, key in enumerate(self._keys)}
        indices = np.array([key_indices[key] for key in keys], np.intp)
        if not model.has_fold_gamma:
            return MatrixStack(values, indices)
        widths = [self.X.shape[1] if columns is None else len(columns) for columns in batch.columns]
        gammas = 1 / np.array(widths)
        if model.kernel.gamma == "scale":
            variances = _pool_variances(moments[indices], batch.counts)
            gammas = np.divide(gammas, variances, out=np.ones(len(gammas)), where=variances != 0)
        return MatrixStack(values, indices, gammas)

    def _compute_matrices(self, batch: FoldBatch, folds: list[int]) -> tuple[Floats, Any]:
        """Return the matrices of these folds, and the moments of their rows if gamma needs them."""
        model = self.model
        kernel = model.kernel
        if kernel.name == "precomputed":
            return self.X[None], None
        if not (model.has_fold_gamma or any(model.standardization)) and batch.columns[0] is None:
            return self._compute_gram_matrix()[None], None
        if self._samples is None:
            self._samples = Samples(self._convert_to_dense())
        all_columns = np.arange(self.X.shape[1])
        subsets = [batch.columns[fold] for fold in folds]
        columns = [all_columns if subset is None else subset for subset in subsets]
        kernel = kernel._replace(gamma=1.0) if isinstance(kernel.gamma, str) else kernel
        evaluator = FormulaEvaluator(self.pool, kernel, FLOAT64, len(columns[0]))
        counts = [batch.counts[fold] for fold in folds]
        return compute_stack(
            evaluator, self._samples, columns, counts, *model.standardization,
            not model.has_fold_gamma,
        )  # fmt: skip

    def _compute_gram_matrix(self) -> Floats:
        kernel = self.model.kernel
        rows = np.arange(self.row_count)
        if callable(kernel.name):
            return PrecomputedKernel(self.X, kernel).compute_gram_matrix(rows, self.pool)
        origin = None if self.model.formulation.is_shift_invariant else np.zeros(self.X.shape[1])
        dataset = KernelDataset(self.X, kernel, self.pool, origin)
        return dataset.compute_gram_matrix(rows, self.pool)

    def _convert_to_dense(self) -> Floats:
        """Return X as an array, less any large offsets that a linear model's intercept absorbs."""
        X = to_dense(self.X)
        model = self.model
        if model.kernel.name != "linear" or not model.formulation.is_shift_invariant:
            return X
        means, variances = core_statistics.compute_column_moments(Samples(X), self.pool)
        is_offset = means * means > MAX_SQUARED_OFFSET * variances
        return X - means * is_offset if is_offset.any() else X


def _pool_variances(moments: Floats, counts: Floats) -> Floats:
    """Return the variance of all entries of each fold's training rows, from the rows' moments."""
    means, variances = moments.swapaxes(0, 1)
    fractions = counts / counts.sum(axis=1, keepdims=True)
    with np.errstate(all="ignore"):  # an overflow makes the fold fail
        deviations = means - np.vecdot(fractions, means)[:, None]
        return np.vecdot(fractions, variances + deviations * deviations)


def build_fold_problems(
    model: FoldModel, y: Any, costs: Floats, layout_costs: Floats | None = None
) -> DualProblems:
    """Return each fold's problems. A row has variables if its `layout_costs`, or cost, is not 0."""
    formulation = model.formulation
    formulation.check_costs(costs)
    tol = model.options.tol
    layout_costs = np.broadcast_to(costs if layout_costs is None else layout_costs, costs.shape)
    fold_count, row_count = costs.shape
    if not formulation.is_classifier:
        batches = []
        for fold in range(fold_count):
            rows = layout_costs[fold].nonzero()[0]
            batches.append(
                formulation.build_output_problem(rows, 0, y[fold, rows], costs[fold, rows], tol)
            )
        return DualProblems.concatenate(batches)
    # The folds are laid out as one data set, in which each fold has its own classes.
    class_count = model.class_count
    first_classes = class_count * np.arange(fold_count)
    classes = (y + first_classes[:, None]).ravel()
    groups = group_by_class(classes, layout_costs.ravel(), fold_count * class_count)
    tasks = (list_class_pairs(class_count) + first_classes[:, None, None]).reshape(-1, 2)
    problems = formulation.build_problems(ProblemInputs(groups, tasks, classes, costs.ravel(), tol))
    problems.rows -= (tasks[:, 0] // class_count * row_count).repeat(problems.sizes)
    return problems


def solve_fold_problems(
    model: FoldModel,
    stack: MatrixStack,
    problems: DualProblems,
    batch: FoldBatch,
    pool: ThreadPool,
    polishes: bool = False,
) -> FoldSolution:
    """Solve the result of `build_fold_problems` in place, and score the held-out rows."""
    formulation = model.formulation
    folds = batch.folds
    problems.records["first"] = np.arange(len(problems.records))
    matrix = _FoldMatrix(model, stack, problems, batch, polishes)
    BatchSolver(matrix, model.options, pool).solve(formulation, problems)
    shape = len(folds), model.problem_count
    intercepts = formulation.compute_intercepts(problems).reshape(shape)
    scales = formulation.compute_scales(problems).reshape(shape)
    scores = matrix.sums + intercepts.repeat(folds.test_sizes, axis=0)
    scores /= scales.repeat(folds.test_sizes, axis=0)
    is_failed = problems.records["status"] != 0
    if problems.deficits is not None:  # nu is infeasible
        is_failed |= problems.deficits.any(axis=0)
    return FoldSolution(scores, is_failed.reshape(shape).any(axis=1))


class _FoldMatrix(KernelMatrix):
    """Serves one batch. Its stores write the held-out rows' expansions to `sums`."""

    entry_cost = 80.0

    def __init__(
        self,
        model: FoldModel,
        stack: MatrixStack,
        problems: DualProblems,
        batch: FoldBatch,
        polishes: bool,
    ) -> None:
        values = stack.values
        row_count = values.shape[1]
        self.dataset = PrecomputedKernel(values[0], PRECOMPUTED)
        plan = select_plan(
            DataStatistics(row_count, group_sizes=[row_count]), PRECOMPUTED, model.options
        )
        self.plan = plan._replace(polishes=polishes)
        self.sums = np.zeros((len(batch.folds.test_rows), model.problem_count))
        diagonal = np.abs(values.diagonal(axis1=1, axis2=2), dtype=float).max(axis=0)
        self.kernel = None
        scales = np.sqrt(diagonal)
        if stack.gammas is not None:
            self.kernel = model.kernel._replace(gamma=float(stack.gammas.max()))
            scales = compute_float64_error_scales(self.kernel, diagonal, None)
        self.error_scales = np.tile(scales, (3, 1))
        self._store_arguments = (
            Samples(values.reshape(-1, row_count)),
            stack.indices,
            stack.gammas,
            problems.rows,
            problems.records["start"].copy(),
            batch.folds.test_rows,
            batch.folds.test_offsets,
            self.sums,
        )

    def create_store(self, pool: ThreadPool, store_count: int) -> GradientStore:
        kernel = self.kernel and FormulaEvaluator(pool, self.kernel, FLOAT64, 0)
        return FoldStore(pool, kernel, *self._store_arguments)
