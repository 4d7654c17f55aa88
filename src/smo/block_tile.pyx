"""The square kernel matrix of a few variables, copied from cached rows where that is cheaper."""

cimport cython
from cython cimport floating
from libc.string cimport memcpy, memset

from svmfast._core.kernel.evaluator cimport Workspace
from svmfast._core.kernel.expansion cimport gather_cached
from svmfast._core.kernel.gram cimport count_square_entries, fill_square, stride_for
from svmfast._core.kernel.tile cimport LANES
from svmfast._core.runtime.memory cimport reserve_bytes

cdef double COPY_COST = 108  # operations per entry, which only decide whether threads help

cdef struct CopyRowsArgs:
    void* tile
    const Layout* layout
    const Layout* superset


@cython.final
cdef class BlockTile:
    def __init__(self):
        self.points = PackedSamples()

    cdef int fill_values(self, Evaluator evaluator, const Layout* layout, const Layout* superset,
                         bint lower_only) except -1 nogil:
        """Write the kernel matrix of `rows` to `values`, or only its lower triangle.

        Costly rows are copied from the caches of `layout` or `superset`, which may be NULL. Of the
        other rows, only the entries that do not follow by symmetry are computed.
        """
        cdef Py_ssize_t i, size = self.rows.size()
        cdef CopyRowsArgs args = CopyRowsArgs(<void*> self, layout, superset)
        self.stride = stride_for(size)
        self.itemsize = evaluator.itemsize
        self.values = reserve_bytes(&self.square, size * self.stride * self.itemsize)
        self.points.matrix = (<PackedSamples> layout.parts[0]).matrix
        cdef Py_ssize_t second_start = find_second_class(self, layout)
        if second_start >= 0:
            return assemble_pair(self, evaluator, <PackedSamples> layout.parts[0],
                                 <PackedSamples> layout.parts[1], second_start)
        if lower_only or not evaluator.is_costly:
            self.points.ids = self.rows
            self.counts.entries += count_square_entries(size, lower_only or evaluator.mirrors)
            return fill_square(evaluator, self.points, self.values, lower_only)

        self.is_cached.resize(size)
        evaluator.pool.run_loop(copy_row_task, &args, size, COPY_COST * size * size)
        self.uncached_indices.clear()
        self.points.ids.clear()
        for i in range(size):
            if not self.is_cached[i]:
                self.uncached_indices.push_back(i)
                self.points.ids.push_back(self.rows[i])
        cdef Py_ssize_t n_uncached = self.uncached_indices.size()
        self.counts.entries += count_square_entries(n_uncached, True)
        self.counts.cache_hits += size - n_uncached
        cdef char* triangle = reserve_bytes(&self.triangle,
                                            n_uncached * stride_for(n_uncached) * self.itemsize)
        fill_square(evaluator, self.points, triangle, True)
        return evaluator.pool.run_loop(mirror_row_task, <void*> self, n_uncached,
                                       COPY_COST * size * n_uncached)


cdef Py_ssize_t find_second_class(BlockTile tile, const Layout* layout) noexcept nogil:
    """Return the second class's first index in a tile of two whole classes that have squares.

    Return -1 for any other tile. Padding may follow each class.
    """
    cdef Py_ssize_t part, p, start = 0, size = tile.rows.size()
    if layout.n_parts != 2:
        return -1
    for part in range(2):
        if not (<PackedSamples> layout.parts[part]).has_square:
            return -1
        while start < size and tile.positions[start] < layout.starts[part]:
            start += 1
        for p in range(<Py_ssize_t> (<PackedSamples> layout.parts[part]).ids.size()):
            if start + p == size or tile.positions[start + p] != layout.starts[part] + p:
                return -1
    return start


