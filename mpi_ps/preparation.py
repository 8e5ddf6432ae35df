"""Prepares a job's data ahead of the job, so that no queued node waits for the parsing."""

from pathlib import Path

from mpi_ps import jobs
from mpi_ps.config import Draft, Overrides
from mpi_ps.jobs.base import Inputs


def prepare(source: Path, output: Path | None, overrides: Overrides) -> list[Path]:
    if source.suffix.lower() == ".toml":
        draft = Draft(source, overrides)
    else:
        output = output or source.with_name(f"{source.name}.prepared")
        draft = Draft({"run": {"dir": "."}, "data": {"path": source}, "model": {"kind": "line"}}, overrides)
    job_type, config = jobs.checked(draft)
    inputs = Inputs(Path(config.run.dir), output=output)
    job_type(config, inputs)
    return sorted(inputs.used)
