"""Turns typed columns into features of unit variance.

scikit-learn's transformers fit the encodings. Only their tables are kept, as dicts of plain values,
so that a saved model opens under any later scikit-learn.
"""

import re
import warnings
from typing import Any

import numpy as np
from sklearn.model_selection import KFold
from sklearn.preprocessing import OneHotEncoder, QuantileTransformer, TargetEncoder

from svmfast.engine import Floats, Indices
from svmfast.estimators.auto.columns import Column

type Encoding = dict[str, Any]
"""Of one column: its 'kind', and the 'table' of its 'levels', or the 'curves' of its numbers."""

QUANTILE_COUNT = 101
MIN_FLAG_DEVIATION = 0.1  # so that a rare value of a two-valued column outweighs no other column
MAX_ONE_HOT_LEVELS = 30
MIN_LEVEL_COUNT = 3  # rows; a rarer level has no one-hot column
MAX_ENCODED_CLASSES = 8  # with more classes, target encoding would add too many features
TARGET_FOLD_COUNT = 5
SECONDS_PER_DAY = 86_400
DATE_PERIODS = (SECONDS_PER_DAY, 7 * SECONDS_PER_DAY, 365.2425 * SECONDS_PER_DAY)
# Distinct integers are an identifier if random draws from their range would have this many
# collisions on average, so that none has a probability of 5e-5.
MIN_EXPECTED_COLLISIONS = 10
IDENTIFIER_NAME = re.compile(r"(?i:(^|[\W_])(id|key|index)$|^(id|unnamed)[\W_])|[a-z]I[dD]$")
MIN_ROWS_FOR_IDENTIFIER = 10
MIN_ROWS_FOR_WARNING = 10
MIN_DISTINCT_FRACTION = 0.95  # of a column of text that is an identifier


def is_identifier(name: Any, column: Column) -> bool:
    """Return whether the column names its rows: distinct text, or integers that never collide."""
    values = column.values
    if column.kind == "date" or len(values) < MIN_ROWS_FOR_IDENTIFIER:
        return False
    if column.kind == "category":
        return len(np.unique(values)) >= MIN_DISTINCT_FRACTION * len(values)
    if (values != np.rint(values)).any() or len(np.unique(values)) < len(values):
        return False
    expected_collisions = len(values) ** 2 / 2 / (np.ptp(values) + 1)
    return bool(expected_collisions > MIN_EXPECTED_COLLISIONS or IDENTIFIER_NAME.search(str(name)))


def fit_encoding(column: Column, y: Any, class_count: int, seed: int) -> tuple[Encoding, Any]:
    """Return the encoding, and a category's features of these rows, which omit their own y."""
    encoding: Encoding = {
        name: getattr(column, name) for name in ("kind", "date_format", "has_zone")
    }
    if column.kind == "category":
        table, features = _fit_level_table(column, y, class_count, seed)
        return encoding | {"levels": list(column.levels), "table": table}, features
    return encoding | {"curves": [_fit_curve(x) for x in _derive_numbers(column)]}, None


def check_column(name: Any, encoding: Encoding, column: Column) -> None:
    """Raise or warn if a new column's values mean something else than those in the fit."""
    if column.kind == "category":
        present = set(column.levels) - {""}
        is_unseen = present and present.isdisjoint(encoding["levels"])
        if is_unseen and len(column.values) >= MIN_ROWS_FOR_WARNING:
            warnings.warn(f"No value of the column {name!r} occurred in fit", stacklevel=4)
    elif column.has_zone != encoding["has_zone"] and not np.isnan(column.values).all():
        raise ValueError(
            f"Column {name!r} had {'a' if encoding['has_zone'] else 'no'} time zone in fit, so it "
            "needs the same here"
        )


def encode_column(encoding: Encoding, column: Column, uses_ranks: bool) -> Floats:
    """Return the features. An unseen level gets the mean, and a missing number the median."""
    if encoding["kind"] == "category":
        indices = {level: index for index, level in enumerate(encoding["levels"])}
        rows = np.array([indices.get(level, -1) for level in column.levels])
        return encoding["table"][rows[column.values]]
    features = [np.empty((0, len(column.values)))]
    for curve, x in zip(encoding["curves"], _derive_numbers(column), strict=True):
        if curve is not None:
            knots, *outputs = curve["table"]
            x = np.where(np.isnan(x), curve["median"], x)
            features.append(np.interp(x, knots, outputs[uses_ranks])[None])
    return np.concatenate(features).T


def _derive_numbers(column: Column) -> list[Floats]:
    """Return the values, whether each is missing, and a date's phases of the day, week and year."""
    numbers = [column.values, np.isnan(column.values).astype(float)]
    if column.kind == "date":
        for period in DATE_PERIODS:
            phases = 2 * np.pi * (column.values % period) / period
            numbers += [np.sin(phases).round(9), np.cos(phases).round(9)]
    return numbers


def _fit_curve(x: Floats) -> dict[str, Any] | None:
    """Return the knots with their standardised values and ranks, or None if x is constant."""
    x = x[~np.isnan(x)]
    if not len(x) or x.min() == x.max():
        return None
    transformer = QuantileTransformer(n_quantiles=min(QUANTILE_COUNT, len(x)), subsample=None)
    knots = np.unique(transformer.fit(x[:, None]).quantiles_)
    if len(knots) == 2 and np.isin(x, knots).all():
        step = 1 / max((x == knots[1]).std(), MIN_FLAG_DEVIATION)
        return {"table": np.array([knots, [0, step], [0, step]]), "median": float(np.median(x))}
    table = [knots]
    for outputs in knots / abs(knots).max(), transformer.transform(knots[:, None])[:, 0]:
        values = np.interp(x, knots, outputs)
        table.append((outputs - values.mean()) / values.std())
    return {"table": np.array(table), "median": float(np.median(x))}


def _fit_level_table(column: Column, y: Any, class_count: int, seed: int) -> tuple[Floats, Floats]:
    """Return the features of each level and lastly of an unseen one, and those of the rows."""
    codes: Indices = column.values
    counts = np.bincount(codes, minlength=len(column.levels))
    all_codes = np.arange(len(counts))[:, None]
    frequent = (-counts).argsort(kind="stable")[:MAX_ONE_HOT_LEVELS]
    frequent = frequent[
        (counts[frequent] >= min(MIN_LEVEL_COUNT, len(codes) // 10)) & (counts[frequent] > 0)
    ]
    level_count = np.count_nonzero(counts)
    table = np.empty((len(counts), 0))
    if len(frequent) and level_count > 1:
        kept = np.sort(frequent[:1] if level_count == 2 else frequent)
        encoder = OneHotEncoder(categories=[kept], handle_unknown="ignore", sparse_output=False)
        table = encoder.fit_transform(all_codes) * (2 if level_count == 2 else 1)
    features = table[codes]
    if level_count > 2 and class_count <= MAX_ENCODED_CLASSES and len(codes) >= TARGET_FOLD_COUNT:
        target_type = {0: "continuous", 2: "binary"}.get(class_count, "multiclass")
        folds = KFold(TARGET_FOLD_COUNT, shuffle=True, random_state=seed)
        encoder = TargetEncoder(target_type=target_type, cv=folds)
        means = encoder.fit_transform(codes[:, None], y)
        center = means.mean(axis=0)
        scale = means.std(axis=0).clip(min=1e-12) * np.sqrt(means.shape[1])
        table = np.hstack([table, (encoder.transform(all_codes) - center) / scale])
        features = np.hstack([features, (means - center) / scale])
    return np.vstack([table, features.mean(axis=0)]), features
