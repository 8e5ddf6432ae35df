"""The ranks of an MPI job. They wait without keeping a core busy, and they fail together."""

from __future__ import annotations

import itertools
import os
import pickle
import socket
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.base.background import BackgroundThread
from mpi_ps.base.job_folder import JobFolder
from mpi_ps.cluster import nodes
from mpi_ps.cluster.ranks import Ranks
from mpi_ps.errors import Error, TrainingError, from_os_error

if TYPE_CHECKING:  # Importing it starts MPI.
    from mpi4py import MPI

    from mpi_ps.kernels import native

T = TypeVar("T")
Requests = list["MPI.Request"]

MAX_MESSAGE_BYTES = 1 << 30  # MPI before 4.0 counts in 32 bits.
LENGTH_BYTES = 8  # A broadcast starts with the length of its value, as an int64.
SHORT_MESSAGE_BYTES = 504  # A value up to this long travels with its length, in one message.
DELIVERY_TAG = 90
FIRST_EXCHANGE_TAG = 100

# How long a wait polls before it starts to sleep. The key is `World.crowded`.
EAGER_SECONDS = {False: 0.02, True: 0.001}
BUSY_POLL_SECONDS = 30e-6  # A poll that takes longer has moved data.
STAY_AWAKE_SECONDS = 10 * BUSY_POLL_SECONDS  # After such a poll.
SLEEP_SHARE = 0.02  # Of the time already waited.
MAX_SLEEP_SECONDS = 0.01
MAX_TRANSFER_SLEEP_SECONDS = 0.002


class Pause:
    """Call it between two polls. It only yields the core at first, and later it sleeps.

    MPI moves a large message only while it is being called. So a pause that is `for_transfer`
    does not sleep soon after a poll that moved data.
    """

    def __init__(
        self,
        eager_seconds: float = EAGER_SECONDS[True],
        for_transfer: bool = False,
    ) -> None:
        self.eager_seconds = eager_seconds
        self.for_transfer = for_transfer
        self.awake_until = 0.0
        self.reset()

    def reset(self) -> None:
        """Starts a new wait."""
        now = time.perf_counter()
        self.wait_start = now
        self.poll_start = now

    def __call__(self) -> None:
        now = time.perf_counter()
        if self.for_transfer and now - self.poll_start > BUSY_POLL_SECONDS:
            self.awake_until = now + STAY_AWAKE_SECONDS
        waited = now - self.wait_start
        if waited < self.eager_seconds or now < self.awake_until:
            os.sched_yield()
        else:
            longest = MAX_TRANSFER_SLEEP_SECONDS if self.for_transfer else MAX_SLEEP_SECONDS
            time.sleep(min(waited * SLEEP_SHARE, longest))
        self.poll_start = time.perf_counter()


def message_parts(array: Array) -> list[Array]:
    """A contiguous array's bytes, cut so that no message is too long for MPI."""
    if not array.flags.c_contiguous:
        raise ValueError("only contiguous arrays can be sent")
    raw = array.reshape(-1).view("u1")
    starts = range(0, len(raw), MAX_MESSAGE_BYTES)
    return [raw[start : start + MAX_MESSAGE_BYTES] for start in starts]


def complete(requests: Sequence[MPI.Request]) -> bool:
    """Whether all the requests have completed. Asking also lets MPI make progress."""
    # Testall is a class method. Reaching it through a request saves importing MPI here.
    return not requests or requests[0].Testall(requests)


