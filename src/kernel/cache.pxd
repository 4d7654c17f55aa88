from libcpp.vector cimport vector

from svmfast._core.runtime.memory cimport Buffer
from svmfast._core.runtime.spin_lock cimport SpinLock


cpdef enum Lookup:
    ABSENT  # not here, and no room was made
    HIT     # here
    VACANT  # the claimant must fill the row before it releases it


cdef struct Slot:
    char* row
    Py_ssize_t key, pins
    Py_ssize_t colder, warmer  # neighbours in the eviction order, while no one pins the slot
    bint is_filled


cdef struct Entry:
    Py_ssize_t key, slot  # slot 0 marks an empty entry


cdef class RowCache:
    cdef SpinLock lock
    cdef vector[Entry] table  # hashed, with linear probing; at most half full
    cdef vector[Slot] slots
    cdef vector[Py_ssize_t] spare
    cdef vector[Buffer] slabs
    cdef char* unused
    cdef Py_ssize_t row_bytes, capacity, n_unused, next_slab

    cdef int reset(self, Py_ssize_t row_bytes, Py_ssize_t max_bytes) except -1 nogil
    cdef int claim(self, Py_ssize_t key, bint make_room, char** row) except -1 nogil
    cdef void release(self, Py_ssize_t key, bint keep_warm) noexcept nogil
    cdef int evict_row(self, Py_ssize_t key) except -1 nogil
    cdef int claim_locked(self, Py_ssize_t key, bint make_room, char** row) except -1 nogil
    cdef Entry* find(self, Py_ssize_t key) noexcept nogil
    cdef void erase(self, Entry* entry) noexcept nogil
    cdef int grow_table(self) except -1 nogil
    cdef Py_ssize_t vacate(self) except -1 nogil
    cdef int open_slab(self) except -1 nogil
    cdef void unlink(self, Py_ssize_t slot) noexcept nogil
