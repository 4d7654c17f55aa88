"""A remote store that keeps its gradient on a device while rounds are running."""

from svmfast._core.smo.remote cimport RemoteStore, view_indices
from svmfast._core.smo.store cimport GradientStore, RoundContext, Selection

import numpy as np

cdef double ROUND_COST = 2e7  # operations: a round makes about a hundred calls from Python


cdef class DeviceSelection(Selection):
    """Ranks and selects on the device, so that a round transfers only a block's values."""

    cdef double rank_variables(self, GradientStore store) except? -1 nogil:
        with gil:
            gap, store.n_free = (<DeviceStore> store).get_device_variables().rank_variables()
            return gap

    cdef bint select_subproblem(self, GradientStore store, const RoundContext* context,
                                double* subproblem_target_gap) except -1 nogil:
        with gil:
            variables = (<DeviceStore> store).get_device_variables()
            active, gradient, subproblem_target_gap[0], store.has_block = (
                variables.select_subproblem(context.gap, context.target_gap, context.uses_smo))
            store.active.resize(len(active))
            view_indices(store.active.data(), len(active))[:] = active
            view_values(store)[1, active] = gradient
        return True


cdef class DeviceStore(RemoteStore):
    """Until `end_rounds`, the host's gradient is valid only for the `active` variables.

    A subclass defines `upload_variables`, in addition to the methods of `RemoteStore`.
    """

    cdef object device_variables  # None unless rounds are running

    def __init__(self, pool, groups, itemsize, entry_cost):
        super().__init__(pool, groups, itemsize, entry_cost)
        self.selection = DeviceSelection()

    def upload_variables(self, rows, values, groups, itemsize):
        """Return the GPU back end's `DeviceVariables`, with a copy of `values`."""
        raise NotImplementedError

    cdef get_device_variables(self):
        """Return the variables on the device, which the first round uploads."""
        if self.device_variables is None:
            groups = [slice(self.x.edges[g], self.x.edges[g + 1]) for g in range(self.x.n_groups)]
            self.device_variables = self.upload_variables(
                view_indices(self.row.data(), self.n), view_values(self), groups, self.itemsize)
        return self.device_variables

    cdef int unshrink(self) except -1 nogil:
        self.copy_shrunk_coefficients()
        cdef Py_ssize_t n_moves = self.moves.rows.size()
        self.operations += ROUND_COST + self.entry_cost * n_moves * self.n
        self.counts.entries += n_moves * self.count_samples()
        if self.has_block:  # `fetch_local_store` computed the block's kernel matrix on the device
            self.counts.entries += self.shrunk.n * self.shrunk.n
        if n_moves and not self.pool.monitor.aborted:
            with gil:
                self.is_stale |= not self.device_variables.apply_moves(
                    view_values(self.shrunk)[0], view_indices(self.moves.rows.data(), n_moves),
                    np.asarray(<double[:n_moves]> self.moves.changes.data()))
        self.clear_moves()
        return 0

    cdef int end_rounds(self) except -1 nogil:
        with gil:
            view_values(self)[1] = self.device_variables.download_gradient()
            self.device_variables = self.shrunk = None
        return 0


cdef view_values(GradientStore store):
    """Return a view with four rows: coefficients, gradient, lower bounds and upper bounds."""
    cdef Py_ssize_t stride = store.x.gradient - store.x.coef
    return np.asarray(<double[:4, :stride]> store.x.coef)[:, :store.n]
