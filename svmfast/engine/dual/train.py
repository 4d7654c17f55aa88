"""From a training set to models: a problem for each pair of classes, or for each output."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast._core.smo.pairs import list_class_pairs
from svmfast.engine.data.matrices import Floats, Indices
from svmfast.engine.data.targets import WeightedTargets
from svmfast.engine.dual.batch import BatchSolver
from svmfast.engine.dual.calibration_folds import CalibrationScores
from svmfast.engine.dual.model_builder import KernelFitResult, ModelBuilder
from svmfast.engine.dual.training_set import TrainingSet
from svmfast.engine.formulations import Formulation
from svmfast.engine.formulations.problems import ERROR, DualProblems, ProblemInputs
from svmfast.engine.options import SmoOptions

MAX_BATCH_VARIABLES = 2**19  # about 40 MB
MIN_BATCH_PROBLEMS = 8  # keeps the threads busy, however large the problems are


class _Batch(NamedTuple):
    """Problems that are built and solved together, by their indices in the model."""

    indices: Indices
    block: Indices
    """All problems that the same block of the kernel matrix serves."""


class DualTrainer:
    """Fits models to one training set and one set of targets."""

    def __init__(
        self,
        training_set: TrainingSet,
        targets: WeightedTargets,
        options: SmoOptions,
        pool: ThreadPool,
    ) -> None:
        self.training_set = training_set
        self.targets = targets
        self.options = options
        self.pool = pool
        self.costs = targets.compute_costs()
        if len(training_set.groups) == 1:
            self.tasks = np.array([(output, -1) for output in range(targets.output_count)])
        else:
            self.tasks = list_class_pairs(len(training_set.groups))
        self._solver: BatchSolver | None = None
        self._loaded_block: Indices | None = None
        self.initial_coef = options.initial_coef
        if self.initial_coef is not None and training_set.duplicates is not None:
            merge = training_set.duplicates.merge_values
            self.initial_coef = np.array([merge(coef) for coef in self.initial_coef])

    def train_path(
        self, formulations: Sequence[Formulation], held_out_rows: Indices | None = None
    ) -> Iterator[KernelFitResult]:
        """Yield a result for each formulation, warm-started from the previous one.

        If the previous solution also solves a formulation, its result is yielded again. A result
        has the scores of `held_out_rows`, whose weight is 0, if the gradient holds them.
        """
        batches = self._split_tasks()
        is_single_batch = len(batches) == 1
        models: dict[int, tuple[ModelBuilder, CalibrationScores | None]] = {}
        for batch_index, batch in enumerate(batches):
            previous: tuple[DualProblems, Formulation] | None = None
            result = None
            for index, formulation in enumerate(formulations):
                builder, calibration = (
                    models.pop(index) if batch_index else self._start_model(formulation)
                )
                if batch_index and self.pool.monitor.is_deadline_exceeded:
                    builder.add_unsolved(batch.indices)
                elif (
                    result
                    and previous
                    and is_single_batch
                    and calibration is None
                    and formulation.is_solved_by(*previous)
                ):
                    yield result
                    continue
                else:
                    previous = self._solve_batch(batch, previous, builder, calibration), formulation
                if batch_index < len(batches) - 1:
                    models[index] = builder, calibration
                    continue
                result = builder.build_result(self.options, self.pool)
                if held_out_rows is not None and previous and len(self.tasks) == 1:
                    result.held_out_scores = self._read_scores(*previous, held_out_rows)
                if calibration is not None:
                    result.model.prob_a, result.model.prob_b = calibration.fit_sigmoids()
                yield result

    def _split_tasks(self) -> list[_Batch]:
        """Return batches of bounded memory, each within one block of the kernel matrix."""
        matrix = self.training_set.matrix
        group_sizes = list(map(len, matrix.groups))
        problem_size = min(2, len(group_sizes)) * sum(group_sizes) / len(group_sizes)
        batches = []
        for block in matrix.partition_tasks(self.tasks):
            batch_count = 1 + min(
                int(len(block) * problem_size) // MAX_BATCH_VARIABLES,
                len(block) // MIN_BATCH_PROBLEMS,
            )
            parts = np.array_split(block, batch_count) if batch_count > 1 else [block]
            batches += [_Batch(indices, block) for indices in parts]
        return batches

    def _get_solver(self, block: Indices) -> BatchSolver:
        """Return the solver over this block of the matrix, which replaces any earlier one."""
        if self._solver is None or block is not self._loaded_block:
            self._solver = None  # frees the earlier block first
            matrix = self.training_set.matrix.load_block(self.tasks[block], self.pool)
            self._solver = BatchSolver(matrix, self.options, self.pool)
            self._loaded_block = block
        return self._solver

    def _start_model(
        self, formulation: Formulation
    ) -> tuple[ModelBuilder, CalibrationScores | None]:
        builder = ModelBuilder(
            formulation, self.training_set, self.costs, self.targets.output_count
        )
        seed = self.options.probability_seed
        if seed is None:
            return builder, None
        return builder, CalibrationScores(self.training_set, self.targets, seed, self.pool)

    def _create_inputs(self, tasks: Indices, costs: Floats) -> ProblemInputs:
        if (duplicates := self.training_set.duplicates) is not None:
            costs = duplicates.merge_values(costs)
        groups = self.training_set.matrix.groups
        return ProblemInputs(groups, tasks, self.targets.y, costs, self.options.tol)

    def _solve_batch(
        self,
        batch: _Batch,
        previous: tuple[DualProblems, Formulation] | None,
        builder: ModelBuilder,
        calibration: CalibrationScores | None,
    ) -> DualProblems:
        """Solve the batch's problems, add them to the builder's model, and return them."""
        formulation = builder.formulation
        tasks = self.tasks[batch.indices]
        solver = self._get_solver(batch.block)
        inputs = self._create_inputs(tasks, self.costs)
        problems = formulation.build_problems(inputs)
        if previous is not None:
            problems.start_from_solution(previous[0], formulation.C / previous[1].C)
        elif self.initial_coef is not None:
            problems.start_from_coefficients(self.initial_coef)
        solver.solve(formulation, problems)
        warning = formulation.validate_solution(problems, inputs, solver)
        builder.warning = warning or builder.warning
        builder.add_solution(problems, batch.indices)
        if calibration is not None:
            builder.fold_records += calibration.add_batch(
                formulation,
                problems,
                batch.indices,
                lambda mask: formulation.build_problems(
                    self._create_inputs(tasks, self.costs * mask)
                ),
                solver,
            )
        return problems

    def _read_scores(
        self, solved: DualProblems, formulation: Formulation, rows: Indices
    ) -> Floats | None:
        """Return these rows' scores in the only problem, or None unless all are within tol."""
        if solved.records["status"].any():
            return None
        tolerance = solved.records["tol"] * formulation.compute_scales(solved)
        is_accurate = solved.variables[ERROR] <= tolerance
        scores = np.full(len(self.targets.weights), np.nan)
        scores[solved.rows] = np.where(is_accurate, formulation.compute_scores(solved), np.nan)
        if (duplicates := self.training_set.duplicates) is not None:
            rows = duplicates.representatives[rows]
        return None if np.isnan(scores[rows]).any() else scores[rows, None]
