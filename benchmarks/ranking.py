"""Recommendations against implicit's ALS, triples against PyTorch-BigGraph, neighbours against faiss, and links."""

import argparse
import gzip
import json
import shutil
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from common import MPI_PS, PEERS, SEEDS, Rows, Trial, evaluate, json_output, output, race, spread, train

import mpi_ps
from mpi_ps.cluster.mpi.launcher import mpirun
from mpi_ps.data.graph.generate import write_communities
from mpi_ps.results.embeddings.tables import Tables

LENGTHS = (2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 20, 24, 30, 40)  # In epochs.
KNOWLEDGE_GRAPHS = {"WN18RR": "wn18rr", "CoDEx-M": "codex-m"}
# Settings that do not follow the data, for short runs and for comparing numbers of ranks.
FIXED_TRIPLES = {"model.dim": 512, "model.negatives": 512, "model.penalty": 0.055, "optimizer.lr": 0.4}
FIXED_TRIPLES |= {"model.noise_power": 0.5, "model.ramp_epochs": 16}
FIXED_PAIRS = {"model.temperature": 0.09, "model.popularity": 0.02, "model.group": 256, "model.fixed_length": "false"}
FIXED_PAIRS |= {"optimizer.lr": 0.1, "schedule.kind": "fixed", "train.epochs": 40}
# The best of several settings on the validation data. Negatives from the batch cost it MRR.
BIGGRAPH = {"dimension": 200, "num_uniform_negs": 1000, "num_batch_negs": 0}
BIGGRAPH_BY_DATA = {
    "wn18rr": (12, {"lr": 0.5, "regularization_coef": 0.1}),
    "codex-m": (10, {"lr": 0.2, "regularization_coef": 0.01}),
}


def gowalla(arguments: argparse.Namespace) -> tuple[dict, Path]:
    return {"data.path": arguments.data / "pairs/gowalla.train.tsv.gz"}, arguments.data / "pairs/gowalla.test.tsv.gz"


def knowledge_graph(arguments: argparse.Namespace, name: str) -> tuple[dict, Path]:
    folder = arguments.data / "triples" / name
    return {"data.path": folder / "train.txt.gz", "data.valid": folder / "valid.txt.gz"}, folder / "test.txt.gz"


def _ours(kind: str, run: Path, settings: dict, test: Path, score: str, seed: int, ranks: int = 2) -> Trial:
    status = train(kind, run, ranks, settings | {"run.seed": seed})
    return Trial(status["process_seconds"], [evaluate(run, "--data", test)[score]], status["rate"])


def _to_reach(goal: float, trial: Callable[[int, int], Trial]) -> tuple[int, list[Trial]]:
    """The fewest epochs whose median score is the goal's, and those runs."""
    for epochs in LENGTHS:
        if (first := trial(epochs, SEEDS[0])).quality[0] >= goal:
            trials = [first, *(trial(epochs, seed) for seed in SEEDS[1:])]
            if np.median([own.quality for own in trials]) >= goal:
                return epochs, trials
    sys.exit(f"no short run reaches {goal}")


def _recall(lists: np.ndarray, test: Path) -> float:
    wanted = pd.read_csv(test, sep="\t").groupby("user")["item"].agg(list)
    return float(np.mean([np.isin(items, lists[user]).mean() for user, items in wanted.items()]))


def _replayed(trials: dict[str, list[Trial]]) -> dict[str, Callable[[int], Trial]]:
    return {name: own.__getitem__ for name, own in trials.items()}


def _lists_by(script: str, arguments: argparse.Namespace, scratch: Path) -> tuple[list[Trial], str]:
    """A peer's runs on Gowalla, and its seconds to rank for all users."""
    settings, test = gowalla(arguments)
    trials = []
    ranking = []
    for seed in SEEDS:
        command = [arguments.peer_python, PEERS / script, settings["data.path"], seed, scratch / "lists.npy"]
        peer = json_output(command, 2)
        trials.append(Trial(peer["train"], [_recall(np.load(scratch / "lists.npy"), test)]))
        ranking.append(peer["rank"])
    return trials, spread(ranking)


def _with_ranking(trials: dict[str, list[Trial]], run: Path, their_ranking: str) -> Rows:
    command = [*mpirun(2), *MPI_PS, "recommend", run, "-o", run.parent / "all.parquet"]
    last_column = ["seconds to rank for all users", spread(output(command, 2)[1] for _ in SEEDS), their_ranking]
    rows = race("recall@20", ".3f", "pairs", _replayed(trials))
    return ((*row, last) for row, last in zip(rows, last_column, strict=True))


