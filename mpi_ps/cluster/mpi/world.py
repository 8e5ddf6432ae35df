"""The ranks of a job: waiting without burning a core, and failing together."""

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
SHORT_MESSAGE_BYTES = 504
DELIVERY_TAG = 90
EAGER_SECONDS = {False: 0.02, True: 0.001}  # Before a wait starts to sleep, by whether ranks share cores.
BUSY_POLL_SECONDS = 30e-6  # A poll that takes longer has moved data.


class Pause:
    """Polls eagerly at first, then sleeps for a small share of the time already waited.

    MPI moves a large message only while it is called, so there is no sleep soon after a poll that moved some.
    """

    def __init__(self, eager_seconds: float = EAGER_SECONDS[True], for_transfer: bool = False) -> None:
        self.eager_seconds, self.for_transfer, self.awake_until = eager_seconds, for_transfer, 0.0
        self.reset()

    def reset(self) -> None:
        self.since = self.polled = time.perf_counter()

    def __call__(self) -> None:
        now = time.perf_counter()
        if self.for_transfer and now - self.polled > BUSY_POLL_SECONDS:
            self.awake_until = now + 10 * BUSY_POLL_SECONDS
        if now - self.since < self.eager_seconds or now < self.awake_until:
            os.sched_yield()
        else:
            time.sleep(min((now - self.since) / 50, 0.002 if self.for_transfer else 0.01))
        self.polled = time.perf_counter()


def message_parts(array: Array) -> list[Array]:
    """A contiguous array's bytes, cut so that no message is too long for MPI."""
    if not array.flags.c_contiguous:
        raise ValueError("only contiguous arrays can be sent")
    raw = array.reshape(-1).view("u1")
    return [raw[start : start + MAX_MESSAGE_BYTES] for start in range(0, len(raw), MAX_MESSAGE_BYTES)]


def complete(requests: Sequence[MPI.Request]) -> bool:
    return not requests or requests[0].Testall(requests)


