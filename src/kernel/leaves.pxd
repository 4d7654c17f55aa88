from svmfast._core.kernel.evaluator cimport FormulaEvaluator, Workspace
from svmfast._core.kernel.packed_samples cimport Leaf, PackedSamples, Queries
from svmfast._core.kernel.tile cimport Query

cdef int pack_leaves(FormulaEvaluator evaluator, PackedSamples points) except -1 nogil
cdef int transpose_queries(FormulaEvaluator evaluator, Queries* queries,
                           const double* weights) except -1 nogil
cdef double find_near(FormulaEvaluator evaluator, Workspace* workspace, Queries* queries,
                      double cutoff, const Leaf* leaf) except -1 nogil
cdef void fill_leaf(FormulaEvaluator evaluator, const Query* near, Py_ssize_t n, const Leaf* leaf,
                    char** out) noexcept nogil
