"""A working set: the variables that a round improves, as a block with its square kernel tile."""

from libc.string cimport memset

from svmfast._core.kernel.expansion cimport transfer_counts
from svmfast._core.kernel.tile cimport LANES
from svmfast._core.runtime.memory cimport reserve_bytes, round_up
from svmfast._core.smo.block cimport SCRATCH_ROWS, Variables, get_group, is_free
from svmfast._core.smo.store cimport get_cached_entry_cost

cdef enum:
    N_BINS = 256  # of the counting sort that orders the members


cdef class WorkingSet:
    def __init__(self):
        self.tile = BlockTile()

    cdef int load_block(self, GradientStore store) except -1 nogil:
        """Copy the members' values from `store` into `block`, and build the tile if it changed."""
        cdef Variables* x = &self.block.variables
        cdef Py_ssize_t i, v, size
        self.operations = 0
        if not self.covers_store:
            self.arrange_members(store)
            self.build_tile(store)
        self.covers_store = <Py_ssize_t> self.members.size() == store.n
        size = self.variables.size()
        self.values.assign(6 * size, 0.0)
        x.coef = &self.values[0]
        x.gradient = &self.values[size]
        x.lower, x.upper = &self.values[2 * size], &self.values[3 * size]
        self.initial_gradient = &self.values[4 * size]
        self.changes = &self.values[5 * size]
        for i in range(size):
            v = self.variables[i]
            if v >= 0:
                x.coef[i] = store.x.coef[v]
                x.lower[i], x.upper[i] = store.x.lower[v], store.x.upper[v]
                x.gradient[i] = self.initial_gradient[i] = store.x.gradient[v]
        return 0

    cdef int arrange_members(self, GradientStore store) except -1 nogil:
        """Set `variables`: nearly sorted, for locality, with each group padded to `LANES`."""
        cdef Variables* x = &self.block.variables
        cdef Py_ssize_t i, size
        cdef int group
        cdef Index v
        cdef int bin_starts[N_BINS + 2]  # one extra bin collects the other group's members
        cdef int shift = 0
        while store.n >> shift >= N_BINS:
            shift += 1
        x.n_groups = store.x.n_groups
        for group in range(x.n_groups):
            memset(bin_starts, 0, sizeof(bin_starts))
            for v in self.members:
                bin_starts[get_bin(store, group, v, shift) + 1] += 1
            for i in range(N_BINS):
                bin_starts[i + 1] += bin_starts[i]
            size = x.edges[group] + bin_starts[N_BINS]
            self.variables.resize(x.edges[group] + self.members.size())
            for v in self.members:
                i = get_bin(store, group, v, shift)
                self.variables[x.edges[group] + bin_starts[i]] = v
                bin_starts[i] += 1
            self.variables.resize(size)
            self.variables.resize(round_up(size, LANES), -1)
            x.edges[group + 1] = self.variables.size()
        return 0

    cdef int build_tile(self, GradientStore store) except -1 nogil:
        """Fill the block's kernel tile. Padding repeats the first member."""
        cdef Py_ssize_t i, size = self.variables.size()
        self.tile.variables.resize(size)
        for i in range(size):
            self.tile.variables[i] = (self.variables[i] if self.variables[i] >= 0
                                      else self.members[0])
        store.fill_tile(self.tile, False)
        self.block.tile = self.tile.values
        self.block.stride = self.tile.stride
        self.block.itemsize = self.tile.itemsize
        self.block.scratch = reserve_bytes(&self.scratch,
                                           SCRATCH_ROWS * self.block.stride * sizeof(double))
        self.operations = get_cached_entry_cost(store) * size * size
        return 0

    cdef int write_coefficients(self, GradientStore store) except -1 nogil:
        """Record the solved block's moves in `store`; apply them at once if `covers_store`."""
        cdef Variables* x = &self.block.variables
        cdef Py_ssize_t i, v, size = self.variables.size()
        transfer_counts(&self.tile.counts, &store.counts)
        self.n_free = self.n_freed = 0
        self.moved_rows.clear()
        for i in range(size):
            v = self.variables[i]
            self.n_free += is_free(x, i)  # branch-free counts
            if v >= 0 and x.coef[i] != store.x.coef[v]:
                self.changes[i] = x.coef[i] - store.x.coef[v]
                self.n_freed += not is_free(&store.x, v)
                store.set_coefficient(v, x.coef[i])
                self.moved_rows.push_back(self.tile.values + i * self.tile.stride * store.itemsize)
        self.n_moved = self.moved_rows.size()
        if self.covers_store:
            store.update_gradient_from_tile(self.moved_rows.data(), self.variables)
            self.operations += get_cached_entry_cost(store) * self.n_moved * size
        return 0

    cdef double compute_gain(self, const double* gradient) noexcept nogil:
        """Return this block's part of the objective's decrease.

        `gradient` is the store's, after the moves of all working sets. If it is NULL, return the
        decrease that this block's moves would give alone.
        """
        cdef double final_gradient, total = 0
        cdef Py_ssize_t i
        for i in range(<Py_ssize_t> self.variables.size()):
            if self.changes[i] != 0:
                if gradient == NULL:
                    final_gradient = self.block.variables.gradient[i]
                else:
                    final_gradient = gradient[self.variables[i]]
                total -= self.changes[i] * (self.initial_gradient[i] + final_gradient) / 2
        return total


cdef inline Py_ssize_t get_bin(GradientStore store, int group, Index v, int shift) noexcept nogil:
    return v >> shift if get_group(&store.x, v) == group else N_BINS