def recommend(arguments: argparse.Namespace, scratch: Path) -> Rows:
    settings, test = gowalla(arguments)
    run = scratch / "run"
    theirs, their_ranking = _lists_by("implicit_als.py", arguments, scratch)

    def ours(epochs: int, seed: int) -> Trial:
        return _ours("recommend", run, settings | {"train.epochs": epochs}, test, "recall_at_20", seed)

    epochs, short = _to_reach(np.median([trial.quality for trial in theirs]), ours)
    return _with_ranking({f"mpi_ps, {epochs} epochs": short, "implicit's ALS": theirs}, run, their_ranking)


def graph_filter(arguments: argparse.Namespace, scratch: Path) -> Rows:
    settings, test = gowalla(arguments)
    run = scratch / "run"
    theirs, their_ranking = _lists_by("gf_cf.py", arguments, scratch)
    shipped = [_ours("recommend", run, settings, test, "recall_at_20", seed) for seed in SEEDS]
    return _with_ranking({"mpi_ps": shipped, "GF-CF": theirs}, run, their_ranking)


def _biggraph_model(ours: mpi_ps.KnowledgeGraph, folder: Path, epoch: int) -> mpi_ps.KnowledgeGraph:
    """Its tables in our order, so that both tools have one scorer."""

    def ordered(names: str, ids: list[str], real: np.ndarray, imaginary: np.ndarray) -> np.ndarray:
        row = {name: i for i, name in enumerate(json.loads((folder / names).read_text()))}
        return np.stack([real, imaginary], axis=2).reshape(len(real), -1)[[row[name] for name in ids]]

    saved, tables = folder / f"model/epoch_{epoch}", dict(ours.origin.tables.held)
    with h5py.File(next(saved.glob("embeddings*"))) as entities, h5py.File(next(saved.glob("model.*"))) as model:
        tables["entity"] = ordered("entity_names_all_0.json", ours.ids, *np.hsplit(entities["embeddings"][:], 2))
        for name, side in [("relation", "lhs"), ("reverse_relation", "rhs")]:
            parts = (model[f"model/relations/0/operator/{side}/{part}"][:] for part in ("real", "imag"))
            tables[name] = ordered("dynamic_rel_names.json", ours.relations.ids, *parts)
    return mpi_ps.KnowledgeGraph(replace(ours.origin, tables=Tables(tables)))


def biggraph(python: Path, ours: mpi_ps.KnowledgeGraph, data: Path, scratch: Path, epochs: int, settings: dict) -> list:
    """The second at which each epoch is saved, and its MRR on the validation data."""
    shutil.rmtree(scratch / "pbg", ignore_errors=True)
    (scratch / "train.tsv").write_bytes(gzip.decompress(data.read_bytes()))
    command = [
        python,
        PEERS / "biggraph.py",
        scratch / "train.tsv",
        scratch / "pbg",
        epochs,
        json.dumps(BIGGRAPH | settings),
    ]
    saved = json_output(command, 2)["saved"]
    return [(at, _biggraph_model(ours, scratch / "pbg", epoch).evaluate()["mrr"]) for epoch, at in enumerate(saved, 1)]


def _triples(name: str, arguments: argparse.Namespace, scratch: Path) -> Rows:
    (settings, test), run, theirs = knowledge_graph(arguments, name), scratch / "run", []
    settings |= {"train.validate_every": 10**9}
    train("triples", run, 2, settings | {"train.epochs": 1})
    model = mpi_ps.load(run)  # For its ids and its scorer.
    for _ in SEEDS:
        epochs = biggraph(arguments.peer_python, model, settings["data.path"], scratch, *BIGGRAPH_BY_DATA[name])
        print(f"PyTorch-BigGraph's epochs on {name}: {np.round(epochs, 3).tolist()}", file=sys.stderr)
        best = int(np.argmax([score for _, score in epochs]))
        theirs.append(Trial(epochs[best][0], [_biggraph_model(model, scratch / "pbg", best + 1).evaluate(test)["mrr"]]))

    def brief(epochs: int, seed: int) -> Trial:
        """With no validation in the time, like the peer's."""
        own = FIXED_TRIPLES | {"data.path": settings["data.path"], "train.epochs": epochs, "run.seed": seed}
        status, tables = train("triples", scratch / "brief", 2, own), mpi_ps.load(scratch / "brief").origin.tables
        scores = mpi_ps.KnowledgeGraph(replace(model.origin, tables=tables)).evaluate(test)
        return Trial(status["process_seconds"], [scores["mrr"]], status["rate"])

    count, trials = _to_reach(np.median([trial.quality for trial in theirs]), brief)
    tools = {f"mpi_ps, {count} epochs": trials, "PyTorch-BigGraph": theirs}
    return race("filtered MRR", ".3f", "samples", _replayed(tools))


