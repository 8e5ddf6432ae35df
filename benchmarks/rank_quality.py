"""Whether a job on many ranks trains as good a model as one rank does. The ranks may outnumber the cores."""

import argparse
import gzip
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from common import Rows, evaluate, train
from line import blogcatalog
from ranking import FIXED_PAIRS, FIXED_TRIPLES, gowalla, knowledge_graph
from words import corpus

SHAPES = {  # The ranks, and how many of them count as one node.
    "1 rank": (1, 1),
    "32, one node": (32, 32),
    "32, 16 nodes": (32, 2),
    "64, one node": (64, 64),
    "64, 16 nodes": (64, 4),
}
SMALL = {"model.dim": 32}
FIRST_USERS = 1500  # Of Gowalla. They have a tenth of its pairs.


@dataclass
class Case:
    config: str
    settings: dict[str, Any]
    score: str
    eval_options: list[Any]


def _first_users(source: Path, folder: Path) -> Path:
    header, *rows = gzip.decompress(source.read_bytes()).decode().splitlines()
    kept = [row for row in rows if int(row.split()[0]) < FIRST_USERS]
    path = folder / source.stem
    path.write_text("\n".join([header, *kept]))
    return path


def cases(arguments: argparse.Namespace, scratch: Path) -> dict[str, Case]:
    found = {}
    for name, folder in [("WN18RR", "wn18rr"), ("CoDEx-M", "codex-m")]:
        settings, test = knowledge_graph(arguments, folder)
        narrow = FIXED_TRIPLES | {"data.path": settings["data.path"], "model.dim": 64}
        found[name] = Case("triples", narrow, "mrr", ["--data", test])
    settings, test = gowalla(arguments)
    found["Gowalla"] = Case("recommend", FIXED_PAIRS | settings | SMALL, "recall_at_20", ["--data", test])
    tenth = {"data.path": _first_users(settings["data.path"], scratch)}
    tenth_test = _first_users(test, scratch)
    found["A tenth of Gowalla"] = Case("recommend", FIXED_PAIRS | tenth | SMALL, "recall_at_20", ["--data", tenth_test])
    edges, labels = blogcatalog(arguments)
    found["LINE, BlogCatalog"] = Case("line", {"data.path": edges} | SMALL, "micro_f1", ["--labels", labels])
    text = {"data.path": corpus(arguments, scratch)}
    similarity = ["--similarity", arguments.data / "text/wordsim353.tsv"]
    found["Skip-gram, GCIDE"] = Case("word2vec", text | SMALL, "similarity", similarity)
    return found


def measure(case: Case, run: Path, ranks: int, per_node: int) -> str:
    """The score and, in brackets, how many ranks trained."""
    status = train(case.config, run, ranks, case.settings | {"cluster.ranks_per_node": per_node}, keep_data=True)
    score = evaluate(run, *case.eval_options)[case.score]
    training = sum(rank["samples"] > 0 for rank in status["ranks"])
    return f"{score:.3f} ({training})" if ranks > 1 else f"{score:.3f}"


def rank_quality(arguments: argparse.Namespace, scratch: Path) -> Rows:
    yield "data", "score", *SHAPES
    for number, (name, case) in enumerate(cases(arguments, scratch).items()):
        yield name, f"`{case.score}`", *(measure(case, scratch / str(number), *shape) for shape in SHAPES.values())
