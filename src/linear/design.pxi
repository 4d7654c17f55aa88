# Part of loops.pyx: products with the training matrix.

# A sum over rows is split by the shape alone and added in order, so n_jobs changes no result.
cdef enum:
    MAX_PARTS = 64
    PART_VALUES = 65536   # stored values in a part: enough to hide the cost of handing it out
    VALUE_OPERATIONS = 8  # a pass over X is bound by memory


cdef struct Product:
    void* design
    const int64_t* rows  # NULL for all
    Py_ssize_t count, n_parts, k
    const double* given
    double* result


cdef inline Py_ssize_t part_start(
    Py_ssize_t part, Py_ssize_t n_parts, Py_ssize_t count
) noexcept nogil:
    return <Py_ssize_t> (<int64_t> count * part // n_parts)


class DeadlineExceeded(Exception):
    """A pass over the rows was dropped, as it ran well past the monitor's time limit."""


cdef struct TimedTaskArgs:
    void* monitor
    Task task
    void* args


cdef int timed_part(void* address, Py_ssize_t part, int thread) except -1 nogil:
    cdef TimedTaskArgs* timed = <TimedTaskArgs*> address
    if is_late(<Monitor> timed.monitor, GRACE_SECONDS):
        return 0
    return timed.task(timed.args, part, thread)


cdef run_parts(ThreadPool pool, Task task, void* args, Py_ssize_t n_parts, double operations):
    """Do all the parts, or raise."""
    cdef TimedTaskArgs timed = TimedTaskArgs(<void*> pool.monitor, task, args)
    with nogil:
        pool.run_loop(timed_part, &timed, n_parts, operations)
    if is_late(pool.monitor, GRACE_SECONDS):
        pool.monitor.should_stop(pool.monitor.gap, pool.monitor.n_iter)
        raise DeadlineExceeded


cdef int times_part(void* args, Py_ssize_t part, int _thread) except -1 nogil:
    cdef Product p = (<Product*> args)[0]
    cdef Py_ssize_t i
    for i in range(part_start(part, p.n_parts, p.count), part_start(part + 1, p.n_parts, p.count)):
        (<Design> p.design).score_row(p.rows[i] if p.rows else i, p.given, p.k, p.result + i * p.k)
    return 0


cdef int combine_part(void* args, Py_ssize_t part, int _thread) except -1 nogil:
    cdef Product p = (<Product*> args)[0]
    cdef double* total = p.result + part * p.k * (<Design> p.design).width
    cdef Py_ssize_t i
    for i in range(part_start(part, p.n_parts, p.count), part_start(part + 1, p.n_parts, p.count)):
        (<Design> p.design).add_row(p.rows[i] if p.rows else i, p.given + i * p.k, p.k, total)
    return 0


cdef int squares_part(void* args, Py_ssize_t part, int _thread) except -1 nogil:
    cdef Product p = (<Product*> args)[0]
    cdef Py_ssize_t i
    for i in range(part_start(part, p.n_parts, p.count), part_start(part + 1, p.n_parts, p.count)):
        p.result[i] = (<Design> p.design).row_square(i)
    return 0


@cython.final
cdef class Design:
    """X with a constant last column. Weights are (n_outputs, width), scores (n_rows, n_outputs)."""

    cdef Samples samples
    cdef ThreadPool pool
    cdef const Matrix* matrix
    cdef double bias, row_length
    cdef Py_ssize_t width

    def __init__(self, Samples samples, double bias, ThreadPool pool):
        self.samples, self.matrix, self.bias, self.pool = samples, &samples.matrix, bias, pool
        self.width = self.matrix.n_features + 1
        self.row_length = self.width
        if self.matrix.offsets != NULL:
            self.row_length = self.matrix.offsets[self.matrix.n_rows]
            self.row_length = self.row_length / self.matrix.n_rows + 1

    cdef Product plan(self, const int64_t[::1] rows, Py_ssize_t k, double least_values) noexcept:
        """Split `rows`, or all rows, into parts that each have at least this many values."""
        cdef Py_ssize_t count = self.matrix.n_rows if rows is None else rows.shape[0]
        cdef double n_parts = count * self.row_length / max(least_values, PART_VALUES / <double> k)
        cdef const int64_t* first = NULL
        if rows is not None and count:
            first = &rows[0]
        n_parts = min(max(n_parts, 1.0), <double> MAX_PARTS)
        return Product(<void*> self, first, count, <Py_ssize_t> n_parts, k, NULL, NULL)

    cdef run(self, Task task, Product* product):
        cdef double operations = VALUE_OPERATIONS * product.count * self.row_length * product.k
        run_parts(self.pool, task, product, product.n_parts, operations)

    def arrange(self, weights):
        """Weights in the order that the loops read: a sparse row wants each feature's together."""
        return np.asarray(weights, order="C" if self.matrix.offsets == NULL else "F")

    cdef inline void score_row(
        self, Py_ssize_t i, const double* weights, Py_ssize_t k, double* scores
    ) noexcept nogil:
        cdef Row row = get_row(self.matrix, i)
        cdef Py_ssize_t c, j
        cdef double value
        if k == 1 or row.columns == NULL:
            for c in range(k):
                scores[c] = score(self.matrix, row, self.bias, weights + c * self.width)
            return
        for c in range(k):
            scores[c] = self.bias * weights[(self.width - 1) * k + c]
        for j in range(row.length):
            value = get_value(self.matrix, row, j)
            for c in range(k):
                scores[c] += value * weights[row.columns[j] * k + c]

    cdef inline void add_row(
        self, Py_ssize_t i, const double* factors, Py_ssize_t k, double* weights
    ) noexcept nogil:
        cdef Row row = get_row(self.matrix, i)
        cdef Py_ssize_t c, j
        for c in range(k):
            if factors[c] == 0:
                continue
            if k == 1 or row.columns == NULL:
                add_with_bias(self.matrix, row, self.bias, factors[c], weights + c * self.width)
                continue
            weights[(self.width - 1) * k + c] += factors[c] * self.bias
            for j in range(row.length):
                weights[row.columns[j] * k + c] += factors[c] * get_value(self.matrix, row, j)

    cdef inline double row_square(self, Py_ssize_t i) noexcept nogil:
        cdef Row row = get_row(self.matrix, i)
        cdef double total = self.bias ** 2
        if self.matrix.dtype == FLOAT64:
            return total + square(<const double*> row.values, row.length)
        if self.matrix.dtype == FLOAT32:
            return total + square(<const float*> row.values, row.length)
        if self.matrix.dtype == INT8:
            return total + square(<const int8_t*> row.values, row.length)
        return total + square(<const uint8_t*> row.values, row.length)

    def times(self, weights, const int64_t[::1] rows=None):
        """The scores of `rows`, or of all rows."""
        cdef const double[:, :] w = self.arrange(weights)
        cdef Product product = self.plan(rows, w.shape[0], 0)
        result = np.empty((product.count, product.k))
        cdef double[:, ::1] scores = result
        if product.count:
            product.given, product.result = &w[0, 0], &scores[0, 0]
            self.run(times_part, &product)
        return result

    def combine(self, const double[:, ::1] factors, const int64_t[::1] rows=None):
        """The transpose of `times`: for each output, the sum of the rows times their factors."""
        # A part has its own sums, which must be few beside its rows, of which many have no factor.
        cdef Product product = self.plan(rows, factors.shape[1], 64 * self.width)
        parts = np.zeros((product.n_parts, product.k * self.width))
        cdef double[:, ::1] totals = parts
        if product.count:
            product.given, product.result = &factors[0, 0], &totals[0, 0]
            self.run(combine_part, &product)
        result = parts.sum(axis=0) if product.n_parts > 1 else parts[0]
        return result.reshape((-1, self.width), order="C" if self.matrix.offsets == NULL else "F")

    def row_squares(self):
        """Each row's squared norm."""
        result = np.empty(self.matrix.n_rows)
        cdef double[::1] squares = result
        cdef Product product = self.plan(None, 1, 0)
        product.result = &squares[0]
        self.run(squares_part, &product)
        return result

    def gather(self, const double[::1] factors, const int64_t[::1] rows):
        """An array of these rows, each times its factor."""
        result = np.empty((rows.shape[0], self.width))
        cdef double[:, ::1] block = result
        cdef Py_ssize_t i
        with nogil:
            for i in range(rows.shape[0]):
                memset(&block[i, 0], 0, self.width * sizeof(double))
                self.add_row(rows[i], &factors[i], 1, &block[i, 0])
        return result

    def column_sums(self, const double[::1] factors, const int64_t[::1] rows, int power):
        """The sum of factor * abs(x) ** power over `rows`, for a power of 1 or 2."""
        result = np.zeros(self.width)
        cdef double[::1] sums = result
        cdef Py_ssize_t i, j
        cdef double size
        cdef Row row
        with nogil:
            for i in range(rows.shape[0]):
                row = get_row(self.matrix, rows[i])
                for j in range(row.length):
                    size = fabs(get_value(self.matrix, row, j))
                    sums[column_at(row, j)] += factors[i] * size * (size if power == 2 else 1)
                sums[self.width - 1] += factors[i] * self.bias * (self.bias if power == 2 else 1)
        return result

    def columns(self, const double[::1] factors, const int64_t[::1] rows, chosen):
        """The CSR arrays of the transpose of X[rows][:, chosen], each row times its factor."""
        lookup = np.full(self.width, -1, np.int64)
        lookup[chosen] = np.arange(len(chosen))
        offsets = np.zeros(len(chosen) + 2, np.int64)
        cdef int64_t[::1] line_of = lookup, ends = offsets
        cdef double[::1] values = None
        cdef int32_t[::1] positions = None
        cdef Py_ssize_t i, j, line
        cdef bint is_counting
        cdef Row row
        for is_counting in (True, False):
            if not is_counting:
                total = np.cumsum(offsets, out=offsets)[len(chosen) + 1]
                values, positions = np.empty(total), np.empty(total, np.int32)
            with nogil:
                for i in range(rows.shape[0]):
                    row = get_row(self.matrix, rows[i])
                    for j in range(row.length + 1):
                        line = line_of[column_at(row, j) if j < row.length else self.width - 1]
                        if line >= 0 and is_counting:
                            ends[line + 2] += 1
                        elif line >= 0:
                            positions[ends[line + 1]] = <int32_t> i
                            values[ends[line + 1]] = factors[i] * (
                                get_value(self.matrix, row, j) if j < row.length else self.bias
                            )
                            ends[line + 1] += 1
        return np.asarray(values), np.asarray(positions), offsets[: len(chosen) + 1]

    cdef void add_outer(self, Py_ssize_t i, double factor, double* gram) noexcept nogil:
        """Add factor * x x' to the lower triangle of a square matrix."""
        cdef Row row = get_row(self.matrix, i), head = row
        cdef Py_ssize_t j
        cdef double* last_line = gram + (self.width - 1) * self.width
        for j in range(row.length):
            head.length = j + 1
            add_scaled_row(
                self.matrix, head, NULL, factor * get_value(self.matrix, row, j),
                gram + column_at(row, j) * self.width,
            )
        add_with_bias(self.matrix, row, self.bias, factor * self.bias, last_line)

    def add_gram(self, const double[::1] factors, const int64_t[::1] rows, double[:, ::1] gram):
        """Add the sum of factor * x x' over `rows` to the lower triangle of `gram`."""
        cdef Py_ssize_t i
        with nogil:
            for i in range(rows.shape[0]):
                self.add_outer(rows[i], factors[i], &gram[0, 0])

    def add_pair_grams(
        self, const double[::1] factors, const int64_t[::1] rows,
        const unsigned char[:, ::1] tied, double[:, :, :, ::1] grams, int part, int n_parts,
    ):
        """`add_gram` into grams[a, b], for each two classes a > b that are `tied` on a row.

        It does only those a for which a % n_parts is `part`.
        """
        cdef Py_ssize_t i, a, b, j, n_tied, size = self.width * self.width
        cdef double[::1] outer = np.empty(size)
        cdef Py_ssize_t[::1] classes = np.empty(tied.shape[1], np.intp)
        cdef double* gram
        cdef bint is_shared, is_formed
        with nogil:
            for i in range(rows.shape[0]):
                if i % 16 == 0 and is_late(self.pool.monitor, 0):
                    break
                n_tied = 0
                for a in range(tied.shape[1]):
                    classes[n_tied] = a
                    n_tied += tied[i, a]
                # With several pairs, it pays to form a dense row's product once.
                is_shared, is_formed = n_tied > 2 and self.matrix.offsets == NULL, False
                for a in range(1, n_tied):
                    if classes[a] % n_parts != part:
                        continue
                    if is_shared and not is_formed:
                        outer[:], is_formed = 0, True
                        self.add_outer(rows[i], factors[i], &outer[0])
                    for b in range(a):
                        gram = &grams[classes[a], classes[b], 0, 0]
                        if is_shared:
                            for j in range(size):
                                gram[j] += outer[j]
                        else:
                            self.add_outer(rows[i], factors[i], gram)
