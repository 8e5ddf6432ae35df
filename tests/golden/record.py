"""Trains a short seeded run of every kind and engine, and writes its losses and final arrays.

    mpirun -n RANKS python tests/golden/record.py OUTPUT.npz [CASE ...]

It uses the public API alone, so it runs on any release. Cases that are not named keep what OUTPUT holds.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

os.environ["MPI_PS_ISA"] = "baseline"  # The one build that every x86-64 machine runs.

import h5py
import numpy as np

import mpi_ps

DATA, CONFIGS = Path(__file__).parent / "data", Path(__file__).parents[2] / "configs"

GRAPH = {"data.path": DATA / "edges.txt", "model.dim": 6}
LINE = GRAPH | {"train.samples": 40_000, "train.batch": 2000, "model.decay": 0}
WALKS = GRAPH | {"model.length": 9, "model.window": 3, "train.walks": 4, "train.batch": 280}
WORDS = {"data.path": DATA / "text.txt", "data.min_count": 1, "model.dim": 6, "model.sample": 0.01, "train.batch": 400}
SKIPGRAM, CBOW = WORDS | {"optimizer.lr": 0.025}, WORDS | {"model.mode": "cbow", "optimizer.lr": 0.05}
TABLE = {"data.path": DATA / "table.csv", "data.scaling": "none", "train.batch": 12, "train.epochs": 4}
MLP = TABLE | {"model.hidden": [7, 5], "model.activation": "tanh", "model.dropout": 0.2, "optimizer.lr": 0.02}
CLICKS = TABLE | {"data.path": DATA / "clicks.libsvm", "optimizer.epsilon": 1e-3}
LANGUAGE = {"data.path": DATA / "text.txt", "model.dim": 3, "train.epochs": 2, "optimizer.epsilon": 1e-4}
CSLM = LANGUAGE | {"model.order": 3, "model.hidden": [4], "model.activation": "tanh", "train.batch": 160}
LABELLED = {"data.path": DATA / "labelled.txt", "model.dim": 4, "model.buckets": 50}
RANKING = GRAPH | {"model.negatives": 16, "train.epochs": 3, "train.batch": 100}
GROWING = RANKING | {"model.ramp_epochs": 2, "model.fixed_length": False, "model.temperature": 0.09, "model.group": 256}
GROWING |= {"optimizer.lr": 0.1, "schedule.kind": "fixed"}
TRIPLES = RANKING | {"data.path": DATA / "triples.txt", "optimizer.lr": 0.05, "model.penalty": 0.055}
TRIPLES |= {"model.noise_power": 0.5, "model.ramp_epochs": 16}
FOUR_EPOCHS = {"train.epochs": 4, "optimizer.epsilon": 0.02}
LOCAL_STEPS = {"cluster.ranks_per_node": 1, "cluster.consistency": "local", "cluster.local_steps": 2}
COLUMNS = {"train.engine": "columns", "train.column_batch": 128}

CASES = {
    "line": ("line", LINE),
    "line-both-orders": ("line", LINE | {"model.order": "both"}),
    "line-columns": ("line", LINE | COLUMNS),
    "line-decay": ("line", LINE | {"model.decay": None}),
    "line-decay-columns": ("line", LINE | COLUMNS | {"model.decay": None}),
    "deepwalk": ("deepwalk", WALKS),
    "node2vec": ("node2vec", WALKS | {"model.p": 2}),
    "node2vec-columns": ("node2vec", WALKS | COLUMNS),
    "skipgram": ("word2vec", SKIPGRAM),
    "skipgram-columns": ("word2vec", SKIPGRAM | COLUMNS),
    "cbow": ("word2vec", CBOW),
    "cbow-columns": ("word2vec", CBOW | COLUMNS),
    "fasttext": ("fasttext", WORDS | {"model.min_n": 2, "model.buckets": 100}),
    "recommend": ("recommend", GROWING | {"data.values": "weights"}),
    "recommend-counts": ("recommend", GROWING),
    "recommend-fixed-length": ("recommend", RANKING),
    "recommend-attributes": ("recommend", RANKING | {"data.items": DATA / "attributes.csv"}),
    "next-item": ("next-item", RANKING | {"model.last": 3, "data.items": DATA / "attributes.csv"}),
    "nodes": ("nodes", WALKS | {"data.nodes": DATA / "attributes.csv"}),
    "triples": ("triples", TRIPLES),
    "fm": ("fm", CLICKS | {"data.valid_share": 0, "train.patience": None, "optimizer.kind": "ftrl", "model.rank": 3}),
    "deepfm": ("deepfm", TABLE | {"model.dim": 3, "model.hidden": [5], "model.cross": 1, "data.valid_share": 0.2}),
    "classify": ("classify", LABELLED | {"train.batch": 20, "train.epochs": 3, "optimizer.epsilon": 1e-3}),
    "linear-dense": ("logreg", TABLE | {"optimizer.epsilon": 1e-3}),  # Else AdaGrad blows up a rounding error.
    "regression": ("logreg", {"data.path": DATA / "table.csv", "data.task": "regression"} | FOUR_EPOCHS),
    "linear-sparse": ("logreg", CLICKS),
    "linear-sparse-two-nodes": ("logreg", CLICKS | {"cluster.ranks_per_node": 1}),
    "mlp": ("mlp", MLP),
    "mlp-dedicated-server": ("mlp", MLP | {"cluster.topology": "sandblaster", "optimizer.clip_norm": 0.5}),
    "mlp-two-nodes": ("mlp", MLP | {"cluster.ranks_per_node": 1, "cluster.consistency": "sync"}),
    "mlp-local-steps": ("mlp", MLP | LOCAL_STEPS),
    "mlp-averaging": ("mlp", MLP | {"cluster.consistency": "averaging", "cluster.sync_every": 2}),
    "convnet": ("convnet", TABLE | {"model.channels": [2], "model.hidden": [4], "model.activation": "tanh"}),
    "rbm": ("rbm", TABLE | {"model.hidden": [5, 2]}),
    "autoencoder": ("autoencoder", TABLE | {"model.hidden": [5, 2]}),
    "own-model": ("logreg", TABLE | {"model.kind": "examples.own_model:SoftmaxRegression", "optimizer.epsilon": 1e-10}),
    "cslm": ("cslm", CSLM),
    "cslm-shortlist": ("cslm", CSLM | {"model.softmax": "shortlist", "model.shortlist": 30}),
    "rnnlm": ("rnnlm", LANGUAGE | {"model.hidden": 4, "model.bptt": 4, "train.batch": 16}),
}


def outcome(result):
    found = {"losses": [json.loads(line)["loss"] for line in (result.run_dir / "metrics.jsonl").open()]}
    with h5py.File(result.run_dir / f"checkpoints/step-{result.step}/index.h5") as file:
        file.visititems(lambda name, item: found.update({name: item[:]}) if getattr(item, "is_virtual", 0) else None)
    return found


def main(output, names):
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    with tempfile.TemporaryDirectory() as scratch:
        scratch, results = world.bcast(scratch), {}
        for name in names or CASES:
            config, settings = CASES[name]
            run = {"run.dir": Path(scratch, name), "run.seed": 7, "run.log_every": 4}
            results[name] = mpi_ps.train(CONFIGS / f"{config}.toml", settings | run)
        if world.rank == 0:
            kept = {key: value for key, value in np.load(output).items()} if names else {}
            kept = {key: value for key, value in kept.items() if key.partition("/")[0] not in names}
            fresh = {f"{name}/{key}": value for name in results for key, value in outcome(results[name]).items()}
            np.savez_compressed(output, **kept, **fresh)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
