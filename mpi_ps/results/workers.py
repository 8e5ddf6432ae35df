"""Who does a long piece of work on a trained model, and how its progress is shown."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import TypeVar

from tqdm import tqdm

from mpi_ps.cluster.mpi.launcher import on_terminal
from mpi_ps.cluster.nodes import usable_cores

log = logging.getLogger(__name__)

T = TypeVar("T")
R = TypeVar("R")

LINE_SECONDS = 10.0


class Workers:
    """This process alone. With several ranks, every method is collective."""

    is_root, size = True, 1

    def __init__(self, threads: int | None = None, quiet: bool = False) -> None:
        self.threads, self.quiet = threads or len(usable_cores()), quiet

    def _results(self, work: Callable[[T], R], parts: Iterable[T], what: str) -> Iterator[R]:
        return map(work, parts)

    def map(self, work: Callable[[T], R], parts: Iterable[T], what: str) -> Iterator[R]:
        """The results in order, on rank 0 alone."""
        total, last_line = len(parts) if isinstance(parts, Sized) else None, time.monotonic()
        shown = self.is_root and not self.quiet and log.isEnabledFor(logging.INFO)
        with tqdm(
            desc=what, total=total, unit=" parts", delay=1, leave=False, disable=not (shown and on_terminal())
        ) as bar:
            for done, result in enumerate(self._results(work, parts, what), 1):
                bar.update()
                if shown and bar.disable and time.monotonic() - last_line >= LINE_SECONDS:
                    last_line = time.monotonic()
                    log.info(f"{what}: " + (f"{done / total:.0%}" if total else f"{done:,} parts"))
                yield result

    def collect(self, work: Callable[[T], R], parts: Iterable[T], what: str) -> list[R]:
        """The results on every rank."""
        return list(self.map(work, parts, what))

    def on_root(self, work: Callable[[], R]) -> R:
        return work()

    def write(self, output: Callable[[Iterator[R]], object], results: Iterator[R]) -> None:
        """Gives `output` the results of a `map`."""
        output(results)
