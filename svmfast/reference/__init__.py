"""Support vector machines as the textbook has them, in pure Python and NumPy.

This is the oracle that the compiled solvers are tested against, so it shares no code with them.
It is slow and checks little of its input. To learn SMO, read `smo.py`, then `kernel_svm.py`.
"""

from .kernel_mean import KernelMeanClassifier
from .kernel_svm import SVC, SVR, NuSVC, NuSVR, OneClassSVM, QuantileSVR
from .linear_svm import LinearSVC, LinearSVR
from .online import OnlineSVC

__all__ = [
    "SVC",
    "SVR",
    "KernelMeanClassifier",
    "LinearSVC",
    "LinearSVR",
    "NuSVC",
    "NuSVR",
    "OneClassSVM",
    "OnlineSVC",
    "QuantileSVR",
]
