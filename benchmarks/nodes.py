"""What a second core, a second node and a dedicated server gain, for every family of models."""

import argparse
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

from clicks import split_log
from common import PEERS, SEEDS, Rows, evaluate, json_output, spread, train
from language import splits
from line import blogcatalog
from network import across, planned, two_nodes
from ranking import FIXED_PAIRS, FIXED_TRIPLES, gowalla, knowledge_graph
from words import corpus

from mpi_ps.cluster.mpi.launcher import mpirun
from mpi_ps.training.report.metrics import last_record

GIGABITS = 10
APART = {"cluster.ranks_per_node": 1}
HASHED_FEATURES = 10**8 // 9  # Each has a weight and 8 factors.


@dataclass
class Job:
    config: str
    settings: dict[str, Any]
    timed_steps: int  # From the start of the shipped run.
    score: str = ""  # Of a model that takes local steps between nodes.
    eval_options: list[Any] = field(default_factory=list)


def jobs(arguments: argparse.Namespace, scratch: Path) -> dict[str, Job]:
    graph = {"data.path": blogcatalog(arguments)[0]}
    text = {"data.path": corpus(arguments, scratch)}
    words = ["--similarity", arguments.data / "text/wordsim353.tsv"]
    words += ["--analogies", arguments.data / "text/questions-words.txt"]
    clicks = {"data.path": split_log(arguments.click_log.with_suffix(".libsvm"), scratch)[0]}
    triples = FIXED_TRIPLES | {"data.path": knowledge_graph(arguments, "codex-m")[0]["data.path"]}
    return {
        "LINE": Job("line", graph, 16),
        "DeepWalk": Job("deepwalk", graph, 16),
        "Skip-gram": Job("word2vec", text, 64),
        "Recommendations": Job("recommend", FIXED_PAIRS | gowalla(arguments)[0], 16),
        "Triples": Job("triples", triples, 12),
        "Subwords": Job("fasttext", text, 160, "similarity analogy", words),
        "CBOW": Job("word2vec", text | {"model.mode": "cbow"}, 96, "similarity analogy", words),
        "`rnnlm`": Job("rnnlm", splits(arguments), 80, "valid_perplexity"),
        "`cslm`": Job("cslm", splits(arguments), 224, "valid_perplexity"),
        "MLP": Job("mlp", {"data.path": arguments.images}, 432, "test_accuracy"),
        "Factorisation machine": Job("fm", clicks, 720),
        "Logistic regression": Job("logreg", clicks, 400),
    }


def steps_per_second(status: dict[str, Any]) -> float:
    rank = status["ranks"][0]
    return status["step"] / (rank["compute_seconds"] + rank["wait_seconds"] + rank["communication_seconds"])


def _rates(job: Job, run: Path) -> dict[str, float]:
    """One measurement of each layout, in steps a second."""
    settings = job.settings | {"run.stop_at_step": job.timed_steps}
    statuses = {
        "alone": train(job.config, run, 1, settings, keep_data=True),
        "one node": train(job.config, run, 2, settings, keep_data=True),
        "apart": train(job.config, run, 2, settings | APART, keep_data=True),
    }
    across(job.config, run, settings, GIGABITS)
    statuses["TCP"] = json.loads((run / "status.json").read_text())
    rates = {layout: steps_per_second(status) for layout, status in statuses.items()}
    plan = planned(job.config, run, job.settings, 2, 1, GIGABITS)
    one, two = (plan["steps"] / point["seconds"] for point in plan["seconds_by_nodes"][:2])
    return rates | {"units": statuses["alone"]["rate"], "planned alone": one, "planned TCP": two}


def second_node(arguments: argparse.Namespace, scratch: Path) -> Rows:
    yield (
        "model",
        "thousands a second, 1 rank",
        "2 ranks of a node",
        "2 nodes",
        f"2 nodes, {GIGABITS} Gbit/s",
        "error of `plan`, 1 rank",
        f"2 nodes, {GIGABITS} Gbit/s",
    )
    with two_nodes():
        for number, (name, job) in enumerate(jobs(arguments, scratch).items()):
            run = scratch / str(number)
            turns = [_rates(job, run) for _ in SEEDS]
            rates = {layout: median(turn[layout] for turn in turns) for layout in turns[0]}
            gains = [f"{rates[layout] / rates['alone']:.2f}x" for layout in ("one node", "apart", "TCP")]
            errors = [f"{rates[layout] / rates[f'planned {layout}'] - 1:+.0%}" for layout in ("alone", "TCP")]
            yield name, spread((turn["units"] / 1e3 for turn in turns), ",.0f"), *gains, *errors


def replica_quality(arguments: argparse.Namespace, scratch: Path) -> Rows:
    def score(job: Job, run: Path, ranks: int, first_core: int = 0) -> str:
        train(job.config, run, ranks, job.settings | APART, first_core=first_core)
        scores = evaluate(run, *job.eval_options) if job.eval_options else last_record(run)
        return " / ".join(
            f"{scores[name]:.3f}" if scores[name] < 1 else f"{scores[name]:.1f}" for name in job.score.split()
        )

    chosen = {name: job for name, job in jobs(arguments, scratch).items() if job.score}

    def alone(core: int) -> dict[str, str]:
        return {name: score(chosen[name], scratch / name, 1, core) for name in list(chosen)[core::2]}

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(alone, range(2))
    yield "model", "score", "1 rank", "2 nodes"
    for name, job in chosen.items():
        names = " / ".join(f"`{name}`" for name in job.score.split())
        yield name, names, (first | second)[name], score(job, scratch / name, 2)


def dedicated_server(arguments: argparse.Namespace, scratch: Path) -> Rows:
    data, _ = split_log(arguments.click_log.with_suffix(".libsvm"), scratch)
    settings = {"data.path": data, "data.hash_features": HASHED_FEATURES, "train.epochs": 1}
    layouts = {"One rank holds everything": (1, {}), "One worker and one server": (2, {"cluster.servers": 1})}
    statuses: dict[str, list[dict[str, Any]]] = {name: [] for name in layouts}
    for _ in SEEDS:
        for name, (ranks, more) in layouts.items():
            statuses[name].append(train("fm", scratch / "run", ranks, settings | more, keep_data=True))
    rates = {name: [status["rate"] / 1e3 for status in runs] for name, runs in statuses.items()}
    alone = median(next(iter(rates.values())))
    yield "layout", "thousands of examples a second", "against one rank", "validation AUC", "peak MB of rank 0"
    for name, (status, *_) in statuses.items():
        memory = f"{status['ranks'][0]['peak_memory'] / 1e6:,.0f}"
        ratio = f"{median(rates[name]) / alone:.2f}x"
        yield name, spread(rates[name], ",.0f"), ratio, f"{status['last']['valid_auc']:.3f}", memory


def table_loop(arguments: argparse.Namespace, scratch: Path) -> Rows:
    layouts = {"One rank works and serves": (1, 0), "One worker and one server": (2, 1), "Two ranks do both": (2, 0)}
    yield "layout", "ms a step", "against `np.add.at`", "against `+=`"
    for name, (ranks, servers) in layouts.items():
        command = [*mpirun(ranks), sys.executable, PEERS.with_name("table_loop.py"), servers]
        turns = [json_output(command, ranks) for _ in SEEDS]
        ratios = [f"{median(turn['served'] / turn[peer] for turn in turns):.2f}x" for peer in ("local", "careless")]
        yield name, spread(1e3 * turn["served"] for turn in turns), *ratios
