"""A default linear search is not misled by offsets, or by uninformative wide features."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.base import clone, is_classifier

from svmfast import SVCCV, SVRCV, LinearSVCCV, LinearSVRCV

ROW_COUNT = 500
TRAIN = slice(200)
TEST = slice(200, None)
rng = np.random.default_rng(11)
X = rng.normal(size=(ROW_COUNT, 4))
TARGET = X @ [3, -2, 1, 0] + rng.normal(1, 0.5, ROW_COUNT)
UNIFORM = rng.random(ROW_COUNT)
WITH_OFFSETS = {
    "one column": np.column_stack([X, 73000 + (7 * UNIFORM).round()]),
    "yyyymm": np.column_stack([X, 199901 + 100 * rng.integers(4, size=ROW_COUNT) + 11 * UNIFORM]),
    "all columns": X - 4000,
}
WITH_WIDE_FEATURES = {
    "timestamp": np.column_stack([X, 1.5e9 + 3e7 * UNIFORM]),
    "wide majority": np.column_stack([X, rng.normal(0, 5e4, (ROW_COUNT, 6))]),
}
LINEAR_SEARCHES = [
    LinearSVCCV(),
    LinearSVCCV(loss="hinge"),
    LinearSVRCV(),
    LinearSVRCV(loss="squared_epsilon_insensitive"),
]


def compute_test_score(search, features, target_offset=0):
    y = TARGET > 1 if is_classifier(search) else TARGET + target_offset
    return clone(search).fit(features[TRAIN], y[TRAIN]).score(features[TEST], y[TEST])


@pytest.mark.parametrize("name", WITH_OFFSETS)
@pytest.mark.parametrize(
    "search", [*LINEAR_SEARCHES, SVCCV(kernels="linear"), SVRCV(kernels="linear")], ids=repr
)
def test_a_feature_offset_does_not_lower_the_score(search, name):
    assert compute_test_score(search, WITH_OFFSETS[name]) > compute_test_score(search, X) - 0.03


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("name", WITH_WIDE_FEATURES)
@pytest.mark.parametrize("search", LINEAR_SEARCHES, ids=repr)
def test_wide_features_do_not_hide_the_narrow_ones(search, name, layout):
    actual = compute_test_score(search, layout(WITH_WIDE_FEATURES[name]))
    assert actual > compute_test_score(search, X) - 0.04


@pytest.mark.parametrize("offset", [-3e4, 2e8])
@pytest.mark.parametrize("search", [*LINEAR_SEARCHES[2:], SVRCV(kernels="linear")], ids=repr)
def test_a_target_offset_does_not_change_the_score(search, offset):
    expected = compute_test_score(search, X)
    assert compute_test_score(search, X, offset) == pytest.approx(expected, abs=0.005)


def test_a_feature_that_varies_only_by_rounding_adds_no_candidates():
    features = np.column_stack([X, 1e-17 * UNIFORM, 1e6 + 1e-9 * UNIFORM])
    grids = [LinearSVCCV().fit(rows, TARGET > 1).cv_results_["param_C"] for rows in (features, X)]
    assert grids[0].max() <= 1001 * grids[1].max()
