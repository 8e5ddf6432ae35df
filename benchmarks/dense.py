"""The parameter server against PyTorch and against MPI with NumPy."""

import argparse
import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from common import PEERS, SEEDS, Rows, Trial, json_output, race, spread, train

from mpi_ps.cluster.mpi.launcher import mpirun

SIZE = 25_000_000
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]


def mlp(arguments: argparse.Namespace, scratch: Path) -> Rows:
    def ours(kind: str, seed: int) -> Trial:
        status = train("mlp", scratch / "run", 2, {"data.path": arguments.images, "model.kind": kind, "run.seed": seed})
        return Trial(status["process_seconds"], [status["last"]["test_accuracy"]], status["rate"])

    def pytorch(start: list[str], threads: int, seed: int) -> Trial:
        found = json_output([*start, PEERS / "torch_mlp.py", arguments.images, threads, seed, scratch / "mlp.pt"], 2)
        return Trial(found["process_seconds"], [found["accuracy"]], found["rate"])

    tools = {
        "mpi_ps": partial(ours, "mlp"),
        "mpi_ps, PyTorch adapter": partial(ours, "models:TorchMlp"),
        "PyTorch, 2 threads": partial(pytorch, [sys.executable], 2),
        "PyTorch, 1 thread": partial(pytorch, [sys.executable], 1),
        "PyTorch DDP": partial(pytorch, TORCHRUN, 1),
    }
    return race("accuracy", ".3f", "examples", tools)


def accuracy(arguments: argparse.Namespace, scratch: Path) -> Rows:
    adult = {"data.path": arguments.data / "tables/a9a", "data.test": arguments.data / "tables/a9a.t"}
    images, rules = {"data.path": arguments.images}, ("sync", "ssp", "async")

    def score(kind: str, ranks: int, settings: dict[str, Any]) -> str:
        return f"{train(kind, scratch / kind, ranks, settings, keep_data=True)['last']['test_accuracy']:.3f}"

    yield "model", *(f"`{rule}`" for rule in rules)
    for name, kind, settings in [
        ("Logistic regression, a9a", "logreg", adult),
        ("MLP, 4 epochs", "mlp", images | {"train.epochs": 4}),
    ]:
        yield name, *(score(kind, 3, settings | {"cluster.servers": 1, "cluster.consistency": rule}) for rule in rules)
    yield "Conv net, no server", score("convnet", 2, images), "", ""


def idle_settings(scratch: Path, size: int, steps: int) -> dict[str, object]:
    np.save(scratch / "idle.npy", np.zeros((8, 1)))
    model = {"model.kind": "models:Idle", "model.options.size": size, "train.epochs": steps, "run.log_every": 10}
    return {"data.path": scratch / "idle.npy", "data.task": "unlabelled", **model}


def exchange(arguments: argparse.Namespace, scratch: Path) -> Rows:
    def peer(start: list[str], name: str) -> float:
        return json_output([*start, PEERS / "exchange.py", name, SIZE], 2)["seconds"]

    methods = {
        "mpi_ps": lambda: train("mlp", scratch / "run", 2, idle_settings(scratch, SIZE, 60))["last"]["seconds"] / 10,
        "gloo all-reduce in DDP's buckets, and fused Adam": partial(peer, TORCHRUN, "torch"),
        "MPI Allreduce, and NumPy": partial(peer, [*mpirun(2), sys.executable], "numpy"),
    }
    yield "method", "ms a step"
    times = np.array([[method() for method in methods.values()] for _ in SEEDS])
    yield from zip(methods, map(spread, 1e3 * times.T), strict=True)


def sparse(arguments: argparse.Namespace, scratch: Path) -> Rows:
    random = np.random.default_rng(0)
    with (scratch / "clicks").open("w") as out:
        out.writelines(
            f"{i % 2} " + "%d:1 " * 40 % tuple(random.integers(10**9, size=40)) + "\n" for i in range(100_000)
        )
    yield "ranks", "ms a step, 1M features", "100M features"
    for ranks, servers in [(1, 0), (2, 0), (2, 1)]:
        settings = {"data.path": scratch / "clicks", "cluster.servers": servers, "train.epochs": 2, "train.batch": 256}
        sizes = [settings | {"data.hash_features": features} for features in (10**6, 10**8)]
        rates = np.array([[train("logreg", scratch / "run", ranks, size)["rate"] for size in sizes] for _ in SEEDS])
        yield f"{ranks}" + ", one a server" * servers, *(spread(256e3 / own, ".2f") for own in rates.T)
