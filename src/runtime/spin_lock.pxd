# A lock for a few instructions' work. A mutex would put a waiting thread to sleep, and waking it
# takes a hundred times as long as the wait.

cdef extern from *:
    """
    #include <atomic>
    #include <thread>
    struct SpinLock {
        std::atomic<bool> is_held{false};
        bool try_lock() {
            return !is_held.load(std::memory_order_relaxed)
                && !is_held.exchange(true, std::memory_order_acquire);
        }
        void lock() {
            for (int tries = 0; !try_lock(); tries++) if (tries > 1000) std::this_thread::yield();
        }
        void unlock() { is_held.store(false, std::memory_order_release); }
    };
    """
    cppclass SpinLock:
        bint try_lock() nogil
        void lock() nogil
        void unlock() nogil
