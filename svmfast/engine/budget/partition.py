"""A partition of the training rows, in this process or on a worker, and sums over its rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from svmfast._core.data.samples import aligned
from svmfast._core.kernel.columns import Columns
from svmfast._core.kernel.expansion import pack
from svmfast._core.kernel.packed_samples import PackedSamples
from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast.engine.budget.features import Features
from svmfast.engine.budget.risk import Risk
from svmfast.engine.data.matrices import Floats, Indices, as_matrix
from svmfast.engine.data.targets import WeightedTargets
from svmfast.engine.dual.plan import is_worth_caching
from svmfast.engine.kernel.dataset import FLOAT64, KernelDataset
from svmfast.engine.kernel.formulas import Kernel
from svmfast.engine.kernel.precomputed import HostDataset, PrecomputedKernel, create_dataset
from svmfast.engine.linear.problem import hinge_loss, interval_loss, loops


class RowMetadata(NamedTuple):
    """The data of each row of a partition, other than its features."""

    ids: Indices
    """Indices into the whole training set."""
    targets: WeightedTargets
    probabilities: NDArray[np.float32]
    """A sample of n rows includes a row with probability ``min(1, n * probability)``."""
    sampling_keys: NDArray[np.float32]
    """A sample of n rows includes the rows whose key is below n."""
    folds: NDArray[Any]
    """Each row's calibration fold; empty if the model is not calibrated."""

    def take_rows(self, rows: Indices) -> RowMetadata:
        return RowMetadata(
            self.ids[rows], self.targets.take_rows(rows), self.probabilities[rows],
            self.sampling_keys[rows], self.folds[rows] if len(self.folds) else self.folds,
        )  # fmt: skip

    def compute_sample_weights(self, rows: Indices, sample_size: float) -> Floats:
        """Return the weights of `rows`, divided by their probability of being in the sample."""
        weights = self.targets.weights[rows]
        if sample_size < np.inf:
            weights /= np.minimum(sample_size * self.probabilities[rows], 1)
        return weights


class Problem(NamedTuple):
    """One binary problem, on a sample of its rows."""

    task: tuple[int, int]
    """A pair of classes, or (output, -1)."""
    C: float
    epsilon: float | None = None
    """None for a classifier."""
    offset: float = 0.0
    """A constant that is subtracted from the targets."""
    cap: float = np.inf
    """See `Loss.cap`."""
    seed: tuple[int, ...] = ()
    sample_size: float = np.inf
    held_out: int | None = None
    """The calibration fold whose rows have a cost of 0."""


class Basis(NamedTuple):
    """Rows of the training set, and their features unless the kernel is user-supplied."""

    ids: Indices
    X: Any

    def take_rows(self, rows: Indices) -> Basis:
        return Basis(self.ids[rows], None if self.X is None else self.X[rows])


def create_uncentered_dataset(X: Any, kernel: Kernel, pool: ThreadPool) -> HostDataset:
    """Return `create_dataset`, but keep a linear kernel's origin, on which a basis depends."""
    if kernel.name == "linear":
        return KernelDataset(X, kernel, pool, np.zeros(X.shape[1]))
    return create_dataset(X, kernel, pool)


