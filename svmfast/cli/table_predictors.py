"""Applies a model that was trained on a table, by ``train``, ``tune`` or ``auto``, to its rows."""

from argparse import Namespace
from itertools import combinations
from typing import Any

import numpy as np

from svmfast.cli import fitting
from svmfast.cli.raw_tables import read_feature_columns
from svmfast.engine import Floats, Matrix
from svmfast.io.class_order import reorder_classes
from svmfast.io.model_text import LibsvmModel
from svmfast.io.tables import Schema, Table


def compute_results(predictor: Any, X: Matrix, options: Namespace) -> Floats:
    """Return each row's prediction, and any probabilities and decision values."""
    results = predictor.predict(X, options.probability)
    return np.hstack([results, predictor.compute_scores(X)]) if options.decision_values else results


class KernelTablePredictor:
    """A classifier's prediction is an index into `schema.classes`."""

    def __init__(self, content: LibsvmModel, schema: Schema, options: Namespace) -> None:
        self.kind: str = content.model.kind
        self.schema = schema
        self.options = options
        if (
            schema.classes
        ):  # as in Python: sorted, but the second of two classes is the positive one
            order = np.argsort(content.labels)[:: -1 if len(schema.classes) == 2 else 1]
            content.model = reorder_classes(content.model, order)
            content.labels = content.labels[order]
        names = [str(schema.classes[int(label)]) for label in content.labels]
        self.probability_names = names or ["normal", "outlier"]
        self.decision_names = [f"decision({a} vs {b})" for a, b in combinations(names, 2)]
        self.predictor = fitting.FilePredictor(content, options.threads, options.device)

    def predict_rows(self, table: Table, row_numbers: list[int], rows: list[list[str]]) -> Floats:
        X = table.numbers(row_numbers, rows, self.schema.columns)
        return compute_results(self.predictor, X, self.options)


class AutoTablePredictor:
    """The same for an `AutoSVC` or an `AutoSVR`."""

    def __init__(self, model: Any, options: Namespace) -> None:
        if not (hasattr(model, "column_types_") and hasattr(model, "feature_names_in_")):
            raise ValueError(
                f"{options.model} holds a {type(model).__name__}. Of the files of svmfast.save, "
                "predict takes only an AutoSVC or an AutoSVR that was fitted with column names"
            )
        if options.device != "cpu":
            raise ValueError(f"{options.model} is a model of 'auto', which needs --device cpu")
        classes = getattr(model, "classes_", np.empty(0)).tolist()
        if options.probability and not classes:
            raise ValueError(f"{options.model} is a regression, so it has no probabilities")
        for member in model.estimators_:
            member.n_jobs = options.threads
        self.model = model
        self.options = options
        self.kind = "SVC" if classes else "SVR"
        self.column_kinds = {
            name: kind
            for name, kind in zip(model.feature_names_in_, model.column_types_, strict=True)
            if kind != "identifier"
        }
        self.schema = Schema([*self.column_kinds], getattr(model, "target_name", None), classes)
        self.probability_names = [*map(str, classes[:: -1 if len(classes) == 2 else 1])]
        self.decision_names = [f"decision({name})" for name in classes]
        if len(classes) == 2:
            self.decision_names = [f"decision({classes[1]} vs {classes[0]})"]

    def predict_rows(self, table: Table, row_numbers: list[int], rows: list[list[str]]) -> Floats:
        model = self.model
        options = self.options
        kinds = [*self.column_kinds.values()]
        X = read_feature_columns(table, row_numbers, rows, self.schema.columns, kinds)
        if not self.schema.classes:
            return np.column_stack([model.predict(X)] * (2 if options.decision_values else 1))
        probabilities = model.predict_proba(X)
        results = [probabilities.argmax(axis=1)]
        if options.probability:
            results.append(probabilities[:, :: -1 if len(self.schema.classes) == 2 else 1])
        if options.decision_values:
            results.append(model.decision_function(X))
        return np.column_stack(results).astype(float)
