"""Orders a matrix's rows by a ball tree, so that neighbours are consecutive."""

from libc.math cimport INFINITY, isfinite
from libcpp.algorithm cimport nth_element
from libcpp.utility cimport pair
from libcpp.vector cimport vector

from svmfast._core.data.rows cimport add_scaled_row, dot_row
from svmfast._core.data.samples cimport Index, Matrix, Row, Samples, prefetch_row, get_row
from svmfast._core.data.samples cimport get_value
from svmfast._core.kernel.packed_samples cimport LEAF_SIZE
from svmfast._core.runtime.thread_pool cimport ThreadPool

import numpy as np

ctypedef pair[double, Index] ProjectedRow

cdef Py_ssize_t SPLIT_SAMPLE_SIZE = 48  # rows from which a split is chosen
# A gap in the data starts a cell if both sides have MIN_CELL_SIZE rows, since each is padded to a
# panel, and if it spans MIN_GAP_FRACTION of the distance between their means.
cdef Py_ssize_t MIN_CELL_SIZE = 24
cdef double MIN_GAP_FRACTION = 0.3
cdef int MAX_DEPTH = 100  # deeper splits are at the median, so outliers cannot cost a level each

cdef struct Node:
    void* pool
    const Matrix* matrix
    ProjectedRow* rows
    char* starts_cell
    Py_ssize_t edges[3]  # child c has the rows from edges[c] to edges[c + 1]
    int depth


def order_by_ball_tree(Samples samples, const Index[::1] rows, ThreadPool pool):
    """Return the dense `rows` in tree order, and whether each starts a cell.

    A cell ends at a gap in the data. Within one, every LEAF_SIZE rows are a leaf of the tree.
    """
    cdef Py_ssize_t i, n = rows.shape[0]
    cdef vector[ProjectedRow] projected = vector[ProjectedRow](n)
    ordered = np.empty(n, np.intp)
    starts = np.zeros(n + 1, np.int8)
    cdef Index[::1] out = ordered
    cdef char[::1] starts_cell = starts
    cdef Node root = Node(<void*> pool, &samples.matrix, projected.data(), &starts_cell[0],
                          [0, n, n], 0)
    with nogil:
        for i in range(n):
            projected[i].second = rows[i]
        starts_cell[0] = True
        split_child(&root, 0, 0)
        for i in range(n):
            out[i] = projected[i].second
    pool.monitor.check()
    return ordered, starts[:n]


cdef int split_child(void* parent, Py_ssize_t child, int _thread) except -1 nogil:
    cdef Node node = (<Node*> parent)[0]
    cdef Py_ssize_t start = node.edges[child], n = node.edges[child + 1] - start, n_left
    cdef ProjectedRow* rows = node.rows + start
    cdef bint has_gap = False
    if n <= LEAF_SIZE:
        node.starts_cell[start + n] |= n < LEAF_SIZE
        return 0
    n_left = partition_rows(node.matrix, rows, n, &has_gap)
    if has_gap and node.depth < MAX_DEPTH:
        node.starts_cell[start + n_left] = True
    else:
        n_left = n_left if node.depth < MAX_DEPTH else n // 2
        n_left = min(max(1, (n_left + LEAF_SIZE // 2) // LEAF_SIZE),
                     (n - 1) // LEAF_SIZE) * LEAF_SIZE
        nth_element(rows, rows + n_left, rows + n)
    node.edges[0], node.edges[1], node.edges[2] = start, start + n_left, start + n
    node.depth += 1
    return (<ThreadPool> node.pool).run_loop(split_child, &node, 2,
                                             100.0 * n * (node.matrix.n_features + 20))


cdef Py_ssize_t partition_rows(const Matrix* matrix, ProjectedRow* rows, Py_ssize_t n,
                               bint* has_gap) except -1 nogil:
    """Project the rows, move those below a threshold to the front, and return their number."""
    cdef vector[double] direction
    cdef double threshold = 0, width = 0, x, below = -INFINITY, above = INFINITY
    cdef Py_ssize_t i, n_left = 0
    cdef Py_ssize_t feature = choose_split(matrix, rows, n, &direction, &threshold, &width)
    cdef Row row
    for i in range(n):
        prefetch_row(matrix, get_row(matrix, rows[min(i + 8, n - 1)].second))
        row = get_row(matrix, rows[i].second)
        x = (get_value(matrix, row, feature) if feature >= 0
             else dot_row(matrix, row, NULL, direction.data()))
        rows[i].first = x = x if isfinite(x) else 0
        # The rest of the loop is branch-free, since the comparison is unpredictable.
        below = max(below, x if x < threshold else below)
        above = min(above, above if x < threshold else x)
        rows[i], rows[n_left] = rows[n_left], rows[i]
        n_left += x < threshold
    has_gap[0] = min(n_left,
                     n - n_left) >= MIN_CELL_SIZE and above - below > MIN_GAP_FRACTION * width
    return n_left


cdef Py_ssize_t choose_split(const Matrix* matrix, const ProjectedRow* rows, Py_ssize_t n,
                             vector[double]* direction, double* threshold,
                             double* width) except -2 nogil:
    """Choose a split from a sample of the rows, and write its `threshold` and `width`.

    Return the feature of largest variance if it has two values, since it is then constant in both
    children. Otherwise return -1, and write the rotation-invariant `direction` between two means.
    """
    cdef Py_ssize_t i, f, side, d = matrix.n_features, best = 0
    cdef Py_ssize_t size = min(n // 4, 4 * SPLIT_SAMPLE_SIZE)
    cdef vector[double] moments = vector[double](2 * d)
    cdef double* first = moments.data()
    cdef double* second = first + d
    cdef double x, low = INFINITY, high = -INFINITY
    cdef double counts[2]
    cdef bint has_two_values = True
    cdef Row row
    for i in range(size):
        add_scaled_row(matrix, get_row(matrix, rows[i * n // size].second), NULL, 1.0 / size, first)
    for i in range(size):
        row = get_row(matrix, rows[i * n // size].second)
        for f in range(d):
            x = get_value(matrix, row, f) - first[f]
            second[f] += x * x
    for f in range(d):
        best = f if second[f] > second[best] else best
    for i in range(size):
        x = get_value(matrix, get_row(matrix, rows[i * n // size].second), best)
        has_two_values &= x == low or x == high or not low < high
        low, high = min(low, x), max(high, x)
    threshold[0] = first[best]
    width[0] = high - low
    if has_two_values:
        return best
    direction.assign(d, 0.0)
    direction[0][best] = 1
    for _ in range(3):  # Lloyd's iterations
        moments.assign(2 * d, 0.0)
        counts[0] = counts[1] = 0
        for i in range(SPLIT_SAMPLE_SIZE):
            row = get_row(matrix, rows[i * n // SPLIT_SAMPLE_SIZE].second)
            side = 1 if dot_row(matrix, row, NULL, direction.data()) >= threshold[0] else 0
            add_scaled_row(matrix, row, NULL, 1, first + side * d)
            counts[side] += 1
        if not (counts[0] and counts[1]):
            break
        threshold[0] = width[0] = 0
        for f in range(d):
            direction[0][f] = x = second[f] / counts[1] - first[f] / counts[0]
            threshold[0] += x * (second[f] / counts[1] + first[f] / counts[0]) / 2
            width[0] += x * x
    return -1
