"""Several runs side by side: the settings in which they differ, and their scores."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from mpi_ps.base.raw_config import flattened
from mpi_ps.checkpoint.reader import Checkpoint, checkpoint_folders, newest_good
from mpi_ps.kinds import kind_of
from mpi_ps.kinds.contract import Request
from mpi_ps.training.report import trivial
from mpi_ps.training.report.outcome import outcome_of
from mpi_ps.workflows.evaluate import evaluate
from mpi_ps.workflows.sweeps import tasks_in


def _settings_of(run: Path) -> dict[str, Any]:
    """By "section.key". Empty for a run that has saved nothing."""
    folders = checkpoint_folders(run)
    if not folders:
        return {}
    config = kind_of(newest_good(run, folders, Checkpoint)).config.model_dump(mode="json")
    return {key: value for key, value in flattened(config) if key != "run.dir"}


def _described(run: Path) -> dict[str, Any]:
    outcome = outcome_of(run)
    return {
        "run": str(run),
        "settings": _settings_of(run),
        "state": outcome.state,
        "step": outcome.step,
        "scores": {name: value for name, value in outcome.scores.items() if trivial.PREFIX not in name},
    }


def runs_in(path: Path) -> list[Path]:
    """A sweep's folder stands for all its runs."""
    if checkpoint_folders(path):
        return [path]
    return tasks_in(path) or [path]


def _differing_keys(all_settings: list[dict[str, Any]]) -> list[str]:
    keys = dict.fromkeys(key for settings in all_settings for key in settings)
    differing = []
    for key in keys:
        values = {repr(settings.get(key)) for settings in all_settings}
        if len(values) > 1:
            differing.append(key)
    return differing


def compare(paths: list[Path], request: Request | None = None) -> list[dict[str, Any]]:
    """The scores are those that training recorded for the model that was kept, and any that `request` asks for."""
    runs = [_described(run) for path in paths for run in runs_in(path)]
    saved_runs = [run for run in runs if run["settings"]]
    differing = _differing_keys([run["settings"] for run in saved_runs])
    for run in saved_runs:
        run["settings"] = {key: run["settings"].get(key) for key in differing}
        if request and request.names_data:
            run["scores"] |= evaluate(replace(request, run=Path(run["run"])))
    return runs