def wn18rr(arguments: argparse.Namespace, scratch: Path) -> Rows:
    return _triples("wn18rr", arguments, scratch)


def codex(arguments: argparse.Namespace, scratch: Path) -> Rows:
    return _triples("codex-m", arguments, scratch)


def shipped_triples(arguments: argparse.Namespace, scratch: Path) -> Rows:
    yield "graph", "seconds", "filtered MRR"
    for name, folder in KNOWLEDGE_GRAPHS.items():
        settings, test = knowledge_graph(arguments, folder)
        settings |= {"train.validate_every": 10**9}
        trials = [_ours("triples", scratch / "run", settings, test, "mrr", seed) for seed in SEEDS]
        yield name, spread(trial.seconds for trial in trials), spread((trial.quality[0] for trial in trials), ".4f")


def ranking_ranks(arguments: argparse.Namespace, scratch: Path) -> Rows:
    settings, test = gowalla(arguments)
    jobs = {"Gowalla": ("recommend", FIXED_PAIRS | settings, test, "recall_at_20", 16)}
    for name, folder in KNOWLEDGE_GRAPHS.items():
        settings, test = knowledge_graph(arguments, folder)
        jobs[name] = "triples", FIXED_TRIPLES | {"data.path": settings["data.path"]}, test, "mrr", 8
    yield "data", "thousands a second, 1 rank", "2 ranks", "gain", "score", "epochs", "1 rank", "8 ranks"
    for name, (kind, settings, test, score, epochs) in jobs.items():
        brief, run = settings | {"run.stop_at_step": 10}, scratch / "run"
        rates = np.array([[train(kind, run, ranks, brief)["rate"] / 1e3 for ranks in (1, 2)] for _ in SEEDS]).T
        trial = partial(_ours, kind, run, settings | {"train.epochs": epochs}, test, score, 0)
        gain, scores = np.median(rates[1]) / np.median(rates[0]), [f"{trial(ranks).quality[0]:.3f}" for ranks in (1, 8)]
        yield name, *(spread(own, ",.0f") for own in rates), f"{gain:.2f}x", f"`{score}`", epochs, *scores


def neighbours(arguments: argparse.Namespace, scratch: Path) -> Rows:
    write_communities(scratch, nodes=100_000)
    train("line", run := scratch / "run", 2, {"data.path": scratch / "edges.txt", "train.samples": 5 * 10**7})
    model = mpi_ps.load(run)
    np.save(scratch / "vectors.npy", model.vectors)
    sample = np.arange(0, len(model), 500)
    truth = [model.rows_of(dict(model.neighbours(model.ids[row]))) for row in sample]

    def recall(found: np.ndarray) -> list[float]:
        return [np.mean([np.isin(own, found[row]) for row, own in zip(sample, truth, strict=True)])]

    def ours(seed: int) -> Trial:
        seconds = output([*mpirun(2), *MPI_PS, "neighbours", run, "--all", "-o", scratch / "all.parquet"], 2)[1]
        return Trial(
            seconds, recall(model.rows_of(pd.read_parquet(scratch / "all.parquet")["neighbour"]).reshape(-1, 10))
        )

    def faiss(seed: int) -> Trial:
        command = [arguments.peer_python, PEERS / "faiss_neighbours.py", scratch / "vectors.npy", scratch / "f.npy"]
        return Trial(output(command, 2)[1], recall(np.load(scratch / "f.npy")))

    return (row[:-1] for row in race("share of the true ten", ".3f", "", {"mpi_ps": ours, "faiss": faiss}))


def link_ranking(arguments: argparse.Namespace, scratch: Path) -> Rows:
    graphs = {"Wiki": ("wiki.edges", "wiki"), "Facebook": ("facebook_edges.csv", "facebook")}
    graphs["BlogCatalog"] = "blogcatalog.edges", "blogcatalog"
    baselines, run = ("trivial_link_auc", "link_auc_common_neighbours"), scratch / "run"
    yield "graph", "LINE", "LINE, 10 times the samples", "DeepWalk", "degree product", "common neighbours"
    for name, (edges, labels) in graphs.items():
        settings, cells = {"data.path": arguments.data / "graphs" / edges, "data.holdout": 0.1}, []
        for kind, times in [("line", None), ("line", 10), ("deepwalk", None)]:
            samples = times and times * json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])["samples"]
            train(kind, run, 2, settings | ({"train.samples": samples} if times else {}))
            scores = evaluate(run, "--labels", arguments.data / f"graphs/{labels}.labels")
            cells.append(f"{scores['link_auc']:.3f} / {scores['micro_f1']:.3f}")
        yield name, *cells, *(f"{scores[baseline]:.3f}" for baseline in baselines)
