"""One job at a time in a run folder, without file locks, which parallel file systems often lack."""

import errno
import json
import logging
import os
import secrets
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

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
        run_dir.mkdir(parents=True, exist_ok=True)
        self.token = secrets.token_hex(16)  # A folder that is deleted and made again has the same numbers.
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
            with suppress(FileExistsError):
                self.path.touch(exist_ok=False)
                break
        me = {"host": socket.gethostname(), "pid": os.getpid(), "started": psutil.Process().create_time()}
        try:
            self.path.write_text(json.dumps({**me, "job": os.environ.get("SLURM_JOB_ID"), "token": self.token}))
        except OSError:
            self.path.unlink(missing_ok=True)
            raise
        for path in older:
            path.unlink(missing_ok=True)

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
                self.path.unlink()
