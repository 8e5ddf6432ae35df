"""The ranks of a job: waiting without burning a core, and failing together."""

from __future__ import annotations

import os
import pickle
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.base.helper import Helper
from mpi_ps.errors import Error, TrainingError, from_os_error

if TYPE_CHECKING:  # Importing it starts MPI.
    from mpi4py import MPI

T = TypeVar("T")
Requests = list["MPI.Request"]

MAX_MESSAGE_BYTES = 1 << 30  # MPI before 4.0 counts in 32 bits.


class Pause:
    """Polls eagerly at first, then sleeps for a small share of the time already waited."""

    def __init__(self, eager_seconds: float = 0.001) -> None:
        self.eager_seconds = eager_seconds
        self.reset()

    def reset(self) -> None:
        self.since = time.perf_counter()

    def __call__(self) -> None:
        waited = time.perf_counter() - self.since
        if waited < self.eager_seconds:
            os.sched_yield()
        else:
            time.sleep(min(waited / 50, 0.01))


def message_parts(array: Array) -> list[Array]:
    """A contiguous array's bytes, cut so that no message is too long for MPI."""
    if not array.flags.c_contiguous:
        raise ValueError("only contiguous arrays can be sent")
    raw = array.reshape(-1).view("u1")
    return [raw[start : start + MAX_MESSAGE_BYTES] for start in range(0, len(raw), MAX_MESSAGE_BYTES)]


def complete(requests: Sequence[MPI.Request]) -> bool:
    return not requests or requests[0].Testall(requests)


class World:
    def __init__(self, comm: MPI.Intracomm) -> None:
        self.comm = comm
        self.rank, self.size = comm.rank, comm.size
        self.is_root = self.rank == 0
        self.host = socket.gethostname()
        self.run_dir: Path | None = None  # Set once this job has claimed it.
        self.owns_run_dir: Callable[[], bool] = lambda: False
        self.helper: Helper | None = None  # A thread that does this rank's work while the main one waits.
        self.activity = "starting"
        self.waited = 0.0  # Seconds spent waiting for other ranks.
        self.polls = 0  # Grows while this rank waits, which tells waiting from being stuck.

    def dispossessed(self) -> Error:
        return TrainingError(
            f"{self.run_dir} was deleted, moved or taken by another job; this job stops, and leaves it alone"
        )

    def require_run_dir(self) -> None:
        """Call it inside `together`, right before writing there."""
        if not self.owns_run_dir():
            raise self.dispossessed()

    def until(self, done: Callable[[], object], pause: Pause | None = None) -> None:
        """Blocking MPI calls spin, which starves the other ranks on a shared core; this one backs off."""
        start = time.perf_counter()
        pause = pause or Pause()
        self.polls += 1
        while not done():
            self.polls += 1
            pause()
        self.waited += time.perf_counter() - start

    def wait(self, *requests: MPI.Request) -> None:
        self.until(lambda: complete(requests))

    def barrier(self, comm: MPI.Comm | None = None) -> None:
        self.wait((comm or self.comm).Ibarrier())

    def allgather(self, value: T) -> list[T]:
        """For control values between ranks, which are pickled. Unlike mpi4py's own, it does not spin."""
        if self.size == 1:
            return [value]
        mine = b"" if value is None else pickle.dumps(value)
        size, sizes = np.array([len(mine)]), np.empty(self.size, np.int64)
        self.wait(self.comm.Iallgather(size, sizes))
        joined = np.empty(sizes.sum(), np.uint8)
        if len(joined):
            self.wait(self.comm.Iallgatherv(mine, (joined, sizes.tolist())))
        parts = np.split(joined, sizes.cumsum()[:-1])
        values: list[Any] = [pickle.loads(part.data) if len(part) else None for part in parts]
        return values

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
        for first in filter(None, self.allgather(failure)):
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

    def on_root(self, function: Callable[[], T]) -> T:
        """Runs the function on rank 0 alone; every rank gets its result or its error."""
        result: Any = None
        with self.together():
            if self.is_root:
                result = function()
        return self.allgather(result)[0]

    def exchange(
        self, outgoing: Sequence[tuple[int, Array]], incoming: Sequence[tuple[int, Array]], tag: int
    ) -> Requests:
        """Starts sends and receives of (rank, array); the arrays must live until the requests complete."""
        receives = [self.comm.Irecv(part, rank, tag) for rank, array in incoming for part in message_parts(array)]
        return receives + [
            self.comm.Isend(part, rank, tag) for rank, array in outgoing for part in message_parts(array)
        ]
