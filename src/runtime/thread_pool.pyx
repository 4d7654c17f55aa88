"""The threads of one call. They run every parallel loop: pairs of classes, and rows in each.

The threads are Python's, but work without the GIL, and none outlives the call. So there is no
runtime to clash with another library's, and nothing for a fork to break.
"""

from svmfast._core.runtime.monitor cimport get_monotonic_seconds

from concurrent.futures import ThreadPoolExecutor

cdef extern from "pythread.h":
    unsigned long PyThread_get_thread_ident() nogil

cdef extern from *:
    """
    #include <thread>
    static inline void yield_thread() { std::this_thread::yield(); }
    static inline void sleep_seconds(double seconds) {
        std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
    }
    """
    void yield_thread() nogil
    void sleep_seconds(double seconds) nogil

# Work is counted in operations: multiply-adds in one lane of a vector.
cdef double MIN_PARALLEL_OPERATIONS = 5e5  # a smaller loop ends before an idle worker joins it
cdef double OPERATIONS_PER_THREAD = 3e7  # several times the cost of starting a thread
globals().update(OPERATIONS_PER_THREAD=OPERATIONS_PER_THREAD)
cdef double SPIN_SECONDS = 3e-3  # longer than a serial step of the solver

ctypedef int (*NoexceptTask)(void* args, Py_ssize_t index, int thread) noexcept nogil


