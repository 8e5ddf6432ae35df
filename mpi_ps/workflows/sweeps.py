"""The runs of a sweep: every combination of the values of some keys."""

import math
import re
from collections.abc import Sequence
from itertools import product
from pathlib import Path

from mpi_ps.base.raw_config import RawConfig
from mpi_ps.errors import ConfigError
from mpi_ps.kinds import kind_for

MAX_RUNS = 1000


def _split_values(text: str) -> list[str]:
    """At the commas, but not at one inside [ ]."""
    values: list[str] = []
    depth = 0
    for part in text.split(","):
        if depth > 0:
            values[-1] += f",{part}"
        else:
            values.append(part)
        depth += part.count("[") - part.count("]")
    return values


def combinations(sweeps: Sequence[str]) -> list[list[str]]:
    """From texts like section.key=a,b,c to each run's key=value settings."""
    if not sweeps:
        return []
    choices: dict[str, list[str]] = {}
    for sweep in sweeps:
        key, equals, values = sweep.partition("=")
        if not equals or key in choices:
            raise ConfigError(f"--sweep {sweep}: write it as section.key=a,b,c, and give each key once")
        choices[key] = [f"{key}={value}" for value in _split_values(values)]
    if math.prod(map(len, choices.values())) > MAX_RUNS:
        raise ConfigError(f"a sweep has at most {MAX_RUNS} runs; give fewer values")
    return [list(settings) for settings in product(*choices.values())]


def task_folder(run_dir: Path, task: int) -> Path:
    return run_dir / f"task-{task}"


def tasks_in(run_dir: Path) -> list[Path]:
    folders = [path for path in run_dir.glob("task-*") if re.fullmatch(r"task-\d+", path.name)]
    return sorted(folders, key=lambda path: int(path.name.removeprefix("task-")))


def runs_of(config: Path, overrides: list[str], sweeps: Sequence[str]) -> dict[Path, list[str]]:
    """By folder, each run's overrides. All are checked before any starts."""
    runs = {}
    for task, settings in enumerate(combinations(sweeps)):
        kind = kind_for(RawConfig(config, overrides + settings))
        folder = task_folder(Path(kind.config.run.dir), task)
        runs[folder] = [*overrides, *settings, f"run.dir={folder.absolute()}"]
    return runs
