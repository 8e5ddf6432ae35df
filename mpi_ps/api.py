"""Training and loading from Python."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tomli_w

from mpi_ps.base.console import log_to_console
from mpi_ps.base.draft import DEFAULT_CONFIGS, ConfigSource, Draft, Overrides
from mpi_ps.checkpoint.reader import checkpoint_folders, open_run, step_of
from mpi_ps.cluster.mpi import launcher
from mpi_ps.errors import EXIT_RESUMABLE, ConfigError, DataError, Error, TrainingError, suggestion
from mpi_ps.kinds import kind_for, kind_of
from mpi_ps.training.report.metrics import last_record
from mpi_ps.training.trainer import Callback
from mpi_ps.workflows.train import Result, run_job


def train(
    config: ConfigSource, overrides: Overrides = (), *, ranks: int = 1, callbacks: Sequence[Callback] = ()
) -> Result:
    """Starts or resumes a run, from a TOML file or a dict of sections.

    `overrides` is {"section.key": value} or ["section.key=value"]. With `ranks`, it starts that many on this machine;
    under mpirun, call it on every rank instead.
    """
    if ranks == 1:
        return run_job(config, overrides, callbacks)
    if ranks < 1 or callbacks or launcher.announced()[1] > 1:
        raise ConfigError("ranks starts new processes: use it outside mpirun, and name callbacks in train.callbacks")
    draft = Draft(config, overrides)
    run_dir = Path(kind_for(draft).config.run.dir)
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "config.toml").write_text(tomli_w.dumps(draft.values), encoding="utf-8")
        finished = _launch(Path(scratch, "config.toml"), ranks)
    return Result(run_dir, finished, step_of(checkpoint_folders(run_dir)[0]), last_record(run_dir))


def _launch(config: Path, ranks: int) -> bool:
    """Passes the ranks' messages on to where a notebook shows them, and raises their error here."""
    command = [*launcher.mpirun(ranks), sys.executable, "-m", "mpi_ps", "train", str(config)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    failure: list[str] = []
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, env=environment
    ) as process:
        try:
            for line in process.stderr or ():
                if failure or line.startswith("mpi-ps: error: "):
                    failure.append(line.removeprefix("mpi-ps: error: "))
                else:
                    sys.stderr.write(line)
        except KeyboardInterrupt:
            process.terminate()
            process.communicate()
            raise
    if process.returncode not in (0, EXIT_RESUMABLE):
        kind = next((kind for kind in Error.__subclasses__() if kind.exit_code == process.returncode), TrainingError)
        raise kind("".join(failure).strip() or f"the ranks ended with exit code {process.returncode}")
    return process.returncode == 0


def load(run_dir: str | os.PathLike[str]) -> Any:
    """The best or newest model of a run, or that of one checkpoint folder: `Embeddings`, a `Predictor` or a
    `LanguageModel`. It needs no MPI, and works while the run trains."""
    while True:
        checkpoint = open_run(Path(run_dir))
        try:
            return kind_of(checkpoint).load(checkpoint)
        except OSError:
            if checkpoint.folder.exists():  # Otherwise a running job has pruned it, and there is a newer one.
                raise


def fit(kind: str, data: Any, overrides: Overrides = (), *, ranks: int = 1) -> Any:
    """Trains one of the default configs on data in memory, and returns the model as `load` would.

    `data` is a NetworkX graph, a SciPy adjacency matrix or rows of edges; `(x, y)` with a dense or sparse `x`; or
    sentences. The run is thrown away unless `overrides` sets run.dir.
    """
    kinds = sorted(path.stem for path in DEFAULT_CONFIGS.glob("*.toml"))
    if kind not in kinds:
        raise ConfigError(f"no default config is called {kind!r}; {suggestion(kind, kinds)}")
    if launcher.announced()[1] > 1:
        raise ConfigError("fit starts its own ranks; under mpirun, use mpi_ps.train with data.path")
    log_to_console()
    with tempfile.TemporaryDirectory() as scratch:
        draft = Draft(DEFAULT_CONFIGS / f"{kind}.toml", overrides)
        if "run.dir" not in draft.overridden:
            draft.set("run.dir", Path(scratch, "run"))
        draft.set("data.path", Path(scratch, "data"))
        checked = kind_for(draft)
        if isinstance(data, str | Path):
            raise DataError("data is for objects in memory; give a file as data.path")
        checked.store(data, Path(scratch, "data"))
        return load(train(draft.values, ranks=ranks).run_dir)
