"""Measures every kind of model on 1 to N ranks of this machine. It generates its data, and needs no network."""

import argparse
import os
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from common import Rows, train
from page import markdown

from mpi_ps.base.raw_config import DEFAULT_CONFIGS
from mpi_ps.workflows.plan import plan

# Of the data, at a --size of 1.
ROWS = 1_000_000
IMAGES = 60_000
FIELDS = 26
FIELD_VALUES = 40_000


def _write(path: Path, line: str, table: np.ndarray) -> dict[str, Path]:
    with path.open("w") as out:
        for part in np.array_split(table, len(table) // 10_000 + 1):
            out.write(line * len(part) % tuple(part.ravel().tolist()))
    return {"data.path": path}


def generated_jobs(folder: Path, size: float) -> dict[str, tuple[str, dict[str, Any]]]:
    """By name, a shipped config and its settings. Ids follow Zipf's law, and there is nothing to learn."""
    random = np.random.default_rng(0)
    rows = int(size * ROWS)

    def ids(count: float, *shape: int) -> np.ndarray:
        return (count ** random.random(shape)).astype(np.int64)

    ends = np.column_stack([random.integers(rows // 5, size=2 * rows), ids(rows / 5, 2 * rows)])
    edges = _write(folder / "edges.txt", "%d %d\n", ends)
    triples = _write(folder / "triples.txt", "e%d r%d e%d\n", np.insert(ends, 1, ids(50, len(ends)), axis=1))
    text = _write(folder / "text.txt", "w%d " * 20 + "\n", ids(rows / 10, rows // 2, 20))
    sentences = _write(folder / "sentences.txt", "w%d " * 20 + "\n", ids(10_000, rows // 20, 20))
    features = ids(FIELD_VALUES, rows, FIELDS) + FIELD_VALUES * np.arange(FIELDS)
    labels = random.integers(2, size=rows)
    clicks = _write(folder / "clicks.libsvm", "%d" + " %d:1" * FIELDS + "\n", np.column_stack([labels, features]))
    count = int(size * IMAGES)
    np.savez(
        folder / "images.npz", x=random.integers(256, size=(count, 28, 28), dtype=np.uint8), y=np.arange(count) % 10
    )
    images = {"data.path": folder / "images.npz"}

    jobs = {name: (name, edges) for name in ("line", "deepwalk", "node2vec", "recommend")}
    jobs |= {"triples": ("triples", triples), "word2vec": ("word2vec", text)}
    jobs |= {"word2vec, CBOW": ("word2vec", text | {"model.mode": "cbow"}), "fasttext": ("fasttext", text)}
    jobs |= {name: (name, sentences) for name in ("cslm", "rnnlm")}
    jobs |= {name: (name, images) for name in ("mlp", "convnet", "rbm", "autoencoder")}
    labelled = np.column_stack([ids(100, rows // 2), ids(rows / 10, rows // 2, 20)])
    jobs["classify"] = ("classify", _write(folder / "labelled.txt", "__label__%d" + " w%d" * 20 + "\n", labelled))
    return jobs | {name: (name, clicks) for name in ("logreg", "fm", "deepfm")}


def scaling(arguments: argparse.Namespace, scratch: Path) -> Rows:
    counts = sorted({arguments.ranks, *(1 << power for power in range(arguments.ranks.bit_length()))})
    yield "config", "thousands a second, 1 rank", *(f"{count} ranks" for count in counts[1:])
    for number, (name, (config, settings)) in enumerate(generated_jobs(scratch, arguments.size).items()):
        run = scratch / str(number)
        settings = settings | {"cluster.threads": 1}
        step_seconds = plan(DEFAULT_CONFIGS / f"{config}.toml", {"run.dir": run, **settings}, 1, 1, 1, 0)[
            "seconds_per_step"
        ]
        rates = []
        for count in counts:
            stop = {"run.stop_at_step": 1 + int(count * arguments.seconds / step_seconds)}
            runs = [train(config, run, count, settings | stop, keep_data=True) for _ in range(arguments.runs)]
            rates.append(median(status["rate"] for status in runs))
        yield name, f"{rates[0] / 1e3:,.1f}", *(f"{rate / rates[0]:.2f}x" for rate in rates[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=len(os.sched_getaffinity(0)), help="the most (%(default)s)")
    parser.add_argument("--size", type=float, default=1, help="a factor on the size of the data (%(default)s)")
    parser.add_argument("--seconds", type=float, default=3, help="that a run trains, if it scales (%(default)s)")
    parser.add_argument("--runs", type=int, default=3, help="of which the median counts (%(default)s)")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        print(markdown(scaling(arguments, Path(scratch))))


if __name__ == "__main__":
    main()
