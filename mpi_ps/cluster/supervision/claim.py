"""One job at a time in a run folder, without file locks, which parallel file systems often lack."""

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


def _claims(run_dir: Path) -> list[Path]:
    return sorted(run_dir.glob("claim.[0-9]*"), key=lambda path: int(path.suffix[1:]))


def _holder(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError):  # Released just now, or created and not yet written.
        return {}


def _touched(path: Path) -> float:
    try:
        with path.open("rb") as stream:  # Opening makes NFS ask the server.
            return os.fstat(stream.fileno()).st_mtime
    except FileNotFoundError:
        return 0


def _runs_here(holder: dict[str, Any]) -> bool | None:
    """Whether the holder's process is alive; None if it is on another machine."""
    if holder.get("host") != socket.gethostname():
        return None
    with suppress(psutil.Error):
        process = psutil.Process(holder["pid"])
        return process.status() != psutil.STATUS_ZOMBIE and abs(process.create_time() - holder["started"]) < 5
    return False


def is_claimed(run_dir: Path) -> bool:
    """By a job that runs, or by one that was killed."""
    return bool(_claims(run_dir))


def looks_held(run_dir: Path) -> bool:
    for path in _claims(run_dir)[-1:]:
        alive = _runs_here(_holder(path))
        return time.time() - _touched(path) < EXPIRY_SECONDS if alive is None else alive
    return False


def _is_alive(path: Path) -> bool:
    alive, touched = _runs_here(_holder(path)), _touched(path)
    if alive is not None:
        return alive
    # Clocks differ between machines, so a claim that is not very old is watched for a sign of life.
    if time.time() - touched < 20 * EXPIRY_SECONDS:
        log.info(f"{path.parent} was in use a moment ago; watching it for up to {EXPIRY_SECONDS:.0f} s")
        deadline = time.monotonic() + EXPIRY_SECONDS
        while time.monotonic() < deadline and _touched(path) == touched:
            time.sleep(0.2)
    return _touched(path) > touched


class Claim:
    """Claims are numbered and the highest holds; creating the next number is the atomic step."""

    def __init__(self, run_dir: Path) -> None:
        refresh(run_dir)
        run_dir.mkdir(parents=True, exist_ok=True)
        self.token = secrets.token_hex(8)  # A folder that is deleted and made again has the same numbers.
        self.job = JobFolder(run_dir / f"{PREFIX}{self.token}")
        try:
            older = self._take_next_number(run_dir)
            self._sign()
        except BaseException:
            shutil.rmtree(self.job.path, ignore_errors=True)
            raise
        for path in older:
            self.job.remove(path)
        for folder in job_folders(run_dir):
            if folder != self.job.path:
                self._shut_out(folder)

    def _take_next_number(self, run_dir: Path) -> list[Path]:
        """Returns the claims that have lapsed."""
        while True:
            older = _claims(run_dir)
            if older and _is_alive(older[-1]):
                holder = _holder(older[-1])
                job = f", Slurm job {holder['job']}" if holder.get("job") else ""
                raise ConfigError(
                    f"{run_dir} is in use by another job (process {holder.get('pid')} on {holder.get('host')}{job}); "
                    "wait for it, stop it, or choose another run.dir"
                )
            self.path = run_dir / f"claim.{int(older[-1].suffix[1:]) + 1 if older else 0}"
            with naming(run_dir):
                self.job.path.mkdir(exist_ok=True)  # Before the claim, so that any later claimant finds it.
            with suppress(FileExistsError):
                self.path.touch(exist_ok=False)
                return older

    def _sign(self) -> None:
        holder = {
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "started": psutil.Process().create_time(),
            "job": os.environ.get("SLURM_JOB_ID"),
            "token": self.token,
        }
        try:
            self.job.write_text(self.path, json.dumps(holder))
        except OSError:
            with suppress(OSError):
                self.job.remove(self.path)
            raise

    def _shut_out(self, folder: Path) -> None:
        """Without its folder, a job that was only frozen can change nothing more."""
        for unfinished in folder.glob("[!.]*.tmp"):
            log.warning(f"discarding {unfinished.stem} of the last job, which was never completed")
        self.job.remove(folder)

    def holds(self) -> bool:
        """False if the folder is gone, or if another job has taken it, having seen no sign of life from this one."""
        try:
            return _holder(self.path).get("token") == self.token and _claims(self.path.parent)[-1:] == [self.path]
        except OSError as error:  # A file server's hiccup is no proof of loss.
            return error.errno not in (errno.ESTALE, errno.ENOTDIR)

    def renew(self) -> bool:
        if held := self.holds():
            with suppress(OSError):
                os.utime(self.path)
        return held

    def release(self) -> None:
        if self.holds():
            with suppress(OSError):  # It lapses when this process ends.
                self.job.remove(self.path)
        shutil.rmtree(self.job.path, ignore_errors=True)
