"""What `AutoSVC` and `AutoSVR` share: the steps from a table to an ensemble of fits."""

import copy
from dataclasses import replace
from time import monotonic
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import Tags, check_consistent_length

from svmfast.engine import Floats, Indices, display_progress
from svmfast.estimators.auto import encoding, search
from svmfast.estimators.auto.columns import Column, RawColumn, convert_column, list_raw_columns
from svmfast.estimators.auto.importances import compute_importances
from svmfast.estimators.auto.search import Candidate, Evaluation
from svmfast.estimators.auto.splits import Split, select_splits
from svmfast.estimators.base import Estimator
from svmfast.estimators.inputs import check_weights
from svmfast.estimators.parameters import (
    CALLABLE,
    NONE,
    RULES,
    Rule,
    check_parameters,
    draw_seed,
    either,
    integer,
)
from svmfast.estimators.tuning.scoring import Scorer

AUTO_RULES = {
    **RULES,
    "scoring": either(NONE, CALLABLE, Rule(lambda value: isinstance(value, str), "a str")),
    "cv": either(
        NONE,
        integer(2),
        Rule(
            lambda value: (
                not isinstance(value, str) and (hasattr(value, "split") or np.iterable(value))
            ),
            "a splitter or an iterable of splits",
        ),
    ),
}
SEARCH_TIME_FRACTION = 0.5  # of max_time
# More rows support a narrower kernel: gamma grows with this power of their ratio to the subsample,
# up to a ratio of MAX_GROWTH.
WIDTH_EXPONENT = 0.25
MAX_GROWTH = 10
# A final fit on up to this multiple of the subsample costs no more than a step of the search, so
# max_time does not cut it short.
MAX_UNLIMITED_GROWTH = 2
MAX_ROWS_FOR_ENSEMBLE = 50_000
# An exact fit takes time in proportion to its rows times its support vectors. Above this product,
# about ten seconds on two cores, `max_support` limits the fit.
MAX_EXACT_ENTRIES = 2e9
MAX_SUPPORT = 1000


class TrainingTable(NamedTuple):
    """The rows of positive weight."""

    columns: list[Column]
    category_features: list[Any]
    """For each column, the second result of `fit_encoding`."""
    y: Any
    weights: Floats


