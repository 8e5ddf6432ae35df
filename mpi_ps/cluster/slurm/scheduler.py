"""Calls Slurm's commands, to queue a job and to learn how long the running one has left."""

import os
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from mpi_ps.errors import ConfigError

MINUTE = 60
HOUR = 60 * MINUTE
DAY = 24 * HOUR
SQUEUE_TIMEOUT_SECONDS = 20


def parse_time(text: str) -> float:
    """Seconds in one of Slurm's forms: M, M:S, H:M:S, D-H, D-H:M or D-H:M:S."""
    days, _, clock = text.rpartition("-")
    parts = [int(part) for part in clock.split(":")]
    if len(parts) > 3:
        raise ValueError(text)
    starts_with_hours = bool(days) or len(parts) == 3
    units = (HOUR, MINUTE, 1) if starts_with_hours else (MINUTE, 1)
    seconds = int(days or 0) * DAY
    for part, unit in zip(parts, units, strict=False):
        seconds += part * unit
    return seconds


def _seconds_left_by_squeue(job_id: str) -> float | None:
    """None for a job with no limit. Raises ValueError if squeue does not list the job."""
    finished = subprocess.run(
        ["squeue", "--noheader", "--jobs", job_id, "--Format", "JobID:24,TimeLeft:24"],
        capture_output=True,
        text=True,
        timeout=SQUEUE_TIMEOUT_SECONDS,
        check=True,
    )
    # One task of an array has the id of the whole array, and asking for that id lists them all.
    left_by_job = dict(line.split() for line in finished.stdout.splitlines())
    left = left_by_job.get(job_id, "")
    return None if left == "UNLIMITED" else parse_time(left)


def seconds_left() -> float | None:
    """The time until the wall-time limit. It is None outside a job, or with no limit."""
    job_id = os.environ.get("SLURM_JOB_ID")
    if job_id:
        with suppress(OSError, ValueError, subprocess.SubprocessError):
            return _seconds_left_by_squeue(job_id)
    # This is for where Slurm cannot be asked, as in a container. It comes second because the
    # variable keeps its value when the limit is extended.
    with suppress(KeyError, ValueError):
        seconds = float(os.environ["SLURM_JOB_END_TIME"]) - time.time()
        if seconds > 0:
            return seconds
    return None


def submit(script: str, path: Path) -> str:
    """Keeps the script in this file, and queues it. Returns the job's id."""
    if not shutil.which("sbatch"):
        raise ConfigError("sbatch was not found; run this on a login node, or see the script with --dry-run")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(script, errors="surrogateescape")
    finished = subprocess.run(
        ["sbatch", "--parsable", path],
        capture_output=True,
        text=True,
        check=False,
    )
    if finished.returncode:
        raise ConfigError(f"Slurm refused {path}: {finished.stderr.strip()}")
    job_id, _, _ = finished.stdout.strip().partition(";")  # The cluster's name may follow.
    return job_id
