from libc.stdint cimport int64_t
from libcpp.atomic cimport atomic

cdef extern from *:
    """
    #include <chrono>
    static inline double get_monotonic_seconds() {
        using namespace std::chrono;
        return duration<double>(steady_clock::now().time_since_epoch()).count();
    }
    """
    double get_monotonic_seconds() nogil


# Why a solve ended; estimators show it as `fit_status_`.
cpdef enum Status:
    OPTIMAL = 0
    MAX_ITER = 1
    MAX_TIME = 2
    CALLBACK = 3
    STALLED = 4


cdef class Monitor:
    cdef public int stop_reason      # OPTIMAL until the solvers must stop at their current point
    cdef public double gap           # the latest gap that a solver reported
    cdef public int64_t n_iter       # steps of the problem that reported it
    cdef atomic[int64_t] n_finished_problems
    cdef readonly bint aborted       # an exception is pending: return at once; results are unused
    cdef object hook, error
    cdef bint has_hook, calls_hook_on_every_report
    cdef unsigned long owner_thread_id
    cdef double start_seconds, deadline, hard_deadline, next_poll_seconds

    cdef bint poll(self) noexcept nogil
    cdef bint report_progress(self, double gap, int64_t n_iter) noexcept nogil
    cdef void finish_problem(self, double gap) noexcept nogil
    cdef bint has_exceeded_deadline(self) noexcept nogil
    cdef void run_python_hooks(self) noexcept nogil
