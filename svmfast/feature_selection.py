"""Recursive feature elimination on one Gram matrix, from which dropped features are subtracted.

These are subclasses of scikit-learn's selectors, with their parameters, attributes and, up to
``tol``, results. The work is shared for svmfast's kernel estimators with ``kernel='linear'``, alone
or behind a `StandardScaler`, unless there are many more rows than features. Anything else is fitted
by scikit-learn's class.
"""

import copy
from contextlib import suppress
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn import feature_selection
from sklearn.base import clone, is_classifier
from sklearn.model_selection import check_cv
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import validate_data

from svmfast._core.runtime.thread_pool import ThreadPool
from svmfast.engine import Floats, Indices, display_progress
from svmfast.engine.dual.plan import MAX_GRAM_ROWS
from svmfast.engine.resampling.elimination import FailedStepError, eliminate_features
from svmfast.engine.resampling.folds import Folds
from svmfast.estimators.resampling.metrics import FoldMetric
from svmfast.estimators.resampling.shared_model import SharedModel, describe_shared_model
from svmfast.estimators.resampling.splits import compute_folds

__all__ = ["RFE", "RFECV"]

MAX_ROWS_FOR_NARROW_GRAM = 1000  # with more rows than this and than features, ordinary fits win


class RFE(feature_selection.RFE):
    """`sklearn.feature_selection.RFE`, with the work shared among its steps.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from svmfast import SVC
    >>> RFE(SVC(kernel="linear")).fit(*load_iris(return_X_y=True)).ranking_.tolist()
    [3, 2, 1, 1]
    """

    def fit(self, X: Any, y: Any, **fit_params: Any) -> Self:
        """Rank the features, and fit the estimator to those that remain."""
        self._validate_params()
        if shared := _describe_linear_model(self, X, y, fit_params):
            feature_count = shared.X.shape[1]
            final_count = self.n_features_to_select or feature_count // 2
            if not isinstance(final_count, Integral):
                final_count = int(feature_count * final_count)
            if 0 < final_count <= feature_count:
                with suppress(FailedStepError), shared.create_thread_pool(None) as pool:
                    ranking = _rank_features(self, shared, final_count, None, pool)[0]
                    return _adopt_ranking(self, ranking, X, y, fit_params)
        return super().fit(X, y, **fit_params)


class RFECV(feature_selection.RFECV):
    """`sklearn.feature_selection.RFECV`, with the work shared among each fold's steps."""

    def fit(self, X: Any, y: Any, **params: Any) -> Self:
        """Choose the number of features by cross-validation, and fit the estimator to those."""
        self._validate_params()
        groups = params.get("groups")
        shared = (
            None if params.keys() - {"groups"} else _describe_linear_model(self, X, y, {}, groups)
        )
        scoring = self.scoring or ("accuracy" if is_classifier(self.estimator) else "r2")
        metric = FoldMetric.create(shared, self.estimator, scoring)
        if shared is None or metric is None or self.min_features_to_select > shared.X.shape[1]:
            return super().fit(X, y, **params)
        cv = check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        folds = compute_folds(cv, X, y, groups)
        with suppress(FailedStepError), shared.create_thread_pool(self.n_jobs) as pool:
            results = self._cross_validate(shared, metric, folds, pool)
            best_count = results["n_features"][results.pop("total_test_score").argmax()]
            _adopt_ranking(self, _rank_features(self, shared, best_count, None, pool)[0], X, y, {})
            self.cv_results_ = results
            return self
        selector = copy.copy(self)  # `cv` may have been an iterator
        selector.cv = list(folds.iterate_splits())
        self.__dict__.update(vars(feature_selection.RFECV.fit(selector, X, y)), cv=self.cv)
        return self

    def _cross_validate(
        self, shared: SharedModel, metric: FoldMetric, folds: Folds, pool: ThreadPool
    ) -> dict[str, Any]:
        """Return `cv_results_` and the total scores, by ascending number of features."""
        final_count = self.min_features_to_select
        fold_scores = []
        rankings = []
        for index in range(len(folds)):
            fold = folds.take_folds(np.array([index]))[0]
            ranking, step_scores = _rank_features(self, shared, final_count, fold, pool)
            step_folds = Folds.concatenate([fold] * len(step_scores))
            y = shared.y[step_folds.test_rows]
            values = metric.compute_values(np.concatenate(step_scores[::-1]), y, step_folds)
            if values is None:
                raise FailedStepError(f"The scorer failed on fold {index}")
            fold_scores.append(values)
            later_step_counts: Any = np.arange(len(values))
            step_rankings: Any = ranking - later_step_counts[:, None]
            rankings.append(step_rankings.clip(min=1))
        return {
            "total_test_score": np.sum(fold_scores, axis=0),
            "mean_test_score": np.mean(fold_scores, axis=0),
            "std_test_score": np.std(fold_scores, axis=0),
            **{f"split{index}_test_score": values for index, values in enumerate(fold_scores)},
            **{f"split{index}_ranking": ranking for index, ranking in enumerate(rankings)},
            **{f"split{index}_support": ranking == 1 for index, ranking in enumerate(rankings)},
            "n_features": np.array(_list_feature_counts(self, shared, final_count)[::-1]),
        }


