from svmfast._core.kernel.evaluator cimport Evaluator


cdef class PrecomputedEvaluator(Evaluator):
    pass
