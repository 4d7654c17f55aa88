"""Shrinking: restricts a problem to its active variables, which are those likely to move again.

Every function here needs a ranked store, whose `extremes` are up to date.
"""

from svmfast._core.data.samples cimport Index
from svmfast._core.smo.block cimport Extremes, get_group
from svmfast._core.smo.violators cimport FRACTION_SAMPLE_SIZE, compute_violation, get_midpoint

# A bounded variable stays active if its gradient is within this many gaps of its group's midpoint.
# LIBSVM's rule corresponds to 0.5; 0.15 was 20% slower.
cdef double SHRINKING_MARGIN = 0.4
# Shrinking must remove enough variables to pay for packing the others again, and more if the
# subproblem loses the use of cached rows.
cdef double MAX_ACTIVE_FRACTION = 0.4
cdef double MAX_ACTIVE_FRACTION_WITH_CACHE = 0.25
# Many free variables move again and again, so a smaller reduction pays. On 16 problems, 0.6 to 0.85
# all saved 5% of the operations on average, and up to 24%.
cdef double MAX_ACTIVE_FRACTION_IF_MANY_FREE = 0.7
cdef Py_ssize_t MANY_FREE_VARIABLES = 300
cdef Py_ssize_t MIN_VARIABLES_FOR_SHRINKING = 1000
globals().update(SHRINKING_MARGIN=SHRINKING_MARGIN, MAX_ACTIVE_FRACTION=MAX_ACTIVE_FRACTION)


cdef inline double compute_margin(GradientStore store) noexcept nogil:
    cdef Extremes first = store.extremes[0], last = store.extremes[store.x.n_groups - 1]
    return SHRINKING_MARGIN * max(first.highest - first.lowest, last.highest - last.lowest)


cdef inline bint is_active(GradientStore store, Index v, double margin) noexcept nogil:
    """Return whether `v` is free, violates the KKT conditions, or is within `margin` of that."""
    return compute_violation(store, v, get_midpoint(store, get_group(&store.x, v))) >= -margin


cdef bint should_shrink(GradientStore store, Py_ssize_t block_size,
                        bint is_warm_start) noexcept nogil:
    """Return whether few enough of a local store's variables are active."""
    if store.n <= max(block_size, MIN_VARIABLES_FOR_SHRINKING):
        return False
    if store.is_costly or (store.caches_rows and is_warm_start):
        return estimate_active_fraction(store) < MAX_ACTIVE_FRACTION_WITH_CACHE
    if store.n_free >= MANY_FREE_VARIABLES and not store.caches_rows:
        return estimate_active_fraction(store) < MAX_ACTIVE_FRACTION_IF_MANY_FREE
    return estimate_active_fraction(store) < MAX_ACTIVE_FRACTION


cdef double estimate_active_fraction(GradientStore store) noexcept nogil:
    """Estimate from a sample what fraction of the variables `select_active_variables` keeps."""
    cdef Py_ssize_t i, n_active = 0, sample_size = min(store.n, <Py_ssize_t> FRACTION_SAMPLE_SIZE)
    cdef double margin = compute_margin(store)
    for i in range(sample_size):
        if is_active(store, i * store.n // sample_size, margin):
            n_active += 1
    return <double> n_active / sample_size


cdef int select_active_variables(GradientStore store) except -1 nogil:
    """Set `store.active` to the active variables."""
    cdef double margin = compute_margin(store)
    cdef Py_ssize_t v, n_active = 0
    store.active.resize(store.n)
    for v in range(store.n):
        store.active[n_active] = v
        n_active += is_active(store, v, margin)  # branch-free, since the outcome is unpredictable
    store.active.resize(n_active)
    store.has_block = False
    return 0
