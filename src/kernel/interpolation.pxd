from svmfast._core.kernel.evaluator cimport FormulaEvaluator
from svmfast._core.kernel.packed_samples cimport PackedSamples
from svmfast._core.kernel.tile cimport Query

cdef int find_skeleton(FormulaEvaluator evaluator, PackedSamples points, Py_ssize_t index,
                       const Query* staged) except -1 nogil
