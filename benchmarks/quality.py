"""Compare the defaults with the textbook rules on seeded problems; exit 1 if worse on average.

python benchmarks/quality.py [probabilities] [search] [--count 300] [--first-seed 0]
"""

import argparse
import sys
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from quality_probabilities import compare_probabilities
from quality_problems import generate_problem
from quality_search import compare_search
from sklearn.exceptions import ConvergenceWarning

WORST_CASE_COUNT = 10
MAX_STANDARD_ERRORS = 2  # a smaller mean excess is a tie


class Comparison(NamedTuple):
    """`compare(problem)` returns the loss of svmfast's default and that of the baseline."""

    compare: Callable
    loss_name: str
    baseline_name: str


COMPARISONS = {
    "probabilities": Comparison(compare_probabilities, "log loss", "Platt scaling of each pair"),
    "search": Comparison(compare_search, "error", "the best mean of the search's own table"),
}


def run_comparison(comparison, seeds):
    """Print the mean losses and the worst cases; return whether svmfast is no worse on average."""
    descriptions = []
    losses = []
    for seed in seeds:
        problem = generate_problem(seed)
        descriptions.append(problem.description)
        losses.append(comparison.compare(problem))
    actual, baseline = np.array(losses).T
    excess = actual - baseline
    standard_error = excess.std() / len(seeds) ** 0.5
    print(f"Test {comparison.loss_name} on {len(seeds)} problems, and {comparison.baseline_name}")
    print(
        f"mean {actual.mean():.4f} against {baseline.mean():.4f} (standard error of the "
        f"difference {standard_error:.4f}); lower on {np.sum(excess < 0)}, "
        f"higher on {np.sum(excess > 0)}. The worst cases:"
    )
    for index in np.argsort(-excess)[:WORST_CASE_COUNT]:
        print(f"  {actual[index]:.3f} against {baseline[index]:.3f}  {descriptions[index]}")
    return excess.mean() <= MAX_STANDARD_ERRORS * standard_error


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", choices=COMPARISONS, help="(default: all)")
    parser.add_argument("--count", type=int, default=300, help="problems (default 300)")
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    seeds = range(options.first_seed, options.first_seed + options.count)
    results = [run_comparison(COMPARISONS[name], seeds) for name in options.names or COMPARISONS]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
