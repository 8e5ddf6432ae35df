"""The runs of a sweep: every combination of the values of some keys."""

import math
import re
from collections.abc import Sequence
from itertools import product
from pathlib import Path

from mpi_ps.base.draft import Draft
from mpi_ps.errors import ConfigError
from mpi_ps.kinds import kind_for

MAX_RUNS = 1000


def combinations(sweeps: Sequence[str]) -> list[list[str]]:
    """From texts like section.key=a,b,c to each run's key=value settings. A comma inside [ ] stays."""
    choices: dict[str, list[str]] = {}
    for sweep in sweeps:
        key, equals, values = sweep.partition("=")
        if not equals or key in choices:
            raise ConfigError(f"--sweep {sweep}: write it as section.key=a,b,c, and give each key once")
        choices[key], depth = [], 0
        for part in values.split(","):
            choices[key].append(f"{choices[key].pop()},{part}" if depth > 0 else f"{key}={part}")
            depth += part.count("[") - part.count("]")
    if math.prod(map(len, choices.values())) > MAX_RUNS:
        raise ConfigError(f"a sweep has at most {MAX_RUNS} runs; give fewer values")
    return [list(settings) for settings in product(*choices.values())] if choices else []


def task_folder(run_dir: Path, task: int) -> Path:
    return run_dir / f"task-{task}"


def tasks_in(run_dir: Path) -> list[Path]:
    folders = [path for path in run_dir.glob("task-*") if re.fullmatch(r"task-\d+", path.name)]
    return sorted(folders, key=lambda path: int(path.name.removeprefix("task-")))


def runs_of(config: Path, overrides: list[str], sweeps: Sequence[str]) -> dict[Path, list[str]]:
    """By folder, each run's overrides. All are checked before any starts."""
    runs = {}
    for task, settings in enumerate(combinations(sweeps)):
        folder = task_folder(Path(kind_for(Draft(config, overrides + settings)).config.run.dir), task)
        runs[folder] = [*overrides, *settings, f"run.dir={folder.absolute()}"]
    return runs
