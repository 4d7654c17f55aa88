"""The store of a batch whose problems each have their own rows, matrix, gamma and held-out rows."""

from libcpp.vector cimport vector

from svmfast._core.data.samples cimport Index, Matrix, Samples
from svmfast._core.kernel.evaluator cimport FormulaEvaluator, Workspace
from svmfast._core.kernel.packed_samples cimport PackedSamples
from svmfast._core.kernel.precomputed cimport PrecomputedEvaluator
from svmfast._core.kernel.tile cimport PANEL, Formula, KernelLoops, Query
from svmfast._core.runtime.memory cimport round_up
from svmfast._core.smo.local cimport LocalStore


cdef class SumEvaluator(PrecomputedEvaluator):
    """Reads sums over features from a matrix, and applies the transform of `kernel` to them."""

    cdef Formula formula
    cdef const KernelLoops* loops
    cdef vector[double] norms  # zeros, which a kernel with a gamma does not read

    def __init__(self, FormulaEvaluator kernel):
        super().__init__(kernel.pool)
        self.formula = kernel.formula
        self.loops = kernel.direct
        self.norms.resize(PANEL)

    cdef bint streams_rows(self, const Matrix* matrix, Py_ssize_t n_points) noexcept nogil:
        return False

    cdef int fill(self, Workspace* workspace, const Matrix* matrix, const Query* queries,
                  Py_ssize_t n, PackedSamples points, Py_ssize_t start, Py_ssize_t stop,
                  char** out) except -1 nogil:
        cdef Py_ssize_t i, panel
        cdef Query query
        query.norm = query.offset = 0
        PrecomputedEvaluator.fill(self, workspace, matrix, queries, n, points, start, stop, out)
        for i in range(n):
            for panel in range(round_up(stop - start, PANEL) // PANEL):
                self.loops.finish(&self.formula, <double*> out[i] + panel * PANEL, &query,
                                  self.norms.data())
        return 0


cdef class FoldStore(LocalStore):
    """A problem's `first` is its index in the batch, which has `scores.shape[1]` for each fold.

    `matrices` are square and stacked vertically. They hold kernel values if `kernel` is None, and
    otherwise sums, which a fold transforms with its entry of `gammas`. Problem p's rows start at
    `rows[starts[p]]`. Closing it writes its expansion at its fold's `test_rows` to `scores`.
    """

    cdef Samples matrices
    cdef Matrix matrix
    cdef bint has_sums
    cdef const Index[::1] rows, starts, matrix_indices, test_rows, test_offsets
    cdef const double[::1] gammas
    cdef double[:, ::1] scores
    cdef PackedSamples points, support
    cdef vector[double] support_coef
    cdef Py_ssize_t problem

    def __init__(self, pool, FormulaEvaluator kernel, Samples matrices, matrix_indices, gammas,
                 rows, starts, test_rows, test_offsets, scores):
        self.has_sums = kernel is not None
        evaluator = SumEvaluator(kernel) if self.has_sums else PrecomputedEvaluator(pool)
        self.points = PackedSamples()
        self.support = PackedSamples()
        super().__init__(evaluator, evaluator, [self.points], 0)
        self.matrices = matrices
        self.matrix = matrices.matrix
        self.matrix.n_rows = self.matrix.n_features
        self.matrix_indices = matrix_indices
        self.gammas = gammas
        self.rows = rows
        self.starts = starts
        self.test_rows = test_rows
        self.test_offsets = test_offsets
        self.scores = scores

    cdef int open_problem(self, Index first, Index second,
                          int variables_per_sample) except -1 nogil:
        cdef Py_ssize_t fold = first // self.scores.shape[1]
        cdef Py_ssize_t first_row = self.matrix_indices[fold] * self.matrix.n_rows
        self.problem = first
        self.matrix.values = (self.matrices.matrix.values
                              + first_row * self.matrix.stride * self.matrix.itemsize)
        if self.has_sums:
            (<SumEvaluator> self.fast).formula.gamma = self.gammas[fold]
        self.points.assign_rows(&self.matrix, &self.rows[self.starts[first]],
                                self.n // variables_per_sample, NULL)
        self.fast.pack(self.points)
        return LocalStore.open_problem(self, 0, -1, variables_per_sample)

    cdef int close_problem(self) except -1 nogil:
        cdef Py_ssize_t v, test, fold = self.problem // self.scores.shape[1]
        cdef Py_ssize_t column = self.problem % self.scores.shape[1]
        cdef Query query
        cdef double total
        self.support.ids.clear()
        self.support_coef.clear()
        for v in range(self.n):
            if self.x.coef[v] != 0:
                self.support.ids.push_back(self.row[v])
                self.support_coef.push_back(self.x.coef[v])
        cdef Py_ssize_t n_support = self.support.ids.size()
        self.totals.resize(round_up(n_support, PANEL))
        cdef char* values = <char*> self.totals.data()
        for test in range(self.test_offsets[fold], self.test_offsets[fold + 1]):
            query.id = self.test_rows[test]
            if n_support:
                self.fast.fill(NULL, &self.matrix, &query, 1, self.support, 0, n_support, &values)
            total = 0
            for v in range(n_support):
                total += self.support_coef[v] * self.totals[v]
            self.scores[test, column] = total
        return 0
