"""An SVM's arithmetic as standard ONNX operators in float64.

ONNX's own SVM operators compute in float32, in which a sum of large coefficients of both signs
cancels to noise. Functions here take and return the names of tensors.
"""

from itertools import pairwise
from typing import Any

import numpy as np

from svmfast.engine import Floats, Kernel, KernelModel, to_dense
from svmfast.engine.prediction.calibration import MIN_PAIRWISE_PROBABILITY

# Up to this gamma * |z - centre|^2, an RBF exponent computed from norms errs by about 1e-7 or less.
MAX_SCALED_SQUARED_NORM = 1e9


class GraphBuilder:
    """Appends nodes to the graph that skl2onnx is building."""

    def __init__(self, scope: Any, container: Any) -> None:
        self.scope = scope
        self.container = container

    def add_node(self, op_type: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        """Return the output's name. An input that is not a tensor's name becomes a constant."""
        names = [item if isinstance(item, str) else self._add_constant(item) for item in inputs]
        output = output or self.scope.get_unique_variable_name(op_type.lower())
        node_name = self.scope.get_unique_operator_name(op_type)
        self.container.add_node(op_type, names, [output], name=node_name, **attributes)
        return output

    def add_cast(self, tensor: str, dtype: type) -> str:
        from onnx.helper import np_dtype_to_tensor_dtype

        return self.add_node("Cast", tensor, to=np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def _add_constant(self, value: Any) -> str:
        from onnx.numpy_helper import from_array

        array = np.asarray(value)
        name = self.scope.get_unique_variable_name("constant")
        if array.dtype.kind == "U":
            from onnx import TensorProto

            texts = [text.encode() for text in array.tolist()]
            self.container.add_initializer(name, TensorProto.STRING, array.shape, texts)
        else:
            tensor = from_array(array.astype(np.int64 if array.dtype.kind == "i" else np.float64))
            self.container.add_initializer(name, tensor.data_type, array.shape, tensor)
        return name


def add_linear_scores(graph: GraphBuilder, rows: str, weights: Any, intercept: Any) -> str:
    """Return ``rows @ weights.T + intercept``, shape (n_rows, n_outputs)."""
    products = graph.add_node("MatMul", rows, np.atleast_2d(to_dense(weights)).T)
    return graph.add_node("Add", products, np.asarray(intercept, float))


def add_kernel_scores(graph: GraphBuilder, rows: str, model: KernelModel) -> str:
    """Return the scores in the signs of `KernelModel`, shape (n_rows, n_pairs) or (n_rows, 1)."""
    if model.kernel.name == "linear":
        return add_linear_scores(graph, rows, model.compute_weights(), model.intercept)
    vectors = np.asarray(to_dense(model.support_vectors), float)
    class_sums = []
    for start, stop in pairwise([0, *model.n_support.cumsum()]):
        class_vectors, coef = vectors[start:stop], model.dual_coef[:, start:stop]
        if start == stop:  # runtimes differ on empty tensors
            class_vectors, coef = np.zeros((1, vectors.shape[1])), np.zeros((len(coef), 1))
        values = _add_kernel_values(graph, rows, class_vectors, model.kernel)
        class_sums.append(graph.add_node("MatMul", values, coef.T))
    sums = graph.add_node("Concat", *class_sums, axis=1)
    if model.is_classifier:
        first, second = np.triu_indices(len(class_sums), 1)
        row_count = len(model.dual_coef)
        first_sums = graph.add_node("Gather", sums, first * row_count + second - 1, axis=1)
        second_sums = graph.add_node("Gather", sums, second * row_count + first, axis=1)
        sums = graph.add_node("Add", first_sums, second_sums)
    return graph.add_node("Add", sums, model.intercept)


def _add_kernel_values(graph: GraphBuilder, rows: str, vectors: Floats, kernel: Kernel) -> str:
    """Return the kernel matrix, shape (n_rows, len(vectors)).

    Constants include gamma: onnxruntime would fuse a scalar factor into MatMul as a float32.
    """
    if kernel.name == "rbf":
        return graph.add_node("Exp", _add_rbf_exponents(graph, rows, vectors, kernel.gamma))
    arguments = add_linear_scores(graph, rows, kernel.gamma * vectors, kernel.coef0)
    if kernel.name == "sigmoid":
        return graph.add_node("Tanh", arguments)
    return graph.add_node("Pow", arguments, float(kernel.degree))


def estimate_kernel_error(model: KernelModel) -> float:
    """Return the relative error that the graph adds to kernel values near the support vectors.

    Only the RBF kernel is computed by a less accurate formula than in `Predictor`.
    """
    if model.kernel.name != "rbf" or not len(model.support):
        return 0.0
    vectors = np.asarray(to_dense(model.support_vectors), float)
    largest_norm = _compute_scaled_norms(vectors, model.kernel.gamma).max()
    if largest_norm > MAX_SCALED_SQUARED_NORM:  # the graph uses differences
        return 0.0
    # Two norms and a product cancel, and each is a sum over the features.
    return float(2 * np.finfo(float).eps * vectors.shape[1] ** 0.5 * largest_norm)


def _compute_scaled_norms(vectors: Floats, gamma: float) -> Floats:
    return gamma * np.square(vectors - vectors.mean(axis=0)).sum(axis=1)


def _add_rbf_exponents(graph: GraphBuilder, rows: str, vectors: Floats, gamma: float) -> str:
    """Return -gamma * |x - z|^2 for each row x and each z of `vectors`."""
    feature_count = vectors.shape[1]
    center = vectors.mean(axis=0)
    scaled_norms = _compute_scaled_norms(vectors, gamma)
    if scaled_norms.max() > MAX_SCALED_SQUARED_NORM:
        # Norms would cancel. Differences take feature_count times the memory.
        rows = graph.add_node("Reshape", rows, [-1, 1, feature_count])
        differences = graph.add_node("Sub", rows, vectors)
        squares = graph.add_node("Mul", differences, differences)
        return graph.add_node("MatMul", squares, np.full(feature_count, -gamma))
    rows = graph.add_node("Sub", rows, center)
    squares = graph.add_node("Mul", rows, rows)
    row_terms = graph.add_node("MatMul", squares, np.full((feature_count, 1), -gamma))
    other_terms = add_linear_scores(graph, rows, 2 * gamma * (vectors - center), -scaled_norms)
    return graph.add_node("Add", other_terms, row_terms)


def add_votes(graph: GraphBuilder, first_class_wins: str, class_count: int) -> str:
    """Return each class's votes, from a boolean for each pair."""
    wins = graph.add_cast(first_class_wins, np.float64)
    # Class i is second in i pairs, and there gets 1 - wins.
    offsets = np.arange(class_count, dtype=float)
    return graph.add_node("Add", _add_class_totals(graph, wins, class_count), offsets)


def add_ovr_scores(graph: GraphBuilder, scores: str, class_count: int) -> str:
    """Return each class's votes, plus the sum of its scores mapped into (-1/3, 1/3)."""
    is_nonnegative = graph.add_node("Not", graph.add_node("Less", scores, 0.0))
    totals = _add_class_totals(graph, scores, class_count)
    divisors = graph.add_node("Mul", graph.add_node("Add", graph.add_node("Abs", totals), 1.0), 3.0)
    votes = add_votes(graph, is_nonnegative, class_count)
    return graph.add_node("Add", votes, graph.add_node("Div", totals, divisors))


def add_probabilities(graph: GraphBuilder, scores: str, model: KernelModel) -> str:
    """Return the class probabilities of `couple_probabilities`, shape (n_rows, n_classes)."""
    class_count = len(model.n_support)
    identity = np.eye(class_count)
    logits = graph.add_node("Add", graph.add_node("Mul", scores, model.prob_a), model.prob_b)
    # losses[:, i, j] is the probability that class j wins against class i.
    odds = graph.add_node("Exp", graph.add_node("Neg", _add_pair_table(graph, logits, class_count)))
    losses = graph.add_node("Reciprocal", graph.add_node("Add", odds, 1.0))
    losses = graph.add_node("Max", losses, MIN_PAIRWISE_PROBABILITY)
    losses = graph.add_node("Min", losses, 1 - MIN_PAIRWISE_PROBABILITY)
    losses = graph.add_node("Mul", losses, 1 - identity)

    products = graph.add_node("Mul", losses, graph.add_node("Transpose", losses, perm=[0, 2, 1]))
    ones = np.ones((class_count, 1))
    diagonal = graph.add_node("MatMul", graph.add_node("Mul", losses, losses), ones)
    system = graph.add_node("Sub", graph.add_node("Mul", diagonal, identity), products)
    system = graph.add_node("Add", system, 1.0)
    solution = graph.add_node("Max", _add_solution_for_ones(graph, system, class_count), 0.0)
    return graph.add_node("Div", solution, graph.add_node("MatMul", solution, ones))


def _add_solution_for_ones(graph: GraphBuilder, system: str, size: int) -> str:
    """Solve ``system @ p = 1`` for each row by Gauss-Jordan elimination; ONNX has no solver.

    `system` has shape (n_rows, size, size). It is positive definite, so it needs no pivoting.
    """
    zeros = graph.add_node("MatMul", system, np.zeros((size, 1)))
    augmented = graph.add_node("Concat", system, graph.add_node("Add", zeros, 1.0), axis=2)
    for index, unit_vector in enumerate(np.eye(size)):
        row = graph.add_node("Gather", augmented, [index], axis=1)
        row = graph.add_node("Div", row, graph.add_node("Gather", row, [index], axis=2))
        column = graph.add_node("Gather", augmented, [index], axis=2)
        factors = graph.add_node("Sub", column, unit_vector[:, None])
        augmented = graph.add_node("Sub", augmented, graph.add_node("Mul", factors, row))
    return graph.add_node("Gather", augmented, size, axis=2)


def _add_pair_table(graph: GraphBuilder, values: str, class_count: int) -> str:
    """Return a table with the value of each pair (i, j) at [:, i, j], and negated at [:, j, i]."""
    first, second = np.triu_indices(class_count, 1)
    indices = np.zeros((class_count, class_count), np.int64)
    indices[first, second] = indices[second, first] = np.arange(len(first))
    signs = np.tri(class_count).T - np.tri(class_count)
    return graph.add_node("Mul", graph.add_node("Gather", values, indices, axis=1), signs)


def _add_class_totals(graph: GraphBuilder, values: str, class_count: int) -> str:
    """Return for each class the sum of its pairs' values, negated where the class is second."""
    table = _add_pair_table(graph, values, class_count)
    return graph.add_node("MatMul", table, np.ones(class_count))
