"""Prepares a job's data ahead of the job, so that no queued node waits for the parsing."""

import glob
from functools import partial
from pathlib import Path
from typing import Any

from mpi_ps.base.draft import Draft, Overrides
from mpi_ps.base.helper import promptly
from mpi_ps.cluster.mpi.session import session
from mpi_ps.cluster.supervision import signals
from mpi_ps.cluster.supervision.stops import Stopped, Stops
from mpi_ps.cluster.supervision.watch import watching
from mpi_ps.data.inputs import Inputs
from mpi_ps.errors import ConfigError
from mpi_ps.kinds import kind_for
from mpi_ps.kinds.contract import Kind
from mpi_ps.workflows.resume import newest_readable, resumed_kind
from mpi_ps.workflows.sharing import is_launched


def _request(source: Path, output: Path | None, overrides: Overrides) -> tuple[Kind[Any], Path | None]:
    if source.suffix.lower() == ".toml":
        draft = Draft(source, overrides)
        saved = newest_readable(Path(kind_for(draft).config.run.dir))
        return resumed_kind(draft, saved), output
    if not output and not source.exists() and glob.has_magic(str(source)):
        raise ConfigError(f"name a folder for what is prepared from {source}")
    draft = Draft({"run": {"dir": "."}, "data": {"path": source}, "model": {"kind": "line"}}, overrides)
    return kind_for(draft), output or source.absolute().with_name(f"{source.absolute().name}.prepared")


def prepare(source: Path, output: Path | None, overrides: Overrides) -> list[Path]:
    """Under a launcher, every rank takes part. Returns the folders."""
    if not is_launched():
        kind, output = _request(source, output, overrides)
        promptly(partial(kind.job, inputs := Inputs(Path(kind.config.run.dir), None, output)))
        return sorted(inputs.used)
    with session() as world, signals.noted():
        with world.together():
            kind, output = _request(source, output, overrides)
        run_dir, world.activity = Path(kind.config.run.dir), "preparing the data"
        try:
            with watching(kind.config.cluster, world), world.alike():
                kind.job(inputs := Inputs(run_dir, Stops(world, run_dir), output))
        except Stopped as reason:
            raise Stopped(f"stopped by {reason} while preparing the data; run the same command again") from None
        return sorted(inputs.used) if world.is_root else []
