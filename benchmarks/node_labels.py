"""Node vectors against ProNE, and those with features against SGC."""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import PEERS, SEEDS, Rows, Trial, evaluate, our_vectors, output, race, spread, train
from line import blogcatalog, micro_f1
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

INVERSE_PENALTIES = (1, 10, 100, 1000)


def node_vectors(arguments: argparse.Namespace, scratch: Path) -> Rows:
    edges, labels = blogcatalog(arguments)
    score = partial(micro_f1, labels)

    def prone(seed: int) -> Trial:
        _, seconds = output([arguments.peer_python, PEERS / "prone.py", edges, scratch / "prone.npz"], 2)
        return Trial(seconds, score(scratch / "prone.npz"))

    tools = {
        f"mpi_ps, `{config}.toml`": partial(our_vectors, config, scratch, {"data.path": edges}, score)
        for config in ("nodes", "deepwalk")
    }
    return (row[:-1] for row in race("micro-F1", ".3f", "", tools | {"ProNE": prone}))


def _sgc(edges: Path, nodes: pd.DataFrame) -> float:
    """Logistic regression on S²X, with the penalty that validates best."""
    ends = np.loadtxt(edges, int)
    links = sparse.coo_array((np.ones(len(ends)), ends.T), (len(nodes), len(nodes)))
    with_loops = ((links + links.T + sparse.eye_array(len(nodes))) > 0).astype(float)
    roots = sparse.diags_array(with_loops.sum(axis=1) ** -0.5)
    smoothing = roots @ with_loops @ roots
    words = normalize(CountVectorizer(analyzer=str.split).fit_transform(nodes.words), "l1")
    features = (smoothing @ smoothing @ words).toarray()
    train_set, valid_set, test_set = (
        (features[nodes.split == split], nodes.label[nodes.split == split]) for split in ("train", "valid", "test")
    )
    models = [LogisticRegression(C=value, max_iter=1000).fit(*train_set) for value in INVERSE_PENALTIES]
    return max(models, key=lambda model: model.score(*valid_set)).score(*test_set)


def node_features(arguments: argparse.Namespace, scratch: Path) -> Rows:
    edges = arguments.data / "graphs/cora.edges"
    nodes = arguments.data / "graphs/cora.nodes.tsv.gz"
    yield "model", "accuracy"
    for name, more in [("`nodes.toml`, from edges and words", {"data.nodes": nodes}), ("From edges alone", {})]:
        accuracies = []
        for seed in SEEDS:
            train("nodes", scratch / "run", 2, {"data.path": edges, "run.seed": seed} | more)
            accuracies.append(evaluate(scratch / "run", "--labels", nodes)["accuracy"])
        yield name, spread(accuracies, ".3f")
    accuracy = _sgc(edges, pd.read_csv(nodes, sep="\t"))
    yield "SGC", f"{accuracy:.3f}"
