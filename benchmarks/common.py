"""What the benchmarks share: running each side on the same cores, and printing tables."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mpi_ps.cluster.launcher import mpirun
from mpi_ps.config import DEFAULT_CONFIGS
from mpi_ps.report.metrics import last_record

PEERS = Path(__file__).parent / "peers"
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(PEERS.parent), os.environ.get("PYTHONPATH")]))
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


def train(
    kind: str, run_dir: Path, ranks: int, settings: dict[str, Any], keep_data: bool = False, first_core: int = 0
) -> dict[str, Any]:
    """A fresh run; returns its status.json, with the whole process's seconds and the last record of metrics."""
    shutil.rmtree(run_dir / "checkpoints" if keep_data else run_dir, ignore_errors=True)
    (run_dir / "last-checkpoint").unlink(missing_ok=True)
    _, seconds = output([*mpirun(ranks), *MPI_PS, "train", *train_words(kind, run_dir, settings)], ranks, first_core)
    last = last_record(run_dir)
    return json.loads((run_dir / "status.json").read_text()) | {"process_seconds": seconds, "last": last}


def evaluate(run_dir: Path, *words: Any) -> dict[str, Any]:
    return json_output([*MPI_PS, "eval", run_dir, "--json", *words], os.cpu_count() or 1)


def row(*cells: Any) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def table(title: str, *headings: str) -> None:
    print(f"\n{title}\n")
    row(*headings)
    row(*["---"] * len(headings))


def main(parser: argparse.ArgumentParser, *parts: Callable[[argparse.Namespace, Path], None]) -> None:
    named = {part.__name__: part for part in parts}
    parser.add_argument("--only", nargs="+", choices=list(named), default=list(named), help="the parts to run")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.only:
            named[name](arguments, Path(scratch))
