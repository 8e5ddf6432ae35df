"""Lets one job at a time use a run folder. It needs no locks, which file systems often lack."""

import errno
import json
import logging
import os
import secrets
import shutil
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from mpi_ps.base.files import naming, refresh
from mpi_ps.base.job_folder import PREFIX, JobFolder, job_folders
from mpi_ps.errors import ConfigError

log = logging.getLogger(__name__)

EXPIRY_SECONDS = 30.0  # A live job touches its claim every few seconds.
WATCHED_EXPIRIES = 20  # A claim that looks this many expiry times old has expired, by any clock.
LOOK_INTERVAL_SECONDS = 0.2  # Between two looks at a claim that may be alive.
START_TIME_TOLERANCE_SECONDS = 5  # The start time tells a process from a later one with its id.
TOKEN_BYTES = 8


def _claim_number(path: Path) -> int:
    return int(path.suffix.removeprefix("."))


def _claims(run_dir: Path) -> list[Path]:
    """The claim files, oldest first."""
    return sorted(run_dir.glob("claim.[0-9]*"), key=_claim_number)


def _holder(path: Path) -> dict[str, Any]:
    """What the job that made a claim wrote about itself."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError):  # Released just now, or created and not yet written.
        return {}


def _touched_at(path: Path) -> float:
    """When a claim was last renewed, or 0 if it is gone."""
    try:
        with path.open("rb") as stream:  # Opening makes NFS ask the server.
            return os.fstat(stream.fileno()).st_mtime
    except FileNotFoundError:
        return 0


def _is_process_alive(holder: dict[str, Any]) -> bool | None:
    """None if the holder is on another machine, where we cannot look."""
    if holder.get("host") != socket.gethostname():
        return None
    with suppress(psutil.Error):
        process = psutil.Process(holder["pid"])
        if process.status() == psutil.STATUS_ZOMBIE:
            return False
        return abs(process.create_time() - holder["started"]) < START_TIME_TOLERANCE_SECONDS
    return False


def is_claimed(run_dir: Path) -> bool:
    """Whether there is a claim. Its job may be running, or may have been killed."""
    return bool(_claims(run_dir))


def looks_held(run_dir: Path) -> bool:
    """Whether a job seems to be running here. It does not wait, so it trusts the clocks."""
    claims = _claims(run_dir)
    if not claims:
        return False
    alive = _is_process_alive(_holder(claims[-1]))
    if alive is not None:
        return alive
    return time.time() - _touched_at(claims[-1]) < EXPIRY_SECONDS


def _is_held(path: Path) -> bool:
    """Whether a claim's job is running. For a job on another machine, this may have to wait."""
    alive = _is_process_alive(_holder(path))
    touched_at = _touched_at(path)
    if alive is not None:
        return alive
    # Clocks differ between machines, so a recent claim is watched to see if it is renewed.
    if time.time() - touched_at < WATCHED_EXPIRIES * EXPIRY_SECONDS:
        log.info(f"{path.parent} was in use a moment ago; watching it for up to {EXPIRY_SECONDS:.0f} s")
        deadline = time.monotonic() + EXPIRY_SECONDS
        while time.monotonic() < deadline and _touched_at(path) == touched_at:
            time.sleep(LOOK_INTERVAL_SECONDS)
    return _touched_at(path) > touched_at


def _in_use_error(run_dir: Path, holder: dict[str, Any]) -> ConfigError:
    who = f"process {holder.get('pid')} on {holder.get('host')}"
    if holder.get("job"):
        who += f", Slurm job {holder['job']}"
    return ConfigError(f"{run_dir} is in use by another job ({who}); wait for it, stop it, or choose another run.dir")


class Claim:
    """This job's claim on a run folder.

    Claims are numbered files, and the highest holds. Creating the next one is the atomic step.
    """

    def __init__(self, run_dir: Path) -> None:
        refresh(run_dir)
        run_dir.mkdir(parents=True, exist_ok=True)
        # The number alone is not unique: it starts anew in a folder that is deleted and made again.
        self.token = secrets.token_hex(TOKEN_BYTES)
        self.job_folder = JobFolder(run_dir / f"{PREFIX}{self.token}")
        try:
            expired = self._take_next_number(run_dir)
            self._write_holder()
        except BaseException:
            shutil.rmtree(self.job_folder.path, ignore_errors=True)
            raise
        for path in expired:
            self.job_folder.remove(path)
        for folder in job_folders(run_dir):
            if folder != self.job_folder.path:
                self._shut_out(folder)

    def _take_next_number(self, run_dir: Path) -> list[Path]:
        """Creates this job's claim file. Returns the older ones, which have expired."""
        while True:
            older = _claims(run_dir)
            number = 0
            if older:
                newest = older[-1]
                if _is_held(newest):
                    raise _in_use_error(run_dir, _holder(newest))
                number = _claim_number(newest) + 1
            self.path = run_dir / f"claim.{number}"
            # The job's folder comes before its claim, so that any later job finds the folder.
            with naming(run_dir):
                self.job_folder.path.mkdir(exist_ok=True)
            with suppress(FileExistsError):  # Another job was faster, so look again.
                self.path.touch(exist_ok=False)
                return older

    def _write_holder(self) -> None:
        holder = {
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "started": psutil.Process().create_time(),
            "job": os.environ.get("SLURM_JOB_ID"),
            "token": self.token,
        }
        try:
            self.job_folder.write_text(self.path, json.dumps(holder))
        except OSError:
            with suppress(OSError):
                self.job_folder.remove(self.path)
            raise

    def _shut_out(self, folder: Path) -> None:
        """Removes an earlier job's folder. If that job was only frozen, it can write no more."""
        for unfinished in folder.glob("[!.]*.tmp"):
            log.warning(f"discarding {unfinished.stem} of the last job, which was never completed")
        self.job_folder.remove(folder)

    def holds(self) -> bool:
        """False if the run folder is gone, or if another job took it when this one was silent."""
        try:
            if _holder(self.path).get("token") != self.token:
                return False
            claims = _claims(self.path.parent)
            return bool(claims) and claims[-1] == self.path
        except OSError as error:  # A passing fault of the file server does not prove a loss.
            return error.errno not in (errno.ESTALE, errno.ENOTDIR)

    def renew(self) -> bool:
        """Shows other jobs that this one is alive. Returns whether the claim still holds."""
        held = self.holds()
        if held:
            with suppress(OSError):
                os.utime(self.path)
        return held

    def release(self) -> None:
        if self.holds():
            with suppress(OSError):  # The claim expires anyway when this process ends.
                self.job_folder.remove(self.path)
        shutil.rmtree(self.job_folder.path, ignore_errors=True)