class World(Ranks):
    def __init__(self, comm: MPI.Intracomm) -> None:
        super().__init__(threads=1)
        self.comm = comm
        self.rank, self.size = comm.rank, comm.size
        self.host = socket.gethostname()
        self.job: JobFolder | None = None  # Set once this job has claimed a run folder.
        self.owns_run_dir: Callable[[], bool] = lambda: False
        self.background: BackgroundThread | None = None  # A thread that does this rank's work while the main one waits.
        self.crowded = True  # Whether ranks may share a core.
        self.waited = 0.0  # Seconds spent waiting for other ranks to arrive,
        self.communicated = 0.0  # and moving data or waiting for it.
        self.polls = 0  # Grows while this rank waits, which tells waiting from being stuck.
        self.tags = itertools.count(100)  # For exchanges that overlap others. All ranks take them in one order.
        self.gates: list[native.Gate] = []  # They count their own waits and polls.

    def share_cores(self) -> None:
        """Collective. Finds how many threads this rank may use, and whether it must share a core."""
        places = self.allgather((self.host, nodes.usable_cores()))
        self.threads = nodes.own_cores(self.rank, places)
        self.crowded = nodes.is_crowded(self.rank, places)

    def pause(self, for_transfer: bool = False) -> Pause:
        return Pause(EAGER_SECONDS[self.crowded], for_transfer)

    def seconds_waited(self) -> float:
        return self.waited + sum(gate.waited for gate in self.gates)

    def polls_made(self) -> int:
        return self.polls + sum(gate.polls for gate in self.gates)

    @property
    def job_folder(self) -> JobFolder:
        assert self.job, "no run folder is claimed"
        return self.job

    def dispossessed(self) -> Error:
        return TrainingError(
            f"{self.job_folder.run_dir} was deleted, moved or taken by another job; this job stops, and leaves it alone"
        )

    def require_run_dir(self) -> None:
        """Call it inside `together`."""
        if not self.owns_run_dir():
            raise self.dispossessed()

    def until(self, done: Callable[[], object], pause: Pause | None = None) -> None:
        """Blocking MPI calls spin, which starves the other ranks on a shared core; this one backs off."""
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
        self.wait((comm or self.comm).Ibarrier())

    def _collect(self, value: Any, everywhere: bool) -> list[Any]:
        if self.size == 1:
            return [value]
        mine = b"" if value is None else pickle.dumps(value)
        size, sizes = np.array([len(mine)]), np.zeros(self.size, np.int64)
        self.wait((self.comm.Iallgather if everywhere else self.comm.Igather)(size, sizes))
        joined = np.empty(sizes.sum(), np.uint8)
        self.wait((self.comm.Iallgatherv if everywhere else self.comm.Igatherv)(mine, (joined, sizes.tolist())))
        parts = np.split(joined, sizes.cumsum()[:-1]) if everywhere or self.is_root else []
        return [pickle.loads(part.data) if len(part) else None for part in parts]

    def allgather(self, value: T) -> list[T]:
        """For control values between ranks, which are pickled. Unlike mpi4py's own, it does not spin."""
        return self._collect(value, everywhere=True)

    def gather(self, value: T) -> list[T]:
        """Empty on all but rank 0."""
        return self._collect(value, everywhere=False)

    def gather_numbers(self, numbers: Array) -> Array:
        """On rank 0, a row from each rank."""
        own, table = np.array(numbers, np.float64), np.empty((self.size * self.is_root, len(numbers)))
        self.wait(self.comm.Igather(own, table))
        return table

    def broadcast(self, value: T, root: int = 0) -> T:
        if self.size == 1:
            return value
        data = pickle.dumps(value) if self.rank == root else b""
        head = np.zeros(8 + SHORT_MESSAGE_BYTES, np.uint8)  # The length, and all of a short value.
        head[:8].view(np.int64)[0] = len(data)
        head[8 : 8 + len(data)] = np.frombuffer(data[:SHORT_MESSAGE_BYTES], np.uint8)
        self.wait(self.comm.Ibcast(head, root))
        size = int(head[:8].view(np.int64)[0])
        whole = head[8 : 8 + size]
        if size > SHORT_MESSAGE_BYTES:
            whole = np.frombuffer(bytearray(data), np.uint8) if data else np.empty(size, np.uint8)
            self.transfer(*(self.comm.Ibcast(part, root) for part in message_parts(whole)))
        return value if self.rank == root else pickle.loads(whole.data)

    def deliver(self, outgoing: Mapping[int, T]) -> dict[int, T]:
        """Sends each value, pickled, to the rank that is its key. Returns what arrived, by sender."""
        messages = {
            rank: np.frombuffer(pickle.dumps(value, pickle.HIGHEST_PROTOCOL), np.uint8)
            for rank, value in outgoing.items()
            if rank != self.rank
        }
        sizes = np.zeros(self.size, np.int64)
        sizes[list(messages)] = [len(message) for message in messages.values()]
        their_sizes = np.empty_like(sizes)
        self.wait(self.comm.Ialltoall(sizes, their_sizes))
        buffers = {rank: np.empty(their_sizes[rank], np.uint8) for rank in np.flatnonzero(their_sizes).tolist()}
        self.transfer(*self.exchange(list(messages.items()), list(buffers.items()), DELIVERY_TAG))
        arrived = {rank: pickle.loads(buffer.data) for rank, buffer in buffers.items()}
        if self.rank in outgoing:
            arrived[self.rank] = outgoing[self.rank]
        return arrived

    def largest(self, number: int) -> int:
        from mpi4py import MPI

        own, result = np.array([number]), np.empty(1, np.int64)
        self.wait(self.comm.Iallreduce(own, result, MPI.MAX))
        return int(result[0])

    def sum_in_order(self, array: Array) -> Array:
        """The sum over the ranks, rounded alike on every MPI library: each rank adds up one part."""
        if self.size == 1 or not array.size:
            return array.copy()
        parts = np.resize(array, (self.size, -(-array.size // self.size)))
        arrived = np.empty_like(parts)
        self.wait(self.comm.Ialltoall(parts, arrived))
        own = arrived.sum(axis=0)
        self.transfer(self.comm.Iallgather(own, parts))
        return parts.reshape(-1)[: array.size].reshape(array.shape)

    def first_where(self, condition: bool) -> int | None:
        """The lowest rank on which it holds."""
        lowest = -self.largest(-self.rank if condition else -self.size)
        return None if lowest == self.size else lowest

    def first_given(self, value: T | None) -> T | None:
        """The value of the lowest rank that has one."""
        rank = self.first_where(value is not None)
        return None if rank is None else self.broadcast(value, rank)

    @contextmanager
    def together(self) -> Iterator[None]:
        """If the block fails with a user-facing error on any rank, every rank raises it. No collectives inside."""
        failure: Error | None = None
        try:
            yield
        except Error as error:
            failure = error
        except OSError as error:
            failure = from_os_error(error)
        if first := self.first_given(failure):
            first.agreed = True
            raise first

    @contextmanager
    def alike(self) -> Iterator[None]:
        """For a block that does the same on every rank, so that a user-facing error in it is raised on all."""
        try:
            yield
        except Error as error:
            error.agreed = True
            raise

    def attempt(self, work: Callable[[], T] | None) -> T | None:
        with self.together():
            return work() if work else None

    def exchange(
        self, outgoing: Sequence[tuple[int, Array]], incoming: Sequence[tuple[int, Array]], tag: int
    ) -> Requests:
        """Starts sends and receives of (rank, array); the arrays must live until the requests complete."""
        receives = [self.comm.Irecv(part, rank, tag) for rank, array in incoming for part in message_parts(array)]
        return receives + [
            self.comm.Isend(part, rank, tag) for rank, array in outgoing for part in message_parts(array)
        ]
