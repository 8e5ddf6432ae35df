"""Long work on a trained model, cut into parts that the ranks share. Every function here is collective."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from itertools import islice
from typing import TypeVar

from tqdm import tqdm

from mpi_ps.cluster.mpi.launcher import on_terminal
from mpi_ps.cluster.mpi.session import abort, abort_unless_agreed
from mpi_ps.cluster.mpi.world import World
from mpi_ps.cluster.ranks import Ranks
from mpi_ps.errors import Error

log = logging.getLogger(__name__)

T = TypeVar("T")
R = TypeVar("R")

LINE_SECONDS = 10.0  # Between two lines of progress in a log.


def _in_rounds(ranks: Ranks, work: Callable[[T], R], parts: Iterable[T], what: str) -> Iterator[R]:
    """Every rank goes through all the parts. In each round it works on the one that has its number."""
    remaining = iter(parts)
    taken = 0

    def work_one_round() -> list[R]:
        nonlocal taken
        chosen = []
        for number, part in enumerate(islice(remaining, ranks.size)):
            taken += 1
            if number == ranks.rank:
                chosen.append(part)
        return [work(part) for part in chosen]

    while True:
        taken_before = taken
        ranks.activity = f"{what}, from part {taken + 1}"
        for results in ranks.gather(ranks.attempt(work_one_round)):
            yield from results or []
        if taken - taken_before < ranks.size:
            return


def map_parts(ranks: Ranks, work: Callable[[T], R], parts: Iterable[T], what: str) -> Iterator[R]:
    """Yields the results in order on rank 0, and nothing on the other ranks. `what` names the work in the log."""
    total = len(parts) if isinstance(parts, Sized) else None
    shows_progress = ranks.is_root and not ranks.quiet and log.isEnabledFor(logging.INFO)
    shows_bar = shows_progress and on_terminal()
    last_line = time.monotonic()
    with tqdm(desc=what, total=total, unit=" parts", delay=1, leave=False, disable=not shows_bar) as bar:
        for done, result in enumerate(_in_rounds(ranks, work, parts, what), 1):
            bar.update()
            if shows_progress and not shows_bar and time.monotonic() - last_line >= LINE_SECONDS:
                last_line = time.monotonic()
                amount = f"{done / total:.0%}" if total else f"{done:,} parts"
                log.info(f"{what}: {amount}")
            yield result


def collect_parts(ranks: Ranks, work: Callable[[T], R], parts: Iterable[T], what: str) -> list[R]:
    """The results in order, on every rank."""
    return ranks.broadcast(list(map_parts(ranks, work, parts, what)))


def write_parts(ranks: Ranks, output: Callable[[Iterator[R]], object], results: Iterator[R]) -> None:
    """Gives `output` the results of `map_parts`, on rank 0."""
    if not ranks.is_root:
        list(results)  # This does the rank's share of the work.
        return
    try:
        output(results)
    except (Error, OSError) as error:
        if isinstance(ranks, World):  # The other ranks are still working, and would wait for this one.
            if isinstance(error, BrokenPipeError):
                abort(ranks, "the output was closed", 0)
            abort_unless_agreed(error, ranks)
        raise
