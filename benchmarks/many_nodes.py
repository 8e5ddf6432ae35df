"""The work and traffic of 64 ranks as 16 nodes, and what `plan` predicts for 64 nodes of 64 cores."""

import argparse
import json
import os
import shutil
import sys
from pathlib import Path
from statistics import mean
from typing import Any

from clicks import split_log
from common import PEERS, Rows, evaluate, forget_training, output, train_words
from line import write_power_law
from network import planned
from words import corpus

from mpi_ps.cluster.mpi.launcher import mpirun

RANKS = 64
RANKS_PER_NODE = 4
CORES_PER_NODE = 64  # Of the predicted cluster.
NODES = (1, 2, 4, 16, 64)
GIGABITS = 100

Case = tuple[str, dict[str, Any], str, list[Any]]  # The config, its settings, the score and the options of `eval`.


def cases(arguments: argparse.Namespace, scratch: Path) -> dict[str, Case]:
    clicks, test = split_log(arguments.click_log.with_suffix(".libsvm"), scratch)
    write_power_law(scratch / "large.txt")
    graph = {"data.path": scratch / "large.txt", "data.holdout": 0.01, "model.dim": 32, "train.samples": 10**8}
    text = {"data.path": corpus(arguments, scratch)}
    return {
        "Logistic regression": ("logreg", {"data.path": clicks, "train.epochs": 2}, "auc", ["--data", test]),
        "Factorisation machine": ("fm", {"data.path": clicks, "train.epochs": 1}, "auc", ["--data", test]),
        "LINE": ("line", graph, "link_auc", []),
        "Skip-gram": ("word2vec", text, "similarity", ["--similarity", arguments.data / "text/wordsim353.tsv"]),
    }


def _counted(config: str, run: Path, ranks: int, settings: dict[str, Any]) -> list[dict[str, float]]:
    """The counts of each rank that trained."""
    folder = run.with_name("counts")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    forget_training(run)
    words = train_words(config, run, settings | {"cluster.ranks_per_node": RANKS_PER_NODE})
    output([*mpirun(ranks), sys.executable, PEERS.with_name("counted.py"), folder, "train", *words], os.cpu_count())
    status = json.loads((run / "status.json").read_text())
    return [
        rank | json.loads((folder / f"{rank['rank']}.json").read_text()) | {"steps": status["step"]}
        for rank in status["ranks"]
        if rank["samples"]
    ]


def many_nodes(arguments: argparse.Namespace, scratch: Path) -> Rows:
    yield (
        "model",
        "score",
        "1 rank",
        f"{RANKS} ranks",
        "ranks that train",
        "their CPU time over one rank's",
        "slowest over the mean",
        "kB that a node sends in a step",
        "waits for messages of a rank in a step",
    )
    for number, (name, (config, settings, score, options)) in enumerate(cases(arguments, scratch).items()):
        run = scratch / str(number)
        [alone] = _counted(config, run, 1, settings)
        scores = [evaluate(run, *options)[score]]
        ranks = _counted(config, run, RANKS, settings)
        scores.append(evaluate(run, *options)[score])
        seconds = [rank["cpu_seconds"] for rank in ranks]
        node_bytes = RANKS_PER_NODE * mean(rank["bytes_sent"] for rank in ranks)
        yield (
            name,
            f"`{score}`",
            *(f"{value:.3f}" for value in scores),
            len(ranks),
            f"{sum(seconds) / alone['cpu_seconds']:.2f}x",
            f"{max(seconds) / mean(seconds):.2f}x",
            f"{node_bytes / alone['steps'] / 1e3:,.0f}",
            f"{mean(rank['waits'] for rank in ranks) / alone['steps']:.1f}",
        )


def predicted_nodes(arguments: argparse.Namespace, scratch: Path) -> Rows:
    yield "model", *(f"{nodes} node{'s' * (nodes > 1)}" for nodes in NODES), "nodes that pay"
    for number, (name, (config, settings, _, _)) in enumerate(cases(arguments, scratch).items()):
        run = scratch / str(number)
        alone = planned(config, run, settings, 1, 1)
        plan = planned(config, run, settings, CORES_PER_NODE, CORES_PER_NODE, GIGABITS)
        seconds = {point["nodes"]: point["seconds"] for point in plan["seconds_by_nodes"]}
        gains = [alone["seconds_per_step"] * alone["steps"] / seconds[nodes] for nodes in NODES]
        yield name, *(f"{gain:.0f}x" for gain in gains), plan["nodes_that_pay"]
