"""Every reason to save and stop early: signals, a file, a closed output, and the time limits."""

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
# It names a file in which the process that started the ranks gives a reason to stop.
STOP_FILE_VARIABLE = "MPI_PS_STOP_FILE"

SAVE_MARGIN = 1.5  # The time that is kept for a save, as a multiple of the longest so far.
MIN_EXTENSION_SECONDS = 30  # A time limit that seems to move by less has not been extended.
GRACE_SECONDS = 0.4  # Work that ends within this is not thrown away for a stop.
CHECK_INTERVAL_SECONDS = 0.05  # Between two checks for a stop, while work runs in a thread.

# The states of a rank's work. Work that has ended well has the state None.
WORKING = "working"
FAILED = "failed"


class Stopped(Error):
    """Raised on every rank at once, by a stop in work that cannot be saved."""

    exit_code = EXIT_RESUMABLE
    agreed = True


def process_stop_reason() -> str | None:
    """The name of the first signal that this process got, or else that its output is closed."""
    if signals.received:
        return next(iter(signals.received))
    if console.closed:
        return "a closed output"
    return None


class Stops:
    """Tells one rank whether the job should stop. Times are those of `time.monotonic`."""

    def __init__(
        self,
        world: World,
        run_dir: Path,
        deadline: float = math.inf,
        margin: float = 60,
    ) -> None:
        """The user sets `deadline`. `margin` is the seconds to keep free before Slurm's limit."""
        self.world = world
        self.stop_file = run_dir / STOP
        self.deadline = deadline
        self.margin = margin
        self.file_reason: str | None = None  # It is kept, since the stop file is removed.
        self.slurm_limit = 0.0  # When Slurm ends the job.
        self.slurm_deadline: float | None = None  # The limit less the margin, once it is known.

    def reason(self, needed: float) -> str | None:
        """Call it between spans. `needed` is the seconds that one more span and a save take."""
        if self.world.is_root and self._out_of_time(needed):
            return "the time limit"
        return self.requested()

    def requested(self) -> str | None:
        """Any reason but time that this rank knows of. Only rank 0 looks for the files."""
        if self.world.is_root and not self.file_reason:
            self.file_reason = self._reason_from_files()
        return process_stop_reason() or self.file_reason

    def _reason_from_files(self) -> str | None:
        refresh(self.stop_file.parent)  # The file is usually made on another node.
        if self.stop_file.exists() and self.world.owns_run_dir():
            with suppress(OSError):  # Then the next job stops too, and loses nothing by it.
                self.world.job_folder.remove(self.stop_file)
            return f"the file {STOP} in the run folder"
        path = os.environ.get(STOP_FILE_VARIABLE)
        if path and Path(path).exists():
            return Path(path).read_text()
        return None

    def _out_of_time(self, needed: float) -> bool:
        now = time.monotonic()
        if self.slurm_deadline is None:
            self.slurm_deadline = self._note_slurm_limit(now, seconds_left())
        elif now + needed >= self.slurm_deadline:
            left = seconds_left()  # Ask again before stopping, since a limit can be extended.
            if left is not None and now + left > self.slurm_limit + MIN_EXTENSION_SECONDS:
                self.slurm_deadline = self._note_slurm_limit(now, left)
        return now + needed >= min(self.deadline, self.slurm_deadline)

    def _note_slurm_limit(self, now: float, left: float | None) -> float:
        """Returns the time by which the job must have stopped."""
        if left is None:
            left = math.inf
        self.slurm_limit = now + left
        usable = max(left / 2, left - self.margin)  # The margin takes at most half of a short job.
        return now + usable


class StoppableRanks(RanksView):
    """The job's ranks, for work that cannot be saved. A stop on any rank raises `Stopped`."""

    def __init__(self, stops: Stops) -> None:
        super().__init__(stops.world)
        self.stops = stops
        self.world = stops.world
        self.worked_seconds = 0.0

    def attempt(self, work: Callable[[], T] | None) -> T | None:
        """The work runs in another thread, while this one agrees with the ranks whether to stop."""
        start = time.monotonic()
        thread = BackgroundThread(work) if work else None
        self.world.background = thread
        try:
            while self._job_state(thread) == WORKING:
                self._stop_if_asked(self.worked_seconds + time.monotonic() - start)
            if thread and self.world.background is None:  # This rank's work has ended.
                return self.world.attempt(thread.outcome.result)
            # This rank has no work, or is still at it while a lower rank has failed.
            return self.world.attempt(None)
        finally:
            self.world.background = None
            self.worked_seconds += time.monotonic() - start
            if thread:
                thread.cancel()

    def _job_state(self, thread: BackgroundThread | None) -> str | None:
        """The state of the lowest rank that has one. So an error does not wait for higher ranks."""
        return self.world.first_given(self._rank_state(thread))

    def _rank_state(self, thread: BackgroundThread | None) -> str | None:
        if not thread:
            return None
        if not thread.done_within(CHECK_INTERVAL_SECONDS):
            return WORKING
        self.world.background = None
        return FAILED if thread.outcome.exception() else None

    def _stop_if_asked(self, worked_seconds: float) -> None:
        reason = None
        if worked_seconds > GRACE_SECONDS:
            reason = self.stops.requested()
        first_reason = self.world.first_given(reason)
        if first_reason:
            raise Stopped(first_reason)
