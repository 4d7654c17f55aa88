"""Delivers Ctrl-C, time limits and callbacks to running solvers, which do not hold the GIL."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, NAN

cdef extern from "pythread.h":
    unsigned long PyThread_get_thread_ident() nogil

# Well under the 0.3 s promised for Ctrl-C, and ten times the 5 ms that getting the GIL can take.
cdef double POLL_SECONDS = 0.05
# After max_time, gradient updates continue for this fraction of it, or at least these seconds.
cdef double GRACE_FRACTION = 0.08, GRACE_SECONDS = 0.15


cdef class Monitor:
    """Shared by all threads of one call; only the owner, which created it, runs Python code.

    `hook(monitor)` is called every POLL_SECONDS, and on each of the owner's reports if
    `calls_hook_on_every_report`. A true result stops the solvers.
    """

    def __init__(self, max_time=None, hook=None, calls_hook_on_every_report=False):
        self.owner_thread_id = PyThread_get_thread_ident()
        self.start_seconds = get_monotonic_seconds()
        self.next_poll_seconds = self.start_seconds + POLL_SECONDS
        self.deadline = INFINITY if max_time is None else self.start_seconds + max_time
        self.hard_deadline = self.deadline + max(GRACE_FRACTION * (max_time or 0), GRACE_SECONDS)
        self.hook = hook
        self.has_hook = hook is not None
        self.calls_hook_on_every_report = calls_hook_on_every_report
        self.gap = NAN

    @property
    def elapsed(self):
        return get_monotonic_seconds() - self.start_seconds

    @property
    def problems_done(self):
        return self.n_finished_problems.load()

    @problems_done.setter
    def problems_done(self, int64_t count):
        self.n_finished_problems.store(count)

    cdef void finish_problem(self, double gap) noexcept nogil:
        if self.has_hook:  # only the hook reads these fields, and each write stalls other threads
            self.gap = gap
            self.n_finished_problems.fetch_add(1)

    cdef bint poll(self) noexcept nogil:
        """Return whether to abort. Any thread may call this, as often as every microsecond."""
        if (PyThread_get_thread_ident() == self.owner_thread_id
                and get_monotonic_seconds() >= self.next_poll_seconds):
            self.run_python_hooks()
        return self.aborted

    cdef bint report_progress(self, double gap, int64_t n_iter) noexcept nogil:
        """Record progress, at a point where the solver could stop; return whether it should."""
        if self.has_hook:
            self.gap = gap
            self.n_iter = n_iter
        if self.calls_hook_on_every_report and PyThread_get_thread_ident() == self.owner_thread_id:
            self.run_python_hooks()
        if self.stop_reason == OPTIMAL and INFINITY > self.deadline <= get_monotonic_seconds():
            self.stop_reason = MAX_TIME
        return self.poll() or self.stop_reason != OPTIMAL

    cdef bint has_exceeded_deadline(self) noexcept nogil:
        """Return whether the grace period after max_time is over, so updates must be dropped."""
        return self.hard_deadline < INFINITY and get_monotonic_seconds() >= self.hard_deadline

    @property
    def is_deadline_exceeded(self):
        return self.has_exceeded_deadline()

    cdef void run_python_hooks(self) noexcept nogil:
        if self.aborted:
            return
        with gil:
            try:
                PyErr_CheckSignals()
                if self.has_hook and self.hook(self) and self.stop_reason == OPTIMAL:
                    self.stop_reason = CALLBACK
            except BaseException as error:
                self.abort(error)
        self.next_poll_seconds = get_monotonic_seconds() + POLL_SECONDS

    @cython.critical_section
    def abort(self, error):
        """Make every solver return at once, and `check` raise `error`."""
        if (not self.aborted
                or (self.error is None and PyThread_get_thread_ident() == self.owner_thread_id)):
            self.error = error  # the owner sets it again if `check` raised it inside a task
            self.aborted = True

    def should_stop(self, double gap, int64_t n_iter):
        """Call `report_progress` and `check`, for Python solvers; return whether to stop."""
        stop = self.report_progress(gap, n_iter)
        self.check()
        return stop

    def check(self):
        """Poll, and raise if the call was aborted. Call this after any compiled solver."""
        if not self.poll():
            return
        if PyThread_get_thread_ident() != self.owner_thread_id or self.error is None:
            raise InterruptedError("another thread aborted this call")
        # The traceback leads back here: a stored error would keep its frames' arrays in a cycle.
        with cython.critical_section(self):
            error, self.error = self.error, None
        try:
            raise error
        finally:
            error = None
