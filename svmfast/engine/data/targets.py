"""The targets of a fit, with the weights of its rows and classes."""

from typing import Any, NamedTuple

import numpy as np

from svmfast.engine.data.matrices import Floats, Indices


class WeightedTargets(NamedTuple):
    y: Any
    """Class indices, regression targets or None; or a matrix with a column for each output."""
    weights: Floats
    """The sample weights. A row of weight 0 takes no part in the fit."""
    class_weights: Floats | None = None
    """A factor for each class; with several outputs, those of False and True for each."""

    @property
    def output_count(self) -> int:
        return self.y.shape[1] if self.y is not None and self.y.ndim == 2 else 1

    def compute_costs(self) -> Floats:
        """Return the sample weights times the class weights, with a row for each output."""
        if self.class_weights is None:
            return self.weights
        if self.y.ndim == 1:
            return self.weights * self.class_weights[self.y]
        negative_weights, positive_weights = self.class_weights.T[:, :, None]
        return self.weights * np.where(self.y.T, positive_weights, negative_weights)

    def take_rows(self, rows: Indices) -> WeightedTargets:
        return WeightedTargets(self.y[rows], self.weights[rows], self.class_weights)
