"""Ends a job that would otherwise hang. Each rank watches its own main thread, and the next rank's heartbeat file."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from mpi_ps.base.settings import seconds
from mpi_ps.cluster.mpi.session import FAILURE, abort, abort_unless_agreed, record_failure
from mpi_ps.cluster.mpi.world import World
from mpi_ps.cluster.settings import ClusterSettings
from mpi_ps.cluster.supervision.claim import Claim
from mpi_ps.errors import TrainingError

BEAT_BYTES = 512  # Rewritten in place, so that a heartbeat needs no free space.
IDLE_SHARE = 0.01  # Of a core; a main thread that uses less is blocked.

# A killed process cannot speak for itself. This shell does, if the pipe from it closes unannounced.
_WITNESS = """trap '' USR1 USR2 TERM INT
while read -r line; do [ "$line" = done ] && exit; last=$line; done
grep -qs "$3" "$2" || exit # The folder is another job's now.
set -C; { printf '%s\\n' "$last" > "$1"; } 2>/dev/null && printf 'mpi-ps: error: %s\\n' "$last" >&2"""


def beat_path(run_dir: Path, rank: int) -> Path:
    return run_dir / "ranks" / f"{rank}.json"


def read_beat(path: Path) -> dict[str, Any] | None:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError):
        return None


class Watch(threading.Thread):
    def __init__(self, world: World, run_dir: Path, settings: ClusterSettings, claim: Claim | None) -> None:
        super().__init__(name="watch", daemon=True)
        self.world, self.run_dir, self.settings, self.claim = world, run_dir, settings, claim
        self.interval = min(2.0, seconds(settings.timeout) / 8)
        self.main = threading.current_thread()
        self.main_clock = time.pthread_getcpuclockid(threading.get_ident())
        self.ended = threading.Event()
        self.unchanged: dict[str, tuple[object, float]] = {}
        self.beats = 0
        self.file = os.open(beat_path(run_dir, world.rank), os.O_WRONLY | os.O_CREAT, 0o666)
        self.witness: subprocess.Popen[bytes] | None = None
        if world.size > 1 and claim:
            # It shares this rank's link to the launcher, which so notices a death only after it has spoken.
            shared = [int(os.environ["PMI_FD"])] if "PMI_FD" in os.environ else []
            command = ["sh", "-c", _WITNESS, "mpi-ps-witness", str(run_dir / FAILURE), str(claim.path), claim.token]
            self.witness = subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, pass_fds=shared)
        self._beat()

    def _tell_witness(self, line: str) -> None:
        if self.witness and self.witness.stdin:
            with suppress(OSError):
                self.witness.stdin.write(f"{line}\n".encode())

    def _beat(self) -> None:
        world = self.world
        self.beats += 1
        beat = {"beat": self.beats, "host": world.host, "pid": os.getpid(), "activity": world.activity}
        self._tell_witness(f"rank {world.rank} on {world.host} was killed; it was last seen {world.activity}")
        os.pwrite(self.file, json.dumps(beat).encode().ljust(BEAT_BYTES), 0)
        os.close(os.dup(self.file))  # NFS sends a file's changes when it is closed.

    def _still_for(self, name: str, value: object) -> float:
        """How long a value has not changed. It counts looks, not time, so a suspended job wakes up innocent."""
        last, still = self.unchanged.get(name, (None, 0.0))
        self.unchanged[name] = value, still + self.interval if value == last else 0.0
        return self.unchanged[name][1]

    def _where(self) -> str:
        frame = sys._current_frames()[(self.world.helper or self.main).ident or 0]  # noqa: SLF001
        return f"{frame.f_code.co_filename}:{frame.f_lineno} in {frame.f_code.co_name}"

    def _own_problem(self, worked: bool) -> str | None:
        world, settings = self.world, self.settings
        moved = ""
        with suppress(OSError):
            moved = Path(f"/proc/self/task/{(world.helper or self.main).native_id}/io").read_text()
        me = f"rank {world.rank} on {world.host}"
        signs = world.helper or world.polls_made(), world.activity, moved, worked and self.beats
        if self._still_for("main", signs) >= seconds(settings.timeout):
            blocked = f"has been blocked for {settings.timeout} (cluster.timeout)"
            return f"{me} {blocked} while {world.activity}, at {self._where()}"
        waiting = self._still_for("polls", world.helper or world.polls_made()) == 0
        # A rank that waits for others gives the one that is stuck time to speak first.
        if self._still_for("activity", world.activity) >= seconds(settings.busy_timeout) + 4 * self.interval * waiting:
            return (
                f"{me} has been {world.activity} for {settings.busy_timeout} (cluster.busy_timeout), at {self._where()}"
            )
        if self.claim and world.is_root and not self.claim.renew():
            return str(world.dispossessed())
        return None

    def _neighbour_problem(self) -> str | None:
        rank = (self.world.rank + 1) % self.world.size
        beat = read_beat(beat_path(self.run_dir, rank))
        if rank == self.world.rank or not beat or self._still_for("neighbour", beat) < seconds(self.settings.timeout):
            return None
        silence = f"has not responded for {self.settings.timeout} (cluster.timeout)"
        return f"rank {rank} on {beat['host']} {silence}; it was last seen {beat['activity']}"

    def _cpu_seconds(self) -> float:
        helper = self.world.helper
        with suppress(OSError):  # The helper has just ended.
            return time.clock_gettime(helper.clock if helper and helper.clock else self.main_clock)
        return 0.0

    def run(self) -> None:
        used = self._cpu_seconds()
        while not self.ended.wait(self.interval):
            with suppress(OSError):
                self._beat()
            before, used = used, self._cpu_seconds()
            worked = abs(used - before) > IDLE_SHARE * self.interval
            if problem := self._own_problem(worked) or self._neighbour_problem():
                abort(self.world, problem, TrainingError.exit_code)

    def stop(self) -> None:
        self.ended.set()
        self.join()
        os.close(self.file)
        self._tell_witness("done")
        if self.witness:
            self.witness.communicate()


@contextmanager
def watching(folder: Path, settings: ClusterSettings, world: World, claim: Claim | None = None) -> Iterator[None]:
    """Watches the job for the length of the block, with the heartbeats in this folder."""
    watch = None
    try:
        with world.together():
            watch = Watch(world, folder, settings, claim)
            watch.start()
        yield
        world.barrier()
    finally:
        if watch:
            watch.stop()


@contextmanager
def occupying(run_dir: Path, settings: ClusterSettings, world: World) -> Iterator[None]:
    """Claims the run folder and watches the job for the length of the block."""
    claim: Claim = world.on_root(lambda: Claim(run_dir))
    world.run_dir, world.owns_run_dir = run_dir, claim.holds
    try:
        with world.together():
            if world.is_root:
                (run_dir / FAILURE).unlink(missing_ok=True)
                beat_path(run_dir, 0).parent.mkdir(exist_ok=True)
                for old in beat_path(run_dir, 0).parent.glob("*.json"):
                    old.unlink()
        with watching(run_dir, settings, world, claim):
            yield
    except BaseException as error:
        abort_unless_agreed(error, world)
        record_failure(world, error)
        raise
    finally:
        if world.is_root:
            claim.release()


@contextmanager
def watching_without_folder(settings: ClusterSettings, world: World) -> Iterator[None]:
    # With no folder that the nodes share, a rank sees only the heartbeats on its own.
    folder = Path(tempfile.gettempdir(), f"mpi-ps-{world.broadcast(secrets.token_hex(8))}")
    beat_path(folder, 0).parent.mkdir(parents=True, exist_ok=True)
    try:
        with watching(folder, settings, world):
            yield
    finally:
        shutil.rmtree(folder, ignore_errors=True)
