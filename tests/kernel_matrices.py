"""Builds a kernel matrix as a fit does, for tests that call the solver directly."""

import numpy as np

from svmfast.engine import CPU_BACKEND, SmoOptions
from svmfast.engine.dual.training_set import plan_fit


def build_kernel_matrix(X, kernel, pool, tol=1e-3, backend=CPU_BACKEND, **plan_fields):
    """Return the matrix of all rows of X as one group, with `plan_fields` forced."""
    options = SmoOptions(tol=tol, cache_size=200, plan_overrides=plan_fields)
    X = backend.validate_input(X)
    row_count = X.shape[0]
    statistics = backend.compute_statistics(X, kernel)._replace(group_sizes=[row_count])
    plan = plan_fit(statistics, kernel, options, backend, pool.n_threads)
    dataset = backend.build_dataset(X, kernel, statistics, plan, True, pool)
    return backend.build_kernel_matrix(dataset, [np.arange(row_count)], plan, options, pool)
