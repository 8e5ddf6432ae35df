"""Every reason to save and stop before the end: signals, a file, a closed output, and the time limits."""

import math
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from mpi_ps.base import console
from mpi_ps.base.background import BackgroundThread
from mpi_ps.base.files import refresh
from mpi_ps.cluster.mpi.world import World
from mpi_ps.cluster.ranks import RanksView
from mpi_ps.cluster.slurm.scheduler import seconds_left
from mpi_ps.cluster.supervision import signals
from mpi_ps.errors import EXIT_RESUMABLE, Error

T = TypeVar("T")

STOP = "stop"  # Creating this file in the run folder works like a signal.
STOP_FILE_VARIABLE = "MPI_PS_STOP_FILE"  # Names a file in which the process that started the ranks gives a reason.
WORKING, FAILED = "working", "failed"
GRACE_SECONDS = 0.4  # Work that ends within this is not thrown away for a stop.


class Stopped(Error):
    """Raised on every rank at once, by a stop in work that cannot be saved."""

    exit_code, agreed = EXIT_RESUMABLE, True


def own_reason() -> str | None:
    """Why this process should stop."""
    return next(iter(signals.received), "a closed output" if console.closed else None)


class Stops:
    def __init__(self, world: World, run_dir: Path, deadline: float = math.inf, margin: float = 60) -> None:
        """`deadline` is the user's own, by time.monotonic. `margin` is kept before Slurm's limit."""
        self.world, self.file, self.deadline, self.margin = world, run_dir / STOP, deadline, margin
        self.asked: str | None = None
        self.wall_time: float | None = None
        self.limit = 0.0

    def requested(self) -> str | None:
        """What this rank knows of; rank 0 also looks for the files."""
        if self.world.is_root and not self.asked:
            if self._has_stop_file():
                with suppress(OSError):  # Then the next job stops too, and loses nothing by it.
                    self.world.job_folder.remove(self.file)
                self.asked = f"the file {STOP} in the run folder"
            elif (path := os.environ.get(STOP_FILE_VARIABLE)) and Path(path).exists():
                self.asked = Path(path).read_text()
        return own_reason() or self.asked

    def _has_stop_file(self) -> bool:
        refresh(self.file.parent)  # It is usually made on another node.
        return self.file.exists() and self.world.owns_run_dir()

    def _out_of_time(self, needed: float) -> bool:
        now = time.monotonic()
        if self.wall_time is None or now + needed >= self.wall_time:  # Asked again, as a limit can be extended.
            left = seconds_left()
            if self.wall_time is None or (left is not None and now + left > self.limit + 30):
                left = math.inf if left is None else left
                self.limit = now + left
                self.wall_time = now + max(left / 2, left - self.margin)  # A margin must not swallow a short job.
        return now + needed >= min(self.deadline, self.wall_time)

    def reason(self, needed: float) -> str | None:
        """Between spans. `needed` is the time that one more of them, and a save, would take."""
        return "the time limit" if self.world.is_root and self._out_of_time(needed) else self.requested()


class StoppableRanks(RanksView):
    """The job's ranks, for work that cannot be saved. A stop on any rank ends the work, and raises `Stopped`."""

    def __init__(self, stops: Stops) -> None:
        super().__init__(stops.world)
        self.stops = stops
        self.world = stops.world
        self.worked_seconds = 0.0

    def attempt(self, work: Callable[[], T] | None) -> T | None:
        """The work runs in another thread, while this one agrees with the other ranks on whether to go on."""
        began = time.monotonic()
        thread = BackgroundThread(work) if work else None
        self.world.background = thread
        try:
            while self._job_state(thread) == WORKING:
                self._stop_if_asked(self.worked_seconds + time.monotonic() - began)
            has_ended = thread is not None and self.world.background is None
            return self.world.attempt(thread.outcome.result if thread and has_ended else None)
        finally:
            self.world.background = None
            self.worked_seconds += time.monotonic() - began
            if thread:
                thread.cancel()

    def _job_state(self, thread: BackgroundThread | None) -> str | None:
        """That of the lowest rank that has not ended well, so that an error does not wait for later ranks."""
        state = None
        if thread and not thread.done_within(0.05):
            state = WORKING
        elif thread:
            self.world.background = None
            state = FAILED if thread.outcome.exception() else None
        return self.world.first_given(state)

    def _stop_if_asked(self, worked_seconds: float) -> None:
        reason = self.stops.requested() if worked_seconds > GRACE_SECONDS else None
        if first_reason := self.world.first_given(reason):
            raise Stopped(first_reason)