class AutoEstimator(Estimator):
    """Subclasses give the meaning of y, the default metric and the calibration."""

    _fitted_marker = "estimators_"
    _model_class: ClassVar[Any]
    scoring: Any
    cv: Any
    max_time: float | None
    n_jobs: int | None
    verbose: bool | int
    random_state: Any

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _encode_targets(self, y: Any, weights: Floats) -> tuple[Any, Floats]:
        """Return the validated y, and the weights times any class weights."""
        raise NotImplementedError

    def _transform_targets(self, y: Any, uses_log_target: bool) -> Any:
        return y

    def _convert_scores(self, scores: Floats, uses_log_target: bool) -> Floats:
        return scores

    def _allows_log_target(self) -> bool:
        return False

    def _select_epsilon(self, scores: Floats, y: Any, weights: Floats) -> float | None:
        return None

    def _compute_default_score(self, scores: Floats, y: Any, weights: Floats) -> Any:
        """Return a value that orders candidates, from their uncalibrated held-out scores."""
        raise NotImplementedError

    def _calibrate(self, scores: Floats, y: Any, weights: Floats) -> None:
        raise NotImplementedError

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Encode the table, choose the scales and parameters, and fit to all rows.

        Parameters
        ----------
        X : data frame, array-like of shape (n_samples, n_features), or dict of columns
            Numbers, text, categories, booleans and dates, with any missing values.
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), optional
        groups : array-like of shape (n_samples,), optional
            Rows of one group stay in one fold. A splitter in ``cv`` receives them.
        """
        start_time = monotonic()
        check_parameters(self, AUTO_RULES)
        with self._restored_on_error():
            raw_columns = list_raw_columns(X)
            weights = check_weights(sample_weight, len(raw_columns[0].values))
            check_consistent_length(weights, groups)
            y, weights = self._encode_targets(y, weights)
            seed = draw_seed(self.random_state)
            labels = y if is_classifier(self) else np.zeros(len(y), np.intp)
            has_weight = weights > 0
            generator = np.random.default_rng(seed)
            splits = select_splits(
                self.cv, np.empty((len(y), 0)), labels, groups, has_weight, generator
            )
            if not splits:
                raise ValueError(
                    f"With {has_weight.sum()} sample(s) of positive weight, no split has both "
                    "held-out rows and training rows (of two classes, for a classifier). Give "
                    "more rows or groups, or another cv."
                )
            new_indices = has_weight.cumsum() - 1
            splits = [(new_indices[train], new_indices[test]) for train, test in splits]
            table = self._fit_encodings(raw_columns, has_weight.nonzero()[0], y, weights, seed)
            with display_progress(search.FAMILY_COUNT + 1, self.verbose) as show_progress:
                members = self._search(table, splits, start_time, show_progress)
                self._fit_members(table, members, seed, start_time)
                show_progress(search.FAMILY_COUNT + 1, "final fit")
        return self

    def _fit_encodings(
        self, raw_columns: list[RawColumn], rows: Indices, y: Any, weights: Floats, seed: int
    ) -> TrainingTable:
        names = [raw.name for raw in raw_columns]
        self.n_features_in_ = len(names)
        self.__dict__.pop("feature_names_in_", None)
        if isinstance(names[0], str):
            self.feature_names_in_ = np.array(names, object)
        columns = [convert_column(raw).take_rows(rows) for raw in raw_columns]
        is_ignored = list(map(encoding.is_identifier, names, columns, strict=True))
        if all(is_ignored):  # a lone run of integers is a coordinate
            is_ignored = [column.kind == "category" for column in columns]
        class_count = len(getattr(self, "classes_", ()))
        y = y[rows]
        weights = weights[rows]
        fitted = [
            (None, None) if ignored else encoding.fit_encoding(column, y, class_count, seed)
            for column, ignored in zip(columns, is_ignored, strict=True)
        ]
        self._encodings = [column_encoding for column_encoding, _ in fitted]
        self.column_types_ = [
            "identifier" if ignored else column.kind
            for column, ignored in zip(columns, is_ignored, strict=True)
        ]
        return TrainingTable(columns, [pair[1] for pair in fitted], y, weights / weights.mean())

    def _encode_training_rows(
        self, table: TrainingTable, rows: Indices, uses_ranks: bool
    ) -> list[Floats]:
        """Return each column's features."""
        blocks: list[Floats] = []
        for fitted, column, features in zip(
            self._encodings, table.columns, table.category_features, strict=True
        ):
            if fitted is None:
                blocks.append(np.empty((len(rows), 0)))
            elif features is not None:
                blocks.append(features[rows])
            else:
                blocks.append(encoding.encode_column(fitted, column.take_rows(rows), uses_ranks))
        return blocks

    def _create_model(self, candidate: Candidate, Z: Floats, **parameters: Any) -> Any:
        gamma = search.compute_gamma(candidate, Z)
        if candidate.epsilon is not None:
            parameters["epsilon"] = candidate.epsilon
        return self._model_class(
            kernel=candidate.kernel, C=candidate.C, gamma=gamma, n_jobs=self.n_jobs, **parameters
        )

    def _search(
        self, table: TrainingTable, splits: list[Split], start_time: float, show_progress: Any
    ) -> list[tuple[float, Evaluation]]:
        """Return the ensemble's members, and fit the calibration to their held-out scores."""
        rows = np.unique(np.concatenate([part for split in splits for part in split]))
        held_out = np.concatenate([test for _, test in splits])
        proxy = copy.copy(self)  # predicts from scores, in place of a table
        proxy.estimators_ = []
        proxy._compute_scores = lambda X: X  # type: ignore[method-assign]
        has_weights = np.ptp(table.weights) > 0
        scorer = Scorer(
            proxy, self.scoring, {"sample_weight": table.weights if has_weights else None}
        )

        def add_targets(scores: Floats) -> tuple[Floats, Any, Floats]:
            return scores, table.y[held_out[: len(scores)]], table.weights[held_out[: len(scores)]]

        def compute_user_score(scores: Floats) -> float:
            _, y, weights = add_targets(scores)
            proxy._calibrate(scores, y, weights)
            y = self.classes_[y] if is_classifier(self) else y
            return scorer(proxy, scores, y, held_out[: len(scores)])

        def compute_score(scores: Floats) -> Any:
            default_score = self._compute_default_score(*add_targets(scores))
            if self.scoring is None:
                return default_score
            return np.nan_to_num(compute_user_score(scores), nan=-np.inf), default_score

        def fit_model(candidate: Candidate, Z: Floats, train: Indices) -> Any:
            y = self._transform_targets(table.y[rows[train]], candidate.uses_log_target)
            return self._fit_model(
                self._create_model(candidate, Z), Z, y, table.weights[rows[train]]
            )

        problem = search.Problem(
            {
                uses_ranks: _join_features(self._encode_training_rows(table, rows, uses_ranks))
                for uses_ranks in (False, True)
            },
            [(rows.searchsorted(train), rows.searchsorted(test)) for train, test in splits],
            fit_model,
            lambda candidate, scores: self._convert_scores(scores, candidate.uses_log_target),
            compute_score,
            lambda candidate, scores: self._select_epsilon(*add_targets(scores)),
            self._allows_log_target(),
        )
        deadline = start_time + SEARCH_TIME_FRACTION * (self.max_time or np.inf)
        winners = []
        for winner in search.Search(problem, lambda: monotonic() > deadline).iterate_winners():
            winners.append(winner)
            show_progress(len(winners), f"{winner.candidate.kernel} kernel")
        is_single = len(table.y) > MAX_ROWS_FOR_ENSEMBLE or self.max_time is not None
        members, scores = search.select_ensemble(
            winners, compute_score, 1 if is_single else len(winners)
        )
        self._calibrate(*add_targets(scores))
        self.validation_score_ = compute_user_score(scores)
        return members

    def _fit_model(self, model: Any, Z: Floats, y: Any, weights: Floats) -> Any:
        return model.fit(Z, y, weights)

    def _fit_members(
        self,
        table: TrainingTable,
        members: list[tuple[float, Evaluation]],
        seed: int,
        start_time: float,
    ) -> None:
        rows = np.random.default_rng(seed).permutation(len(table.y))
        self.estimators_ = []
        self.best_params_ = []
        self._feature_scales = []
        importances = np.zeros(self.n_features_in_)
        for weight, evaluation in members:
            sample_model = evaluation.models[0]
            growth = len(rows) / sample_model.shape_fit_[0]
            width = evaluation.candidate.width * min(growth, MAX_GROWTH) ** WIDTH_EXPONENT
            candidate = replace(evaluation.candidate, width=width)
            blocks = self._encode_training_rows(table, rows, candidate.uses_ranks)
            Z = search.scale_features(_join_features(blocks), candidate.scales)
            support_fraction = len(sample_model.support_) / sample_model.shape_fit_[0]
            is_exact = support_fraction * len(rows) ** 2 <= MAX_EXACT_ENTRIES
            model = self._create_model(
                candidate, Z, max_support=None if is_exact else MAX_SUPPORT, random_state=seed
            )
            if self.max_time is not None and growth > MAX_UNLIMITED_GROWTH:
                model.max_time = max(start_time + self.max_time - monotonic(), self.max_time / 10)
            y = self._transform_targets(table.y[rows], candidate.uses_log_target)
            self.estimators_.append(self._fit_model(model, Z, y, table.weights[rows]))
            self._feature_scales.append(candidate.scales)
            self.best_params_.append({
                "weight": weight,
                **{name: getattr(model, name) for name in ("kernel", "C", "gamma", "max_support")},
                "uses_ranks": candidate.uses_ranks,
                "uses_log_target": candidate.uses_log_target,
            })  # fmt: skip
            owners = np.arange(len(blocks)).repeat([block.shape[1] for block in blocks])
            if len(owners):
                kept_owners = owners[candidate.scales > 0]
                importances += weight * compute_importances(model, Z, kept_owners, len(blocks))
        self.feature_importances_ = importances

    def _select_columns(self, X: Any) -> list[RawColumn | None]:
        """Return X's column for each training column, by name if both have names."""
        columns = list_raw_columns(X)
        names = vars(self).get("feature_names_in_")
        if names is None or not isinstance(columns[0].name, str):
            if len(columns) != self.n_features_in_:
                raise ValueError(
                    f"X has {len(columns)} features, but {type(self).__name__} is expecting "
                    f"{self.n_features_in_} features as input."
                )
            return list(columns)
        by_name = {column.name: column for column in columns}
        for name, column_encoding in zip(names, self._encodings, strict=True):
            if column_encoding is not None and name not in by_name:
                raise ValueError(f"X lacks the column {name!r}, which the model was fitted with")
        return [by_name.get(name) for name in names]

    def _compute_scores(self, X: Any) -> Floats:
        """Return the ensemble's uncalibrated scores, with a column for each binary problem."""
        self._require_fitted()
        raw_columns = self._select_columns(X)
        row_count = next((len(raw.values) for raw in raw_columns if raw), 0)
        used = []
        for fitted, raw in zip(self._encodings, raw_columns, strict=True):
            if fitted is not None and raw is not None:
                column = convert_column(raw, fitted["kind"], fitted["date_format"])
                encoding.check_column(raw.name, fitted, column)
                used.append((fitted, column))
        features = {
            uses_ranks: _join_features(
                [
                    np.empty((row_count, 0)),
                    *(encoding.encode_column(*pair, uses_ranks) for pair in used),
                ]
            )
            for uses_ranks in {member["uses_ranks"] for member in self.best_params_}
        }
        total: Any = 0
        for model, member, scales in zip(
            self.estimators_, self.best_params_, self._feature_scales, strict=True
        ):
            Z = search.scale_features(features[member["uses_ranks"]], scales)
            scores = search.compute_model_scores(model, Z)
            total = total + member["weight"] * self._convert_scores(
                scores, member["uses_log_target"]
            )
        return total


def _join_features(blocks: list[Floats]) -> Floats:
    """Return the blocks side by side, or a constant feature if they have none."""
    features = np.hstack(blocks)
    return features if features.shape[1] else np.zeros((len(features), 1))
