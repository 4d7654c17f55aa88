from libcpp.atomic cimport atomic
from libcpp.vector cimport vector

from svmfast._core.runtime.monitor cimport Monitor
from svmfast._core.runtime.spin_lock cimport SpinLock

# Runs iteration `index` of a loop, on the pool's thread number `thread`.
ctypedef int (*Task)(void* args, Py_ssize_t index, int thread) except -1 nogil


cdef cppclass Loop:
    Task task
    void* args
    Py_ssize_t size
    int depth  # the number of enclosing loops
    bint is_ordered
    atomic[Py_ssize_t] n_taken, n_from_back
    atomic[int] n_helpers


cdef class ThreadPool:
    cdef readonly Monitor monitor
    cdef readonly int n_threads
    cdef object executor, initializer
    cdef vector[unsigned long] thread_ids
    cdef vector[int] depths
    cdef vector[Loop*] loops
    cdef SpinLock lock
    cdef atomic[int] n_loops, n_started, is_open
    cdef double operations  # submitted so far, which determines how many threads start
    cdef readonly double shared_seconds  # time that the calling thread spent in parallel loops
    cdef int parallel_depth  # the parallel loops that the calling thread is in

    cdef int run_loop(self, Task task, void* args, Py_ssize_t size, double operations,
                      bint is_ordered=*) except -1 nogil
    cdef int get_thread_index(self) noexcept nogil
    cdef int start_workers(self, double operations) except -1 nogil
    cdef void run_tasks(self, Loop* loop, int thread, bint from_back) noexcept nogil
    cdef void run_tasks_while(self, atomic[int]* condition, int thread, int depth) noexcept nogil
