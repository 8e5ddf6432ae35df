"""Training and loading from Python."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mpi_ps import job, jobs
from mpi_ps.checkpoint.reader import open_run
from mpi_ps.config import ConfigSource, Overrides
from mpi_ps.trainer import Callback


def train(config: ConfigSource, overrides: Overrides = (), *, callbacks: Sequence[Callback] = ()) -> job.Result:
    """Starts or resumes a run, from a TOML file or a dict of sections. Under mpirun, call it on every rank.

    `overrides` is {"section.key": value} or ["section.key=value"].
    """
    return job.run(config, overrides, callbacks)


def load(run_dir: str | os.PathLike[str]) -> Any:
    """The best or newest model of a run, or that of one checkpoint folder: `Embeddings`, a `Predictor` or a
    `LanguageModel`. It needs no MPI, and works while the run trains."""
    model = jobs.load(open_run(Path(run_dir)))[0]
    getattr(model, "vectors", None)  # Read now, before a running job prunes the checkpoint.
    return model
