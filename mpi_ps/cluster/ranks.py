"""The one interface for "do this on the ranks". It needs no MPI, so code that uses it also runs in a lone process."""

from collections.abc import Callable, Mapping
from typing import TypeVar, cast

from mpi_ps.cluster.nodes import usable_cores

T = TypeVar("T")


class Ranks:
    """This process alone. `World` is the same for the ranks of an MPI job, where every method is collective."""

    def __init__(self, threads: int | None = None, quiet: bool = False) -> None:
        self.rank = 0
        self.size = 1
        self.threads = threads or len(usable_cores())  # That this rank may use.
        self.quiet = quiet  # Whether long work shows no progress.
        self.activity = "starting"  # For error messages: "rank 3 ran out of memory while ...".

    @property
    def is_root(self) -> bool:
        return self.rank == 0

    def on_root(self, work: Callable[[], T]) -> T:
        """Runs the work on rank 0 alone. Every rank gets its result or its error."""
        result = self.attempt(work if self.is_root else None)
        return cast(T, self.broadcast(result))

    def on_all(self, work: Callable[[], T]) -> list[T]:
        """Runs the work on every rank. Every rank gets all the results, or the error of the lowest rank that failed."""
        result = self.attempt(work)
        return self.allgather(cast(T, result))

    # A subclass replaces the methods below, and leaves those above as they are.

    def attempt(self, work: Callable[[], T] | None) -> T | None:
        """Runs this rank's work, if it has any. If one rank's work fails, all ranks raise its error."""
        return work() if work else None

    def broadcast(self, value: T, root: int = 0) -> T:
        """The value that the rank `root` gave."""
        return value

    def gather(self, value: T) -> list[T]:
        """On rank 0, every rank's value. On the others, an empty list."""
        return [value]

    def allgather(self, value: T) -> list[T]:
        """Every rank's value."""
        return [value]

    def deliver(self, outgoing: Mapping[int, T]) -> dict[int, T]:
        """Sends each value to the rank that is its key. Returns what arrived, by sender."""
        return dict(outgoing)


class RanksView(Ranks):
    """Passes every call on to other ranks. A subclass changes how they attempt work."""

    def __init__(self, inner: Ranks) -> None:
        super().__init__(inner.threads, inner.quiet)
        self.inner = inner
        self.rank = inner.rank
        self.size = inner.size

    def attempt(self, work: Callable[[], T] | None) -> T | None:
        return self.inner.attempt(work)

    def broadcast(self, value: T, root: int = 0) -> T:
        return self.inner.broadcast(value, root)

    def gather(self, value: T) -> list[T]:
        return self.inner.gather(value)[: self.size]

    def allgather(self, value: T) -> list[T]:
        return self.inner.allgather(value)[: self.size]

    def deliver(self, outgoing: Mapping[int, T]) -> dict[int, T]:
        return self.inner.deliver(outgoing)
