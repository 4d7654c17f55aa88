"""A fitted model's scores, from kernel values that a device computes in float64."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast.engine.backends.gpu.dataset import DeviceDataset, Tiling
from svmfast.engine.backends.gpu.libraries import Device, on_device
from svmfast.engine.backends.gpu.rows import DeviceRows, count_rows_that_fit, split_range
from svmfast.engine.data.matrices import Floats, as_matrix, to_dense
from svmfast.engine.kernel.dataset import FLOAT64
from svmfast.engine.prediction.model import KernelModel
from svmfast.engine.prediction.predictor import BLOCK_VALUES, Predictor


class DevicePredictor(Predictor):
    """Predicts on an array on the device, or on a `Matrix`, which is copied there in blocks."""

    def __init__(self, model: KernelModel, device: Device) -> None:
        self.device = device
        with self.device.activate():
            super().__init__(model)

    def _prepare_model(self, n_threads: int) -> int:
        model = self.model
        device = self.device
        if model.kernel.name == "linear":
            self.weights = device.copy_to_device(to_dense(model.compute_weights()).T)
        else:
            vectors = DeviceRows(device, as_matrix(model.support_vectors, compact=True))
            self.dataset = DeviceDataset(vectors, model.kernel)
            self.coef = device.copy_to_device(model.dual_coef)
        return 0

    @on_device
    def map_scores(
        self, function: Callable[[Floats], NDArray[Any]], X: Any, n_threads: int
    ) -> NDArray[Any]:
        n_bytes = self.device.get_tile_bytes()
        tiling = None
        sums_per_row = self.n_classes * len(self.model.dual_coef)
        block_rows = min(
            count_rows_that_fit(n_bytes, max(X.shape[1], sums_per_row)),
            4 * BLOCK_VALUES // sums_per_row + 1,
        )
        if self.weights is None and self.model.dual_coef.size:
            tiling = Tiling(self.dataset, FLOAT64, n_bytes, ThreadPool())
            block_rows = min(block_rows, tiling.points_per_tile)
        blocks = (
            DeviceRows(self.device, X[span, :]) for span in split_range(X.shape[0], block_rows)
        )
        return np.concatenate(
            [function(self._compute_device_scores(rows, tiling)) for rows in blocks]
        )

    def _compute_device_scores(self, rows: DeviceRows, tiling: Tiling | None) -> Floats:
        device = self.device
        xp = device.xp
        X = rows.take_rows(slice(None))
        if self.weights is not None:
            return device.copy_to_host(X @ self.weights) + self.intercept
        if tiling is None:
            return np.tile(self.intercept, (rows.shape[0], 1))
        self.dataset.check_signs(rows)
        points = self.dataset.pack_rows(X, FLOAT64)
        sums = []
        shape = (rows.shape[0], len(self.model.dual_coef))
        for start, stop in pairwise([0, *self.model.n_support.cumsum().tolist()]):
            total = xp.zeros(shape, dtype=xp.float64, device=device.handle)
            for span in split_range(stop, tiling.terms_per_tile, start):
                tile = self.dataset.compute_tile(tiling.pack_terms(span), points)
                total += tile.T @ self.coef[:, span].T
                del tile  # before the next one is allocated
            sums.append(total)
        return self._convert_sums_to_scores(device.copy_to_host(xp.stack(sums, axis=1)))
