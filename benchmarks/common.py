"""What the benchmarks share: running each side on the same cores, and comparing them."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from mpi_ps.base.raw_config import DEFAULT_CONFIGS
from mpi_ps.cluster.mpi.launcher import mpirun
from mpi_ps.training.report.metrics import last_record

PEERS = Path(__file__).parent / "peers"
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(PEERS.parent), str(PEERS.parents[1]), os.environ.get("PYTHONPATH")])
)
Rows = Iterator[Sequence[Any]]  # A table; the first row has the headings.
SEEDS = range(3)
MPI_PS = [sys.executable, "-m", "mpi_ps"]


def pinned(cores: int, first: int = 0) -> list[str]:
    return ["taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[first : first + cores]))]


def output(command: list[Any], cores: int, first_core: int = 0) -> tuple[str, float]:
    """What a command prints on this many cores, and the seconds that it takes."""
    start = time.perf_counter()
    done = subprocess.run(
        [*pinned(cores, first_core), *map(str, command)], capture_output=True, text=True, timeout=7200
    )
    if done.returncode not in (0, 75):
        sys.exit(f"{command} failed:\n{done.stdout[-2000:]}\n{done.stderr[-2000:]}")
    return done.stdout, time.perf_counter() - start


def json_output(command: list[Any], cores: int) -> dict[str, Any]:
    text, seconds = output(command, cores)
    return json.loads(text.splitlines()[-1]) | {"process_seconds": seconds}


def train_words(kind: str, run_dir: Path, settings: dict[str, Any]) -> list[str]:
    sets = [f"--set={key}={value}" for key, value in {"run.dir": run_dir, **settings}.items()]
    return [str(DEFAULT_CONFIGS / f"{kind}.toml"), *sets]


def forget_training(run_dir: Path) -> None:
    shutil.rmtree(run_dir / "checkpoints", ignore_errors=True)
    (run_dir / "last-checkpoint").unlink(missing_ok=True)


def train(
    kind: str, run_dir: Path, ranks: int, settings: dict[str, Any], keep_data: bool = False, first_core: int = 0
) -> dict[str, Any]:
    """A fresh run; returns its status.json, with the whole process's seconds and the last record of metrics."""
    if not keep_data:
        shutil.rmtree(run_dir, ignore_errors=True)
    forget_training(run_dir)
    _, seconds = output([*mpirun(ranks), *MPI_PS, "train", *train_words(kind, run_dir, settings)], ranks, first_core)
    last = last_record(run_dir)
    return json.loads((run_dir / "status.json").read_text()) | {"process_seconds": seconds, "last": last}


def evaluate(run_dir: Path, *words: Any) -> dict[str, Any]:
    return json_output([*MPI_PS, "eval", run_dir, "--json", *words], os.cpu_count() or 1)


def spread(values: Iterable[float], form: str = ".1f") -> str:
    """The median and the range."""
    values = sorted(values)
    return f"{statistics.median(values):{form}} ({values[0]:{form}}-{values[-1]:{form}})"


@dataclass
class Trial:
    seconds: float  # Of every process from the user's file to the model's.
    quality: Sequence[float]
    rate: float | None = None  # While training, where the tool tells.


def race(quality: str, form: str, unit: str, tools: dict[str, Callable[[int], Trial]]) -> Rows:
    """Runs the tools in turn, with a new seed each time round. The first is ours."""
    trials = list(zip(*([run(seed) for run in tools.values()] for seed in SEEDS), strict=True))
    ours = statistics.median(trial.seconds for trial in trials[0])
    yield "tool", "seconds", quality, "mpi_ps is sooner by", f"{unit}/s while training"
    for name, own in zip(tools, trials, strict=True):
        seconds, rates = [trial.seconds for trial in own], [trial.rate for trial in own if trial.rate]
        scores = " / ".join(f"{score:{form}}" for score in np.median([trial.quality for trial in own], axis=0))
        sooner = "" if name.startswith("mpi_ps") else f"{statistics.median(seconds) / ours:.1f}x"
        yield name, spread(seconds), scores, sooner, tqdm.format_sizeof(statistics.median(rates)) if rates else ""


def our_vectors(
    kind: str, scratch: Path, settings: dict[str, Any], score: Callable[[Path], Sequence[float]], seed: int
) -> Trial:
    status = train(kind, scratch / "run", 2, settings | {"run.seed": seed})
    exporting = output([*MPI_PS, "export", scratch / "run", scratch / "vectors.bin"], 2)[1]
    return Trial(status["process_seconds"] + exporting, score(scratch / "vectors.bin"), status["rate"])


def flags(options: dict[str, Any]) -> list[Any]:
    return [word for name, value in options.items() for word in (f"-{name}", value)]
