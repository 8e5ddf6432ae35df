"""Training and loading from Python."""

import math
import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import tomli_w

from mpi_ps.base import plugins
from mpi_ps.base.console import log_to_console, surviving_closure
from mpi_ps.base.raw_config import DEFAULT_CONFIGS, ConfigSource, Overrides, RawConfig
from mpi_ps.base.scratch import scratch_folder
from mpi_ps.checkpoint.reader import newest_step
from mpi_ps.cluster.mpi import launcher
from mpi_ps.cluster.supervision.local_ranks import run_ranks
from mpi_ps.data.files.parquet import as_file
from mpi_ps.errors import EXIT_RESUMABLE, ConfigError, DataError, StorageError, TrainingError, suggestion
from mpi_ps.kinds import kind_for, kind_of
from mpi_ps.results.text.fasttext_file import read_classifier
from mpi_ps.training.options import Callback
from mpi_ps.training.report.metrics import last_record
from mpi_ps.workflows.evaluate import open_model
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
    if ranks < 1 or callbacks or launcher.announced().size > 1:
        raise ConfigError("ranks starts new processes: use it outside mpirun, and name callbacks in train.callbacks")
    raw_config = RawConfig(config, overrides)
    run_dir = Path(kind_for(raw_config).config.run.dir)
    if ":" in raw_config.get("model", "kind"):
        plugins.allow(raw_config.get("model", "kind"))  # As training in this process would, for a later `load`.
    with scratch_folder() as scratch:
        Path(scratch, "config.toml").write_text(tomli_w.dumps(raw_config.values), encoding="utf-8")
        finished = _launch(Path(scratch, "config.toml"), raw_config.cleared, ranks)
    return Result(run_dir, finished, newest_step(run_dir) or 0, last_record(run_dir))


def _launch(config: Path, cleared: list[str], ranks: int) -> bool:
    """Passes the ranks' messages on to where a notebook shows them, and raises their error here."""
    failure: list[str] = []
    unended = {1: b"", 2: b""}

    def relay(descriptor: int, data: bytes) -> None:
        *lines, unended[descriptor] = (unended[descriptor] + data).splitlines(keepends=True) + [b""] * data.endswith(
            b"\n"
        )
        for line in (line.decode(errors="replace") for line in lines):
            if descriptor == 2 and (failure or line.startswith("mpi-ps: error: ")):
                failure.append(line.removeprefix("mpi-ps: error: "))
            else:
                with surviving_closure(descriptor):
                    (sys.stdout if descriptor == 1 else sys.stderr).write(line)

    words = ["train", str(config), *(f"--set={key}=" for key in cleared)]
    code, reason = run_ranks(ranks, words, relay, {"PYTHONPATH": os.pathsep.join(sys.path)})
    if reason == "SIGINT":
        raise KeyboardInterrupt
    if code not in (0, EXIT_RESUMABLE):
        kind = next((kind for kind in (ConfigError, DataError, StorageError) if kind.exit_code == code), TrainingError)
        raise kind("".join(failure).strip() or f"the ranks ended with exit code {code}")
    return code == 0


def load(run_dir: str | os.PathLike[str], *, allow: Sequence[str] = ()) -> Any:
    """The best or newest model of a run, or that of one checkpoint folder: `Embeddings`, a `Predictor`, a
    `TextClassifier` or a `LanguageModel`. It needs no MPI, and works while the run trains. It also reads the .bin file
    of a classifier from fastText.

    `allow` lists the modules that a run of your own model may import.
    """
    plugins.allow(allow)
    if Path(run_dir).is_file():
        return read_classifier(Path(run_dir))
    while True:
        checkpoint = open_model(Path(run_dir))
        try:
            return kind_of(checkpoint).load(checkpoint)
        except OSError:
            if checkpoint.folder.exists():  # Otherwise a running job has pruned it, and there is a newer one.
                raise


def fit(
    kind: str,
    data: Any,
    overrides: Overrides = (),
    *,
    ranks: int = 1,
    items: Any = None,
    users: Any = None,
    nodes: Any = None,
) -> Any:
    """Trains one of the default configs on data in memory, and returns the model as `load` would.

    `data` is a NetworkX graph, a SciPy adjacency matrix or rows of edges; `(x, y)` with a dense or sparse `x`;
    sentences; `(texts, labels)`; or a pandas or Arrow table of any of these.
    `items`, `users` and `nodes` are tables of attributes, for the keys of those names.
    The run is thrown away unless `overrides` sets run.dir.
    A stop that `overrides` did not ask for is an error.
    """
    kinds = sorted(path.stem for path in DEFAULT_CONFIGS.glob("*.toml"))
    if kind not in kinds:
        raise ConfigError(f"no default config is called {kind!r}; {suggestion(kind, kinds)}")
    if launcher.announced().size > 1:
        raise ConfigError("fit starts its own ranks; under mpirun, use mpi_ps.train with data.path")
    log_to_console()
    with scratch_folder() as scratch, ExitStack() as files:
        raw_config = RawConfig(DEFAULT_CONFIGS / f"{kind}.toml", overrides)
        if "run.dir" not in raw_config.overridden:
            raw_config.set("run.dir", Path(scratch, "run"))
        raw_config.set("data.path", Path(scratch, "data"))
        for key, table in {"items": items, "users": users, "nodes": nodes}.items():
            if table is not None:
                raw_config.set(f"data.{key}", files.enter_context(as_file(table)))
        checked = kind_for(raw_config)
        if isinstance(data, str | Path):
            raise DataError("data is for objects in memory; give a file as data.path")
        checked.store(data, Path(scratch, "data"))
        result = train(raw_config.values, dict.fromkeys(raw_config.cleared), ranks=ranks)
        limits = checked.config.run
        if not (result.finished or result.step >= (limits.stop_at_step or math.inf) or limits.max_time):
            raise TrainingError(
                f"fit was stopped at step {result.step}, before the end, by a signal or a time limit; "
                "set run.dir to keep the checkpoints, and call it again to go on"
            )
        checkpoint = open_model(result.run_dir)
        return kind_of(checkpoint).load_whole(checkpoint)
