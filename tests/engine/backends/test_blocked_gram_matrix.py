"""A Gram matrix in blocks of classes gives the model of the whole matrix."""

import numpy as np
import pytest
from certify import kkt_gap
from numpy.testing import assert_allclose, assert_array_equal
from problems import make, problem

from svmfast import SVCCV
from svmfast.engine.backends import cpu, cpu_matrices
from svmfast.inspection import profile_fit


@pytest.fixture
def limit_block_size(monkeypatch):
    """Return a function after which a block holds about 100 rows, and lists the blocks' sizes."""

    def limit():
        sizes = []
        load_block = cpu_matrices.BlockedGramMatrix.load_block

        def record_block(matrix, tasks, pool):
            block = load_block(matrix, tasks, pool)
            sizes.append(len(block.values))
            return block

        monkeypatch.setattr(cpu, "MAX_GRAM_ROWS", 100)
        monkeypatch.setattr(cpu_matrices, "MAX_GRAM_ROWS", 100)
        monkeypatch.setattr(cpu_matrices.BlockedGramMatrix, "load_block", record_block)
        return sizes

    return limit


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("kind", ["SVC", "NuSVC"])
def test_blocks_give_the_same_model_and_probabilities(kind, kernel, limit_block_size):
    X, y = problem(kind, (240, 60, 1), n_classes=24)
    weights = np.where(np.isin(y, [0, 11, 23] if kind == "SVC" else []), 0.0, 1.0)
    expected, actual = (
        make(kind, kernel=kernel, probability=True, random_state=0) for _ in range(2)
    )
    profile_fit(expected, X, y, weights, matrix_route="gram")
    block_sizes = limit_block_size()
    profile_fit(actual, X, y, weights, matrix_route="gram")
    assert len(block_sizes) >= 10
    assert max(block_sizes) <= 110
    assert_array_equal(actual.support_, expected.support_)
    assert_array_equal(actual.n_iter_, expected.n_iter_)
    for name in ("dual_coef_", "intercept_", "probA_", "probB_"):
        assert_allclose(getattr(actual, name), getattr(expected, name), 1e-9, 1e-12)
    assert kkt_gap(actual, X, y, weights) <= actual.tol


def test_a_search_scores_held_out_rows_from_blocks(limit_block_size):
    X, y = problem("SVC", (240, 150, 1), n_classes=24)
    expected = SVCCV(Cs=[1, 10], gammas=[1.0], cv=2).fit(X, y)
    block_sizes = limit_block_size()
    actual = SVCCV(Cs=[1, 10], gammas=[1.0], cv=2).fit(X, y)
    assert block_sizes
    assert_allclose(actual.out_of_fold_scores_, expected.out_of_fold_scores_, atol=1e-9)
