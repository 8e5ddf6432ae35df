"""LINE against the original C++ tool and GRAPE. A peer that is not given is left out."""

import argparse
import re
import subprocess
import time
from pathlib import Path

import numpy as np
from common import PEERS, evaluate, json_output, main, pinned, row, table, train

from mpi_ps.data.edge_readers import GraphSettings, read_edges
from mpi_ps.data.graph import build_graph
from mpi_ps.data.prepared import split_names
from mpi_ps.data.vector_files import prepare_vectors
from mpi_ps.results.node_scores import classify_nodes

SAMPLES, LARGE_SAMPLES = 50_000_000, 400_000_000


def blogcatalog(arguments: argparse.Namespace) -> tuple[Path, Path]:
    return arguments.data / "graphs/blogcatalog.edges", arguments.data / "graphs/blogcatalog.labels"


def micro_f1(ids: list[str], vectors: np.ndarray, labels: Path) -> float:
    """Scores a peer's vectors on the splits that `mpi-ps eval` uses."""
    rows, lines = {name: i for i, name in enumerate(ids)}, [line.split() for line in labels.read_text().splitlines()]
    return classify_nodes(vectors[[rows[line[0]] for line in lines]], [set(line[1:]) for line in lines], 0.5)[
        "micro_f1"
    ]


def word2vec_f1(path: Path, labels: Path) -> float:
    (path.parent / "vectors.npy").unlink(missing_ok=True)
    prepare_vectors(path, path.parent)
    return micro_f1(split_names(np.load(path.parent / "ids.npy")), np.load(path.parent / "vectors.npy"), labels)


def both_directions(edges: Path, scratch: Path) -> Path:
    with edges.open() as lines, (scratch / "arcs.txt").open("w") as out:
        out.writelines(f"{a} {b} 1\n{b} {a} 1\n" for a, b in map(str.split, lines))
    return scratch / "arcs.txt"


