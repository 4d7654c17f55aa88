"""What all searches share: the fit, and predicting with the best model."""

import warnings
from collections.abc import Mapping
from functools import partial
from math import prod
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import check_cv
from sklearn.utils.metaestimators import available_if

from svmfast._core.runtime.monitor import Monitor
from svmfast.engine import Floats, Matrix, display_progress, to_dense
from svmfast.estimators import inputs
from svmfast.estimators.base import Estimator
from svmfast.estimators.parameters import (
    BOOLEAN,
    NONE,
    POSITIVE,
    RULES,
    Rule,
    check_parameters,
    draw_seed,
    either,
)
from svmfast.estimators.tuning.folds import Scaling, SearchContext
from svmfast.estimators.tuning.grid import Axis, Grid, axis_rule, several
from svmfast.estimators.tuning.models import Fold
from svmfast.estimators.tuning.pooling import select_pooled_scorers
from svmfast.estimators.tuning.routing import (
    get_scorer_requests,
    get_splitter_requests,
    select_arguments,
)
from svmfast.estimators.tuning.scoring import Scorer, named_metrics
from svmfast.estimators.tuning.table import Table

KEPT_SCORES = 2**23  # of all candidates, 64 MB; with more, the winner's are computed again
REFIT_SHARE = 0.25  # of max_time

SEARCH_RULES = {
    "Cs": axis_rule(POSITIVE),
    "gammas": axis_rule(RULES["gamma"]),
    "epsilons": axis_rule(RULES["epsilon"]),
    "kernels": either(RULES["kernel"], several(RULES["kernel"])),
    "class_weights": either(NONE, several(RULES["class_weight"])),
    "refit": either(NONE, Rule(lambda value: isinstance(value, str), "a metric's name")),
    "standardize": BOOLEAN,
}


