"""Ends a job that would otherwise hang. Each rank watches its own main thread, and another rank's heartbeat."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mpi_ps.base.files import refresh
from mpi_ps.base.settings import seconds
from mpi_ps.cluster.mpi.session import FAILED, FAILURE, abort, abort_unless_agreed, record_failure
from mpi_ps.cluster.mpi.world import World
from mpi_ps.cluster.settings import ClusterSettings
from mpi_ps.cluster.supervision.claim import Claim
from mpi_ps.cluster.supervision.heartbeats import Heartbeats
from mpi_ps.errors import StorageError, TrainingError

IDLE_SHARE = 0.01  # Of a core; a main thread that uses less is blocked.

# A killed process cannot speak for itself. This shell does, if the pipe from it closes unannounced. As in `abort`,
# only the first to fail is heard, and nobody once the job's folder is gone.
_WITNESS = f"""trap '' USR1 USR2 TERM INT
while read -r line; do [ "$line" = done ] && exit; last=$line; done
set -C
{{ true > "$1/{FAILED}"; }} 2>/dev/null || exit
printf 'mpi-ps: error: %s\\n' "$last" >&2
printf '%s\\n' "$last" > "$1/{FAILURE}" && mv -f -- "$1/{FAILURE}" "$2/{FAILURE}\""""


class Watch(threading.Thread):
    def __init__(self, world: World, beats: Heartbeats, settings: ClusterSettings, claim: Claim | None) -> None:
        super().__init__(name="watch", daemon=True)
        self.world = world
        self.beats = beats
        self.settings = settings
        self.claim = claim
        self.interval = min(2.0, seconds(settings.timeout) / 8)
        self.main = threading.current_thread()
        self.main_clock = time.pthread_getcpuclockid(threading.get_ident())
        self.ended = threading.Event()
        self.unchanged: dict[str, tuple[object, float]] = {}
        self.witness: subprocess.Popen[bytes] | None = None
        beats.beat()
        if world.size > 1 and claim:
            # It shares this rank's link to the launcher, which so notices a death only after it has spoken.
            shared = [int(os.environ["PMI_FD"])] if "PMI_FD" in os.environ else []
            command = ["sh", "-c", _WITNESS, "mpi-ps-witness", str(claim.job.path), str(claim.job.run_dir)]
            self.witness = subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, pass_fds=shared)
        self._brief_witness()

    def _tell_witness(self, line: str) -> None:
        if self.witness and self.witness.stdin:
            with suppress(OSError):
                self.witness.stdin.write(f"{line}\n".encode())

    def _brief_witness(self) -> None:
        world = self.world
        self._tell_witness(f"rank {world.rank} on {world.host} was killed; it was last seen {world.activity}")

    def _still_for(self, name: str, value: object) -> float:
        """How long a value has not changed. It counts looks, not time, so a suspended job wakes up innocent."""
        last, still = self.unchanged.get(name, (None, 0.0))
        self.unchanged[name] = value, still + self.interval if value == last else 0.0
        return self.unchanged[name][1]

    def _where(self) -> str:
        frame = sys._current_frames()[(self.world.background or self.main).ident or 0]  # noqa: SLF001
        return f"{frame.f_code.co_filename}:{frame.f_lineno} in {frame.f_code.co_name}"

    def _own_problem(self, worked: bool) -> str | None:
        world, settings = self.world, self.settings
        moved = ""
        with suppress(OSError):
            moved = Path(f"/proc/self/task/{(world.background or self.main).native_id}/io").read_text()
        me = f"rank {world.rank} on {world.host}"
        signs = world.background or world.polls_made(), world.activity, moved, worked and self.beats.count
        if self._still_for("main", signs) >= seconds(settings.timeout):
            blocked = f"has been blocked for {settings.timeout} (cluster.timeout)"
            return f"{me} {blocked} while {world.activity}, at {self._where()}"
        waiting = self._still_for("polls", world.background or world.polls_made()) == 0
        # A rank that waits for others gives the one that is stuck time to speak first.
        if self._still_for("activity", world.activity) >= seconds(settings.busy_timeout) + 4 * self.interval * waiting:
            return (
                f"{me} has been {world.activity} for {settings.busy_timeout} (cluster.busy_timeout), at {self._where()}"
            )
        if self.claim and world.is_root and not self.claim.renew():
            return str(world.dispossessed())
        return None

    def _neighbour_problem(self) -> str | None:
        for beat in self.beats.heard():
            if self._still_for(f"rank {beat['rank']}", beat) >= seconds(self.settings.timeout):
                silence = f"has not responded for {self.settings.timeout} (cluster.timeout)"
                return f"rank {beat['rank']} on {beat['host']} {silence}; it was last seen {beat['activity']}"
        return None

    def _cpu_seconds(self) -> float:
        background = self.world.background
        with suppress(OSError):  # The background thread has just ended.
            return time.clock_gettime(background.clock if background and background.clock else self.main_clock)
        return 0.0

    def run(self) -> None:
        used = self._cpu_seconds()
        while not self.ended.wait(self.interval):
            self._brief_witness()
            with suppress(OSError):
                self.beats.beat()
            before, used = used, self._cpu_seconds()
            worked = abs(used - before) > IDLE_SHARE * self.interval
            if problem := self._own_problem(worked) or self._neighbour_problem():
                abort(self.world, problem, TrainingError.exit_code)

    def stop(self) -> None:
        self.ended.set()
        if self.is_alive():
            self.join()
        self._tell_witness("done")
        if self.witness:
            self.witness.communicate()


@contextmanager
def watching(settings: ClusterSettings, world: World, claim: Claim | None = None) -> Iterator[None]:
    """Watches the job for the length of the block."""
    beats = Heartbeats(world, claim.job.path if claim else None, settings.ranks_per_node)
    watch = None
    try:
        with world.together():
            watch = Watch(world, beats, settings, claim)
        watch.start()  # Only now is every node's file there. NFS would remember that one was not.
        yield
        world.barrier()
    finally:
        if watch:
            watch.stop()
        beats.close_file()
    beats.team.close()


def _still_holds(claim: Claim, error: BaseException, world: World) -> bool:
    """If all ranks have the error, rank 0 looks for all of them. A later look would find that it has let go."""
    if isinstance(error, StorageError) and error.agreed:
        return world.broadcast(world.is_root and claim.holds())
    return claim.holds()


@contextmanager
def occupying(run_dir: Path, settings: ClusterSettings, world: World) -> Iterator[None]:
    """Claims the run folder and watches the job for the length of the block."""
    claim: Claim = world.on_root(lambda: Claim(run_dir))
    refresh(claim.job.path)
    world.job = claim.job
    world.owns_run_dir = claim.holds
    try:
        world.on_root(lambda: claim.job.remove(run_dir / FAILURE))
        with watching(settings, world, claim):
            yield
    except BaseException as error:
        failure = error
        if isinstance(error, OSError | StorageError) and not _still_holds(claim, error, world):
            failure = world.dispossessed()
            failure.agreed = getattr(error, "agreed", False)
        abort_unless_agreed(failure, world)
        record_failure(world, failure)
        if failure is error:
            raise
        raise failure from None
    finally:
        if world.is_root:
            claim.release()
