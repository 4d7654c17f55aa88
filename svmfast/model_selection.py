"""scikit-learn's resampling functions, for little more than the cost of one fit.

The work is shared for svmfast's kernel estimators, alone or behind a `StandardScaler`. Scaling,
``gamma='scale'`` and ``class_weight='balanced'`` are each fold's own, so the results are
scikit-learn's, up to ``tol``. Any other estimator, and any fold that would warn or fail, goes to
scikit-learn's function. ``n_jobs`` counts threads where the work is shared, and None then means the
estimator's ``n_jobs``.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from itertools import chain, pairwise
from numbers import Integral, Real
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn import model_selection
from sklearn.base import is_classifier
from sklearn.utils import _safe_indexing, check_random_state, get_tags, indexable
from sklearn.utils.parallel import Parallel, delayed

from svmfast.engine import Floats, Indices, count_rows
from svmfast.engine.resampling.folds import Trial
from svmfast.engine.resampling.scoring import TrialScores
from svmfast.estimators.resampling.metrics import FoldMetric, allows_missing_class
from svmfast.estimators.resampling.shared_model import describe_shared_model
from svmfast.estimators.resampling.splits import PermutationSplitter, compute_folds

__all__ = [
    "cross_val_predict",
    "cross_val_score",
    "permutation_test_score",
    "score_feature_subsets",
]


def cross_val_score(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    scoring: Any = None,
    cv: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    params: Mapping[str, Any] | None = None,
    pre_dispatch: int | str = "2*n_jobs",
    error_score: float | str = np.nan,
) -> Floats:
    """Return each fold's score, as `sklearn.model_selection.cross_val_score` does.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.model_selection import LeaveOneOut
    >>> from svmfast import SVC
    >>> X, y = load_iris(return_X_y=True)
    >>> int(cross_val_score(SVC(), X, y, cv=LeaveOneOut()).sum())
    145
    """

    def call_scikit_learn(**splitting: Any) -> Floats:
        return model_selection.cross_val_score(
            estimator, X, y, scoring=scoring, n_jobs=n_jobs, verbose=verbose, params=params,
            pre_dispatch=pre_dispatch, error_score=error_score, **splitting,
        )  # fmt: skip

    shared = describe_shared_model(estimator, X, y, params, groups)
    metric = FoldMetric.create(shared, estimator, scoring)
    is_valid = isinstance(error_score, Real) or error_score == "raise"
    if shared is None or metric is None or not is_valid:
        return call_scikit_learn(cv=cv, groups=groups)
    cv = model_selection.check_cv(cv, y, classifier=is_classifier(estimator))
    trial = Trial(shared.y, compute_folds(cv, X, y, groups))
    with shared.score_trials([trial], 1, len(trial.folds), n_jobs, verbose) as results:
        (values,) = _evaluate_trials(
            results, metric, lambda trial: call_scikit_learn(cv=trial.folds.iterate_splits())
        )
    return values


def cross_val_predict(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    cv: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    params: Mapping[str, Any] | None = None,
    pre_dispatch: int | str = "2*n_jobs",
    method: str = "predict",
) -> Any:
    """Return each row's held-out response, as `sklearn.model_selection.cross_val_predict` does.

    The work is shared for 'predict' and 'decision_function'.
    """

    def call_scikit_learn(**splitting: Any) -> Any:
        return model_selection.cross_val_predict(
            estimator, X, y, n_jobs=n_jobs, verbose=verbose, params=params,
            pre_dispatch=pre_dispatch, method=method, **splitting,
        )  # fmt: skip

    shared = None
    if method in ("predict", "decision_function") and hasattr(estimator, method):
        shared = describe_shared_model(estimator, X, y, params, groups)
    if shared is None:
        return call_scikit_learn(cv=cv, groups=groups)
    cv = model_selection.check_cv(cv, y, classifier=is_classifier(estimator))
    folds = compute_folds(cv, X, y, groups)
    if not np.array_equal(np.sort(folds.test_rows), np.arange(folds.row_count)):
        raise ValueError("cross_val_predict only works for partitions")
    with shared.score_trials([Trial(shared.y, folds)], 1, len(folds), n_jobs, verbose) as results:
        (result,) = results
    needs_all_classes = method != "predict" or not allows_missing_class(shared.estimator)
    if result.is_failed.any() or (needs_all_classes and result.lacks_class.any()):
        return call_scikit_learn(cv=folds.iterate_splits())
    return getattr(shared.estimator, method)(result.scores[folds.test_rows.argsort()])


def permutation_test_score(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    groups: Any = None,
    cv: Any = None,
    n_permutations: int = 100,
    n_jobs: int | None = None,
    random_state: Any = 0,
    verbose: int = 0,
    scoring: Any = None,
    params: Mapping[str, Any] | None = None,
) -> tuple[float, Floats, float]:
    """Return the mean score, that of each permutation of y, and the p-value.

    The parameters are those of `sklearn.model_selection.permutation_test_score`, and a
    ``random_state`` draws the same permutations.
    """
    shared = describe_shared_model(estimator, X, y, params, groups)
    metric = FoldMetric.create(shared, estimator, scoring)
    is_valid = y is not None and isinstance(n_permutations, Integral) and n_permutations > 0
    if shared is not None and is_valid:
        blocks = _list_permutation_blocks(shared.y, indexable(shared.y, groups)[1])
        is_valid = any((shared.y[rows] != shared.y[rows[0]]).any() for rows in blocks)
    if shared is None or metric is None or not is_valid:
        return model_selection.permutation_test_score(
            estimator, X, y, groups=groups, cv=cv, n_permutations=n_permutations, n_jobs=n_jobs,
            random_state=random_state, verbose=verbose, scoring=scoring, params=params,
        )  # fmt: skip
    cv = model_selection.check_cv(cv, y, classifier=is_classifier(estimator))
    splitter = PermutationSplitter(cv, X, y, shared.y if is_classifier(estimator) else None, groups)
    generator = check_random_state(random_state)

    def draw_trial() -> Trial:
        permutation = np.empty(len(shared.y), np.intp)
        for rows in blocks:
            permutation[rows] = generator.permutation(rows)
        return Trial(shared.y[permutation], splitter.compute_folds(permutation))

    def call_scikit_learn(trial: Trial) -> Floats:
        return model_selection.cross_val_score(
            estimator, X, shared.decode_targets(trial.y), scoring=scoring, params=params,
            cv=trial.folds.iterate_splits(), error_score="raise",
        )  # fmt: skip

    first = Trial(shared.y, splitter.compute_folds(np.arange(len(shared.y))))
    trials = chain([first], (draw_trial() for _ in range(n_permutations)))
    count = n_permutations + 1
    with shared.score_trials(trials, count, len(first.folds), n_jobs, verbose) as results:
        values = _evaluate_trials(results, metric, call_scikit_learn)
        means = np.fromiter((scores.sum() / len(scores) for scores in values), float, count)
    return means[0], means[1:], np.count_nonzero(means >= means[0]) / count


def score_feature_subsets(
    estimator: Any,
    X: Any,
    y: Any,
    subsets: Iterable[Any],
    *,
    groups: Any = None,
    scoring: Any = None,
    cv: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    params: Mapping[str, Any] | None = None,
    error_score: float | str = np.nan,
) -> Floats:
    """Cross-validate on each subset of the features, for searchlights and time windows.

    The other parameters are those of `cross_val_score`. All subsets have the same folds.

    Parameters
    ----------
    subsets : iterable
        Each is a sequence of column indices or of a data frame's column names, a boolean mask or a
        slice. Subsets may overlap and differ in size. A generator is read as the work proceeds.

    Returns
    -------
    ndarray of shape (n_subsets, n_folds)

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from svmfast import SVC
    >>> X, y = load_iris(return_X_y=True)
    >>> score_feature_subsets(SVC(), X, y, [[0, 1], [2, 3]], cv=3).mean(axis=1).round(2).tolist()
    [0.8, 0.95]
    """
    if get_tags(estimator).input_tags.pairwise:
        raise ValueError("score_feature_subsets needs features, but the kernel is precomputed")
    X = X if hasattr(X, "shape") else np.asarray(X)
    X = X.tocsr() if sp.issparse(X) else X
    if len(X.shape) != 2:
        raise ValueError(f"X has shape {X.shape}; expected (n_samples, n_features)")
    columns = _validate_subsets(subsets, X)
    subset_count = len(subsets) if isinstance(subsets, Sized) else 0
    if subset_count:  # a bad subset is reported before any work
        columns = iter(list(columns))
    cv = model_selection.check_cv(cv, y, classifier=is_classifier(estimator))
    folds = compute_folds(cv, X, y, groups)

    def call_scikit_learn(subset: Any) -> Floats:
        return model_selection.cross_val_score(
            estimator, _safe_indexing(X, subset, axis=1), y, scoring=scoring, params=params,
            cv=folds.iterate_splits(), error_score=error_score,
        )  # fmt: skip

    shared = describe_shared_model(estimator, X, y, params)
    metric = FoldMetric.create(shared, estimator, scoring)
    if shared is None or metric is None or callable(shared.model.kernel.name):
        rows = Parallel(n_jobs, verbose=verbose)(map(delayed(call_scikit_learn), columns))
    else:
        trials = (Trial(shared.y, folds, subset) for subset in columns)
        with shared.score_trials(trials, subset_count, len(folds), n_jobs, verbose) as results:
            rows = [*_evaluate_trials(results, metric, lambda t: call_scikit_learn(t.columns))]
    return np.array(rows, float).reshape(len(rows), len(folds))


def _evaluate_trials(
    results: Iterable[TrialScores], metric: FoldMetric, call_scikit_learn: Callable[[Trial], Floats]
) -> Iterator[Floats]:
    """Yield each trial's value for each fold, from scikit-learn if any fold is unusual."""
    for result in results:
        is_unusual = result.is_failed | (result.lacks_class & (not metric.allows_missing_class))
        values = None
        if len(result.folds) and not is_unusual.all():
            scores = np.where(np.isfinite(result.scores), result.scores, 0)
            values = metric.compute_values(scores, result.y, result.folds)
        has_unusual = is_unusual.any()
        bounds = pairwise(result.fold_offsets.tolist())
        for trial, (start, stop) in zip(result.trials, bounds, strict=True):
            if values is None or (has_unusual and is_unusual[start:stop].any()):
                yield call_scikit_learn(trial)
            else:
                yield values[start:stop]