class DataPartition:
    """A subset of the training rows under a kernel, and the problem currently open on them."""

    risk: Risk

    def __init__(
        self, X: Any, kernel: Kernel, rows: RowMetadata, cache_bytes: int, pool: ThreadPool
    ) -> None:
        self.dataset = dataset = create_uncentered_dataset(X, kernel, pool)
        self.rows = rows
        self.max_value_scale = float(dataset.compute_value_scales().max())
        self.cache_bytes = cache_bytes if is_worth_caching(kernel, dataset.row_cost, False) else 0
        self.evaluator = dataset.create_evaluator(FLOAT64, pool)

    def call_method(self, pool: ThreadPool, method: Callable[..., Any], *arguments: Any) -> Any:
        """Call a method of this class, or of the `Risk` that `open_problem` created."""
        is_serial = callable(self.dataset.kernel.name)  # a user's kernel may not be thread-safe
        self.evaluator.join(ThreadPool(1, pool.monitor) if is_serial else pool)
        if hasattr(self, "risk"):
            self.risk.smoothed.pool = self.evaluator.pool
        result = method(self if hasattr(DataPartition, method.__name__) else self.risk, *arguments)
        monitor = pool.monitor
        if monitor.is_deadline_exceeded:  # a product with the columns may be unfinished
            monitor.should_stop(monitor.gap, monitor.n_iter)
            raise loops.DeadlineExceeded
        return result

    def open_problem(
        self, problem: Problem, basis: Basis, inverse_root: Floats, weights: Floats
    ) -> tuple[float, float, float]:
        """Set up `problem` at `weights`, whose last entry is the bias.

        Return its capped loss, its rows' total cost, and the largest norm in feature space.
        """
        vars(self).pop("risk", None)  # free the old one before allocating the new one
        self.problem = problem
        self.row_indices, loss = self._build_loss(problem)
        self.rng = np.random.default_rng([*problem.seed, int(self.rows.ids[0])])
        features = Features(
            self._create_columns(basis, self.cache_bytes), inverse_root, self.max_value_scale
        )
        self.risk = risk = Risk(loss, features, weights, self.rng)
        capped_loss = loss.totals(risk.smoothed.scores, self.evaluator.pool)[1]
        return capped_loss, float(risk.costs.sum()), self.max_value_scale

    def sum_candidate_columns(self, candidates: Basis) -> Floats:
        """Return the candidates' dual-weighted column sums, stacked on `FeatureGram.border`."""
        columns = self._create_columns(candidates, 0)
        duals = self.risk.loss.duals[:, 0]
        support = duals.nonzero()[0]
        sums = columns.combine(duals[support], support)
        return np.vstack([sums, self.risk.gram.border(columns, len(sums))])

    def draw_candidates(self, count: int) -> Floats:
        """Return the keys and ids of up to `count` rows, sampled in proportion to |dual|.

        The rows with the smallest keys over all partitions are such a sample of all rows.
        """
        duals = self.risk.loss.duals[:, 0]
        support = duals.nonzero()[0]
        keys = self.rng.exponential(size=len(support)) / np.abs(duals[support])
        selected = np.argpartition(keys, count)[:count] if count < len(support) else slice(None)
        selected_keys: Floats = keys[selected]
        row_indices: Indices = self.row_indices[support[selected]]
        ids: Indices = self.rows.ids[row_indices]
        return np.vstack((selected_keys, ids))

    def score_held_out(self, weights: Floats) -> Floats:
        """Return the ids and the scores of the rows that the problem holds out."""
        held_out = (self.rows.folds[self.row_indices] == self.problem.held_out).nonzero()[0]
        held_out = held_out[: self.problem_row_count]
        scores = self.risk.features.times(weights, held_out)[:, 0]
        ids: Indices = self.rows.ids[self.row_indices[held_out]]
        return np.vstack((ids, scores))

    def _build_loss(self, problem: Problem) -> tuple[Indices, Any]:
        """Return the indices of the rows that `problem` uses, and its loss on them."""
        rows = self.rows
        first, second = problem.task
        y, _, class_weights = rows.targets
        is_used = rows.sampling_keys < problem.sample_size
        if second >= 0:
            is_used &= (y == first) | (y == second)
        row_indices = is_used.nonzero()[0]
        costs = problem.C * rows.compute_sample_weights(row_indices, problem.sample_size)
        self.problem_row_count = len(row_indices)
        if not len(row_indices):  # a loss needs at least one row
            row_indices = np.zeros(1, np.intp)
            costs = np.zeros(1)
        y = y[row_indices, first] if y.ndim == 2 else y[row_indices]
        if problem.held_out is not None:
            costs[rows.folds[row_indices] == problem.held_out] = 0
        if problem.epsilon is not None:
            y = y - problem.offset
            loss = interval_loss(costs, y - problem.epsilon, y + problem.epsilon, False)
            loss.cap = problem.cap
            return row_indices, loss
        if class_weights is not None:
            costs *= class_weights[y] if second >= 0 else class_weights[first][y.view(np.uint8)]
        return row_indices, hinge_loss(costs, y == first if second >= 0 else y, False)

    def _create_columns(self, basis: Basis, cache_bytes: int) -> Columns:
        dataset = self.dataset
        if isinstance(dataset, PrecomputedKernel):
            points = PackedSamples(dataset.samples, aligned(basis.ids))
        else:
            samples = dataset.create_samples(
                dataset.convert_samples(as_matrix(basis.X, compact=True))
            )
            points = PackedSamples(samples, np.arange(len(basis.ids)))
        points = pack(self.evaluator, points)
        return Columns(self.evaluator, dataset.samples, self.row_indices, points, cache_bytes)
