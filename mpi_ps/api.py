"""Training and loading from Python."""

import os
from collections.abc import Sequence
from pathlib import Path

from mpi_ps import job
from mpi_ps.checkpoint.reader import open_run
from mpi_ps.config import ConfigSource, Overrides
from mpi_ps.results.embeddings import Embeddings
from mpi_ps.trainer import Callback


def train(config: ConfigSource, overrides: Overrides = (), *, callbacks: Sequence[Callback] = ()) -> job.Result:
    """Starts or resumes a run, from a TOML file or a dict of sections. Under mpirun, call it on every rank.

    `overrides` is {"section.key": value} or ["section.key=value"].
    """
    return job.run(config, overrides, callbacks)


def load(run_dir: str | os.PathLike[str]) -> Embeddings:
    """The model of a run, or of one checkpoint folder. It needs no MPI, and works while the run trains."""
    model = Embeddings(open_run(Path(run_dir)))
    model.vectors  # noqa: B018  Read now, before a running job prunes the checkpoint.
    return model