cdef int assemble_pair(BlockTile tile, Evaluator evaluator, PackedSamples first,
                       PackedSamples second, Py_ssize_t second_start) except -1 nogil:
    """Copy both classes' squares, and compute the values between the classes once."""
    cdef Py_ssize_t i, n_first = first.ids.size(), n_second = second.ids.size()
    cdef Py_ssize_t size = tile.rows.size(), itemsize = tile.itemsize
    cdef Py_ssize_t row_bytes = tile.stride * itemsize, second_stop = second_start + n_second
    cdef Workspace* workspace = &evaluator.workspaces[evaluator.pool.get_thread_index()]
    cdef char* row
    tile.output_rows.resize(n_second)
    for i in range(n_second):
        tile.output_rows[i] = tile.values + (second_start + i) * row_bytes
    evaluator.fill(workspace, second.matrix, second.staged.rows.data(), n_second, first, 0, n_first,
                   tile.output_rows.data())
    tile.counts.entries += n_first * n_second
    if itemsize == 4:
        transpose_cross_block(<float*> tile.values, tile.stride, n_first, second_start, second_stop)
    else:
        transpose_cross_block(<double*> tile.values, tile.stride, n_first, second_start,
                              second_stop)
    for i in range(size):
        row = tile.values + i * row_bytes
        if i < n_first:
            copy_square_row(first, i, itemsize, row)
        elif second_start <= i < second_stop:
            copy_square_row(second, i - second_start, itemsize, row + second_start * itemsize)
        else:
            memset(row, 0, row_bytes)
        memset(row + n_first * itemsize, 0, (second_start - n_first) * itemsize)
        memset(row + second_stop * itemsize, 0, row_bytes - second_stop * itemsize)
    return 0


cdef inline void copy_square_row(PackedSamples points, Py_ssize_t i, Py_ssize_t itemsize,
                                 char* destination) noexcept nogil:
    cdef Py_ssize_t n = points.ids.size()
    memcpy(destination, <char*> points.square.data() + i * stride_for(n) * itemsize, n * itemsize)


cdef inline void transpose_cross_block(floating* values, Py_ssize_t stride, Py_ssize_t n_first,
                                       Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    """Copy rows `start` to `stop` to those columns of the first rows, in groups of LANES.

    The last group may overwrite the columns after `stop`, within the row's padding.
    """
    cdef Py_ssize_t i, j, first = start
    cdef const floating* sources[LANES]
    while first < stop:
        for j in range(LANES):
            sources[j] = values + min(first + j, stop - 1) * stride
        for i in range(n_first):
            for j in range(LANES):
                values[i * stride + first + j] = sources[j][i]
        first += LANES


cdef int copy_row_task(void* raw_args, Py_ssize_t i, int _thread) except -1 nogil:
    cdef CopyRowsArgs* args = <CopyRowsArgs*> raw_args
    return copy_cached_row(<BlockTile> args.tile, args.layout, args.superset, i)


cdef int copy_cached_row(BlockTile tile, const Layout* layout, const Layout* superset,
                         Py_ssize_t i) except -1 nogil:
    cdef Py_ssize_t size = tile.rows.size(), itemsize = tile.itemsize
    cdef char* row = tile.values + i * tile.stride * itemsize
    cdef bint is_cached = gather_cached(layout, tile.rows[i], tile.positions.data(), size, itemsize,
                                        row)
    if not is_cached and superset != NULL:
        is_cached = gather_cached(superset, tile.rows[i], tile.superset_positions.data(), size,
                                  itemsize, row)
    tile.is_cached[i] = is_cached
    memset(row + size * itemsize, 0, (tile.stride - size) * itemsize)
    return 0


cdef int mirror_row_task(void* tile, Py_ssize_t k, int _thread) except -1 nogil:
    if (<BlockTile> tile).itemsize == 4:
        mirror_row(<BlockTile> tile, k, <float*> (<BlockTile> tile).values)
    else:
        mirror_row(<BlockTile> tile, k, <double*> (<BlockTile> tile).values)
    return 0


cdef inline void mirror_row(BlockTile tile, Py_ssize_t k, floating* values) noexcept nogil:
    """Fill uncached row number `k` from the cached rows' columns and the computed triangle."""
    cdef const floating* triangle = <floating*> tile.triangle.data()
    cdef Py_ssize_t j, other = 0, i = tile.uncached_indices[k], stride = tile.stride
    cdef Py_ssize_t triangle_stride = stride_for(tile.uncached_indices.size())
    for j in range(<Py_ssize_t> tile.rows.size()):
        if tile.is_cached[j]:
            values[i * stride + j] = values[j * stride + i]
        else:
            values[i * stride + j] = triangle[max(k, other) * triangle_stride + min(k, other)]
            other += 1
