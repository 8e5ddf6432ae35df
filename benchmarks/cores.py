"""Measures every kind of model on 1 to N ranks of this machine. It generates its data, and needs no network.

Each row of the table is printed once it is measured. Each run has a line on standard error.
"""

import argparse
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from common import Rows, forget_training, train
from page import markdown

from mpi_ps.base.raw_config import DEFAULT_CONFIGS
from mpi_ps.workflows.plan import plan

# Of the data, at a --size of 1.
ROWS = 1_000_000
IMAGES = 60_000
FIELDS = 26
FIELD_VALUES = 40_000


class Generator:
    """Writes a data set. Ids follow Zipf's law, and there is nothing to learn."""

    def __init__(self, size: float) -> None:
        self.random = np.random.default_rng(0)
        self.rows = int(size * ROWS)
        self.image_count = int(size * IMAGES)

    def _ids(self, count: float, *shape: int) -> np.ndarray:
        return (count ** self.random.random(shape)).astype(np.int64)

    def _ends_of_edges(self) -> np.ndarray:
        sources = self.random.integers(self.rows // 5, size=2 * self.rows)
        targets = self._ids(self.rows / 5, 2 * self.rows)
        return np.column_stack([sources, targets])

    def edges(self, path: Path) -> None:
        _write(path, "%d %d\n", self._ends_of_edges())

    def triples(self, path: Path) -> None:
        ends = self._ends_of_edges()
        relations = self._ids(50, len(ends))
        _write(path, "e%d r%d e%d\n", np.insert(ends, 1, relations, axis=1))

    def text(self, path: Path) -> None:
        _write(path, "w%d " * 20 + "\n", self._ids(self.rows / 10, self.rows // 2, 20))

    def sentences(self, path: Path) -> None:
        _write(path, "w%d " * 20 + "\n", self._ids(10_000, self.rows // 20, 20))

    def labelled(self, path: Path) -> None:
        labels = self._ids(100, self.rows // 2)
        words = self._ids(self.rows / 10, self.rows // 2, 20)
        _write(path, "__label__%d" + " w%d" * 20 + "\n", np.column_stack([labels, words]))

    def clicks(self, path: Path) -> None:
        features = self._ids(FIELD_VALUES, self.rows, FIELDS) + FIELD_VALUES * np.arange(FIELDS)
        labels = self.random.integers(2, size=self.rows)
        _write(path, "%d" + " %d:1" * FIELDS + "\n", np.column_stack([labels, features]))

    def images(self, path: Path) -> None:
        pixels = self.random.integers(256, size=(self.image_count, 28, 28), dtype=np.uint8)
        np.savez(path, x=pixels, y=np.arange(self.image_count) % 10)


def _write(path: Path, line: str, table: np.ndarray) -> None:
    with path.open("w") as out:
        for part in np.array_split(table, len(table) // 10_000 + 1):
            out.write(line * len(part) % tuple(part.ravel().tolist()))


WRITERS: dict[str, Callable[[Generator, Path], None]] = {
    "edges.txt": Generator.edges,
    "triples.txt": Generator.triples,
    "text.txt": Generator.text,
    "sentences.txt": Generator.sentences,
    "labelled.txt": Generator.labelled,
    "clicks.libsvm": Generator.clicks,
    "images.npz": Generator.images,
}


class Job(NamedTuple):
    config: str  # A shipped one.
    file: str  # One of WRITERS.
    settings: dict[str, Any] = {}


JOBS = {
    "line": Job("line", "edges.txt"),
    "deepwalk": Job("deepwalk", "edges.txt"),
    "node2vec": Job("node2vec", "edges.txt"),
    "recommend": Job("recommend", "edges.txt"),
    "next-item": Job("next-item", "edges.txt"),
    "triples": Job("triples", "triples.txt"),
    "word2vec": Job("word2vec", "text.txt"),
    "cbow": Job("word2vec", "text.txt", {"model.mode": "cbow"}),
    "fasttext": Job("fasttext", "text.txt"),
    "cslm": Job("cslm", "sentences.txt"),
    "rnnlm": Job("rnnlm", "sentences.txt"),
    "mlp": Job("mlp", "images.npz"),
    "convnet": Job("convnet", "images.npz"),
    "rbm": Job("rbm", "images.npz"),
    "autoencoder": Job("autoencoder", "images.npz"),
    "classify": Job("classify", "labelled.txt"),
    "logreg": Job("logreg", "clicks.libsvm"),
    "fm": Job("fm", "clicks.libsvm"),
    "deepfm": Job("deepfm", "clicks.libsvm"),
}


def generated(path: Path, size: float) -> Path:
    """Writes the data set of this name, unless it is there."""
    if not path.exists():
        unfinished = path.with_stem("unfinished")  # So that a file that was cut off is never reused.
        WRITERS[path.name](Generator(size), unfinished)
        unfinished.rename(path)
    return path


def ranks_that_trained(status: dict[str, Any]) -> int:
    """Small data leaves some ranks idle."""
    return sum(rank["samples"] > 0 for rank in status["ranks"])


def training_seconds(status: dict[str, Any]) -> float:
    first_rank = status["ranks"][0]
    return sum(first_rank[f"{part}_seconds"] for part in ("compute", "wait", "communication", "io"))


def describe(name: str, status: dict[str, Any]) -> str:
    return (
        f"{name}: {ranks_that_trained(status)} of {len(status['ranks'])} ranks trained "
        f"{status['rate']:,.0f} {status['unit']}/s, "
        f"{status['step']:,} of {status['total_steps']:,} steps "
        f"in {training_seconds(status):.1f} of the job's {status['process_seconds']:.1f} s"
    )


def measure(name: str, arguments: argparse.Namespace, folder: Path) -> list[str]:
    """The job's row of the table."""
    job = JOBS[name]
    run_dir = folder / name
    settings = job.settings | {
        "run.dir": run_dir,
        "data.path": generated(folder / job.file, arguments.size),
        "cluster.threads": 1,
    }
    forget_training(run_dir)  # A measurement that was cut off may have left a checkpoint.
    forecast = plan(DEFAULT_CONFIGS / f"{job.config}.toml", settings, 1, 1, 1, 0)
    steps_per_rank_second = 1 / forecast["seconds_per_step"]

    cells = [name]
    first_rate = None
    for count in arguments.ranks:
        settings["run.stop_at_step"] = 1 + int(count * arguments.seconds * steps_per_rank_second)
        runs = []
        for _ in range(arguments.runs):
            runs.append(train(job.config, run_dir, count, settings, keep_data=True))
            print(describe(name, runs[-1]), file=sys.stderr, flush=True)

        rate = median(status["rate"] for status in runs)
        cell = f"{rate / first_rate:.2f}x" if first_rate else f"{rate / 1e3:,.1f}"
        trained = ranks_that_trained(runs[0])
        cells.append(cell if trained == count else f"{cell} ({trained} trained)")
        first_rate = first_rate or rate
        # The next count starts from this speed, so that a job that scales badly does not run for long.
        steps_per_rank_second = median(status["step"] / training_seconds(status) for status in runs) / count
    forget_training(run_dir)  # The checkpoints are large.
    return cells


def scaling(arguments: argparse.Namespace, folder: Path) -> Rows:
    first, *others = ["1 rank" if count == 1 else f"{count} ranks" for count in arguments.ranks]
    yield "config", f"thousands a second, {first}", *others
    for name in arguments.jobs:
        yield measure(name, arguments, folder)


def print_as_measured(rows: Rows) -> None:
    """A run that is cut off keeps the rows that it has."""
    headings = next(rows)
    top = markdown([headings])
    print(top, end="", flush=True)
    for row in rows:
        print(markdown([headings, row]).removeprefix(top), end="", flush=True)


def parse_arguments() -> argparse.Namespace:
    cores = len(os.sched_getaffinity(0))
    powers_of_two = [1 << power for power in range(cores.bit_length())]
    counts = sorted({*powers_of_two, cores})

    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--jobs", nargs="+", choices=JOBS, default=list(JOBS), metavar="JOB", help="in order, of: %(choices)s (all)")
    add("--ranks", nargs="+", type=int, default=counts, help="the counts, each compared with the first (%(default)s)")
    add("--size", type=float, default=1, help="a factor on the size of the data (%(default)s)")
    add("--seconds", type=float, default=3, help="that a run trains, if it scales (%(default)s)")
    add("--runs", type=int, default=3, help="of which the median counts (%(default)s)")
    add("--keep", type=Path, metavar="FOLDER", help="keeps the data there, for the next time")
    arguments = parser.parse_args()
    if not all(1 <= count <= cores for count in arguments.ranks):
        parser.error(f"--ranks takes counts from 1 to {cores}, since each rank needs a core")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.keep or Path(scratch)) / f"size-{arguments.size:g}"
        folder.mkdir(parents=True, exist_ok=True)
        print_as_measured(scaling(arguments, folder))


if __name__ == "__main__":
    main()
