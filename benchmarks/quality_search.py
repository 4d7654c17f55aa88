"""Compares the default search's choice with the best mean score of its own table."""

import numpy as np
from quality_problems import QualityProblem

from svmfast import SVC, SVCCV

MAX_FOLD_COUNT = 5


def compare_search(problem: QualityProblem) -> tuple[float, float]:
    """Return the test error of `SVCCV`'s choice, and that of the first candidate of rank 1.

    The second is the candidate that `GridSearchCV` would choose from the same table.
    """
    # Stratified folds need one class with a row for each fold.
    fold_count = min(MAX_FOLD_COUNT, int(np.bincount(problem.y).max()))
    search = SVCCV(cv=fold_count).fit(problem.X, problem.y, problem.sample_weight)
    search_error = 1 - search.score(problem.test_X, problem.test_y)
    baseline_index = int(search.cv_results_["rank_test_score"].argmin())
    if baseline_index == search.best_index_:
        return search_error, search_error
    baseline = SVC(**search.cv_results_["params"][baseline_index])
    baseline.fit(problem.X, problem.y, problem.sample_weight)
    return search_error, 1 - float(baseline.score(problem.test_X, problem.test_y))
