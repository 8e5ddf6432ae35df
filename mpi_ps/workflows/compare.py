"""Several runs side by side: the settings in which they differ, and their scores."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from mpi_ps.base.draft import flattened
from mpi_ps.checkpoint.reader import Checkpoint, checkpoint_folders, newest_good
from mpi_ps.kinds import kind_of
from mpi_ps.kinds.contract import Request
from mpi_ps.training.report import trivial
from mpi_ps.training.report.outcome import outcome_of
from mpi_ps.workflows.evaluate import evaluate
from mpi_ps.workflows.sweeps import tasks_in


def _described(run: Path) -> dict[str, Any]:
    outcome, folders = outcome_of(run), checkpoint_folders(run)
    config = kind_of(newest_good(run, folders, Checkpoint)).config.model_dump(mode="json") if folders else {}
    settings = {key: value for key, value in flattened(config) if key != "run.dir"}
    return {
        "run": str(run),
        "settings": settings,
        "state": outcome.state,
        "step": outcome.step,
        "scores": {name: value for name, value in outcome.scores.items() if trivial.PREFIX not in name},
    }


def compare(paths: list[Path], request: Request | None = None) -> list[dict[str, Any]]:
    """The scores are those that training recorded for the model that was kept, and any that `request` asks for."""
    runs = [_described(run) for path in paths for run in (not checkpoint_folders(path) and tasks_in(path)) or [path]]
    saved = [run for run in runs if run["settings"]]
    keys = {key: 0 for run in saved for key in run["settings"]}
    differing = [key for key in keys if len({repr(run["settings"].get(key)) for run in saved}) > 1]
    for run in saved:
        run["settings"] = {key: run["settings"].get(key) for key in differing}
        if request and (request.data or request.labels or request.edges or request.similarity or request.analogies):
            run["scores"] |= evaluate(replace(request, run=Path(run["run"])))
    return runs
