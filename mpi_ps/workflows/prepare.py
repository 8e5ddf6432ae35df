"""Prepares a job's data ahead of the job, so that no queued node waits for the parsing."""

import glob
from functools import partial
from pathlib import Path
from typing import Any

from mpi_ps.base.background import promptly
from mpi_ps.base.raw_config import Overrides, RawConfig
from mpi_ps.checkpoint.reader import newest_readable
from mpi_ps.cluster.mpi.session import session
from mpi_ps.cluster.supervision import signals
from mpi_ps.cluster.supervision.stops import StoppableRanks, Stopped, Stops
from mpi_ps.cluster.supervision.watch import watching
from mpi_ps.data.inputs import Inputs
from mpi_ps.errors import ConfigError
from mpi_ps.kinds import kind_for
from mpi_ps.kinds.contract import Kind
from mpi_ps.workflows.resume import resumed_kind
from mpi_ps.workflows.sharing import is_launched


def _request(source: Path, output: Path | None, overrides: Overrides) -> tuple[Kind[Any], Path | None]:
    if source.suffix.lower() == ".toml":
        raw_config = RawConfig(source, overrides)
        saved = newest_readable(Path(kind_for(raw_config).config.run.dir))
        return resumed_kind(raw_config, saved), output
    if not output and not source.exists() and glob.has_magic(str(source)):
        raise ConfigError(f"name a folder for what is prepared from {source}")
    raw_config = RawConfig({"run": {"dir": "."}, "data": {"path": source}, "model": {"kind": "line"}}, overrides)
    beside_source = source.absolute().with_name(f"{source.absolute().name}.prepared")
    return kind_for(raw_config), output or beside_source


def prepare(source: Path, output: Path | None, overrides: Overrides) -> list[Path]:
    """Under a launcher, every rank takes part. Returns the folders."""
    if not is_launched():
        kind, output = _request(source, output, overrides)
        inputs = Inputs(Path(kind.config.run.dir), output=output)
        promptly(partial(kind.job, inputs))
        return sorted(inputs.used)
    with session() as world, signals.noted():
        with world.together():
            kind, output = _request(source, output, overrides)
        run_dir = Path(kind.config.run.dir)
        world.activity = "preparing the data"
        try:
            with watching(kind.config.cluster, world), world.alike():
                inputs = Inputs(run_dir, StoppableRanks(Stops(world, run_dir)), output)
                kind.job(inputs)
        except Stopped as reason:
            raise Stopped(f"stopped by {reason} while preparing the data; run the same command again") from None
        return sorted(inputs.used) if world.is_root else []
