# Part of loops.pyx: the losses, each seen one row at a time.

cdef enum:
    PART_SCORES = 4096     # in a part of a loop over the rows' losses
    SCORE_OPERATIONS = 50  # a loss is scalar code, with branches

cdef double SCORE_ERROR = 1e-15  # a few roundings, of the few huge terms in a score


cdef struct RowTerms:
    double cost  # C times the row's weight
    double low   # the interval of scores that cost nothing; Crammer-Singer's label is in `low`
    double high


cdef struct RowState:
    double loss
    double gap    # the row's part of the duality gap
    double slack  # how far a score must move before the row's duals want to; 0 if they do now


cdef struct Totals:
    double loss, capped, gap


cdef struct SumTotalsArgs:
    void* loss
    const double* scores
    Py_ssize_t n_parts
    Totals[MAX_PARTS] parts


cdef inline Py_ssize_t count_parts(Py_ssize_t n_scores) noexcept nogil:
    return min(1 + n_scores // PART_SCORES, <Py_ssize_t> MAX_PARTS)


cdef int totals_part(void* address, Py_ssize_t part, int _thread) except -1 nogil:
    cdef SumTotalsArgs* args = <SumTotalsArgs*> address
    cdef Py_ssize_t i, n = (<Loss> args.loss).n_rows, k = (<Loss> args.loss).n_outputs
    cdef Totals totals = Totals(0, 0, 0)
    for i in range(part_start(part, args.n_parts, n), part_start(part + 1, args.n_parts, n)):
        if (<Loss> args.loss).row_terms[i].cost > 0:
            count_row(<Loss> args.loss, i, args.scores + i * k, &totals)
    args.parts[part] = totals
    return 0


cdef inline double count_row(
    Loss loss, Py_ssize_t i, const double* scores, Totals* totals
) noexcept nogil:
    """Add a row to `totals`, and return its slack."""
    cdef RowTerms terms = loss.row_terms[i]
    cdef RowState state = loss.evaluate(terms, scores, loss.row_duals + i * loss.n_outputs)
    totals.loss += state.loss
    totals.capped += min(state.loss, terms.cost * loss.cap)
    totals.gap += state.gap
    return state.slack


cdef inline bint is_zero(const double* values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t c
    for c in range(count):
        if values[c] != 0:
            return False
    return True


cdef class Loss:
    """A loss and its dual variables, which give the weights as `design.combine(duals)`.

    `respond` maximises a row's dual objective at fixed scores, less stiffness / 2 times the squared
    distance from an anchor. With the row's squared norm as the stiffness that is a step of dual
    coordinate descent. With a fixed anchor it is minus the derivative of a smoothed loss.
    """

    cdef readonly Py_ssize_t n_rows, n_outputs
    cdef readonly object terms, duals
    cdef readonly bint is_squared
    cdef public double cap  # on a row's loss for each unit of cost, in `Totals.capped`
    cdef const RowTerms* row_terms
    cdef double* row_duals

    def __init__(self, terms, Py_ssize_t n_outputs, bint is_squared):
        self.n_rows, self.n_outputs, self.is_squared = len(terms), n_outputs, is_squared
        self.terms, self.duals, self.cap = terms, np.zeros((self.n_rows, n_outputs)), INFINITY
        cdef const double[:, ::1] terms_view = terms
        cdef double[:, ::1] duals_view = self.duals
        self.row_terms, self.row_duals = <const RowTerms*> &terms_view[0, 0], &duals_view[0, 0]

    cdef bint respond(self, RowTerms terms, const double* scores, const double* anchor,
                      double stiffness, double* out) noexcept nogil:
        """Write the best duals; return whether they vary with the scores. The cost is positive."""
        return False

    cdef RowState evaluate(
        self, RowTerms terms, const double* scores, const double* duals
    ) noexcept nogil:
        return RowState(0, 0, 0)

    def adopt(self, const double[:, ::1] duals):
        """Take the feasible duals that are nearest to these, which may be another problem's."""
        cdef Py_ssize_t i
        cdef RowTerms terms
        cdef double[::1] scores = np.zeros(self.n_outputs)
        for i in range(self.n_rows):
            terms = self.row_terms[i]
            if terms.cost > 0 and not is_zero(&duals[i, 0], self.n_outputs):
                # So stiff that the scores and the margins have no say.
                self.respond(
                    terms, &scores[0], &duals[i, 0], 1e30 / terms.cost,
                    self.row_duals + i * self.n_outputs,
                )

    def totals(self, const double[:, ::1] scores, ThreadPool pool):
        """The loss, the capped loss, and the rows' part of the duality gap."""
        cdef SumTotalsArgs args
        cdef Totals totals = Totals(0, 0, 0)
        cdef Py_ssize_t part, n_scores = self.n_rows * self.n_outputs
        args.loss, args.scores, args.n_parts = <void*> self, &scores[0, 0], count_parts(n_scores)
        run_parts(pool, totals_part, &args, args.n_parts, SCORE_OPERATIONS * n_scores)
        for part in range(args.n_parts):
            totals.loss += args.parts[part].loss
            totals.capped += args.parts[part].capped
            totals.gap += args.parts[part].gap
        return totals.loss, totals.capped, totals.gap

    cdef void score_worst(
        self, Design design, Py_ssize_t i, double[:, :] weights, double error, double* scores
    ) noexcept nogil:
        """A row's scores, moved towards a loss by `error` times the size of their terms."""
        cdef Row row = get_row(design.matrix, i)
        cdef RowTerms terms = self.row_terms[i]
        cdef Py_ssize_t j, c
        cdef double size = 0
        design.score_row(i, &weights[0, 0], self.n_outputs, scores)
        for j in range(row.length):
            for c in range(self.n_outputs):
                size += fabs(get_value(design.matrix, row, j) * weights[c, column_at(row, j)])
        if self.n_outputs > 1:
            scores[<Py_ssize_t> terms.low] -= error * size
        else:
            scores[0] -= copysign(error * size, (terms.high - scores[0]) - (scores[0] - terms.low))

    def satisfy(self, Design design, const int64_t[::1] rows, double[:, :] weights, int n_sweeps):
        """Bring each row's loss to zero, by moving the weights of its largest value.

        Return the worst scores of `rows` that rounding allows.
        """
        cdef Py_ssize_t visit, i, j, c, column, k = self.n_outputs
        cdef double[:, ::1] scratch = np.zeros((3, k))  # scores, their moves, and duals of zero
        cdef double[:, ::1] worst = np.empty((rows.shape[0], k))
        cdef double largest
        cdef RowTerms terms
        cdef Row row
        with nogil:
            for visit in range(n_sweeps * rows.shape[0]):
                i = rows[visit % rows.shape[0]]
                row, terms = get_row(design.matrix, i), self.row_terms[i]
                terms.cost = 1e150  # so the response is the projection of the scores
                self.score_worst(design, i, weights, 8 * SCORE_ERROR, &scratch[0, 0])
                self.respond(terms, &scratch[0, 0], &scratch[2, 0], 1, &scratch[1, 0])
                largest, column = design.bias, design.width - 1
                for j in range(row.length):
                    if fabs(get_value(design.matrix, row, j)) > fabs(largest):
                        largest, column = get_value(design.matrix, row, j), column_at(row, j)
                for c in range(k):
                    weights[c, column] += scratch[1, c] / largest
            for i in range(rows.shape[0]):
                self.score_worst(design, rows[i], weights, SCORE_ERROR, &worst[i, 0])
        return np.asarray(worst)


@cython.final
cdef class IntervalLoss(Loss):
    """The distance from a score to its interval, or its square: hinge and epsilon-insensitive."""

    cdef bint respond(self, RowTerms terms, const double* scores, const double* anchor,
                      double stiffness, double* out) noexcept nogil:
        cdef double centre = scores[0] - stiffness * anchor[0]
        cdef double pull = min(max(centre, terms.low), terms.high) - centre
        if self.is_squared:
            out[0] = pull * terms.cost / (stiffness * terms.cost + 0.5)
            return (pull != 0) | (terms.low == terms.high)
        out[0] = min(max(pull / stiffness, -terms.cost), terms.cost)
        return ((pull != 0) | (terms.low == terms.high)) & (fabs(out[0]) < terms.cost)

    cdef RowState evaluate(
        self, RowTerms terms, const double* scores, const double* duals
    ) noexcept nogil:
        cdef double below = terms.low - scores[0], above = scores[0] - terms.high
        cdef double excess = max(below, above), miss = max(excess, 0.0), size = fabs(duals[0])
        cdef double loss = terms.cost * miss * (miss if self.is_squared else 1.0)
        if size == 0:
            return RowState(loss, loss, miss - excess)
        # The gap is written as a sum of terms that are not negative, as a miss can be huge.
        cdef double unused = size * (miss - (below if duals[0] > 0 else above))
        if self.is_squared:
            return RowState(loss, unused + (miss - 0.5 * size / terms.cost) ** 2 * terms.cost, 0)
        cdef double slack = miss if size == terms.cost and unused == 0 else 0
        return RowState(loss, unused + (terms.cost - size) * miss, slack)


@cython.final
cdef class CrammerSingerLoss(Loss):
    """The largest of score + 1 over the wrong classes, less the right score, if that is positive.

    A row spreads its cost as mass over the classes. Its duals are minus that mass, with the whole
    cost added at the right class.
    """

    cdef bint respond(self, RowTerms terms, const double* scores, const double* anchor,
                      double stiffness, double* out) noexcept nogil:
        cdef Py_ssize_t c, count, before = 0, k = self.n_outputs, label = <Py_ssize_t> terms.low
        cdef double total, scale, cutoff = 0, top = 0, budget = stiffness * terms.cost
        cdef double right = scores[label] - stiffness * anchor[label] - 1
        for c in range(k):
            out[c] = scores[c] - stiffness * anchor[c] - right
        out[label] = 0
        # A projection on the simplex. The wrong classes take what stands above a cutoff, which
        # rises until that sums to the cutoff, or to the budget if the right class has none left.
        while True:
            count, total = 0, 0
            for c in range(k):
                if out[c] > cutoff:
                    count += 1
                    total += out[c]
                    top = max(top, out[c])
            if count == before or count == 0:
                break
            before, cutoff = count, max(cutoff, total / (count + 1), (total - budget) / count)
        if cutoff >= budget and count <= 1:  # none, if the budget was lost in rounding
            for c in range(k):
                if out[c] == top:
                    out[c], top = -terms.cost, INFINITY
                else:
                    out[c] = 0
            out[label] = terms.cost
            return False
        total = 0
        for c in range(k if count else 0):
            total += max(out[c] - cutoff, 0.0)
        scale = 1 / stiffness if cutoff < budget else terms.cost / total
        for c in range(k):
            out[c] = min(cutoff - out[c], 0.0) * scale
        out[label] = min(total * scale, terms.cost) if cutoff < budget else terms.cost
        return count > 0

    cdef RowState evaluate(
        self, RowTerms terms, const double* scores, const double* duals
    ) noexcept nogil:
        cdef Py_ssize_t c, label = <Py_ssize_t> terms.low
        cdef double value, top = 0, second = -INFINITY, earned = 0, right = scores[label] - 1
        for c in range(self.n_outputs):
            if c != label:
                value = scores[c] - right
                second, top = max(second, min(top, value)), max(top, value)
                if duals[c] != 0:
                    earned -= duals[c] * value
        cdef double loss = terms.cost * top
        return RowState(loss, loss - earned, top - second if loss <= earned else 0)
