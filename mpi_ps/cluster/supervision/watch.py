"""Ends a job that would otherwise hang. Each rank watches itself, and another rank's heartbeat."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from mpi_ps.base.files import refresh
from mpi_ps.base.settings import seconds
from mpi_ps.cluster.mpi.session import FAILURE, abort, abort_unless_agreed, record_failure
from mpi_ps.cluster.mpi.world import World
from mpi_ps.cluster.settings import ClusterSettings
from mpi_ps.cluster.slurm.batch_script import RUN_LINK_VARIABLE
from mpi_ps.cluster.supervision.claim import Claim
from mpi_ps.cluster.supervision.heartbeats import Heartbeats
from mpi_ps.cluster.supervision.kill_reporter import KillReporter
from mpi_ps.errors import StorageError, TrainingError

IDLE_SHARE = 0.01  # Of a core. A thread that uses less is not working.
MAX_INTERVAL_SECONDS = 2.0  # Between two checks.
CHECKS_PER_TIMEOUT = 8  # A short timeout makes the interval shorter.
WAITING_GRACE_CHECKS = 4  # A rank that waits for others lets the stuck one report first.


class Watch(threading.Thread):
    """A thread that sends this rank's heartbeats, and aborts the job if it finds a problem."""

    def __init__(
        self,
        world: World,
        beats: Heartbeats,
        settings: ClusterSettings,
        claim: Claim | None,
    ) -> None:
        super().__init__(name="watch", daemon=True)
        self.world = world
        self.beats = beats
        self.settings = settings
        self.claim = claim
        self.interval = min(MAX_INTERVAL_SECONDS, seconds(settings.timeout) / CHECKS_PER_TIMEOUT)
        self.this_rank = f"rank {world.rank} on {world.host}"
        self.main_thread = threading.current_thread()
        self.main_clock = time.pthread_getcpuclockid(threading.get_ident())
        self.ended = threading.Event()
        # By name, a watched value and the seconds for which it has not changed.
        self.last_seen: dict[str, tuple[object, float]] = {}
        beats.beat()
        self.kill_reporter: KillReporter | None = None
        if world.size > 1 and claim:
            self.kill_reporter = KillReporter(claim.job_folder)
        self._update_kill_message()

    def run(self) -> None:
        cpu_before = self._cpu_seconds()
        while not self.ended.wait(self.interval):
            self._update_kill_message()
            with suppress(OSError):
                self.beats.beat()
            cpu_now = self._cpu_seconds()
            # The difference can be negative, when the work has moved to another thread.
            used_cpu = abs(cpu_now - cpu_before) > IDLE_SHARE * self.interval
            cpu_before = cpu_now
            problem = (
                self._blocked_problem(used_cpu)
                or self._busy_problem()
                or self._claim_problem()
                or self._neighbour_problem()
            )
            if problem:
                abort(self.world, problem, TrainingError.exit_code)

    def stop(self) -> None:
        self.ended.set()
        if self.is_alive():
            self.join()
        if self.kill_reporter:
            self.kill_reporter.close()

    def _update_kill_message(self) -> None:
        if self.kill_reporter:
            message = f"{self.this_rank} was killed; it was last seen {self.world.activity}"
            self.kill_reporter.set_message(message)

    # The checks. Each returns the message for its problem, or None.

    def _blocked_problem(self, used_cpu: bool) -> str | None:
        """The rank neither polls, nor changes its activity, nor reads or writes, nor computes."""
        io_counters = self._io_counters()
        cpu_sign = self.beats.count if used_cpu else None  # The count is new at every check.
        signs_of_life = (self._polling_sign(), self.world.activity, io_counters, cpu_sign)
        if self._unchanged_for("signs of life", signs_of_life) < seconds(self.settings.timeout):
            return None
        return (
            f"{self.this_rank} has been blocked for {self.settings.timeout} (cluster.timeout) "
            f"while {self.world.activity}, at {self._current_line()}"
        )

    def _busy_problem(self) -> str | None:
        """One activity takes too long."""
        limit = seconds(self.settings.busy_timeout)
        is_waiting = self._unchanged_for("polls", self._polling_sign()) == 0
        if is_waiting:
            limit += WAITING_GRACE_CHECKS * self.interval
        if self._unchanged_for("activity", self.world.activity) < limit:
            return None
        return (
            f"{self.this_rank} has been {self.world.activity} for {self.settings.busy_timeout} "
            f"(cluster.busy_timeout), at {self._current_line()}"
        )

    def _claim_problem(self) -> str | None:
        """The job has lost its run folder. Rank 0 finds that out as it renews the claim."""
        if self.claim and self.world.is_root and not self.claim.renew():
            return str(self.world.lost_run_dir_error())
        return None

    def _neighbour_problem(self) -> str | None:
        """A rank that this one listens to has stopped beating."""
        timeout = self.settings.timeout
        for beat in self.beats.heard():
            neighbour = f"rank {beat['rank']}"
            if self._unchanged_for(neighbour, beat) >= seconds(timeout):
                return (
                    f"{neighbour} on {beat['host']} has not responded for {timeout} "
                    f"(cluster.timeout); it was last seen {beat['activity']}"
                )
        return None

    # What the checks look at.

    def _unchanged_for(self, name: str, value: object) -> float:
        """For how many seconds a value has not changed. Call it once a check for each name.

        It counts checks and does not read a clock, so the time that a job is suspended is left out.
        """
        previous, unchanged_seconds = self.last_seen.get(name, (None, 0.0))
        if value == previous:
            unchanged_seconds += self.interval
        else:
            unchanged_seconds = 0.0
        self.last_seen[name] = (value, unchanged_seconds)
        return unchanged_seconds

    def _working_thread(self) -> threading.Thread:
        return self.world.background or self.main_thread

    def _polling_sign(self) -> object:
        """A value that changes while this rank waits for others.

        The main thread also polls while a background thread works. Those polls do not count.
        """
        return self.world.background or self.world.polls_made()

    def _io_counters(self) -> str:
        with suppress(OSError):
            return Path(f"/proc/self/task/{self._working_thread().native_id}/io").read_text()
        return ""

    def _cpu_seconds(self) -> float:
        background = self.world.background
        clock = self.main_clock
        if background and background.clock:
            clock = background.clock
        with suppress(OSError):  # The background thread has just ended.
            return time.clock_gettime(clock)
        return 0.0

    def _current_line(self) -> str:
        frames = sys._current_frames()  # noqa: SLF001
        frame = frames[self._working_thread().ident or 0]
        return f"{frame.f_code.co_filename}:{frame.f_lineno} in {frame.f_code.co_name}"