def _list_permutation_blocks(y: Any, groups: Any) -> list[Indices]:
    """Return the sets of rows within which y is permuted, in the order of their groups."""
    if groups is None:
        return [np.arange(count_rows(y))]
    indices = np.unique(np.asarray(groups), return_inverse=True)[1]
    return np.split(indices.argsort(kind="stable"), np.bincount(indices).cumsum()[:-1])


def _validate_subsets(subsets: Iterable[Any], X: Any) -> Iterator[Indices]:
    """Yield each subset as column indices, or raise ValueError that names it."""
    all_columns = np.arange(X.shape[1])
    name_indices = {name: index for index, name in enumerate(getattr(X, "columns", ()))}
    for index, subset in enumerate(subsets):
        key: Any = subset if isinstance(subset, slice) else np.asarray(subset)
        try:
            if isinstance(key, np.ndarray) and key.ndim == 1 and key.dtype.kind in "UO":
                key = np.array([name_indices[name] for name in key.tolist()], np.intp)
            columns = all_columns[key] if np.size(key) else all_columns[:0]
        except KeyError as error:
            raise ValueError(f"subsets[{index}] names the column {error}, which X lacks") from None
        except (IndexError, TypeError) as error:
            raise ValueError(f"subsets[{index}] does not index the columns of X: {error}") from None
        if np.ndim(columns) != 1 or not len(columns):
            raise ValueError(
                f"subsets[{index}] must be a sequence of at least one column; got {subset!r}"
            )
        yield np.ascontiguousarray(columns)