class World(Ranks):
    """All ranks of the job. Its collectives poll, since the blocking ones of MPI spin."""

    def __init__(self, comm: MPI.Intracomm) -> None:
        super().__init__(threads=1)
        self.comm = comm
        self.rank = comm.rank
        self.size = comm.size
        self.host = socket.gethostname()
        self.crowded = True  # Whether ranks may share a core.
        # For exchanges that overlap others. All ranks take these tags in the same order.
        self.tags = itertools.count(FIRST_EXCHANGE_TAG)

        # Both are set once this job has claimed a run folder.
        self.claimed_folder: JobFolder | None = None
        self.owns_run_dir: Callable[[], bool] = lambda: False

        # A thread that does this rank's work while the main thread waits.
        self.background: BackgroundThread | None = None
        self.waited = 0.0  # Seconds spent waiting for other ranks to arrive.
        self.communicated = 0.0  # Seconds spent moving data or waiting for it.
        self.polls = 0  # It grows while this rank waits, which tells waiting from being stuck.
        self.gates: list[native.Gate] = []  # The teams' barriers. Each counts its waits and polls.

    def share_cores(self) -> None:
        """Collective. Finds how many threads this rank may use, and whether it shares a core."""
        places = self.allgather((self.host, nodes.usable_cores()))
        self.threads = nodes.share_of_cores(self.rank, places)
        self.crowded = nodes.is_crowded(self.rank, places)

    # The run folder.

    @property
    def job_folder(self) -> JobFolder:
        assert self.claimed_folder, "no run folder is claimed"
        return self.claimed_folder

    def lost_run_dir_error(self) -> Error:
        """The error for a job that has lost its run folder."""
        return TrainingError(
            f"{self.job_folder.run_dir} was deleted, moved or taken by another job; this job stops, and leaves it alone"
        )

    def require_run_dir(self) -> None:
        """Call it inside `together`."""
        if not self.owns_run_dir():
            raise self.lost_run_dir_error()

    # Waiting.

    def pause(self, for_transfer: bool = False) -> Pause:
        return Pause(EAGER_SECONDS[self.crowded], for_transfer)

    def seconds_waited(self) -> float:
        return self.waited + sum(gate.waited for gate in self.gates)

    def polls_made(self) -> int:
        return self.polls + sum(gate.polls for gate in self.gates)

    def until(self, done: Callable[[], object], pause: Pause | None = None) -> None:
        """Polls until `done` returns true. The pauses leave a shared core to the other ranks."""
        start = time.perf_counter()
        pause = pause or self.pause()
        self.polls += 1
        while not done():
            self.polls += 1
            pause()
        if pause.for_transfer:
            self.communicated += time.perf_counter() - start
        else:
            self.waited += time.perf_counter() - start

    def wait(self, *requests: MPI.Request) -> None:
        self.until(lambda: complete(requests))

    def transfer(self, *requests: MPI.Request) -> None:
        """Like `wait`, for messages that carry data."""
        self.until(lambda: complete(requests), self.pause(for_transfer=True))

    def barrier(self, comm: MPI.Comm | None = None) -> None:
        comm = comm or self.comm
        self.wait(comm.Ibarrier())

    # Collectives on Python values, which are pickled.

    def allgather(self, value: T) -> list[T]:
        return self._collect(value, everywhere=True)

    def gather(self, value: T) -> list[T]:
        return self._collect(value, everywhere=False)

    def _collect(self, value: Any, everywhere: bool) -> list[Any]:
        """Gathers the sizes of the pickles, and then the pickles. None is sent as no bytes."""
        if self.size == 1:
            return [value]
        gather_sizes = self.comm.Iallgather if everywhere else self.comm.Igather
        gather_bytes = self.comm.Iallgatherv if everywhere else self.comm.Igatherv
        pickled = b"" if value is None else pickle.dumps(value)
        size = np.array([len(pickled)])
        sizes = np.zeros(self.size, np.int64)
        self.wait(gather_sizes(size, sizes))
        joined = np.empty(sizes.sum(), np.uint8)
        self.wait(gather_bytes(pickled, (joined, sizes.tolist())))
        if not everywhere and not self.is_root:
            return []
        parts = np.split(joined, sizes.cumsum()[:-1])
        return [pickle.loads(part.data) if len(part) else None for part in parts]

    def broadcast(self, value: T, root: int = 0) -> T:
        """The first message holds the length and all of a short value. A long value follows it."""
        if self.size == 1:
            return value
        is_sender = self.rank == root
        pickled = pickle.dumps(value) if is_sender else b""
        first_message = np.zeros(LENGTH_BYTES + SHORT_MESSAGE_BYTES, np.uint8)
        length_field = first_message[:LENGTH_BYTES].view(np.int64)
        short_field = first_message[LENGTH_BYTES:]
        length_field[0] = len(pickled)
        short_field[: len(pickled)] = np.frombuffer(pickled[:SHORT_MESSAGE_BYTES], np.uint8)
        self.wait(self.comm.Ibcast(first_message, root))

        length = int(length_field[0])
        whole = short_field[:length]
        if length > SHORT_MESSAGE_BYTES:
            whole = np.empty(length, np.uint8)
            if is_sender:
                whole[:] = np.frombuffer(pickled, np.uint8)
            requests = [self.comm.Ibcast(part, root) for part in message_parts(whole)]
            self.transfer(*requests)
        return value if is_sender else pickle.loads(whole.data)

    def deliver(self, outgoing: Mapping[int, T]) -> dict[int, T]:
        """The value for this rank itself is not copied, and comes last in the result."""
        messages = []
        sizes_sent = np.zeros(self.size, np.int64)
        for receiver, value in outgoing.items():
            if receiver != self.rank:
                pickled = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
                messages.append((receiver, np.frombuffer(pickled, np.uint8)))
                sizes_sent[receiver] = len(pickled)
        sizes_received = np.empty_like(sizes_sent)
        self.wait(self.comm.Ialltoall(sizes_sent, sizes_received))

        senders = np.flatnonzero(sizes_received).tolist()
        buffers = [(sender, np.empty(sizes_received[sender], np.uint8)) for sender in senders]
        self.transfer(*self.exchange(messages, buffers, DELIVERY_TAG))
        arrived = {sender: pickle.loads(buffer.data) for sender, buffer in buffers}
        if self.rank in outgoing:
            arrived[self.rank] = outgoing[self.rank]
        return arrived

    def first_given(self, value: T | None) -> T | None:
        """The value of the lowest rank that has one."""
        rank = self.first_where(value is not None)
        return None if rank is None else self.broadcast(value, rank)

    # Collectives on numbers.

    def gather_numbers(self, numbers: Array) -> Array:
        """On rank 0, a row from each rank. On the others, no rows."""
        row = np.array(numbers, np.float64)
        row_count = self.size if self.is_root else 0
        table = np.empty((row_count, len(numbers)))
        self.wait(self.comm.Igather(row, table))
        return table

    def largest(self, number: int) -> int:
        if self.size == 1:
            return number
        from mpi4py import MPI

        sent = np.array([number])
        result = np.empty(1, np.int64)
        self.wait(self.comm.Iallreduce(sent, result, MPI.MAX))
        return int(result[0])

    def first_where(self, condition: bool) -> int | None:
        """The lowest rank on which the condition holds."""
        candidate = self.rank if condition else self.size
        lowest = -self.largest(-candidate)
        return None if lowest == self.size else lowest

    # Messages between pairs of ranks.

    def exchange(
        self,
        outgoing: Sequence[tuple[int, Array]],
        incoming: Sequence[tuple[int, Array]],
        tag: int,
    ) -> Requests:
        """Starts to send and receive each (rank, array). Keep the arrays until all complete."""
        requests = []
        for sender, array in incoming:
            for part in message_parts(array):
                requests.append(self.comm.Irecv(part, sender, tag))
        for receiver, array in outgoing:
            for part in message_parts(array):
                requests.append(self.comm.Isend(part, receiver, tag))
        return requests

    # Failing together.

    @contextmanager
    def together(self) -> Iterator[None]:
        """If the block raises an `Error` or an `OSError` on any rank, every rank raises it.

        The block must hold no collective, since a rank that has failed would not reach it.
        """
        failure: Error | None = None
        try:
            yield
        except Error as error:
            failure = error
        except OSError as error:
            failure = from_os_error(error)
        first_failure = self.first_given(failure)
        if first_failure:
            first_failure.agreed = True
            raise first_failure

    @contextmanager
    def alike(self) -> Iterator[None]:
        """For a block that does the same on every rank, so that all raise any `Error` in it."""
        try:
            yield
        except Error as error:
            error.agreed = True
            raise

    def attempt(self, work: Callable[[], T] | None) -> T | None:
        with self.together():
            return work() if work else None