def original_rate(binary: Path, arcs: Path, order: int, cores: int, samples: int, limit: float = 1e9) -> float:
    """Samples a second between its first and last progress line, so without start-up or saving."""
    options = {"train": arcs, "output": arcs.with_name("line.bin"), "binary": 1, "size": 128, "order": order}
    options |= {"negative": 5, "samples": samples // 10**6, "threads": cores}
    command = [*pinned(cores), str(binary), *(str(word) for k, v in options.items() for word in (f"-{k}", v))]
    seen: list[tuple[float, float]] = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout or ():
            if found := re.search(r"Rho.*Progress: ([\d.]+)%", line):
                seen.append((time.perf_counter(), float(found[1]) / 100))
                if seen[-1][0] - seen[0][0] > limit:
                    process.kill()
                    break
    return samples * (seen[-1][1] - seen[0][1]) / (seen[-1][0] - seen[0][0])


def original(arguments: argparse.Namespace, scratch: Path) -> None:
    if not arguments.line_binary:
        return
    edges, labels = blogcatalog(arguments)
    arcs = both_directions(edges, scratch)
    table("BlogCatalog, 50M samples", "order", "cores", "mpi_ps M/s", "C++ M/s", "ratio", "mpi_ps F1", "C++ F1")
    for order, cores in [(2, 1), (2, 2), (1, 1), (1, 2)]:
        theirs = original_rate(arguments.line_binary, arcs, order, cores, SAMPLES)
        ours = train(
            "line", scratch / "run", cores, {"data.path": edges, "model.order": order, "train.samples": SAMPLES}
        )["rate"]
        scores = evaluate(scratch / "run", "--labels", labels)["micro_f1"], word2vec_f1(scratch / "line.bin", labels)
        row(
            order,
            cores,
            f"{ours / 1e6:.2f}",
            f"{theirs / 1e6:.2f}",
            f"{ours / theirs:.1f}x",
            *(f"{s:.4f}" for s in scores),
        )


def grape(arguments: argparse.Namespace, scratch: Path) -> None:
    if not arguments.grape_python:
        return
    edges, labels = blogcatalog(arguments)
    table(
        "Time to GRAPE's F1",
        "cores",
        "GRAPE s (training)",
        "GRAPE F1",
        "samples",
        "mpi_ps s (whole process)",
        "F1",
        "sooner",
    )
    for cores in (1, 2):
        seconds = json_output([arguments.grape_python, PEERS / "grape_line.py", edges, scratch / "g.npz"], cores)[
            "seconds"
        ]
        with np.load(scratch / "g.npz") as saved:
            goal = micro_f1(list(saved["ids"]), saved["vectors"], labels)
        for millions in (20, 30, 40, 50, 70, 100):
            ours = train("line", scratch / "run", cores, {"data.path": edges, "train.samples": millions * 10**6})[
                "process_seconds"
            ]
            if (score := evaluate(scratch / "run", "--labels", labels)["micro_f1"]) >= goal:
                break
        sooner = f"{seconds / ours:.1f}x" if score >= goal else "not reached"
        row(cores, f"{seconds:.1f}", f"{goal:.4f}", f"{millions}M", f"{ours:.1f}", f"{score:.4f}", sooner)


def ranks(arguments: argparse.Namespace, scratch: Path) -> None:
    edges, labels = blogcatalog(arguments)
    table("Micro-F1 by rank count, 50M samples", "engine", "order", "1", "2", "4", "8")
    for engine, order in [("blocks", 2), ("blocks", 1), ("columns", 2)]:
        settings = {"data.path": edges, "train.samples": SAMPLES, "train.engine": engine, "model.order": order}
        scores = []
        for count in (1, 2, 4, 8):
            train("line", scratch / "run", count, settings | {"train.column_batch": 4096}, keep_data=True)
            scores.append(evaluate(scratch / "run", "--labels", labels)["micro_f1"])
        row(engine, order, *(f"{score:.4f}" for score in scores))


def traffic(arguments: argparse.Namespace, scratch: Path) -> None:
    table("Column engine, 1 worker and 2 servers, k = 5", "dim", "bytes an edge", "bound P(16 + 8(k + 1))")
    for dim in (32, 128, 512):
        settings = {"train.engine": "columns", "cluster.servers": 2, "model.dim": dim, "train.samples": 10**6}
        status = train("line", scratch / "run", 3, {"data.path": blogcatalog(arguments)[0], **settings})
        row(dim, f"{sum(rank['bytes_sent'] for rank in status['ranks']) / 1e6:.1f}", 2 * (16 + 8 * 6))


def write_power_law(path: Path, nodes: int = 10**6, edges: int = 10**7) -> None:
    """Chung-Lu with degree exponent 2.5; every node has at least one edge."""
    random, weights = np.random.default_rng(0), np.arange(1, nodes + 1) ** (-1 / 1.5)
    pairs = random.choice(nodes, (edges, 2), p=weights / weights.sum())
    pairs[:nodes, 0] = np.arange(nodes)
    with path.open("w") as out:
        for part in np.array_split(random.permutation(nodes)[pairs[random.permutation(edges)]], 100):
            out.write("%d %d\n" * len(part) % tuple(part.ravel().tolist()))


def large(arguments: argparse.Namespace, scratch: Path) -> None:
    write_power_law(path := scratch / "large.txt")
    reading, start = GraphSettings(path=str(path)), time.perf_counter()
    edges = read_edges(reading)
    parsed = time.perf_counter()
    facts = build_graph(edges, reading, scratch)
    table("Reading 10M edges on one core", "parsing, M lines/s", "with sorting and saving, M lines/s")
    row(f"{10 / (parsed - start):.1f}", f"{10 / (time.perf_counter() - start):.1f}")
    arcs = both_directions(path, scratch) if arguments.line_binary else None
    headings = "mpi_ps M/s", "C++ M/s", "ratio", "peak MB a rank", "limit MB", "checkpoint stall s", "one copy s"
    table("Power-law graph, 1M nodes, 10M edges, order 2, 400M samples", "cores", *headings)
    for cores in (1, 2):
        theirs = original_rate(arguments.line_binary, arcs, 2, cores, LARGE_SAMPLES, limit=15) if arcs else np.nan
        status = train("line", scratch / "run", cores, {"data.path": path, "train.samples": LARGE_SAMPLES})
        shard = np.ones(2 * facts["nodes"] * 128 // cores, np.float32)
        share, start = shard.nbytes + 8 * facts["arcs"] / cores, time.perf_counter()
        shard.copy()
        copy_seconds = time.perf_counter() - start
        del shard
        peak = max(rank["peak_memory"] for rank in status["ranks"])
        speeds = f"{status['rate'] / 1e6:.2f}", f"{theirs / 1e6:.2f}", f"{status['rate'] / theirs:.1f}x"
        row(
            cores,
            *speeds,
            f"{peak / 1e6:.0f}",
            f"{1.3 * share / 1e6 + 150:.0f}",
            f"{status['checkpoint_stall']:.2f}",
            f"{copy_seconds:.2f}",
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with graphs/blogcatalog.edges and .labels")
    parser.add_argument("--line-binary", type=Path, help="the original C++ tool")
    parser.add_argument("--grape-python", type=Path, help="a Python that has grape installed")
    main(parser, original, grape, ranks, traffic, large)