class Search(Estimator):
    """Subclasses name the estimator that is searched over, and give the grid."""

    _fitted_marker = "best_estimator_"
    _searched: ClassVar[Any]
    _models: ClassVar[Any]
    _rules: ClassVar[Mapping[str, Rule]] = RULES
    Cs: Any
    cv: Any
    scoring: Any
    refit: str | None
    standardize: bool
    max_time: float | None
    verbose: bool
    mean_: Any
    scale_: Any

    def _axes(self, X: Any, y: Any, weights: Floats) -> list[dict[str, Axis]]:
        raise NotImplementedError

    def _centres(self) -> bool:
        return True

    def _on_host(self, values: Any) -> Any:
        return values

    def _check_input(self, X: Any, *, reset: bool) -> Any:
        return inputs.check_samples(self, X, reset=reset, compact=True)

    def _model(self, **parameters: Any) -> Any:
        shared = self._searched().get_params().keys() & self.get_params(deep=False).keys()
        return self._searched(**{name: getattr(self, name) for name in shared} | parameters)

    def _get_requested_names(self, method: str) -> set[str]:
        """Return the metadata that `method`, 'fit' or 'score', forwards to a consumer."""
        metrics = named_metrics(self.scoring).values()
        names = {alias for metric in metrics for alias in get_scorer_requests(metric).values()}
        if method == "fit":
            names.update(get_splitter_requests(self.cv).values())
        return names

    def get_metadata_routing(self) -> Any:
        """Return the search's own requests, with those of its scorers and its splitter."""
        routing = super().get_metadata_routing()
        for method in ("fit", "score"):
            request = getattr(routing, method)
            for name in self._get_requested_names(method) - {"sample_weight"}:
                if request.requests.get(name) is None:
                    request.add_request(param=name, alias=True)
        if routing.fit.requests.get("groups") is None:  # an outer splitter may still use groups
            routing.fit.add_request(param="groups", alias=False)
        return routing

    def _check_metadata(self, method: str, metadata: dict[str, Any]) -> None:
        if unknown := metadata.keys() - self._get_requested_names(method):
            raise TypeError(
                f"{method} got the argument {min(unknown)!r}, which no scorer or splitter requests"
            )

    def _split_rows(self, X: Any, y: Any, metadata: dict[str, Any]) -> list[Fold]:
        """Return the folds of `cv`. `metadata` has the key 'groups'."""
        splitter = check_cv(self.cv, y, classifier=is_classifier(self))
        arguments = select_arguments(get_splitter_requests(self.cv), metadata)
        groups = arguments.pop("groups", metadata["groups"])
        rows = np.arange(len(y))
        with warnings.catch_warnings():
            # A class with fewer rows than folds is handled by pooling the predictions.
            warnings.filterwarnings("ignore", "The least populated class", UserWarning)
            splits = list(splitter.split(X, y, groups, **arguments))
        if not splits:
            raise ValueError("cv gave no folds")
        return [Fold(rows[train], rows[test]) for train, test in splits]

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, **metadata: Any
    ) -> Self:
        """Score the candidates by cross-validation, then fit the best on all of X.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), optional
            Used in fitting, in standardising, and by each scorer that takes weights and has not
            declined them.
        groups : array-like of shape (n_samples,), optional
            Passed to the splitter. With metadata routing, it is requested if the splitter or a
            scorer requests it.
        **metadata : array-like of shape (n_samples,)
            Other metadata that a scorer or the splitter requests.
        """
        check_parameters(self, {**self._rules, **SEARCH_RULES})
        max_time = self.max_time and (1 - REFIT_SHARE) * self.max_time
        monitor, metrics = Monitor(max_time), named_metrics(self.scoring, self.refit)
        with self._restored_on_error():
            X = self._check_input(X, reset=True)
            y, sample_weight = self._on_host(y), self._on_host(sample_weight)
            weights = inputs.check_weights(sample_weight, inputs.count_rows(X))
            self._check_metadata("fit", metadata)
            metadata["sample_weight"] = None if sample_weight is None else weights
            metadata["groups"] = groups
            model, encoded = self._fold_model(X, y, len(weights))
            y = model.classes_[encoded] if is_classifier(self) else encoded
            folds = self._split_rows(X, y, metadata)
            standardize = partial(Scaling.of, centres=self._centres()) if self.standardize else None
            scaling = standardize(X, weights) if standardize else None
            scaled = scaling.apply(X) if scaling else X
            grid = self._grid(scaled, y, weights)
            scorers = [Scorer(model, metric, metadata) for metric in metrics.values()]
            n_candidates, n_classes = len(grid.candidates()), len(getattr(model, "classes_", ()))
            shape = (len(y), n_classes) if n_classes > 2 else (len(y),)
            context = SearchContext(
                self._models, model, X, encoded, weights, folds, scorers, standardize,
                compares_rows=grid.is_automatic and scorers[0].is_default,
                pooled_scorers=select_pooled_scorers(model, scorers, encoded, weights, folds),
                keeps_scores=n_candidates * prod(shape) <= KEPT_SCORES,
                monitor=monitor, max_time=max_time,
            )  # fmt: skip
            with display_progress(n_candidates * len(folds), self.verbose) as show:
                table = Table(context, show)
                table.search(grid)
            self._record(table, list(metrics), shape)
            best = self._model(**self.best_params_)
            if self.max_time:
                best.max_time = max(self.max_time - monitor.elapsed, REFIT_SHARE * self.max_time)
            self.best_estimator_ = best.fit(scaled, y, sample_weight)
            best.max_time = self.max_time
        self.mean_, self.scale_ = scaling or (None, None)
        self.n_iter_ = best.n_iter_
        if is_classifier(self):
            self.classes_ = best.classes_
        if warning := table.warning():
            warnings.warn(warning, ConvergenceWarning, stacklevel=2)
        return self

    def _fold_model(self, X: Any, y: Any, n_rows: int) -> tuple[Any, NDArray[Any]]:
        """The model that the folds' models are copies of, and y as the engine takes it."""
        model = self._model()
        model.random_state = draw_seed(getattr(self, "random_state", None))  # one for all threads
        for name in ("n_features_in_", "feature_names_in_"):
            if hasattr(self, name) and (name == "n_features_in_" or hasattr(X, "columns")):
                setattr(model, name, getattr(self, name))
        if not is_classifier(self):
            return model, inputs.check_targets(self, y, n_rows)
        model.classes_, labels = inputs.check_labels(self, y, n_rows)
        inputs.require_two_classes(model.classes_)
        return model, labels

    def _grid(self, X: Any, y: Any, weights: Floats) -> Grid:
        given = getattr(self, "class_weights", None)
        if given is not None and getattr(self, "class_weight", None) is not None:
            raise ValueError("Give class_weight to fix the weights or class_weights to search them")
        more = {} if given is None else {"class_weight": Axis(list(given))}
        return Grid([axes | more for axes in self._axes(X, y, weights)])

    def _record(self, table: Table, metrics: list[str], shape: tuple[int, ...]) -> None:
        self.cv_results_, self.n_splits_ = table.cv_results(metrics), len(table.context.folds)
        self.best_index_ = best = table.select_best()
        self.best_params_, self.best_score_ = (
            dict(table.candidates[best]),
            float(table.compute_scores()[best]),
        )
        self.out_of_fold_scores_ = table.held_out_scores(best, shape)
        if np.isnan(self.best_score_):
            warnings.warn("No setting has a score on every fold; the first is used.", stacklevel=3)

    def _scaled(self, X: Any) -> Matrix:
        self._require_fitted()
        X = self._check_input(X, reset=False)
        if self.scale_ is None:
            return X
        return Scaling(self.mean_, self.scale_).apply(
            X.toarray() if sp.issparse(X) and self.mean_ is not None else X
        )

    @property
    def coef_(self) -> Any:
        """The best linear model's weights in the units of X, which `standardize` has not scaled."""
        self._require_fitted()
        coef = self.best_estimator_.coef_
        return coef if self.scale_ is None else to_dense(coef) / self.scale_

    @property
    def intercept_(self) -> Floats:
        """The intercepts that go with `coef_`."""
        coef = self.coef_
        intercept = self.best_estimator_.intercept_
        return intercept if self.mean_ is None else intercept - coef @ self.mean_

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict with the best model."""
        X = self._scaled(X)
        return self.best_estimator_.predict(X)


class ScoresAsSearched:
    """Comes before scikit-learn's mixin, whose `score` it replaces."""

    def score(self: Any, X: Any, y: Any, sample_weight: Any = None, **metadata: Any) -> float:
        """Score the best model by the metric that chose it, as `GridSearchCV` does."""
        X, best = self._scaled(X), self.best_estimator_
        metric = next(iter(named_metrics(self.scoring, self.refit).values()))
        self._check_metadata("score", metadata)
        return Scorer(best, metric, metadata | {"sample_weight": sample_weight})(best, X, y)


class ClassifierSearch(ScoresAsSearched, ClassifierMixin, Search):
    probability: bool | str

    def decision_function(self, X: Any) -> Floats:
        """Score with the best model."""
        X = self._scaled(X)
        return self.best_estimator_.decision_function(X)

    @available_if(lambda self: self.probability != "deprecated" and bool(self.probability))
    def predict_proba(self, X: Any) -> Floats:
        """Return the best model's probabilities; needs ``probability=True``."""
        X = self._scaled(X)
        return self.best_estimator_.predict_proba(X)
