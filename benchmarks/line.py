"""LINE against the original C++ tool and GRAPE, and on a large graph."""

import argparse
import shutil
import statistics
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from common import MPI_PS, PEERS, SEEDS, Rows, Trial, flags, json_output, our_vectors, output, race, spread, train
from gensim.models import KeyedVectors

from mpi_ps.cluster.mpi.launcher import mpirun
from mpi_ps.results.embeddings.node_scores import classify_nodes

SAMPLES, LARGE_SAMPLES = 50_000_000, 100_000_000


def blogcatalog(arguments: argparse.Namespace) -> tuple[Path, Path]:
    return arguments.data / "graphs/blogcatalog.edges", arguments.data / "graphs/blogcatalog.labels"


def micro_f1(labels: Path, path: Path) -> list[float]:
    """Scores any tool's vectors on the splits that `mpi-ps eval` uses."""
    if path.suffix == ".npz":
        with np.load(path) as saved:
            vectors = dict(zip(saved["ids"], saved["vectors"], strict=True))
    else:
        vectors = KeyedVectors.load_word2vec_format(path, binary=path.suffix == ".bin")
    lines = [line.split() for line in labels.read_text().splitlines()]
    features = np.array([vectors[line[0]] for line in lines])
    return [classify_nodes(features, [set(line[1:]) for line in lines], 0.5)["micro_f1"]]


def _race(order: int, arguments: argparse.Namespace, scratch: Path) -> Rows:
    edges, labels = blogcatalog(arguments)
    score, arcs = partial(micro_f1, labels), scratch / "arcs.txt"
    arcs.write_text("".join(f"{a} {b} 1\n{b} {a} 1\n" for a, b in map(str.split, edges.read_text().splitlines())))

    def original(seed: int) -> Trial:
        options = {"train": arcs, "output": scratch / "line.bin", "binary": 1, "size": 128, "order": order}
        options |= {"negative": 5, "samples": SAMPLES // 10**6, "threads": 2}
        return Trial(output([arguments.line_binary, *flags(options)], 2)[1], score(scratch / "line.bin"))

    def grape(seed: int) -> Trial:
        found = json_output([arguments.grape_python, PEERS / "grape_line.py", edges, order, seed, scratch / "g.npz"], 2)
        return Trial(found["process_seconds"], score(scratch / "g.npz"), found["rate"])

    ours = partial(
        our_vectors, "line", scratch, {"data.path": edges, "model.order": order, "train.samples": SAMPLES}, score
    )
    return race("micro-F1", ".3f", "samples", {"mpi_ps": ours, "GRAPE": grape, "C++ LINE": original})


def second_order(arguments: argparse.Namespace, scratch: Path) -> Rows:
    return _race(2, arguments, scratch)


def first_order(arguments: argparse.Namespace, scratch: Path) -> Rows:
    return _race(1, arguments, scratch)


def write_power_law(path: Path, nodes: int = 10**6, edges: int = 10**7) -> None:
    """Chung-Lu with degree exponent 2.5; every node has at least one edge."""
    random, weights = np.random.default_rng(0), np.arange(1, nodes + 1) ** (-1 / 1.5)
    pairs = random.choice(nodes, (edges, 2), p=weights / weights.sum())
    pairs[:nodes, 0] = np.arange(nodes)
    with path.open("w") as out:
        for part in np.array_split(random.permutation(nodes)[pairs[random.permutation(edges)]], 100):
            out.write("%d %d\n" * len(part) % tuple(part.ravel().tolist()))


def _copy_and_write_seconds(size: int, path: Path) -> float:
    time.sleep(
        10
    )  # A virtual machine hands out pages that were just freed ten times as fast; a save gets none of those.
    values, start = np.ones(size, np.uint8), time.perf_counter()
    values.copy().tofile(path)
    seconds = time.perf_counter() - start
    path.unlink()
    return seconds


def large(arguments: argparse.Namespace, scratch: Path) -> Rows:
    write_power_law(path := scratch / "large.txt")
    yield (
        "ranks",
        "seconds",
        "M samples/s while training",
        "last loss",
        "peak MB of a rank",
        "seconds that a save stops training",
        "seconds to copy and write the model",
    )
    for ranks in (1, 2):
        runs, copies = [], []
        for seed in SEEDS:
            runs.append(
                train(
                    "line",
                    scratch / "run",
                    ranks,
                    {"data.path": path, "train.samples": LARGE_SAMPLES, "run.seed": seed},
                )
            )
            shutil.rmtree(scratch / "run")
            copies.append(_copy_and_write_seconds(2 * 10**6 * 128 * 4, scratch / "copy"))
        yield (
            ranks,
            spread(run["process_seconds"] for run in runs),
            spread(run["rate"] / 1e6 for run in runs),
            f"{statistics.median(run['last']['loss'] for run in runs):.3f}",
            f"{max(rank['peak_memory'] for run in runs for rank in run['ranks']) / 1e6:,.0f}",
            spread((run["checkpoint_stall"] for run in runs), ".2f"),
            spread(copies, ".2f"),
        )


def many_rows(arguments: argparse.Namespace, scratch: Path) -> Rows:
    with (scratch / "edges.txt").open("w") as out:
        for part in np.split(np.arange(20_000_000), 100):
            out.write("%d %d\n" * (len(part) // 2) % tuple(part.tolist()))
    output([*MPI_PS, "prepare", scratch / "edges.txt", scratch / "graph"], 2)
    status = train(
        "line", scratch / "run", 2, {"data.path": scratch / "graph", "model.dim": 16, "train.samples": 10**6}
    )
    index = next(scratch.glob("run/checkpoints/*/index.h5"))
    reading = [sys.executable, "-c", f"import h5py; assert h5py.File({str(index)!r})['vertex'][12_345_678].any()"]
    yield "index, kB", "peak MB of rank 0", "of rank 1", "seconds for a new Python to read a row with h5py"
    peaks = (f"{rank['peak_memory'] / 1e6:,.0f}" for rank in status["ranks"])
    yield f"{index.stat().st_size / 1e3:.0f}", *peaks, spread((output(reading, 2)[1] for _ in SEEDS), ".2f")


def growth(arguments: argparse.Namespace, scratch: Path) -> Rows:
    """A job of one step on prepared data. Start-up ends where training begins."""
    yield "edges", "ranks", "a rank's share, M edges", "CPU seconds of a rank's start-up", "a rank's private MB"
    for nodes, counts in [(1000, [2]), (200_000, [2]), (2_000_000, [2, 8, 20])]:
        write_power_law(scratch / "edges.txt", nodes, 10 * nodes)
        output([*MPI_PS, "prepare", scratch / "edges.txt", graph := scratch / f"graph-{nodes}"], 2)
        for ranks in counts:
            command = [*mpirun(ranks), sys.executable, Path(__file__).with_name("start_up.py"), graph, scratch / "run"]
            found = [json_output(command, 2) for _ in SEEDS]
            costs = (
                spread((own["seconds"] for own in found), ".2f"),
                spread((own["bytes"] / 1e6 for own in found), ".0f"),
            )
            yield f"{10 * nodes:,}", ranks, f"{10 * nodes / ranks / 1e6:g}", *costs
