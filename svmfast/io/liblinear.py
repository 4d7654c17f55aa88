"""LIBLINEAR's model files."""

from typing import IO, NamedTuple

import numpy as np

from svmfast.engine import Floats, Matrix
from svmfast.io.header import Header
from svmfast.io.rows import join, read_rows
from svmfast.io.streams import FormatError

_SOLVERS = {
    **dict.fromkeys(["L2R_LR", "L1R_LR", "L2R_LR_DUAL"], "logistic"),
    **dict.fromkeys(["L2R_L2LOSS_SVC", "L2R_L2LOSS_SVC_DUAL", "L2R_L1LOSS_SVC_DUAL"], "SVC"),
    **dict.fromkeys(["L2R_L2LOSS_SVR", "L2R_L2LOSS_SVR_DUAL", "L2R_L1LOSS_SVR_DUAL"], "SVR"),
    "L1R_L2LOSS_SVC": "SVC",
    "MCSVM_CS": "crammer_singer",
    "ONECLASS_SVM": "OneClassSVM",
}


class LiblinearModel(NamedTuple):
    """Two classes have one score, which is positive for the first label."""

    kind: str
    labels: Floats
    weights: Floats
    """A row for each feature, from index 1, and a column for each score."""
    intercept: Floats

    def compute_scores(self, X: Matrix) -> Floats:
        """For a CSR matrix of any width in which column j is index j."""
        X = X[:, 1 : len(self.weights) + 1]
        return X @ self.weights[: X.shape[1]] + self.intercept

    def predict(self, X: Matrix, probability: bool = False) -> Floats:
        """A row for each of X: the prediction, and then any probabilities of classes."""
        scores = self.compute_scores(X)
        if self.kind == "SVR":
            return scores
        if self.kind == "OneClassSVM":
            return np.where(scores > 0, 1.0, -1.0)
        if len(self.labels) == 2:
            winners, scores = 1 - (scores[:, 0] > 0), np.hstack([scores, -scores])
        else:
            winners = scores.argmax(axis=1)
        if not probability:
            return self.labels[winners, None]
        logs = -np.logaddexp(0, -scores)
        chances = np.exp(logs - logs.max(axis=1, keepdims=True))
        return np.column_stack([self.labels[winners], chances / chances.sum(axis=1)[:, None]])


def read_weights(header: Header, stream: IO[bytes]) -> LiblinearModel:
    """Read what follows the header."""
    kind, labels = header.choice("solver_type", _SOLVERS), np.empty(0)
    if kind not in ("SVR", "OneClassSVM"):
        labels = header.labels(header.integers("nr_class", 1, least=2).item())
    n_columns = len(labels) if len(labels) > 2 or kind == "crammer_singer" else 1
    n_features, bias = header.integers("nr_feature", 1).item(), header.numbers("bias", 1).item()
    blocks = read_rows(
        stream,
        header.name,
        zero_based=True,
        n_leading=n_columns,
        leading_name="weight",
        line=header.n_lines + 1,
        whole_lines=True,
    )
    rows = join(blocks)
    if len(rows.values):
        raise FormatError(f"{header.name} has index:value pairs among its weights")
    header.check_count(len(rows.lengths), n_features + (bias >= 0), "lines of weights")
    weights = rows.leading.reshape(-1, n_columns)[:, : 1 if len(labels) == 2 else None]
    intercept = bias * weights[n_features:].sum(axis=0)
    if kind == "OneClassSVM":
        intercept -= header.numbers("rho", 1)
    return LiblinearModel(kind, labels, weights[:n_features], intercept)
