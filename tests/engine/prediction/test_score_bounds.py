"""Low-precision scores lie within their bounds, so labels are those of the float64 scores."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from svmfast import SVC
from svmfast._core.prediction.votes import compute_pair_scores
from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast.engine import FORMULAS, Predictor
from svmfast.engine.kernel.dataset import FLOAT32, FLOAT64, INT16
from svmfast.engine.prediction.score_bounds import ScoreBounds


def generate_rows(layout, row_count, seed):
    rng = np.random.default_rng(seed)
    match layout:
        case "narrow":
            return rng.uniform(size=(row_count, 7))
        case "wide":
            return rng.uniform(size=(row_count, 300))
        case "discrete":  # few distinct kernel values, whose errors are equal
            return 0.37 * rng.integers(2, size=(row_count, 6))
        case "sparse":
            return sp.random_array((row_count, 400), density=0.03, rng=rng, format="csr")


def measure_error_ratio(model, queries, precision):
    """Return the largest ratio of a score's error to its bound, and the median bound."""
    pool = ThreadPool()
    predictor = Predictor(model._engine_model())
    expansion = predictor.expansion
    if precision == INT16 and not expansion.supports_int16:
        pytest.skip("needs AVX2 or AVX-512 VNNI")
    queries = expansion.dataset.convert_samples(queries)
    samples = expansion.dataset.create_samples(queries)
    actual, expected = (
        compute_pair_scores(
            expansion.compute_sums_at(samples, np.arange(queries.shape[0]), item_size, pool),
            predictor.intercept,
        )
        for item_size in (precision, FLOAT64)
    )
    score_bounds = ScoreBounds(expansion, precision, 7, pool)
    bounds = np.outer(
        score_bounds.compute_query_scales(queries, samples, pool), score_bounds.pair_bounds
    )
    return (abs(actual - expected) / (bounds + 1e-300)).max(), np.median(bounds)


@pytest.mark.parametrize("kernel", sorted(FORMULAS.keys() - {"linear"}))
@pytest.mark.parametrize(
    ("layout", "class_count"), [("narrow", 2), ("wide", 9), ("discrete", 2), ("sparse", 3)]
)
def test_float32_scores_are_within_their_bounds(kernel, layout, class_count):
    y = np.arange(400) % class_count
    model = SVC(kernel=kernel, C=3, coef0=0.1).fit(generate_rows(layout, 400, 0), y)
    ratio, median_bound = measure_error_ratio(model, generate_rows(layout, 300, 1), FLOAT32)
    assert 0 < ratio <= 1
    assert median_bound < 0.5


@pytest.mark.parametrize("C", [0.1, 100])
def test_int16_scores_are_within_their_bounds(C):
    model = SVC(C=C).fit(generate_rows("wide", 600, 0), np.arange(600) % 3)
    queries = generate_rows("wide", 300, 1)
    queries[:20] *= np.linspace(0, 3, 20)[:, None]
    ratio, median_bound = measure_error_ratio(model, queries, INT16)
    assert 1e-3 < ratio <= 1
    assert median_bound < 0.05


@pytest.mark.parametrize("layout", ["narrow", "wide"])
def test_labels_at_the_boundary_follow_the_float64_scores(layout):
    X = generate_rows(layout, 600, 0)
    model = SVC(C=100).fit(X, X[:, 0] + np.random.default_rng(2).normal(size=600) / 4 > 0.5)
    scores = model.decision_function(X)
    negative, positive = X[scores < 0][:250], X[scores > 0][:250]
    for _ in range(26):  # bisection brings both ends within float32's error of the boundary
        middle = (negative + positive) / 2
        is_positive = model.decision_function(middle)[:, None] > 0
        negative, positive = np.where(is_positive, (negative, middle), (middle, positive))
    assert_array_equal(model.predict(np.vstack([negative, positive])), np.arange(500) >= 250)
