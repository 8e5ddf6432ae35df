"""Prepares a job's data ahead of the job, so that no queued node waits for the parsing."""

from pathlib import Path

from mpi_ps.base.draft import Draft, Overrides
from mpi_ps.data.inputs import Inputs
from mpi_ps.kinds import kind_for


def prepare(source: Path, output: Path | None, overrides: Overrides) -> list[Path]:
    if source.suffix.lower() == ".toml":
        draft = Draft(source, overrides)
    else:
        output = output or source.with_name(f"{source.name}.prepared")
        draft = Draft({"run": {"dir": "."}, "data": {"path": source}, "model": {"kind": "line"}}, overrides)
    kind = kind_for(draft)
    inputs = Inputs(Path(kind.config.run.dir), output=output)
    kind.job(inputs)
    return sorted(inputs.used)
