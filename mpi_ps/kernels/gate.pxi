# How the ranks of one node wait for each other: through counters in shared memory, with no call to MPI.

from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec
from posix.unistd cimport usleep

cdef extern from "sched.h" nogil:
    int sched_yield()


cdef inline double seconds_now() noexcept nogil:
    cdef timespec now
    clock_gettime(CLOCK_MONOTONIC, &now)
    return now.tv_sec + 1e-9 * now.tv_nsec


def next_ticket(int64_t[::1] counter):
    """Adds 1 to counter[0] atomically, also across processes, and returns what it was."""
    return fetch_and_add(&counter[0])


def publish(int64_t[::1] counters, Py_ssize_t i, int64_t value):
    """A process that sees this value with `reached` also sees all that this one wrote before."""
    store_release(&counters[i], value)


def reached(const int64_t[::1] counters, Py_ssize_t i, int64_t value):
    return load_acquire(&counters[i]) >= value


cdef class Gate:
    """A barrier. Each member counts its arrivals in a row of its own."""

    cdef int64_t[:, ::1] counters
    cdef readonly Py_ssize_t index, size
    cdef int64_t turn
    cdef double spin, eager
    cdef public double waited
    cdef readonly int64_t polls

    def __init__(self, int64_t[:, ::1] counters, Py_ssize_t index, double spin, double eager):
        """A member spins for `spin` seconds, then offers its core until `eager`, and then sleeps."""
        self.counters, self.index, self.size, self.spin, self.eager = counters, index, counters.shape[0], spin, eager

    cdef inline bint all_here(self) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.size):
            if load_acquire(&self.counters[i, 0]) < self.turn:
                return False
        return True

    cdef inline void announce(self) noexcept nogil:
        """Work that the others do not wait for can go between this and `meet`, where it hides their lateness."""
        self.turn += 1
        store_release(&self.counters[self.index, 0], self.turn)

    cdef inline void cross(self) noexcept nogil:
        self.announce()
        self.meet(True)

    cdef bint meet(self, bint patient) noexcept nogil:
        if self.all_here():
            return True
        cdef double start = seconds_now(), waited = 0
        while not self.all_here() and (patient or waited < self.spin):
            self.polls += 1
            if waited < self.spin:
                relax()
            elif waited < self.eager:
                sched_yield()
            else:
                usleep(<unsigned int>(1e6 * min(waited / 50, 0.01)))
            waited = seconds_now() - start
        self.waited += waited
        return self.all_here()

    def arrive(self):
        """Spins briefly. False if some are still missing; then ask `is_open` until they are here."""
        cdef bint everyone
        with nogil:
            self.announce()
            everyone = self.meet(False)
        return everyone

    def is_open(self):
        return self.all_here()
