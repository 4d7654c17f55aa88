# Part of loops.pyx: the loss as Newton's method sees it, and the line search.

cdef enum Stage:
    RECENTRE  # at the present duals
    DRIFT     # measure it
    SCREEN    # find the rows whose duals change over a full step
    TRY       # a step, on those rows
    MOVE      # by a step


cdef struct RunStageArgs:
    void* smoothed
    Stage stage
    const double* change
    double step


cdef int stage_part(void* address, Py_ssize_t part, int _thread) except -1 nogil:
    (<SmoothedLoss> (<RunStageArgs*> address).smoothed).do_part((<RunStageArgs*> address)[0], part)
    return 0


def line_search(growth_over, double full_growth, double derivative, double curvature,
                Monitor monitor):
    """The step in (0, 1] to the objective's minimum, by `SmoothedLoss.aim` and `growth_over`.

    `derivative` is the whole objective's at step 0, and `curvature` is the penalty's.
    """
    cdef double value = derivative + curvature + full_growth
    cdef double step = 1, low = 0, high = 1, at_low = derivative, at_high = value
    cdef int _attempt, last_side = 0
    # Regula falsi, halving a stale end's value. It may stop 1% short of the minimum, but
    # hardly beyond it, where the objective could have risen.
    for _attempt in range(100):
        if value <= -1e-4 * derivative and (step == 1 or value >= 1e-2 * derivative):
            break
        if value > 0:
            high, at_high = step, value
            at_low, last_side = at_low * (0.5 if last_side > 0 else 1), 1
        else:
            low, at_low = step, value
            at_high, last_side = at_high * (0.5 if last_side < 0 else 1), -1
        if is_late(monitor, 0):
            return low
        step = low + (high - low) * at_low / (at_low - at_high)
        value = derivative + curvature * step + <double> growth_over(step)
    return step