cdef class ThreadPool:
    """Use it in a `with` statement. The calling thread is one of the `n_threads`.

    The others start once there has been enough work, and each first calls `initializer`.
    """

    def __init__(self, int n_threads=1, Monitor monitor=None, initializer=None):
        self.monitor = Monitor() if monitor is None else monitor
        self.n_threads = n_threads
        self.initializer = initializer
        self.thread_ids.resize(n_threads)
        self.depths.resize(n_threads)
        self.loops.reserve(8 * n_threads)
        self.n_started.store(1)
        self.is_open.store(1)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.is_open.store(0)
        if self.executor is not None:
            self.executor.shutdown()

    def map(self, work, Py_ssize_t size, double operations):
        """Call `work(index)` for each index below `size`, and raise the first error of any."""
        with nogil:
            self.run_loop(call_python_task, <void*> work, size, operations, True)
        self.monitor.check()

    cdef int run_loop(self, Task task, void* args, Py_ssize_t size, double operations,
                      bint is_ordered=False) except -1 nogil:
        """Run a loop that costs `operations` in all, until it ends or the monitor aborts.

        A task may run loops of its own. An error in one aborts the monitor. Unless the loop
        `is_ordered`, helpers start at its end, so that a core gets the same rows in each loop.
        """
        cdef Loop loop
        cdef int thread = self.get_thread_index()
        cdef size_t i
        loop.task = task
        loop.args = args
        loop.size = size
        loop.depth = self.depths[thread]
        loop.is_ordered = is_ordered
        loop.n_taken.store(0)
        loop.n_from_back.store(0)
        loop.n_helpers.store(0)
        if size < 2 or operations < MIN_PARALLEL_OPERATIONS or not self.start_workers(operations):
            self.run_tasks(&loop, thread, False)
            return 0
        if thread == 0:
            self.shared_seconds -= 0 if self.parallel_depth else get_monotonic_seconds()
            self.parallel_depth += 1
        self.lock.lock()
        self.loops.push_back(&loop)
        self.n_loops.fetch_add(1)
        self.lock.unlock()
        self.run_tasks(&loop, thread, False)
        self.lock.lock()
        for i in range(self.loops.size()):
            if self.loops[i] == &loop:
                self.loops.erase(self.loops.begin() + i)
                break
        self.n_loops.fetch_sub(1)
        self.lock.unlock()
        self.run_tasks_while(&loop.n_helpers, thread, loop.depth + 1)
        if thread == 0:
            self.parallel_depth -= 1
            self.shared_seconds += 0 if self.parallel_depth else get_monotonic_seconds()
        return 0

    cdef int get_thread_index(self) noexcept nogil:
        """Return the calling thread's index; 0 unless it is one of this pool's workers."""
        cdef int thread
        for thread in range(1, self.n_started.load()):
            if self.thread_ids[thread] == PyThread_get_thread_ident():
                return thread
        return 0

    cdef int start_workers(self, double operations) except -1 nogil:
        """Start as many workers as the operations so far justify; return the number of workers."""
        cdef double n_justified
        if self.n_started.load() < self.n_threads and self.get_thread_index() == 0:
            self.operations += operations
            n_justified = min(1 + self.operations / OPERATIONS_PER_THREAD, <double> self.n_threads)
            if n_justified >= self.n_started.load() + 1:
                with gil:
                    start_threads(self, <int> n_justified)
        return self.n_started.load() - 1

    cdef void run_tasks(self, Loop* loop, int thread, bint from_back) noexcept nogil:
        cdef Py_ssize_t n_own = 0, index = loop.n_taken.fetch_add(1)
        cdef int outer_depth = self.depths[thread]
        self.depths[thread] = loop.depth + 1
        # Reading the clock would take as long as a tiny task, and the enclosing loop polls.
        while index < loop.size and not (
                self.monitor.aborted if loop.size == 1 and loop.depth else self.monitor.poll()):
            if from_back:
                index = loop.size - 1 - loop.n_from_back.fetch_add(1)
            elif not loop.is_ordered:
                index = n_own
                n_own += 1
            if (<NoexceptTask> loop.task)(loop.args, index, thread) < 0:
                abort_on_error(self.monitor)
            index = loop.n_taken.fetch_add(1)
        self.depths[thread] = outer_depth

    cdef void run_tasks_while(self, atomic[int]* condition, int thread, int depth) noexcept nogil:
        """Run tasks of other threads' loops while `condition` is not 0.

        Only loops nested at least `depth` deep qualify: an outer task would delay the waiting loop.
        """
        cdef Loop* loop
        cdef Loop* selected
        cdef double idle_seconds, idle_since = get_monotonic_seconds()
        while condition.load():
            selected = NULL
            if self.n_loops.load() and not self.monitor.aborted and self.lock.try_lock():
                for loop in self.loops:
                    if loop.depth >= depth and loop.n_taken.load() < loop.size:
                        selected = loop
                        selected.n_helpers.fetch_add(1)
                        break
                self.lock.unlock()
            if selected != NULL:
                self.run_tasks(selected, thread, not selected.is_ordered)
                selected.n_helpers.fetch_sub(1)
                idle_since = get_monotonic_seconds()
                continue
            self.monitor.poll()
            idle_seconds = get_monotonic_seconds() - idle_since
            if idle_seconds < SPIN_SECONDS:
                yield_thread()
            else:
                sleep_seconds(min(idle_seconds / 32, 1e-3))


cdef start_threads(ThreadPool pool, int n_threads):
    if pool.executor is None:
        pool.executor = ThreadPoolExecutor(pool.n_threads - 1, "svmfast", pool.initializer)
    try:
        while pool.n_started.load() < n_threads:
            pool.executor.submit(run_worker, pool, pool.n_started.fetch_add(1))
    except RuntimeError:  # the system allows no more threads, or the interpreter is ending
        pool.operations = float("-inf")


def run_worker(ThreadPool pool, int thread):
    pool.thread_ids[thread] = PyThread_get_thread_ident()
    with nogil:
        pool.run_tasks_while(&pool.is_open, thread, 0)


cdef int call_python_task(void* work, Py_ssize_t index, int _thread) except -1 nogil:
    with gil:
        (<object> work)(index)
    return 0


cdef void abort_on_error(Monitor monitor) noexcept with gil:
    """Pass the pending exception to `monitor`.

    Inside `run_tasks`, the Python variable would make every return take the GIL.
    """
    try:
        raise_pending_error()
    except BaseException as error:
        monitor.abort(error)


cdef int raise_pending_error() except -1:
    return -1
