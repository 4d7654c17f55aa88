"""The features that make a model over a basis linear."""

from itertools import pairwise

import numpy as np

from svmfast._core.kernel.columns import Columns
from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast.engine.data.matrices import Floats, Indices
from svmfast.engine.linear.curvature import BLOCK_ROWS, RunningGram, add_blocks, signed_square

TRIANGLE_STEPS = 4  # a product with a triangle, in this many rectangles, wastes a fifth


class Features:
    """Each row's L^-1 k(x), and then a 1 for the bias."""

    def __init__(self, columns: Columns, inverse_root: Floats, max_value_scale: float) -> None:
        self.columns, self.inverse_root, self.width = columns, inverse_root, len(inverse_root) + 1
        self.max_value_scale, self.entry_cost = max_value_scale, columns.evaluator.entry_cost

    @property
    def pool(self) -> ThreadPool:
        return self.columns.evaluator.pool

    def times(self, weights: Floats, places: Indices | None = None) -> Floats:
        """The scores of these rows or of all, as a column."""
        scores = self.columns.times(weights[:-1] @ self.inverse_root, places)
        scores += weights[-1]
        return scores[:, None]

    def take(self, factors: Floats, places: Indices) -> Floats:
        """These rows, each times its factor."""
        values, m = self.columns.take(places), self.width - 1
        values *= factors[:, None]
        rows, steps = np.empty((len(places), m + 1)), TRIANGLE_STEPS if m > 128 else 1
        for start, stop in pairwise(np.arange(steps + 1) * m // steps):
            part = self.inverse_root[start:stop, :stop]
            np.matmul(values[:, :stop], part.T, out=rows[:, start:stop])
        rows[:, m] = factors
        return rows


class FeatureGram(RunningGram):
    """The `RunningGram` of such features."""

    def __init__(self, features: Features, costs: Floats) -> None:
        super().__init__(features.width, costs, features.max_value_scale**2)
        self.features = features

    def add(self, rows: Indices, sign: float) -> None:
        def term(rows: Indices) -> Floats:
            return signed_square(self.features.take(np.sqrt(self.costs[rows]), rows), sign)

        add_blocks(self.lower, term, rows, BLOCK_ROWS, self.features.pool)

    def border(self, columns: Columns, width: int) -> Floats:
        """What `width` further columns would add: with the features, and then with each other."""

        def term(rows: Indices) -> Floats:
            factors = np.sqrt(self.costs[rows])[:, None]
            values = columns.take(rows) * factors
            weighted = values * factors
            own = self.features.columns.take(rows).T @ weighted
            return np.vstack([own, weighted.sum(axis=0), values.T @ values])

        m = self.features.width - 1
        total = np.zeros((m + 1 + width, width))
        add_blocks(total, term, self.curved.nonzero()[0], 2 * BLOCK_ROWS, self.features.pool)
        total[:m] = self.features.inverse_root @ total[:m]  # once, and not for each row
        return total
