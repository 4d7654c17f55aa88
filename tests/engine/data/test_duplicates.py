import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from svmfast._core.data.samples import Samples
from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast.engine.data.duplicates import Duplicates, find_duplicates


@pytest.mark.parametrize("n", [1000, 4097, 60_000])
@pytest.mark.parametrize("layout", ["next", "far", "anywhere", "none"])
def test_the_sample_finds_copies_wherever_they_lie(n, layout):
    rng, rows = np.random.default_rng(n), np.arange(n)
    source = {
        "next": rows - (rows % 4 == 1),
        "far": rows % (3 * n // 4),
        "anywhere": rng.permutation(rows % (3 * n // 4)),
        "none": rows,
    }[layout]
    X = rng.integers(0, 2, (n, 64))[source].astype(float)  # few values, which a weak hash confuses
    duplicates = find_duplicates(Samples(X), n, [rows], None, ThreadPool(), force=False)
    if layout == "none":
        assert duplicates is None
    else:
        _, firsts, inverse = np.unique(source, return_index=True, return_inverse=True)
        assert (duplicates.representatives == firsts[inverse]).all()


@pytest.mark.parametrize(
    ("merged", "expected"),
    [
        (4.0, [3, 1, 0]),
        (10.5, [3, 6, 1.5]),
        (-2.0, [-1, -1, 0]),
        (-3.25, [-1, -2, -0.25]),
        (0.0, [0, 0, 0]),
    ],
)
def test_a_split_fills_each_row_to_the_bound_on_the_side_of_the_coefficient(merged, expected):
    duplicates = Duplicates(np.array([0, 1, 0, 0]))
    weights = np.array([1, 9, 2, 0.5])
    rows, indices, coef = duplicates.split_coefficients(
        np.array([0]), np.array([merged]), -weights, 3 * weights
    )
    assert rows.tolist() == [0, 2, 3]
    assert indices.tolist() == [0, 0, 0]
    assert coef.tolist() == expected


@pytest.mark.parametrize("seed", range(5))
def test_a_split_under_asymmetric_bounds_keeps_sums_and_bounded_coefficients(seed):
    rng = np.random.default_rng(seed)
    _, first_rows, set_indices = np.unique(rng.integers(60, size=300), True, True)
    duplicates = Duplicates(first_rows[set_indices])
    scales = 10 ** rng.uniform(-6, 6, len(first_rows))[set_indices]
    lower = -scales * rng.choice([0, 0.1, 0.7], 300)
    upper = scales * rng.choice([0, 0.9, 2.3], 300)
    fractions = rng.choice([-1, -0.6, 0.4, 1], len(first_rows))
    merged_lower, merged_upper = (duplicates.merge_values(b)[first_rows] for b in (lower, upper))
    merged = abs(fractions) * np.where(fractions > 0, merged_upper, merged_lower)

    rows, indices, coef = duplicates.split_coefficients(first_rows, merged, lower, upper)
    assert_array_equal(np.sort(rows), np.arange(300))
    assert_array_equal(indices, set_indices[rows])
    assert ((lower[rows] <= coef) & (coef <= upper[rows])).all()
    assert_allclose(np.bincount(indices, coef), merged, rtol=1e-12)
    bounds = np.where(fractions[indices] > 0, upper[rows], lower[rows])
    free_counts = np.bincount(indices, (coef != 0) & (coef != bounds))
    assert free_counts.max() == 1
    is_bounded = abs(fractions[indices]) == 1
    assert_array_equal(coef[is_bounded], bounds[is_bounded])


def test_under_infinite_bounds_the_first_row_takes_the_whole_coefficient():
    upper = np.array([0, np.inf, np.inf])
    _, _, coef = Duplicates(np.zeros(3, np.intp)).split_coefficients(
        np.array([0]), np.array([5.0]), -upper, upper
    )
    assert coef.tolist() == [0, 5, 0]
