"""Runs the compiled solver on a batch of dual problems."""

import numpy as np

from svmfast._core.runtime.monitor import Status
from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast._core.smo.solver import Solver, solve_problems
from svmfast._core.smo.stopping import NEEDS_FLOAT32
from svmfast.engine.backends.base import Dataset, KernelMatrix
from svmfast.engine.data.matrices import Indices, to_dense
from svmfast.engine.dual.plan import OPERATIONS_PER_VARIABLE, SecondOrderSolver
from svmfast.engine.dual.second_order import SecondOrderMethods, UnboundedError
from svmfast.engine.formulations import Formulation
from svmfast.engine.formulations.problems import LINEAR, LOWER, UPPER, DualProblems
from svmfast.engine.kernel.dataset import OVERFLOW_MESSAGE
from svmfast.engine.options import SmoOptions
from svmfast.engine.runtime import diagnostics


class BatchSolver:
    """A `ProblemSolver` over one kernel matrix, with a compiled solver for each thread."""

    def __init__(self, matrix: KernelMatrix, options: SmoOptions, pool: ThreadPool) -> None:
        self.matrix = matrix
        self.options = options
        self.tol = options.tol
        self.pool = pool
        self.solvers: list[Solver | None] = [None] * pool.n_threads

    def solve(self, formulation: Formulation, problems: DualProblems) -> None:
        """Solve and refine the problems in place, starting from their coefficients."""
        dataset = self.matrix.dataset
        if not formulation.is_shift_invariant and is_linear_and_centred(dataset):
            # With a sum other than 0, centring the rows leaves a linear term.
            products = (to_dense(dataset.X[problems.rows]) - dataset.centre) @ dataset.centre
            problems.variables[LINEAR] += problems.records["total"][0] * products
        indices = (~problems.is_trivial).nonzero()[0]
        self.pool.monitor.problems_done += len(problems.records) - len(indices)
        self._run_solvers(formulation, problems, indices)
        if np.count_nonzero(problems.records["status"]):
            coarse_indices = (problems.records["status"] == NEEDS_FLOAT32).nonzero()[0]
            if len(coarse_indices):  # int16 screens too few rows of these problems to pay
                self.solvers = [None] * self.pool.n_threads
                self.matrix.disable_int16(self.pool)
                self.pool.monitor.problems_done -= len(coarse_indices)
                self._run_solvers(formulation, problems, coarse_indices)
        formulation.refine_solution(problems, self)

    def resume(self, formulation: Formulation, problems: DualProblems, indices: Indices) -> None:
        """Continue with these solved problems, from their gradients."""
        problems.has_gradient = True
        self.pool.monitor.problems_done -= len(indices)
        self._run_solvers(formulation, problems, indices)

    def estimate_kernel_diagonal(self) -> float:
        return float(np.median(self.matrix.error_scales[2]) ** 2) or 1.0

    def describe_oversized_column(self) -> str | None:
        return diagnostics.describe_oversized_column(self.matrix.dataset, self.options, 0.5)

    def _create_solver(self, store_count: int) -> Solver:
        matrix = self.matrix
        plan = matrix.plan
        return Solver(
            matrix.create_store(self.pool, store_count),
            matrix.error_scales,
            SecondOrderMethods(matrix.dataset, plan.second_order_solver, self.pool.monitor),
            plan.shrinking,
            self.options.max_iter,
            plan.polishes,
            uses_neighbor_sets=plan.uses_neighbor_sets,
            randomizes_ranking=plan.randomizes_ranking,
            accelerates_steps=plan.accelerates_steps,
            uses_second_order=plan.second_order_solver is not SecondOrderSolver.NONE,
        )

    def _run_solvers(
        self, formulation: Formulation, problems: DualProblems, indices: Indices
    ) -> None:
        if not len(indices):
            return
        store_count = min(self.pool.n_threads, len(indices))
        entry_cost = self.matrix.entry_cost
        operations = 0.0  # decides whether the problems are solved in parallel
        if store_count > 1 and entry_cost:
            sizes = problems.sizes[indices]
            operations = OPERATIONS_PER_VARIABLE * int(sizes.sum()) + entry_cost * int(
                sizes @ sizes
            )
            indices = indices[(-sizes).argsort(kind="stable")]  # so that no large one starts last
        try:
            solve_problems(
                self.pool,
                self.solvers,
                lambda: self._create_solver(store_count),
                problems.records,
                indices,
                problems.variables,
                problems.variables_per_sample,
                problems.has_gradient,
                operations,
            )
        except UnboundedError:
            raise _create_hard_margin_error(formulation) from None
        if np.count_nonzero(problems.records["status"]):
            _check_stalled_problems(formulation, problems)


def is_linear_and_centred(dataset: Dataset) -> bool:
    """Return whether the solver sees a linear kernel of the rows less their centre."""
    return dataset.kernel.name == "linear" and dataset.centre is not None


def _check_stalled_problems(formulation: Formulation, problems: DualProblems) -> None:
    """Raise ValueError if a stalled problem has overflowed, or is an infeasible hard margin."""
    stalled = problems.records[problems.records["status"] == Status.STALLED]
    has_hard_margin = not np.isfinite(problems.variables[LOWER : UPPER + 1]).all()
    overflows = not np.isfinite(stalled["objective"] + stalled["gap"]).all()
    if has_hard_margin and (overflows or (stalled["gap"] > 1).any()):
        raise _create_hard_margin_error(formulation)
    if overflows:
        raise ValueError(OVERFLOW_MESSAGE)


def _create_hard_margin_error(formulation: Formulation) -> ValueError:
    return ValueError(
        f"C=inf allows no errors, but the {formulation.hard_margin_failure} with this kernel, as "
        "far as float64 can tell. Use a finite C."
    )
