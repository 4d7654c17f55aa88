"""Kernel formulas, the samples that they are evaluated on, and bounds on their rounding."""

from svmfast.engine.kernel.formulas import FORMULAS

__all__ = ["FORMULAS"]
