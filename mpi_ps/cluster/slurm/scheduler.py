"""What Slurm says about the running job."""

import os
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from mpi_ps.errors import ConfigError


def parse_time(text: str) -> float:
    """Seconds in one of Slurm's forms: M, M:S, H:M:S, D-H, D-H:M or D-H:M:S."""
    days, _, rest = text.rpartition("-")
    parts = [int(part) for part in rest.split(":")]
    if len(parts) > 3:
        raise ValueError(text)
    units = (3600, 60, 1) if days or len(parts) == 3 else (60, 1)
    return int(days or 0) * 86400 + sum(part * unit for part, unit in zip(parts, units, strict=False))


def seconds_left() -> float | None:
    """Until the wall-time limit, or None outside a job or with no limit."""
    if job := os.environ.get("SLURM_JOB_ID"):
        with suppress(OSError, ValueError, subprocess.SubprocessError):
            command = ["squeue", "--noheader", "--jobs", job, "--Format", "JobID:24,TimeLeft:24"]
            table = subprocess.run(command, capture_output=True, text=True, timeout=20, check=True).stdout
            # One task of an array has the array's own id, and asking for that lists them all.
            left = dict(line.split() for line in table.splitlines()).get(job, "")
            return None if left == "UNLIMITED" else parse_time(left)
    # Only where Slurm cannot be asked, as in a container: this keeps its value when the limit is extended.
    with suppress(KeyError, ValueError):
        if (seconds := float(os.environ["SLURM_JOB_END_TIME"]) - time.time()) > 0:
            return seconds
    return None


def submit(script: str, run_dir: Path) -> str:
    """Keeps the script in the run folder and queues it; returns the job's id."""
    if not shutil.which("sbatch"):
        raise ConfigError("sbatch was not found; run this on a login node, or see the script with --dry-run")
    run_dir.mkdir(parents=True, exist_ok=True)
    (run_dir / "job.sbatch").write_text(script, errors="surrogateescape")
    done = subprocess.run(["sbatch", "--parsable", run_dir / "job.sbatch"], capture_output=True, text=True, check=False)
    if done.returncode:
        raise ConfigError(f"Slurm refused {run_dir / 'job.sbatch'}: {done.stderr.strip()}")
    return done.stdout.strip().partition(";")[0]
