from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from svmfast._core.kernel.cache import Lookup, RowCache


def simulate(capacity, rounds):
    """The cache's contract on plain containers."""
    idle, filled, pins, log = [], set(), Counter(), []  # `idle` has the coldest first
    for requests in rounds:
        held = []
        for key, keep_warm in requests:
            is_full = len(idle) + len(+pins) == capacity
            if key in filled:
                idle = [other for other in idle if other != key]
                log.append((Lookup.HIT, key))
            elif pins[key] or (is_full and not idle):
                log.append((Lookup.ABSENT, None))
                continue
            else:
                if is_full:
                    filled.remove(idle.pop(0))
                log.append((Lookup.VACANT, None))
            pins[key] += 1
            held.append((key, keep_warm))
        for key, keep_warm in held:
            filled.add(key)
            pins[key] -= 1
            if not pins[key]:
                idle.insert(len(idle) if keep_warm else 0, key)
    return log


@settings(derandomize=True, deadline=None, max_examples=80)
@given(
    st.integers(0, 9),
    st.integers(0, 63),
    st.lists(st.lists(st.tuples(st.integers(0, 11), st.booleans()), max_size=8), max_size=20),
)
def test_behaves_as_the_simulated_cache(capacity, odd_bytes, rounds):
    assert RowCache(64, 64 * capacity + odd_bytes).replay(rounds) == simulate(capacity, rounds)


def test_rows_keep_their_contents_across_slabs_and_with_64_bit_keys():
    keys = [key << 33 for key in range(1000)]
    log = RowCache(64, 64 * len(keys)).replay([[(key, True) for key in keys]] * 2)
    assert log[len(keys) :] == [(Lookup.HIT, key) for key in keys]


def test_a_cold_row_is_evicted_before_an_older_warm_one():
    rounds = [[(1, True)], [(2, False)], [(3, True)], [(1, True), (2, True)]]
    assert RowCache(64, 128).replay(rounds)[-2:] == [(Lookup.HIT, 1), (Lookup.VACANT, None)]
