"""What can be said of a run from its folder, while it trains or afterwards."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from mpi_ps.base.files import refresh, write_json
from mpi_ps.base.job_folder import JobFolder
from mpi_ps.checkpoint.reader import (
    LAST_COMMITTED,
    Checkpoint,
    Damaged,
    checkpoint_folders,
    newest_step,
    open_verified,
    step_of,
)
from mpi_ps.cluster.mpi.session import FAILURE
from mpi_ps.cluster.supervision.claim import is_claimed, looks_held
from mpi_ps.cluster.supervision.heartbeats import last_beats
from mpi_ps.errors import DataError
from mpi_ps.training.report.progress import STATUS


def read_status(run_dir: Path) -> dict[str, Any]:
    """`status.json`, with the state corrected for a job that could not write its own end."""
    status: dict[str, Any] = {"state": "starting", "ranks": []}
    refresh(run_dir)
    with suppress(FileNotFoundError, NotADirectoryError, ValueError):
        status = json.loads((run_dir / STATUS).read_bytes())
    failure = (run_dir / FAILURE).read_text().strip() if (run_dir / FAILURE).exists() else None
    if not ((run_dir / STATUS).exists() or failure or is_claimed(run_dir)):
        raise DataError(f"{run_dir}: no job has started here; give a run.dir")
    if looks_held(run_dir):
        status["state"] = "running" if status["state"] == "running" else "starting"
    elif failure or status["state"] in ("running", "starting"):
        status["state"] = "failed" if failure else "dead"
    beats = last_beats(run_dir)
    for rank in status["ranks"]:
        rank["activity"] = beats.get(rank["rank"], {}).get("activity")
    return status | {"failure": failure, "last_checkpoint": newest_step(run_dir)}


def verify_checkpoints(run_dir: Path) -> list[dict[str, Any]]:
    """Every checkpoint, newest first, with what is wrong with it."""
    folders = checkpoint_folders(run_dir)
    if not folders and (run_dir / LAST_COMMITTED).exists():
        raise Damaged(f"{run_dir}: its checkpoints are gone")
    if not folders:
        raise DataError(f"{run_dir}: no checkpoint here")
    found = []
    for folder in folders:
        entry: dict[str, Any] = {"step": step_of(folder), "path": str(folder), "problem": None}
        try:
            checkpoint = open_verified(folder)
            entry |= {"shards": len(checkpoint.checksums), "best_step": checkpoint.state["best_step"]}
            entry["bytes"] = sum(path.stat().st_size for path in folder.iterdir())
            entry["arrays"] = {name: checkpoint.shape(name) for name in checkpoint.arrays}
        except (Damaged, FileNotFoundError) as error:
            entry["problem"] = str(error).removeprefix(f"{folder}: ")
        if folder.exists():  # Otherwise a running job has pruned it meanwhile.
            found.append(entry)
    return found


def mark(job_folder: JobFolder, state: str) -> None:
    """Sets the state for a job that ends without training."""
    status: dict[str, Any] = {"ranks": []}
    with suppress(FileNotFoundError, ValueError):
        status = json.loads((job_folder.run_dir / STATUS).read_bytes())
    write_json(job_folder.run_dir / STATUS, status | {"state": state}, job_folder.path)


def planned_steps(checkpoint: Checkpoint) -> int | None:
    """The length of the run that saved it. Format 1 left that to `status.json`."""
    if total_steps := checkpoint.state.get("total_steps"):
        return int(total_steps)
    with suppress(OSError, ValueError, KeyError):
        status = json.loads((checkpoint.folder.parents[1] / STATUS).read_bytes())
        return int(status["total_steps"])
    return None
