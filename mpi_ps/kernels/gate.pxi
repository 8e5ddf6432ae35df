# Lets the ranks of one node wait for each other through counters in shared memory, without MPI.
#
#   counters  (members, padding)  Of a `Gate`. Each member writes one row, so none shares a line.

from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec
from posix.unistd cimport usleep

cdef extern from "sched.h" nogil:
    int sched_yield()

cdef enum:
    GATE_ARRIVALS  # The only column of `counters` that is used.


cdef inline double seconds_now() noexcept nogil:
    cdef timespec now
    clock_gettime(CLOCK_MONOTONIC, &now)
    return now.tv_sec + 1e-9 * now.tv_nsec


cdef inline void sleep_briefly(double waited) noexcept nogil:
    """Sleeps for a fiftieth of the seconds waited so far, and for at most 10 ms."""
    cdef double seconds = min(waited / 50, 0.01)
    usleep(<unsigned int>(1e6 * seconds))


def next_ticket(
    int64_t[::1] counter,  # IN/OUT (1 or more,)
):
    """Adds 1 to counter[0] atomically, also across processes, and returns what it was."""
    return fetch_and_add(&counter[0])


def publish(
    int64_t[::1] counters,  # OUT (more than i,)
    Py_ssize_t i,
    int64_t value,
):
    """Sets counters[i]. Whoever sees that with `reached` also sees the caller's earlier writes."""
    store_release(&counters[i], value)


def reached(
    const int64_t[::1] counters,  # (more than i,)
    Py_ssize_t i,
    int64_t value,
):
    """Whether counters[i] is at least `value`."""
    return load_acquire(&counters[i]) >= value


cdef class Gate:
    """A barrier. Each member counts its arrivals, and waits until all have arrived as often."""

    cdef int64_t[:, ::1] counters
    cdef readonly Py_ssize_t index  # This member's number.
    cdef readonly Py_ssize_t size  # The number of members.
    cdef int64_t arrivals
    cdef double spin
    cdef double eager
    cdef public double waited  # Seconds, in all.
    cdef readonly int64_t polls

    def __init__(
        self,
        int64_t[:, ::1] counters,  # IN/OUT (members, padding), shared and zero at first
        Py_ssize_t index,
        double spin,
        double eager,
    ):
        """A member spins for `spin` seconds, offers its core until `eager`, and then sleeps."""
        self.counters = counters
        self.index = index
        self.size = counters.shape[0]
        self.spin = spin
        self.eager = eager

    cdef inline bint all_here(self) noexcept nogil:
        cdef Py_ssize_t member
        for member in range(self.size):
            if load_acquire(&self.counters[member, GATE_ARRIVALS]) < self.arrivals:
                return False
        return True

    cdef inline void announce(self) noexcept nogil:
        """Arrives without waiting. Work done between this and `wait` hides the others' lateness."""
        self.arrivals += 1
        store_release(&self.counters[self.index, GATE_ARRIVALS], self.arrivals)

    cdef inline void cross(self) noexcept nogil:
        """Arrives, and waits for all the others."""
        self.announce()
        self.wait(True)

    cdef bint wait(self, bint patient) noexcept nogil:
        """Returns whether all have arrived. Unless it is `patient`, it gives up after spinning."""
        if self.all_here():
            return True
        cdef double start = seconds_now()
        cdef double waited = 0
        while not self.all_here() and (patient or waited < self.spin):
            self.polls += 1
            if waited < self.spin:
                relax()
            elif waited < self.eager:
                sched_yield()
            else:
                sleep_briefly(waited)
            waited = seconds_now() - start
        self.waited += waited
        return self.all_here()

    def arrive(self):
        """Arrives without waiting."""
        self.announce()

    def wait_briefly(self):
        """Spins. If it returns False, ask `is_open` until the other members are here."""
        cdef bint everyone
        with nogil:
            everyone = self.wait(False)
        return everyone

    def is_open(self):
        """Whether all members have arrived."""
        return self.all_here()
