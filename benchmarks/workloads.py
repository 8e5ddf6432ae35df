"""Small generated jobs, one for each kind and topology, for the fault drill and the network benchmark."""

from pathlib import Path
from typing import Any

import numpy as np

from mpi_ps.data.graph.generate import write_communities


def workloads(folder: Path) -> dict[str, tuple[str, dict[str, Any]]]:
    """By name: the config, and settings for a run that is far longer than any benchmark."""
    random = np.random.default_rng(0)
    write_communities(folder)
    np.savetxt(folder / "text.txt", random.zipf(1.2, (5000, 20)) % 3000, "%d")
    np.savez(folder / "table.npz", x=random.random((2000, 196), np.float32), y=random.integers(5, size=2000))
    (folder / "clicks").write_text("".join(f"{i % 2} {i * 97}:1 {i % 50}:1\n" for i in range(3000)))
    np.savetxt(folder / "triples.txt", random.integers([2000, 5, 2000], size=(20_000, 3)), "e%d r%d e%d")
    np.savetxt(folder / "labelled.txt", random.zipf(1.2, (3000, 9)) % [5, *[500] * 8], "__label__%d" + " w%d" * 8)
    np.savetxt(
        folder / "fields.csv",
        random.integers([2, 50, 900], size=(3000, 3)),
        "%d,a%d,b%d",
        header="label,a,b",
        comments="",
    )
    graph, epochs = {"data.path": folder / "edges.txt", "train.samples": 10**11}, {"train.epochs": 10**6}
    text, dense = {"data.path": folder / "text.txt", **epochs}, {"data.path": folder / "table.npz", **epochs}
    clicks = {"data.path": folder / "clicks", **epochs}
    return {
        "blocks": ("line", graph | {"model.order": "both"}),
        "columns": ("line", graph | {"train.engine": "columns"}),
        "skip-gram": ("word2vec", text),
        "shared memory": ("mlp", dense | {"model.dropout": 0.1}),
        "sync server": ("mlp", dense | {"cluster.servers": 1}),
        "sparse rows": ("logreg", clicks | {"cluster.ranks_per_node": 1}),
        "sparse rows, server": ("logreg", clicks | {"cluster.servers": 1, "cluster.ranks_per_node": 2}),
        "local steps": ("mlp", dense | {"cluster.ranks_per_node": 1, "cluster.local_steps": 2}),
        "async server": ("mlp", dense | {"cluster.topology": "downpour"}),
        "hogwild": ("mlp", dense | {"cluster.topology": "hogwild"}),
        "hogwild, two nodes": ("logreg", clicks | {"cluster.topology": "hogwild", "cluster.ranks_per_node": 1}),
        "two replicas": ("mlp", dense | {"cluster.server_groups": 2, "cluster.ranks_per_node": 1}),
        **{
            rule: ("mlp", dense | {"cluster.consistency": rule})
            for rule in ("ssp", "soft-sync", "delayed", "averaging")
        },
        "node2vec": ("node2vec", {"data.path": folder / "edges.txt", "train.walks": 10**6, "train.batch": 10**4}),
        "CBOW": ("word2vec", text | {"model.mode": "cbow"}),
        "CBOW, columns": ("word2vec", text | {"model.mode": "cbow", "train.engine": "columns"}),
        "subwords": ("fasttext", text | {"model.dim": 16}),
        "subwords, replicas": ("fasttext", text | {"model.dim": 16, "cluster.ranks_per_node": 1}),
        "recommend": ("recommend", {"data.path": folder / "edges.txt", "model.dim": 16, **epochs}),
        "next item": ("next-item", {"data.path": folder / "edges.txt", "model.dim": 16, **epochs}),
        "triples": ("triples", {"data.path": folder / "triples.txt", "model.dim": 16, **epochs}),
        "factorisation machine": (
            "fm",
            clicks | {"data.valid_share": 0, "train.patience": "", "optimizer.kind": "ftrl"},
        ),
        "deep clicks": (
            "deepfm",
            {"data.path": folder / "fields.csv", "data.valid_share": 0, "cluster.servers": 1, **epochs},
        ),
        "text classifier": ("classify", {"data.path": folder / "labelled.txt", "model.dim": 16, **epochs}),
        "convnet": ("convnet", dense),
        **{kind: (kind, dense | {"model.hidden": [64, 8]}) for kind in ("rbm", "autoencoder")},
        "cslm": ("cslm", text | {"model.dim": 16, "model.hidden": [32], "train.batch": 256}),
        "rnnlm": ("rnnlm", text | {"model.dim": 16, "model.hidden": 32, "train.batch": 16}),
        "own model": ("logreg", dense | {"model.kind": "examples.own_model:SoftmaxRegression"}),
    }
