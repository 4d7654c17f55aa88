"""What LinearSVC makes of y: the problems to solve, and the rows that each score stands for."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from svmfast.engine import Floats, Indices
from svmfast.engine.linear.train import Task, classification
from svmfast.estimators import inputs
from svmfast.estimators.targets import check_label_matrix, has_many_outputs, label_column


class Classes:
    """A y with one class for each row."""

    n_outputs = 1
    classes: NDArray[Any]
    labels: Indices

    def __init__(self, model: Any, y: Any, weights: Floats) -> None:
        self.model, self.weights = model, weights
        self.classes, self.labels = inputs.check_labels(model, y, len(weights))
        inputs.require_two_classes(self.classes)

    def positives(self, line: int) -> NDArray[np.bool_]:
        """The rows that should have a positive score in this line of `coef_`."""
        return self.labels == line + (len(self.classes) == 2)

    def pose(self, costs: Floats) -> Task:
        return self._task(self.classes, self.labels, costs)

    def _task(self, classes: NDArray[Any], labels: Indices, costs: Floats) -> Task:
        model = self.model
        factors = inputs.class_weights(model.class_weight, classes, labels, self.weights)
        is_squared, is_joint = model.loss == "squared_hinge", model.multi_class != "ovr"
        return classification(labels, costs, factors, is_squared, is_joint)


class LabelMatrix(Classes):
    """A y with a column for each label, which is a problem with the classes 0 and 1."""

    def __init__(self, model: Any, y: Any, weights: Floats) -> None:
        self.model, self.weights = model, weights
        self.matrix = check_label_matrix(y, len(weights))
        self.n_outputs = self.matrix.shape[1]
        self.classes, self.labels = np.arange(self.n_outputs), np.zeros(len(weights), np.intp)
        counts = self.matrix.T @ (weights > 0).astype(np.intp)
        # The score of a label that all rows have, or none; otherwise 0.
        self.constants = (counts == np.count_nonzero(weights)) - (counts == 0).astype(float)

    def positives(self, line: int) -> NDArray[np.bool_]:
        return label_column(self.matrix, line)

    def pose(self, costs: Floats) -> Task:
        def loss(line: int) -> Any:
            labels, is_varied = self.positives(line).astype(np.intp), not self.constants[line]
            return self._task(np.arange(2), labels, costs * is_varied).loss(0)

        return Task(loss, self.n_outputs, default_score=-1.0)


def read_labels(model: Any, y: Any, weights: Floats) -> Classes:
    """Check y, which has a row for each of the `weights`."""
    return (LabelMatrix if has_many_outputs(y) else Classes)(model, y, weights)
