"""Fitted models to and from scikit-learn, and to ONNX."""

from svmfast.export.onnx import to_onnx
from svmfast.export.scikit_learn import best_model as best_model
from svmfast.export.scikit_learn import from_sklearn, to_sklearn

__all__ = ["from_sklearn", "to_onnx", "to_sklearn"]