@cython.final
cdef class SmoothedLoss:
    """Keeps the loss's duals equal to the response to `scores`, and marks the `curved` rows.

    Such a row's second derivative is ``costs[i] / (smoothing + is_squared / 2)``. These `costs` may
    be below the loss's own, which makes the row stiffer: see `Loss`.
    """

    cdef Loss loss
    cdef public ThreadPool pool
    cdef readonly object scores, curved, anchors
    cdef double[:, ::1] row_scores, anchor, scratch
    cdef const double[:, ::1] change
    cdef const double[:] costs
    cdef double[::1] stiffness
    cdef unsigned char[::1] is_curved
    cdef int64_t[::1] moving  # each part lists its rows from its own start
    cdef Py_ssize_t n_parts
    cdef Py_ssize_t[MAX_PARTS] n_moving
    cdef double[MAX_PARTS] sums
    cdef double smoothing

    def __init__(self, Loss loss, scores, costs, ThreadPool pool):
        self.loss, self.costs, self.pool = loss, costs, pool
        self.row_scores = self.scores = scores
        self.anchor = self.anchors = np.empty_like(scores)
        self.curved = np.zeros(loss.n_rows, bool)
        self.is_curved = self.curved.view(np.uint8)
        self.moving, self.stiffness = np.empty(loss.n_rows, np.int64), np.zeros(loss.n_rows)
        self.n_parts = count_parts(loss.n_rows * loss.n_outputs)
        self.scratch = np.empty((self.n_parts, 2 * loss.n_outputs + 16))  # cache lines apart

    def recentre(self, double smoothing):
        """Anchor the smoothing at the present duals."""
        self.smoothing = smoothing
        self.run(RECENTRE, 0)

    def drift(self):
        """The smoothing's charge for the distance between the duals and their anchor."""
        return self.run(DRIFT, 0) / 2

    def aim(self, const double[:, ::1] change):
        """Take the scores' change over a whole step; return the growth of the loss's derivative."""
        self.change = change
        return self.run(SCREEN, 1)

    def growth_over(self, double step):
        """The same for a shorter step."""
        return self.run(TRY, step)

    def move(self, double step):
        self.run(MOVE, step)
        self.change = None

    cdef double run(self, Stage stage, double step) except? -1:
        """Return the stage's sum: the drift, or the growth of the derivative over the step."""
        cdef RunStageArgs args = RunStageArgs(<void*> self, stage, NULL, step)
        if stage >= SCREEN:
            args.change = &self.change[0, 0]
        cdef Py_ssize_t part, n_rows = 0 if stage == TRY else self.loss.n_rows
        cdef double total = 0
        for part in range(self.n_parts if stage == TRY else 0):
            n_rows += self.n_moving[part]
        run_parts(
            self.pool, stage_part, &args, self.n_parts,
            SCORE_OPERATIONS * n_rows * self.loss.n_outputs,
        )
        for part in range(self.n_parts):
            total += self.sums[part]
        return total

    cdef void do_part(self, RunStageArgs args, Py_ssize_t part) noexcept nogil:
        cdef Py_ssize_t start = part_start(part, self.n_parts, self.loss.n_rows)
        cdef Py_ssize_t end = part_start(part + 1, self.n_parts, self.loss.n_rows)
        cdef Py_ssize_t i, c, count = 0, k = self.loss.n_outputs
        cdef int64_t* moving = &self.moving[0] + start
        cdef double* scratch = &self.scratch[part, 0]
        cdef double* scores = &self.row_scores[0, 0]
        cdef double cost, total = 0
        cdef bint differs
        if args.stage == RECENTRE:
            memcpy(
                &self.anchor[0, 0] + start * k, self.loss.row_duals + start * k,
                (end - start) * k * sizeof(double),
            )
            for i in range(start, end):
                cost = self.loss.row_terms[i].cost
                if cost > 0:
                    self.stiffness[i] = self.smoothing / self.costs[i]
                    if self.loss.is_squared and self.costs[i] < cost:
                        self.stiffness[i] += 0.5 / self.costs[i] - 0.5 / cost
                    self.settle(i)
        elif args.stage == DRIFT:
            for i in range(start, end):
                for c in range(k):
                    total += self.stiffness[i] * (
                        self.loss.row_duals[i * k + c] - self.anchor[i, c]
                    ) ** 2
        elif args.stage == SCREEN:
            # A row with the same duals at both ends has them all the way, and drops out.
            for i in range(start, end):
                if self.loss.row_terms[i].cost > 0:
                    total += self.growth(i, args.change + i * k, 1, scratch, &differs)
                    moving[count] = i
                    count += differs
            self.n_moving[part] = count
        elif args.stage == TRY:
            for count in range(self.n_moving[part]):
                i = moving[count]
                total += self.growth(i, args.change + i * k, args.step, scratch, &differs)
        else:
            for i in range(start * k, end * k):
                scores[i] += args.step * args.change[i]
            for count in range(self.n_moving[part]):
                self.settle(moving[count])
        self.sums[part] = total

    cdef inline bint respond(self, Py_ssize_t i, const double* scores, double* out) noexcept nogil:
        return self.loss.respond(
            self.loss.row_terms[i], scores, &self.anchor[i, 0], self.stiffness[i], out
        )

    cdef inline void settle(self, Py_ssize_t i) noexcept nogil:
        self.is_curved[i] = self.respond(
            i, &self.row_scores[i, 0], self.loss.row_duals + i * self.loss.n_outputs
        )

    cdef inline double growth(
        self, Py_ssize_t i, const double* change, double step, double* scratch, bint* differs
    ) noexcept nogil:
        """How much a row's derivative along `change` grows over a step."""
        cdef Py_ssize_t c, k = self.loss.n_outputs
        cdef double* trial = scratch + k
        cdef double* duals = self.loss.row_duals + i * k
        cdef double gain = 0
        for c in range(k):
            scratch[c] = self.row_scores[i, c] + step * change[c]
        differs[0] = self.respond(i, scratch, trial) | self.is_curved[i]
        for c in range(k):
            if duals[c] != trial[c]:
                gain += (duals[c] - trial[c]) * change[c]
                differs[0] = True
        return gain
