"""Estimates from samples of the rows whether the exact model is within `max_support`."""

from collections.abc import Callable
from math import log

import numpy as np

from svmfast.engine.data.matrices import Indices
from svmfast.engine.options import Budget

# Each sample has this many times the rows of the last, and so at most about as many times its
# support vectors. That bounds the cost of the first fit that exceeds the limit.
SAMPLE_GROWTH = 4
PREDICTION_SLACK = 1.5  # a predicted count of support vectors can be too high by this factor
MIN_SAMPLE_SIZE = 256
MAX_SAMPLE_SIZE = 200_000  # rows; a sample is copied, and from a cluster to the calling process


def is_exact_model_promising(
    count_support: Callable[[Indices], int], groups: list[Indices], budget: Budget
) -> bool:
    """Return whether exact fits to ever larger samples stay within `budget.max_support`.

    `count_support(rows)` fits these rows, and returns the number of support vectors.
    """
    max_support = budget.max_support
    max_prediction = PREDICTION_SLACK * max_support
    rng = np.random.default_rng(budget.seed)
    row_count = sum(map(len, groups))
    fraction = max(SAMPLE_GROWTH * max_support, MIN_SAMPLE_SIZE) / row_count
    previous_count = np.inf
    while fraction < 0.5:
        sample = np.sort(np.concatenate([_sample_group(rows, fraction, rng) for rows in groups]))
        count = count_support(sample)
        # The count is assumed to grow further at half its last rate, on a logarithmic scale.
        exponent = log(max(1, count / max(previous_count, 1)), SAMPLE_GROWTH) / 2
        if SAMPLE_GROWTH * len(sample) > MAX_SAMPLE_SIZE:
            return bool(count * (1 / fraction) ** exponent <= max_prediction)
        if count * SAMPLE_GROWTH**exponent > max_prediction:
            return False
        previous_count = count
        fraction *= SAMPLE_GROWTH
    return True


def _sample_group(rows: Indices, fraction: float, rng: np.random.Generator) -> Indices:
    return rng.choice(rows, int(np.ceil(fraction * len(rows))), replace=False)
