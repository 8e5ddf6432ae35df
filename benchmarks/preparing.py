"""Preparing graphs beside DuckDB, LIBSVM beside scikit-learn, and tables beside pyarrow."""

import argparse
import shutil
import sys
import threading
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from clicks import split_log
from common import MPI_PS, PEERS, SEEDS, Rows, output, spread, train, train_words

from mpi_ps.cluster.mpi.launcher import mpirun

PART_EDGES = 10**6


def write_text_ids(path: Path, edges: int) -> None:
    """A power-law graph with a node for every ten edges, and ids such as user-1234567."""
    random, nodes = np.random.default_rng(0), edges // 10
    names = pc.binary_join_element_wise("user-", pa.array(random.permutation(nodes) + 10**6).cast(pa.string()), "")
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=" ", quoting_style="none")
    with path.open("wb") as out:
        for _ in range(edges // PART_EDGES):
            ends = (nodes * random.random((2, PART_EDGES)) ** 3).astype(np.int64)  # Degrees fall with exponent 2.5.
            pyarrow.csv.write_csv(pa.table({"a": names.take(ends[0]), "b": names.take(ends[1])}), out, options)


def _watched(command: list[Any], cores: int) -> tuple[float, float]:
    """The seconds, and the most private MB that any one process was seen with."""
    peaks, ended = [0], threading.Event()

    def watch() -> None:
        while not ended.wait(0.1):
            with suppress(psutil.Error):
                memories = [member.memory_info() for member in psutil.Process().children(recursive=True)]
                peaks.extend(memory.rss - memory.shared for memory in memories)

    threading.Thread(target=watch, daemon=True).start()
    seconds = output(command, cores)[1]
    ended.set()
    return seconds, max(peaks) / 1e6


def _prepare(ranks: int, scratch: Path, *more: str) -> tuple[float, float]:
    shutil.rmtree(scratch / "graph", ignore_errors=True)
    return _watched([*mpirun(ranks), *MPI_PS, "prepare", scratch / "edges.txt", scratch / "graph", *more], ranks)


def prepare(arguments: argparse.Namespace, scratch: Path) -> Rows:
    def row(name: str, edges: int, runs: list[tuple[float, float]]) -> tuple[str, ...]:
        seconds, peaks = zip(*runs, strict=True)
        return f"{edges // 10**6}M", name, spread(seconds), f"{1e9 * median(seconds) / edges:.0f}", f"{max(peaks):,.0f}"

    yield "edges", "tool", "seconds", "ns an edge", "most private MB of a process"
    (scratch / "edges.txt").write_text("a b\n")
    for ranks in (1, 2):
        seconds, peaks = zip(*(_prepare(ranks, scratch) for _ in SEEDS), strict=True)
        yield "1", f"{ranks} rank{'s' * (ranks > 1)}", spread(seconds), "", f"{max(peaks):,.0f}"
    write_text_ids(scratch / "edges.txt", 10**7)
    tools = {
        "1 rank": lambda: _prepare(1, scratch),
        "2 ranks": lambda: _prepare(2, scratch),
        '2 ranks, `data.memory = "250MB"`': lambda: _prepare(2, scratch, "--set=data.memory=250MB"),
        "DuckDB, 2 threads": lambda: _watched(
            [sys.executable, PEERS / "duckdb_graph.py", scratch / "edges.txt", scratch], 2
        ),
    }
    for name, runs in zip(tools, zip(*([run() for run in tools.values()] for _ in SEEDS), strict=True), strict=True):
        yield row(name, 10**7, list(runs))
    write_text_ids(scratch / "edges.txt", 10**8)
    yield row("2 ranks", 10**8, [_prepare(2, scratch) for _ in SEEDS])
    short = {"data.path": scratch / "graph", "model.dim": 16, "train.samples": 10**7}
    if train("line", scratch / "run", 2, short)["state"] != "finished":
        sys.exit("the large graph did not train")


def libsvm(arguments: argparse.Namespace, scratch: Path) -> Rows:
    config, *settings = train_words("logreg", scratch / "run", {"data.path": arguments.clicks})
    reading = (
        f"from sklearn.datasets import load_svmlight_file; load_svmlight_file({str(arguments.clicks)!r}, dtype='f4')"
    )
    commands = {
        "`mpi-ps prepare`": [*MPI_PS, "prepare", config, scratch / "table", *settings],
        "scikit-learn": [sys.executable, "-c", reading],
    }
    times = list(zip(*([output(command, 1)[1] for command in commands.values()] for _ in SEEDS), strict=True))
    yield "tool", "seconds", "mpi_ps is sooner by"
    for name, own in zip(commands, times, strict=True):
        yield name, spread(own, ".2f"), f"{median(own) / median(times[0]):.1f}x" * (own is not times[0])


def columns(arguments: argparse.Namespace, scratch: Path) -> Rows:
    files = {
        "CSV": split_log(arguments.click_log.with_suffix(".csv"), scratch)[0],
        "Parquet": scratch / "clicks.parquet",
    }
    pq.write_table(pyarrow.csv.read_csv(files["CSV"]), files["Parquet"])

    def ours(path: Path) -> list[Any]:
        config, *settings = train_words("logreg", scratch / "run", {"data.path": path})
        return [*MPI_PS, "prepare", config, scratch / "table", *settings]

    yield "file", "`mpi-ps prepare`, seconds", "pyarrow, seconds", "most private MB of `prepare`"
    for name, path in files.items():
        peer = [sys.executable, PEERS / "pyarrow_columns.py", path]
        runs = []
        for _ in SEEDS:
            shutil.rmtree(scratch / "table", ignore_errors=True)
            runs.append((*_watched(ours(path), 1), output(peer, 1)[1]))
        seconds, peaks, peer_seconds = zip(*runs, strict=True)
        yield name, spread(seconds), spread(peer_seconds), f"{max(peaks):,.0f}"
