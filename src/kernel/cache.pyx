"""A byte-budgeted cache of equally long kernel rows, which threads may share."""

from svmfast._core.runtime.memory cimport reserve_bytes

# Memory is taken as it is used, in slabs that grow from this size to 64 times as much.
cdef Py_ssize_t FIRST_SLAB_BYTES = 1 << 20
cdef size_t KEPT_SLABS = 3  # over a reset, since touching fresh memory costs more than filling it


cdef class RowCache:
    """Evicts the least recently released row, but rows released as cold before any other.

    A claimed row is pinned until it is released. Slot 0 closes the ring of unpinned slots: its
    warmer neighbour is the coldest row.
    """

    def __cinit__(self, Py_ssize_t row_bytes=64, Py_ssize_t max_bytes=0):
        self.reset(row_bytes, max_bytes)

    cdef int reset(self, Py_ssize_t row_bytes, Py_ssize_t max_bytes) except -1 nogil:
        cdef Slot ring
        ring.colder = ring.warmer = 0
        self.table.assign(2, Entry(0, 0))
        self.slots.assign(1, ring)
        self.spare.clear()
        self.slabs.resize(min(self.slabs.size(), KEPT_SLABS))
        self.row_bytes, self.n_unused, self.next_slab = row_bytes, 0, 0
        self.capacity = max_bytes // row_bytes if row_bytes else 0
        return 0

    cdef int claim(self, Py_ssize_t key, bint make_room, char** row) except -1 nogil:
        """Return a Lookup. Unless it is ABSENT, `row` is set and the caller must release `key`."""
        if not self.capacity:
            return ABSENT
        self.lock.lock()
        try:
            return self.claim_locked(key, make_room, row)
        finally:
            self.lock.unlock()

    cdef int claim_locked(self, Py_ssize_t key, bint make_room, char** row) except -1 nogil:
        cdef Py_ssize_t slot = self.find(key).slot
        if slot:
            if not self.slots[slot].is_filled:  # another thread is at it; waiting costs as much
                return ABSENT
            if not self.slots[slot].pins:
                self.unlink(slot)
            self.slots[slot].pins += 1
            row[0] = self.slots[slot].row
            return HIT
        slot = self.vacate() if make_room else 0
        if not slot:
            return ABSENT
        self.find(key)[0] = Entry(key, slot)
        self.slots[slot].key, self.slots[slot].pins, self.slots[slot].is_filled = key, 1, False
        row[0] = self.slots[slot].row
        return VACANT

    cdef Entry* find(self, Py_ssize_t key) noexcept nogil:
        """The key's entry, or the empty one where it would go."""
        cdef size_t mask = self.table.size() - 1, index = (key * 0x9E3779B97F4A7C15ULL >> 32) & mask
        while self.table[index].slot and self.table[index].key != key:
            index = (index + 1) & mask
        return &self.table[index]

    cdef void erase(self, Entry* entry) noexcept nogil:
        """The entries after it are put in anew, since a search would stop at the hole."""
        cdef size_t mask = self.table.size() - 1, index = (entry - self.table.data() + 1) & mask
        cdef Entry moved
        entry.slot = 0
        while self.table[index].slot:
            moved, self.table[index].slot = self.table[index], 0
            self.find(moved.key)[0], index = moved, (index + 1) & mask

    cdef int grow_table(self) except -1 nogil:
        cdef vector[Entry] old
        cdef Entry entry
        old.resize(4 * self.table.size())
        old.swap(self.table)
        for entry in old:
            if entry.slot:
                self.find(entry.key)[0] = entry
        return 0

    cdef Py_ssize_t vacate(self) except -1 nogil:
        """An evicted slot, else a new one, else the coldest; 0 if all are pinned."""
        cdef Py_ssize_t slot, n_slots = self.slots.size() - 1
        cdef Slot fresh
        if not self.spare.empty():
            slot = self.spare.back()
            self.spare.pop_back()
            return slot
        if n_slots < self.capacity:
            if 2 * self.slots.size() > self.table.size():
                self.grow_table()
            if not self.n_unused:
                self.open_slab()
            fresh.row = self.unused
            self.slots.push_back(fresh)
            self.unused += self.row_bytes
            self.n_unused -= 1
            return n_slots + 1
        slot = self.slots[0].warmer
        if slot:
            self.unlink(slot)
            self.erase(self.find(self.slots[slot].key))
        return slot

    cdef int open_slab(self) except -1 nogil:
        cdef Py_ssize_t size = FIRST_SLAB_BYTES << min(2 * self.next_slab, 6)
        cdef Py_ssize_t room = self.capacity + 1 - <Py_ssize_t> self.slots.size()
        size = max(1, min(size // self.row_bytes, room))
        self.slabs.resize(max(self.slabs.size(), <size_t> self.next_slab + 1))
        self.unused = reserve_bytes(&self.slabs[self.next_slab], size * self.row_bytes)
        self.n_unused, self.next_slab = size, self.next_slab + 1
        return 0

    cdef void unlink(self, Py_ssize_t slot) noexcept nogil:
        self.slots[self.slots[slot].colder].warmer = self.slots[slot].warmer
        self.slots[self.slots[slot].warmer].colder = self.slots[slot].colder

    cdef void release(self, Py_ssize_t key, bint keep_warm) noexcept nogil:
        cdef Py_ssize_t slot, colder
        self.lock.lock()
        slot = self.find(key).slot
        self.slots[slot].is_filled = True
        self.slots[slot].pins -= 1
        if not self.slots[slot].pins:
            colder = self.slots[0].colder if keep_warm else 0
            self.slots[slot].colder, self.slots[slot].warmer = colder, self.slots[colder].warmer
            self.slots[self.slots[colder].warmer].colder = slot
            self.slots[colder].warmer = slot
        self.lock.unlock()

    cdef int evict_row(self, Py_ssize_t key) except -1 nogil:
        """Evict a row that will not be needed again, so that its memory is reused first."""
        self.lock.lock()
        cdef Entry* entry = self.find(key)
        try:
            if entry.slot and not self.slots[entry.slot].pins:
                self.spare.push_back(entry.slot)
                self.unlink(entry.slot)
                self.erase(entry)
        finally:
            self.lock.unlock()
        return 0

    def replay(self, rounds):
        """For tests. Claim each round's (key, keep_warm) pairs, then release them.

        Returns the lookups, with the key that a hit's row was filled with.
        """
        cdef char* row = NULL
        log = []
        for requests in rounds:
            held = []
            for key, keep_warm in requests:
                lookup = self.claim(key, True, &row)
                if lookup == VACANT:
                    (<Py_ssize_t*> row)[0] = key
                log.append((lookup, (<Py_ssize_t*> row)[0] if lookup == HIT else None))
                if lookup != ABSENT:
                    held.append((key, keep_warm))
            for key, keep_warm in held:
                self.release(key, keep_warm)
        return log
