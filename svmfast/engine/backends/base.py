"""The interface between a fit and the hardware that computes its kernel values."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import numpy as np

from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast._core.smo.store import GradientStore
from svmfast.engine.data.matrices import Floats, Indices
from svmfast.engine.data.statistics import DataStatistics
from svmfast.engine.dual.plan import SolverPlan
from svmfast.engine.kernel.formulas import Kernel
from svmfast.engine.options import SmoOptions
from svmfast.engine.prediction.model import KernelModel
from svmfast.engine.prediction.predictor import Predictor

if TYPE_CHECKING:
    from svmfast.engine.budget.partition import RowMetadata

type MapPartitions = Callable[..., list[Any]]
"""Passes its arguments to `DataPartition.call_method` on every partition; returns the results."""


class Dataset(Protocol):
    """What every back end's training rows tell the engine."""

    @property
    def n_rows(self) -> int: ...

    @property
    def kernel(self) -> Kernel:
        """With a numeric gamma."""

    @property
    def centre(self) -> Floats | None:
        """What is subtracted from the rows, if anything."""


class KernelMatrix(ABC):
    """The kernel matrix of some groups of rows, which any number of problems may share."""

    dataset: Any
    """A `Dataset`."""
    plan: SolverPlan
    """The plan after the trials that this matrix has run."""
    groups: list[Indices]
    """The training rows of each group, in the order of their variables."""
    error_scales: Floats
    """As the compiled `Verifier` takes them."""
    entry_cost: float
    """Operations for one kernel value. With 0, problems are solved one after another."""

    @abstractmethod
    def create_store(self, pool: ThreadPool, store_count: int) -> GradientStore:
        """Return a new gradient store, one of `store_count` that are in use at once."""

    def partition_tasks(self, tasks: Indices) -> list[Indices]:
        """Return the indices of the tasks that each block of the matrix serves."""
        return [np.arange(len(tasks))]

    def load_block(self, tasks: Indices, pool: ThreadPool) -> KernelMatrix:
        """Return the matrix whose stores solve these tasks, a part of `partition_tasks`."""
        return self

    def disable_int16(self, pool: ThreadPool) -> None:
        """Make later stores compute in float32. Only a matrix whose plan has INT16 needs this."""
        raise NotImplementedError

    def compute_training_scores(
        self, model: KernelModel, rows: Indices, thread_count: int
    ) -> Floats | None:
        """Return the model's scores of these training rows from stored kernel values, or None."""
        return None


class Backend(ABC):
    """The CPU, a GPU or a Dask cluster."""

    name: str
    plan_constraints: ClassVar[Mapping[str, Any]] = {}
    """The fields of `SolverPlan` for which this back end has only one value."""
    shares_matrix: ClassVar[bool] = False
    """Whether a kernel matrix is so costly to build that one must serve all folds of a search."""

    def is_resident(self, X: Any) -> bool:
        """Return whether X already lies on this back end, where the host cannot check it."""
        return False

    def copy_to_host(self, values: Any) -> Any:
        """Return an array of this back end as a NumPy array, and any other value unchanged."""
        return values

    def validate_options(self, kernel: Kernel, options: SmoOptions) -> None:
        """Raise ValueError for a kernel or an option that this back end does not support."""
        return

    def validate_input(self, X: Any) -> Any:
        """Return a resident array or a checked `Matrix` in the form that the other methods take.

        The result has a `shape`, and indexing it with row indices gives those rows on the host.
        """
        return X

    def compute_statistics(self, X: Any, kernel: Kernel) -> DataStatistics:
        """Return what `select_plan` needs to know of X. By default, X counts as dense."""
        row_count, feature_count = X.shape
        return DataStatistics(row_count, feature_count, float(row_count * feature_count))

    @abstractmethod
    def build_dataset(
        self,
        X: Any,
        kernel: Kernel,
        statistics: DataStatistics,
        plan: SolverPlan,
        may_shift: bool,
        pool: ThreadPool,
    ) -> Dataset:
        """Measure X and resolve gamma. If `may_shift`, a linear kernel's rows may be centred."""

    @abstractmethod
    def build_kernel_matrix(
        self,
        dataset: Any,
        groups: list[Indices],
        plan: SolverPlan,
        options: SmoOptions,
        pool: ThreadPool,
    ) -> KernelMatrix:
        """Run the plan's trials on the result of `build_dataset`, and return the matrix."""

    def build_predictor(self, model: KernelModel, thread_count: int) -> Predictor:
        return Predictor(model, thread_count)

    def build_partitions(
        self, X: Any, kernel: Kernel, rows: RowMetadata, plan: SolverPlan, pool: ThreadPool
    ) -> tuple[Kernel, MapPartitions]:
        """Partition the rows for a fit under `max_support`. Return the kernel with its gamma."""
        raise NotImplementedError
