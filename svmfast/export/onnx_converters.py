"""Replacements for skl2onnx's converters of SVMs, with the same inputs, outputs and options."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from svmfast.engine import KernelModel, to_dense
from svmfast.estimators.base import Estimator
from svmfast.export import onnx_graph, precision
from svmfast.export.onnx_graph import GraphBuilder
from svmfast.export.scikit_learn import LINEAR_KINDS, svm_from_sklearn


def attach_converter(svm: Any, transformer_error: float) -> None:
    """Make skl2onnx use `convert_svm` for this instance, wherever it is in a model."""
    svm.onnx_converter = lambda: partial(convert_svm, transformer_error=transformer_error)


def convert_svm(scope: Any, operator: Any, container: Any, transformer_error: float) -> None:
    """Add an SVM's nodes. `transformer_error` is the result of `precision.check_transformers`."""
    svm = operator.raw_operator
    graph = GraphBuilder(scope, container)
    columns = [graph.add_cast(variable.full_name, np.float64) for variable in operator.inputs]
    rows = graph.add_node("Concat", *columns, axis=1) if len(columns) > 1 else columns[0]
    raw_scores = False
    if is_classifier(svm):
        raw_scores = container.get_options(svm, {"raw_scores": False})["raw_scores"]

    if type(svm).__name__ in LINEAR_KINDS:
        outputs = _add_linear_outputs(graph, operator, rows, raw_scores)
    else:
        model = (svm if isinstance(svm, Estimator) else svm_from_sklearn(svm))._engine_model()
        precision.check_cancellation(model)
        if not _is_float64(operator.inputs[0]):
            precision.check_input_rounding(model, transformer_error)
        scores = onnx_graph.add_kernel_scores(graph, rows, model)
        if model.is_classifier:
            outputs = _add_classifier_outputs(graph, operator, model, scores, raw_scores)
        elif model.kind == "OneClassSVM":
            outputs = _add_outlier_outputs(graph, operator, model, scores, transformer_error)
        else:
            _select_prediction_type(operator, *precision.describe_predictions(model))
            outputs = [scores]

    for variable, tensor in zip(operator.outputs, outputs, strict=True):
        element_type = variable.type.to_onnx_type().tensor_type.elem_type
        graph.add_node("Cast", tensor, output=variable.full_name, to=element_type)


def _add_linear_outputs(
    graph: GraphBuilder, operator: Any, rows: str, raw_scores: bool
) -> list[str]:
    svm = operator.raw_operator
    scores = onnx_graph.add_linear_scores(graph, rows, svm.coef_, svm.intercept_)
    if not is_classifier(svm):
        # A linear model keeps no rows, so this assumes standardised features.
        spread = float(np.linalg.norm(to_dense(svm.coef_)))
        _select_prediction_type(operator, np.ravel(svm.intercept_)[0], spread)
        return [scores]
    class_scores = scores
    if len(svm.classes_) == 2:
        class_scores = graph.add_node("Mul", scores, [-1.0, 1.0])
        if raw_scores:
            scores = class_scores
            _set_column_count(operator.outputs[1], 2)
    return [_add_labels(graph, class_scores, svm.classes_), scores]


def _add_classifier_outputs(
    graph: GraphBuilder, operator: Any, model: KernelModel, scores: str, raw_scores: bool
) -> list[str]:
    svm = operator.raw_operator
    class_count = len(svm.classes_)
    is_ovr = svm.decision_function_shape == "ovr"
    if svm.break_ties and not is_ovr:
        raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")

    if svm.break_ties and class_count > 2:
        ranking = onnx_graph.add_ovr_scores(graph, scores, class_count)
    else:
        ranking = onnx_graph.add_votes(graph, graph.add_node("Greater", scores, 0.0), class_count)

    if len(model.prob_a) and not raw_scores:
        second_output = onnx_graph.add_probabilities(graph, scores, model)
        if not operator.outputs[1].is_leaf:  # ZipMap accepts only float32
            _set_element_type(operator.outputs[1], np.float32)
    elif class_count == 2:
        second_output = graph.add_node("Mul", scores, [1.0, -1.0])
    elif not is_ovr:
        second_output = scores
        _set_column_count(operator.outputs[1], len(model.intercept))
    elif svm.break_ties:
        second_output = ranking
    else:
        second_output = onnx_graph.add_ovr_scores(graph, scores, class_count)
    return [_add_labels(graph, ranking, svm.classes_), second_output]


def _add_outlier_outputs(
    graph: GraphBuilder, operator: Any, model: KernelModel, scores: str, transformer_error: float
) -> list[str]:
    is_input_rounded = transformer_error > 0 or not _is_float64(operator.inputs[0])
    threshold = precision.compute_outlier_threshold(
        model, onnx_graph.estimate_kernel_error(model), transformer_error, is_input_rounded
    )
    is_outlier = graph.add_cast(graph.add_node("Less", scores, threshold), np.int64)
    outputs = [graph.add_node("Gather", [1, -1], is_outlier, axis=0), scores]
    if len(operator.outputs) == 3:  # the option score_samples
        outputs.append(graph.add_node("Sub", scores, model.intercept))
    return outputs


def _select_prediction_type(operator: Any, center: float, spread: float) -> None:
    """Make a regressor's output float64 if float32 cannot resolve `spread` around `center`."""
    output = operator.outputs[0]
    error = precision.FLOAT32_RMS_ERROR * abs(center)
    if _is_float64(output) or error <= precision.MAX_RELATIVE_ERROR * spread:
        return
    if output.is_leaf:
        _set_element_type(output, np.float64)
    elif error > operator.raw_operator.tol:  # otherwise the model is merely close to constant
        name = type(operator.raw_operator).__name__
        raise ValueError(
            f"float32 cannot resolve the predictions of this {name}: they vary by {spread:.3g} "
            f"around {center:.9g}. Subtract the offset from y before fitting, or export the "
            f"{name} outside the ensemble, which gives float64 output"
        )


def _add_labels(graph: GraphBuilder, class_scores: str, classes: Any) -> str:
    """Return the class with the highest score; the lowest such class if several are equal."""
    labels = [label if isinstance(label, str) else int(label) for label in classes.tolist()]
    indices = graph.add_node("ArgMax", class_scores, axis=1, keepdims=0)
    return graph.add_node("Gather", labels, indices, axis=0)


def _set_column_count(variable: Any, column_count: int) -> None:
    variable.type.shape = [variable.get_first_dimension(), column_count]


def _set_element_type(variable: Any, dtype: type) -> None:
    from skl2onnx.common.data_types import DoubleTensorType, FloatTensorType

    tensor_type = DoubleTensorType if dtype is np.float64 else FloatTensorType
    variable.set_type(tensor_type(variable.type.shape))


def _is_float64(variable: Any) -> bool:
    from skl2onnx.common.data_types import DoubleTensorType

    return isinstance(variable.type, DoubleTensorType)
