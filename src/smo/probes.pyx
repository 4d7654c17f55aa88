"""For tests: runs one part of the solver at a time.

`values` has four rows: the coefficients, the gradient, and the lower and the upper bounds. A second
group of variables starts at `split`, unless that is 0.
"""

from svmfast._core.smo.block cimport SCRATCH_ROWS, Block, Smo, Variables
from svmfast._core.smo.local cimport LocalStore
from svmfast._core.smo.selection cimport SmoSelection
from svmfast._core.smo.shrinking cimport select_active_variables
from svmfast._core.smo.violators cimport Ranking, select_free_and_violators, rank_violators

import numpy as np

from svmfast._core.runtime import simd


def run_smo(tile, double[:, ::1] values, Py_ssize_t split, double target, Py_ssize_t max_steps):
    """Take steps in place, and return their number. Each group's size is a multiple of 16."""
    cdef Py_ssize_t n = values.shape[1]
    cdef const unsigned char[:, ::1] raw = tile.view(np.uint8)
    cdef double[::1] scratch = np.zeros(SCRATCH_ROWS * n)
    cdef Variables x = Variables(2 if split else 1, [0, split or n, n], &values[0, 0],
                                 &values[1, 0], &values[2, 0], &values[3, 0])
    cdef Block block = Block(x, &raw[0, 0], n, tile.itemsize, &scratch[0], True)
    return (<Smo> <size_t> simd.load("smo.loops").SMO)(&block, target, max_steps)


def load_variables(LocalStore store, const double[:, ::1] values, Py_ssize_t split):
    """Give the store a variable for each point of its first group, and return their gap."""
    cdef Ranking ranking
    cdef Py_ssize_t v
    store.resize(values.shape[1], 2 if split else 1, split)
    store.open_problem(0, -1, 1)
    for v in range(store.n):
        store.x.coef[v], store.x.gradient[v] = values[0, v], values[1, v]
        store.x.lower[v], store.x.upper[v] = values[2, v], values[3, v]
    return rank_violators(store, &ranking, 1, False)


def select_working_set(LocalStore store):
    """Return the variables of SMO's first working set."""
    cdef SmoSelection selection = SmoSelection(True, True)
    selection.start_problem()
    selection.rank_variables(store)
    selection.select_working_sets(store)
    return selection.first_set.members


def select_block(LocalStore store, Py_ssize_t max_free, Py_ssize_t n_bounded, double jitter):
    select_free_and_violators(store, max_free, n_bounded, jitter, &store.active)
    return store.active


def select_active(LocalStore store):
    """Return the variables that shrinking would keep."""
    select_active_variables(store)
    return store.active


def get_shrunk_size(LocalStore store):
    """Return the size of the store's last shrunk problem, or 0 if it never shrank."""
    return 0 if store.shrunk is None else store.shrunk.n
