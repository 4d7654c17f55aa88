"""Kernel and linear SVMs without scikit-learn. These names are its interface to the layers above.

`fit_kernel_model` is the entry point: start reading at `fitting.py`.
"""

from svmfast.engine.backends import CPU_BACKEND, DEVICE_NAMES, Backend, select_backend
from svmfast.engine.control import Callback, Progress, create_monitor, display_progress
from svmfast.engine.data.matrices import (
    Floats,
    Indices,
    Matrix,
    all_finite,
    as_matrix,
    count_rows,
    take_rows,
    to_dense,
)
from svmfast.engine.data.statistics import DataStatistics
from svmfast.engine.data.targets import WeightedTargets
from svmfast.engine.dual.model_builder import KernelFitResult
from svmfast.engine.dual.plan import SolverPlan, SolverStatistics, select_plan
from svmfast.engine.fitting import fit_kernel_model
from svmfast.engine.fold_paths import FoldFitter
from svmfast.engine.formulations import Formulation
from svmfast.engine.held_out import predict_held_out
from svmfast.engine.kernel.formulas import FORMULAS, LIBSVM_KERNELS, Kernel
from svmfast.engine.options import Budget, SmoOptions
from svmfast.engine.prediction.model import KernelModel
from svmfast.engine.prediction.predictor import Predictor

__all__ = [
    "CPU_BACKEND",
    "DEVICE_NAMES",
    "FORMULAS",
    "LIBSVM_KERNELS",
    "Backend",
    "Budget",
    "Callback",
    "DataStatistics",
    "Floats",
    "FoldFitter",
    "Formulation",
    "Indices",
    "Kernel",
    "KernelFitResult",
    "KernelModel",
    "Matrix",
    "Predictor",
    "Progress",
    "SmoOptions",
    "SolverPlan",
    "SolverStatistics",
    "WeightedTargets",
    "all_finite",
    "as_matrix",
    "count_rows",
    "create_monitor",
    "display_progress",
    "fit_kernel_model",
    "predict_held_out",
    "select_backend",
    "select_plan",
    "take_rows",
    "to_dense",
]
