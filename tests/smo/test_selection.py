"""Which variables a working set and an active set hold, against the oracle's violating pair."""

import numpy as np
import pytest
from kernel_matrices import build_kernel_matrix

from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast._core.smo import probes
from svmfast.engine.kernel.formulas import Kernel
from svmfast.reference.smo import violating_pair

N = 5000
pytestmark = [
    pytest.mark.parametrize("split", [0, 3, 1777]),
    pytest.mark.parametrize("seed", range(4)),
]


class State:
    """A store of random variables, some of them free and some pinned."""

    def __init__(self, seed, split):
        rng, pool = np.random.default_rng(seed), ThreadPool()
        matrix = build_kernel_matrix(rng.normal(size=(N, 2)), Kernel(), pool)
        self.store = matrix.create_store(pool, 1)
        upper = 1.0 * (rng.random(N) < 0.95)
        coef = upper * rng.choice([0, 0.5, 1], N, p=[0.6, 0.05, 0.35])
        self.gradient = rng.normal(size=N) + (4 - 8 * coef) * rng.exponential(3, N)
        self.gap = probes.load_variables(
            self.store, np.array([coef, self.gradient, 0 * upper, upper]), split
        )
        self.up, self.down = coef < upper, coef > 0
        self.groups = [np.arange(N) >= split] + [np.arange(N) < split] * (split > 0)

    def pairs(self, among=True):
        return [
            violating_pair(self.gradient, self.up & group & among, self.down & group & among)
            for group in self.groups
        ]

    def mask(self, variables):
        assert len(set(variables)) == len(variables)
        return np.isin(range(N), variables)


def test_a_working_set_has_each_maximal_violating_pair_and_most_of_the_worst(seed, split):
    state = State(seed, split)
    chosen = state.mask(probes.select_working_set(state.store))
    assert state.gap == max(state.pairs())[0]
    assert state.pairs(chosen) == state.pairs()
    assert 100 < chosen.sum() < 400
    assert (state.up | state.down)[chosen].all()
    for sign, can_move in [(1, state.up), (-1, state.down)]:
        candidates = np.flatnonzero(can_move & state.groups[0])
        worst = candidates[np.argsort(sign * state.gradient[candidates])[:40]]
        assert chosen[worst].mean() > 0.7


@pytest.mark.parametrize("jitter", [0, 9])
@pytest.mark.parametrize(("max_free", "n_bounded"), [(N, 4), (N, 200), (20, 40)])
def test_a_block_has_the_whole_gap_and_every_free_variable_that_fits(
    seed, split, max_free, n_bounded, jitter
):
    state = State(seed, split)
    chosen = state.mask(probes.select_block(state.store, max_free, n_bounded, jitter))
    is_free = state.up & state.down
    assert max(state.pairs(chosen)) == max(state.pairs())
    assert chosen[is_free].sum() >= min(max_free, is_free.sum())
    assert chosen.sum() <= min(max_free, is_free.sum()) + n_bounded + 4


def test_shrinking_keeps_the_free_and_the_worst_and_drops_what_no_pair_can_move(seed, split):
    state = State(seed, split)
    kept = state.mask(probes.select_active(state.store))
    assert kept[state.up & state.down].all()
    assert max(state.pairs(kept)) == max(state.pairs())
    for group, (gap, i, j) in zip(state.groups, state.pairs(), strict=True):
        if gap == state.gap:
            can_pair = state.up & (state.gradient < state.gradient[j])
            can_pair |= state.down & (state.gradient > state.gradient[i])
            assert not can_pair[group].all()
            assert not kept[group & ~can_pair].any()
