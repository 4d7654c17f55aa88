from libc.stdint cimport int64_t

from svmfast._core.smo.store cimport GradientStore
from svmfast._core.smo.verification cimport Verifier
from svmfast._core.smo.violators cimport Ranking


# Minimise a'Ka/2 + linear'a over lower <= a <= upper, with each group's sum fixed.
cdef struct Problem:
    Py_ssize_t first     # the groups of points that its variables belong to
    Py_ssize_t second    # -1 in a problem of one group
    Py_ssize_t start     # the index of its first variable in `Batch.variables`
    Py_ssize_t size
    Py_ssize_t split     # where its second group of variables starts; 0 if there is one
    double total         # the sum of the first group; that of a second is its negative
    double tol
    Py_ssize_t status    # this field and those below are results
    int64_t n_iter       # this and the next five counters accumulate over repeated solves
    double operations
    int64_t kernel_entries
    int64_t rounds
    int64_t cache_hits
    int64_t solver_switches
    double gap
    double rounding_error_bound  # the gap that float64's rounding could hide
    double objective
    double squared_norm  # a'Ka, of the weights
    double bias          # the first group's multiplier: minus the gradient of its free variables
    double second_bias
    double safe_bias     # with this, no variable of group 0 that can increase scores below 0

# The rows of the array of variables. GRADIENT is the gradient at KNOWN, to within ERROR.
cpdef enum Field:
    LINEAR, LOWER, UPPER, COEF, GRADIENT, ERROR, KNOWN

# Problems whose variables are consecutive in one array.
cdef struct Batch:
    Problem* problems
    double* variables
    Py_ssize_t stride
    int variables_per_sample
    bint knows_gradient


cdef Problem* get_problems(records) except NULL
cdef int load_problem(GradientStore store, Verifier verifier, const Batch* batch,
                      const Problem* problem) except -1 nogil
cdef bint restore_sums(GradientStore store, Ranking* ranking, double total,
                       double error_factor) except -1 nogil
cdef int write_results(GradientStore store, Verifier verifier, const Batch* batch,
                       Problem* problem) except -1 nogil
