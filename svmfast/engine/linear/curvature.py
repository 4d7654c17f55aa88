"""The second derivative of a loss with respect to the weights, as a matrix or as an operator.

It is a sum of ``cost * x x'`` over the curved rows, those whose loss bends at their present score.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast.engine.data.matrices import Floats, Indices
from svmfast.engine.linear.problem import Data

BLOCK_ROWS = 512  # enough for BLAS's full speed; a block of the widest rows takes about 0.1 s
BLAS_WIDTH = 24  # below this, gathering a block costs more than the plain loop
BLOCK_OPERATIONS = 10**6  # in a block of narrow or sparse rows, to outweigh the Python around it
CANCELLATION = 1e8  # a diagonal entry that falls by this factor has lost half of its digits


def add_blocks(
    total: Floats, term: Callable[[Indices], Floats], rows: Indices, size: int, pool: ThreadPool
) -> None:
    """Add the term of each block of rows. The threads take one each, but the order is fixed."""
    blocks, monitor = [rows[at : at + size] for at in range(0, len(rows), size)], pool.monitor
    terms: dict[int, Floats] = {}
    while blocks and not monitor.should_stop(monitor.gap, monitor.n_iter):
        count = min(len(blocks), pool.n_threads)
        pool.map(lambda i: terms.update({i: term(blocks[i])}), count, count * size * total.size)
        for index in range(count):
            total += terms.pop(index)
        del blocks[:count]


class RunningGram:
    """The matrix, kept current through the rows that became curved or ceased to be."""

    def __init__(self, width: int, costs: Floats, longest_square: float) -> None:
        self.costs, self.may_cancel = costs, longest_square > CANCELLATION
        self.lower, self.curved = np.zeros((width, width)), np.zeros(len(costs), bool)
        self.n_updates = 0

    def add(self, rows: Indices, sign: float) -> None:
        """Add these rows' terms, or take them away."""
        raise NotImplementedError

    def at(self, curved: NDArray[np.bool_]) -> Floats:
        """Return the matrix, of which only the lower triangle is valid."""
        changed = (curved != self.curved).nonzero()[0]
        self.n_updates += len(changed)
        # Starting afresh sheds the rounding errors of rows that have left, at bounded extra cost.
        is_stale = self.n_updates >= np.count_nonzero(curved)
        if not is_stale:
            entered = curved[changed]
            self.add(changed[entered], 1.0)
            peak = self.lower.diagonal().copy()
            self.add(changed[~entered], -1.0)
            if self.may_cancel:
                is_stale = (peak > CANCELLATION * (np.abs(self.lower.diagonal()) + 1)).any()
        if is_stale:
            self.lower[:], self.n_updates = 0, 0
            self.add(curved.nonzero()[0], 1.0)
        self.curved = curved.copy()
        return self.lower


class Gram(RunningGram):
    """That of the rows of X."""

    def __init__(self, data: Data, costs: Floats) -> None:
        super().__init__(data.width, costs, data.longest_square)
        self.data, self.uses_blas = data, data.is_dense and data.width >= BLAS_WIDTH
        # A block of sparse rows must also outweigh the sum of two whole matrices.
        operations = BLOCK_OPERATIONS * (1 if data.is_dense else 1 + data.width**2 / 1e5)
        self.block_rows = max(BLOCK_ROWS, int(operations / data.row_length**2))

    def add(self, rows: Indices, sign: float) -> None:
        design = self.data.design

        def term(rows: Indices, total: Floats | None = None) -> Floats:
            if self.uses_blas:
                return signed_square(design.gather(np.sqrt(self.costs[rows]), rows), sign)
            total = np.zeros_like(self.lower) if total is None else total
            design.add_gram(sign * self.costs[rows], rows, total)
            return total

        if len(rows) <= self.block_rows and not self.uses_blas:
            term(rows, self.lower)
        else:
            add_blocks(self.lower, term, rows, self.block_rows, self.data.pool)


def signed_square(block: Floats, sign: float) -> Floats:
    """sign * block' block"""
    square = block.T @ block
    return square if sign > 0 else np.negative(square, out=square)


class Operator:
    """Products with the matrix, for any number of outputs.

    Under Crammer and Singer's loss, a row's second derivative with respect to its scores is the
    projection that centres the classes which tie for the top.
    """

    def __init__(self, data: Data, loss: Any, costs: Floats, curved: NDArray[np.bool_]) -> None:
        self.data, self.rows = data, curved.nonzero()[0]
        self.costs, self.n_outputs = costs[self.rows], loss.n_outputs
        if self.n_outputs > 1:
            duals = loss.duals[self.rows]
            own = np.arange(len(duals)), loss.terms[self.rows, 1].astype(np.intp)
            self.tied = duals < 0
            self.tied[own] = duals[own] < loss.terms[self.rows, 0]
            self.n_tied = np.maximum(self.tied.sum(axis=1), 1)

    def times(self, direction: Floats) -> Floats:
        change = self.data.design.times(direction, self.rows)
        if self.n_outputs > 1:
            change *= self.tied
            change -= self.tied * (change.sum(axis=1) / self.n_tied)[:, None]
        change *= self.costs[:, None]
        return self.data.design.combine(change, self.rows)

    def diagonal(self) -> Floats:
        """The diagonal, averaged over the outputs."""
        share = (self.n_tied - 1) / self.n_outputs if self.n_outputs > 1 else 1
        return self.data.design.column_sums(self.costs * share, self.rows, 2)

    def class_matrix(self) -> Floats:
        """The matrix for several outputs, of which only the lower triangle is valid."""
        k, width = self.n_outputs, self.data.width
        pairs, factors = np.zeros((k, k, width, width)), -self.costs / self.n_tied
        given, pool = (factors, self.rows, self.tied.view(np.uint8), pairs), self.data.pool
        operations = len(self.rows) * self.data.row_length**2
        n_parts = min(pool.n_threads, k - 1) if operations > BLOCK_OPERATIONS else 1
        add = self.data.design.add_pair_grams
        pool.map(lambda part: add(*given, part, n_parts), n_parts, operations)
        # Adding one vector to every class's weights changes no loss, so each line sums to zero.
        own = np.arange(k)
        pairs[own, own] = -pairs.sum(axis=0) - pairs.sum(axis=1)
        matrix = pairs.transpose(0, 2, 1, 3).copy()
        above = np.triu(np.ones((width, width), bool), 1)[:, None]
        np.copyto(matrix, pairs.transpose(0, 3, 1, 2), where=above)
        return matrix.reshape(k * width, k * width)