@contextmanager
def watching(settings: ClusterSettings, world: World, claim: Claim | None = None) -> Iterator[None]:
    """Collective. Watches the job for the length of the block."""
    job_path = claim.job_folder.path if claim else None
    beats = Heartbeats(world, job_path, settings.ranks_per_node)
    watch = None
    try:
        with world.together():
            watch = Watch(world, beats, settings, claim)
        # Every node's file exists now. An earlier look would make NFS remember one as missing.
        watch.start()
        yield
        world.barrier()
    finally:
        if watch:
            watch.stop()
        beats.close_file()
    beats.team.close()


def _still_holds(claim: Claim, error: BaseException, world: World) -> bool:
    if isinstance(error, StorageError) and error.agreed:
        # Rank 0 looks for all. A slower rank could look after rank 0 has released the claim.
        return world.broadcast(world.is_root and claim.holds())
    return claim.holds()


def _point_to(run_dir: Path, link: Path) -> None:
    link.unlink(missing_ok=True)
    link.symlink_to(run_dir.absolute())


@contextmanager
def claiming(run_dir: Path, settings: ClusterSettings, world: World) -> Iterator[None]:
    """Collective. Claims the run folder and watches the job for the length of the block."""
    claim: Claim = world.on_root(lambda: Claim(run_dir))
    refresh(claim.job_folder.path)
    world.claimed_folder = claim.job_folder
    world.owns_run_dir = claim.holds
    try:
        world.on_root(lambda: claim.job_folder.remove(run_dir / FAILURE))
        if link := os.environ.get(RUN_LINK_VARIABLE):
            world.attempt(partial(_point_to, run_dir, Path(link)) if world.is_root else None)
        with watching(settings, world, claim):
            yield
    except BaseException as error:
        failure = error
        is_file_error = isinstance(error, OSError | StorageError)
        if is_file_error and not _still_holds(claim, error, world):
            failure = world.lost_run_dir_error()
            failure.agreed = getattr(error, "agreed", False)
        abort_unless_agreed(failure, world)
        record_failure(world, failure)
        if failure is error:
            raise
        raise failure from None
    finally:
        if world.is_root:
            claim.release()