def _describe_linear_model(
    selector: Any, X: Any, y: Any, fit_params: dict[str, Any], groups: Any = None
) -> SharedModel | None:
    """Return the shared model, if the selector ranks by its `coef_` and a Gram matrix pays."""
    shared = describe_shared_model(selector.estimator, X, y, fit_params, groups)
    if shared is None or shared.model.kernel.name != "linear" or y is None:
        return None
    getters = [f"named_steps.{shared.step_name}.coef_"] if shared.step_name else ["auto", "coef_"]
    row_count, feature_count = shared.X.shape
    max_row_count = min(MAX_GRAM_ROWS, max(MAX_ROWS_FOR_NARROW_GRAM, feature_count))
    is_shared = selector.importance_getter in getters and row_count <= max_row_count
    return shared if is_shared and feature_count > 1 else None


def _list_feature_counts(selector: Any, shared: SharedModel, final_count: int) -> list[int]:
    feature_count = shared.X.shape[1]
    step = int(max(1, selector.step * feature_count) if selector.step < 1 else selector.step)
    return [*range(feature_count, final_count, -step), final_count]


def _rank_features(
    selector: Any, shared: SharedModel, final_count: int, fold: Folds | None, pool: ThreadPool
) -> tuple[Indices, list[Floats]]:
    """Return the ranking on one fold, or on all rows, and each step's held-out scores."""
    model = shared.model
    row_count, feature_count = shared.X.shape
    fold = fold or Folds(row_count, np.empty(0, np.intp), np.zeros(2, np.intp))
    batch = model.build_batch(fold, shared.y[None], [None], shared.weights)
    if model.formulation.is_classifier and not model.sum_by_class(batch.y, batch.costs).all():
        raise FailedStepError("A class has no training row")
    feature_counts = _list_feature_counts(selector, shared, final_count)
    ranking = np.ones(feature_count, int)
    step_scores = []
    with display_progress(len(feature_counts), selector.verbose) as show_progress:
        steps = eliminate_features(shared.X, model, batch, feature_counts, pool)
        for index, step in enumerate(steps):
            ranking[step.dropped_features] = len(feature_counts) - index
            step_scores.append(step.scores)
            show_progress(index + 1, f"{feature_counts[index]} features")
    return ranking, step_scores


def _adopt_ranking(
    selector: Any, ranking: Indices, X: Any, y: Any, fit_params: dict[str, Any]
) -> Any:
    support = ranking == 1
    table = X if hasattr(X, "columns") else validate_data(selector, X, accept_sparse="csr")
    columns = _safe_indexing(table, support.nonzero()[0], axis=1)
    selector.estimator_ = clone(selector.estimator).fit(columns, y, **fit_params)
    validate_data(selector, X, skip_check_array=True)
    selector.ranking_ = ranking
    selector.support_ = support
    selector.n_features_ = support.sum()
    return selector
