"""The kernel matrix of rows that lie on a device, and its gradient store.

The device ranks the violators and computes the kernel tile of a block of them. The host solves that
block as a precomputed problem, and the device applies the net moves to its gradient.
"""

from typing import Any

import numpy as np

from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast._core.smo.device import DeviceStore
from svmfast._core.smo.store import GradientStore
from svmfast.engine.backends.base import KernelMatrix
from svmfast.engine.backends.cpu import create_subproblem_store
from svmfast.engine.backends.gpu.dataset import DeviceDataset, Tiling
from svmfast.engine.backends.gpu.libraries import on_device
from svmfast.engine.backends.gpu.variables import DeviceVariables
from svmfast.engine.data.matrices import Floats, Indices
from svmfast.engine.dual.plan import Precision, SolverPlan
from svmfast.engine.kernel.dataset import FLOAT32, FLOAT64
from svmfast.engine.kernel.formulas import Kernel
from svmfast.engine.kernel.precomputed import PrecomputedKernel

# Costs are in operations of one CPU core, estimated from data sheets. They only guide heuristics.
ENTRY_COST = 0.25  # per kernel entry
FEATURE_COST = 0.002  # per kernel entry and feature
HOST_ENTRY_COST = 1e3  # high enough that all but tiny problems are solved concurrently
# Shrink only if applying a move on the device costs more than this, which is about what finding
# the move costs on the host.
MIN_MOVE_COST_FOR_SHRINKING = 2e5
VARIABLE_BYTES = 160  # device memory per variable, including the temporary arrays of `rank`
PACKED_MEMORY_FRACTION = 0.4  # of the free memory, for the points of all stores


class DeviceMatrix(KernelMatrix):
    entry_cost = HOST_ENTRY_COST

    def __init__(self, dataset: DeviceDataset, groups: list[Indices], plan: SolverPlan) -> None:
        self.dataset = dataset
        self.groups = groups
        self.precision = FLOAT64
        if (
            plan.precision is not Precision.FLOAT64
            and dataset.supports_float32
            and dataset.device.has_true_float32()
        ):
            self.precision = FLOAT32
        self.plan = plan._replace(precision=Precision(self.precision))
        self.error_scales = dataset.compute_error_scales(self.precision)

    def create_store(self, pool: ThreadPool, store_count: int) -> GradientStore:
        device = self.dataset.device
        group_sizes = sorted(map(len, self.groups))
        device.require_memory(VARIABLE_BYTES * sum(group_sizes[-2:]), "The gradient")
        spare_bytes = int(PACKED_MEMORY_FRACTION * device.get_free_bytes() / store_count)
        return ArrayStore(self, pool, device.get_tile_bytes(store_count), spare_bytes)


class ArrayStore(DeviceStore):
    """A gradient store on a device. `spare_bytes` limits the memory for packed points."""

    def __init__(
        self, matrix: DeviceMatrix, pool: ThreadPool, tile_bytes: int, spare_bytes: int
    ) -> None:
        self.device_entry_cost = ENTRY_COST + FEATURE_COST * matrix.dataset.n_features
        super().__init__(pool, matrix.groups, matrix.precision, self.device_entry_cost)
        self.matrix = matrix
        self.device = matrix.dataset.device
        self.thread_pool = pool
        self.tile_bytes = tile_bytes
        self.spare_bytes = spare_bytes
        self.buffer = np.empty(0)
        self.tilings = {
            precision: Tiling(matrix.dataset, precision, tile_bytes, pool)
            for precision in (FLOAT32, FLOAT64)
        }

    def create_shrunk_store(self) -> DeviceStore:
        return ArrayStore(self.matrix, self.thread_pool, self.tile_bytes, self.spare_bytes // 2)

    def upload_variables(
        self, rows: Indices, values: Floats, groups: list[slice], itemsize: int
    ) -> Any:
        may_shrink = (
            self.matrix.plan.shrinking
            and self.device_entry_cost * len(rows) > MIN_MOVE_COST_FOR_SHRINKING
        )
        tiling = self.tilings[itemsize]
        return DeviceVariables(tiling, rows, values, groups, self.spare_bytes // 2, may_shrink)

    @on_device
    def expand_at_groups(
        self, groups: list[int], rows: Indices, weights: Floats, itemsize: int, cutoff: float
    ) -> tuple[Floats, Floats] | None:
        points = np.concatenate([self.matrix.groups[group] for group in groups])
        totals = self.tilings[itemsize].compute_expansion(points, rows, weights, False)
        return None if totals is None else (self.device.copy_to_host(totals), np.zeros(len(points)))

    @on_device
    def expand_at(
        self, points: Indices, rows: Indices, weights: Floats, itemsize: int, cutoff: float
    ) -> Floats:
        unique_points, indices = np.unique(points, return_inverse=True)
        totals = self.tilings[itemsize].compute_expansion(unique_points, rows, weights, True)
        return self.device.copy_to_host(totals)[indices]

    @on_device
    def fetch_local_store(self, rows: Indices, itemsize: int) -> tuple[GradientStore, Indices]:
        n = len(rows)
        if len(self.buffer) < n * n:  # reused, because page faults cost more than filling it
            self.buffer = np.empty(n * n)
        tile = self.buffer[: n * n].reshape(n, n)
        self.tilings[itemsize].fill_square_tile(rows, tile)
        dataset = PrecomputedKernel(tile, Kernel("precomputed"))
        return create_subproblem_store(dataset, FLOAT64, 0, self.thread_pool)
