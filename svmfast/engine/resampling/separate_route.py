"""Fits each fold of a batch as an ordinary model, where storing its matrix would cost more."""

from typing import Any

import numpy as np

from svmfast._core.data.samples import Samples
from svmfast._core.kernel.stack import compute_view
from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast.engine.backends import CPU_BACKEND
from svmfast.engine.data.matrices import Floats, as_matrix, take_rows, to_dense
from svmfast.engine.data.targets import WeightedTargets
from svmfast.engine.dual.model_builder import KernelFitResult
from svmfast.engine.fitting import fit_kernel_model
from svmfast.engine.kernel.dataset import KernelDataset
from svmfast.engine.resampling.folds import FoldBatch, FoldModel, FoldSolution, FullSolution
from svmfast.engine.runtime import resources

# A larger fit keeps all threads busy, and several at once would multiply the memory.
MAX_ROWS_FOR_PARALLEL_FOLDS = 10_000


class SeparateRoute:
    """Has the methods of `StackedRoute`."""

    def __init__(self, X: Any, model: FoldModel, pool: ThreadPool) -> None:
        self.X = X
        self.model = model
        self.pool = pool
        self._initial_coef: Floats | None = None

    def solve_full(self, batch: FoldBatch) -> FullSolution | None:
        result = self._fit_fold(batch, 0, self.pool)
        if result.status or result.held_out_scores is None:
            return None
        formulation = self.model.formulation
        coef = formulation.convert_warm_start(result.model, result.scale, formulation.C)
        self._initial_coef = np.zeros((len(coef), batch.folds.row_count))
        self._initial_coef[:, result.model.support] = coef
        return FullSolution(result.held_out_scores, self._initial_coef, result.records[0])

    def clear_start(self) -> None:
        self._initial_coef = None

    def solve_batch(self, batch: FoldBatch) -> FoldSolution:
        folds = batch.folds
        pool = self.pool
        scores = np.empty((len(folds.test_rows), self.model.problem_count))
        is_failed = np.zeros(len(folds), bool)
        is_parallel = (
            folds.row_count <= MAX_ROWS_FOR_PARALLEL_FOLDS
            and len(folds) >= 4 * pool.n_threads
            and not callable(self.model.kernel.name)  # it need not be thread-safe
        )

        def solve_fold(fold: int) -> None:
            fold_pool = ThreadPool(1, pool.monitor) if is_parallel else pool
            result = self._fit_fold(batch, fold, fold_pool)
            scores[folds.get_test_slice(fold)] = result.held_out_scores
            is_failed[fold] = result.status != 0

        pool.map(solve_fold, len(folds), np.inf if is_parallel else 0)
        return FoldSolution(scores, is_failed)

    def _fit_fold(self, batch: FoldBatch, fold: int, pool: ThreadPool) -> KernelFitResult:
        model = self.model
        X = transform_rows(self.X, model, batch, fold)
        kernel = model.kernel
        if model.has_fold_gamma:
            rows = np.arange(X.shape[0]).repeat(batch.counts[fold].astype(np.intp))
            kernel = KernelDataset(X[rows], kernel, pool).kernel
        cache_bytes = resources.resolve_cache_bytes(model.options.cache_size, self.pool.n_threads)
        options = model.options._replace(
            initial_coef=self._initial_coef,
            cache_size=cache_bytes / 2**20 * pool.n_threads / self.pool.n_threads,
        )
        y = None if model.formulation.model_kind == "OneClassSVM" else batch.y[fold]
        targets = WeightedTargets(y, batch.costs[fold])
        result = fit_kernel_model(X, targets, model.formulation, kernel, options, CPU_BACKEND, pool)
        test_X = take_rows(X, batch.folds.test_rows[batch.folds.get_test_slice(fold)])
        predictor = CPU_BACKEND.build_predictor(result.model, pool.n_threads)
        result.held_out_scores = predictor.compute_scores(test_X, pool.n_threads)
        return result


def transform_rows(X: Any, model: FoldModel, batch: FoldBatch, fold: int) -> Any:
    """Return all rows with the fold's columns, and standardised on its training rows."""
    if (columns := batch.columns[fold]) is not None:
        X = as_matrix(X[:, columns], compact=True)
    if not any(model.standardization):
        return X
    all_columns = np.arange(X.shape[1])
    return compute_view(
        Samples(to_dense(X)), all_columns, batch.counts[fold], *model.standardization
    )
