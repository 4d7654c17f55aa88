"""The back end for a GPU, through CuPy or PyTorch."""

from typing import Any

from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast.engine.backends.base import Backend, KernelMatrix
from svmfast.engine.backends.gpu.dataset import DeviceDataset
from svmfast.engine.backends.gpu.libraries import open_device, to_host
from svmfast.engine.backends.gpu.matrix import DeviceMatrix
from svmfast.engine.backends.gpu.prediction import DevicePredictor
from svmfast.engine.backends.gpu.rows import DeviceRows
from svmfast.engine.data.matrices import Indices
from svmfast.engine.data.statistics import DataStatistics
from svmfast.engine.dual.plan import SolverPlan
from svmfast.engine.kernel.formulas import Kernel
from svmfast.engine.options import SmoOptions
from svmfast.engine.prediction.model import KernelModel
from svmfast.engine.prediction.predictor import Predictor


class GpuBackend(Backend):
    # It caches no rows, since a GPU computes one nearly as fast as it reads it.
    plan_constraints = {
        "storage": "dense",
        "matrix_route": "rows",
        "caches_rows": False,
        "merges_duplicates": False,
    }
    shares_matrix = True

    def __init__(self, device: str, X: Any = None) -> None:
        self.device = open_device(device, X)
        self.name = self.device.name

    def __reduce__(self) -> tuple[Any, ...]:
        return GpuBackend, (self.name,)

    def is_resident(self, X: Any) -> bool:
        return self.device.holds_array(X)

    def copy_to_host(self, values: Any) -> Any:
        return to_host(values)

    def validate_options(self, kernel: Kernel, options: SmoOptions) -> None:
        if options.budget:
            raise ValueError(f"max_support needs device='cpu'; got device={self.name!r}")
        if kernel.is_user_supplied:
            raise ValueError(
                "A device other than 'cpu' needs a built-in kernel, such as 'rbf': "
                "a precomputed or a callable one leaves it nothing to compute"
            )

    def validate_input(self, X: Any) -> DeviceRows:
        return DeviceRows(self.device, X)

    def build_dataset(
        self,
        X: Any,
        kernel: Kernel,
        statistics: DataStatistics,
        plan: SolverPlan,
        may_shift: bool,
        pool: ThreadPool,
    ) -> DeviceDataset:
        return DeviceDataset(X, kernel)

    def build_kernel_matrix(
        self,
        dataset: Any,
        groups: list[Indices],
        plan: SolverPlan,
        options: SmoOptions,
        pool: ThreadPool,
    ) -> KernelMatrix:
        return DeviceMatrix(dataset, groups, plan)

    def build_predictor(self, model: KernelModel, thread_count: int) -> Predictor:
        self.validate_options(model.kernel, SmoOptions())
        return DevicePredictor(model, self.device)
