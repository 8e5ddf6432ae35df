"""The parameter server against PyTorch and against MPI with NumPy."""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from common import PEERS, json_output, main, row, table, train

from mpi_ps.cluster.launcher import mpirun

SIZE = 25_000_000


def torchrun(ranks: int) -> list[str]:
    return [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1"]


def mlp(arguments: argparse.Namespace, scratch: Path) -> None:
    table(
        "MLP 784-512-256-10, Fashion-MNIST, global batch 128, 10 epochs",
        "trainer",
        "ranks",
        "samples/s",
        "test accuracy",
    )
    for ranks in (1, 2):
        theirs = json_output([*torchrun(ranks), PEERS / "torch_mlp.py", arguments.images, 10], ranks)
        row("PyTorch" + " DDP" * (ranks > 1), ranks, f"{theirs['rate']:,.0f}", f"{theirs['accuracy']:.4f}")
        for name, kind in [("mpi_ps", "mlp"), ("mpi_ps, PyTorch adapter", "models:TorchMlp")][:ranks]:
            ours = train(
                "mlp", scratch / "run", ranks, {"data.path": arguments.images, "model.kind": kind}, keep_data=True
            )
            row(name, ranks, f"{ours['rate']:,.0f}", f"{ours['last']['test_accuracy']:.4f}")


def scaling(arguments: argparse.Namespace, scratch: Path) -> None:
    settings = {"data.path": arguments.images, "train.epochs": 1, "run.log_every": 469}

    def rate(ranks: int, name: str = "run", first_core: int = 0) -> float:
        return train("mlp", scratch / name, ranks, settings, True, first_core)["rate"]

    rate(1, "other")
    with ThreadPoolExecutor(2) as pool:  # Two jobs that share nothing show what a second core is worth here.
        rates = [[rate(1), rate(2), sum(pool.map(rate, (1, 1), ("run", "other"), (0, 1)))] for _ in range(5)]
    one, two, apart = np.median(rates, axis=0)
    table("MLP, medians of 5 alternating epochs", "1 rank, samples/s", "2 ranks", "ratio", "2 separate jobs", "ratio")
    row(f"{one:,.0f}", f"{two:,.0f}", f"{two / one:.2f}x", f"{apart:,.0f}", f"{apart / one:.2f}x")


def quality(arguments: argparse.Namespace, scratch: Path) -> None:
    adult = {"data.path": arguments.data / "tables/a9a", "data.test": arguments.data / "tables/a9a.t"}
    table("Test accuracy by consistency, 2 workers and 1 server", "model", "sync", "ssp", "async")
    for kind, settings in [("logreg", adult), ("mlp", {"data.path": arguments.images, "train.epochs": 4})]:
        rules = ({"cluster.servers": 1, "cluster.consistency": rule} for rule in ("sync", "ssp", "async"))
        row(
            kind,
            *(
                f"{train(kind, scratch / kind, 3, settings | rule, True)['last']['test_accuracy']:.4f}"
                for rule in rules
            ),
        )


def convnet(arguments: argparse.Namespace, scratch: Path) -> None:
    ours = train("convnet", scratch / "run", 2, {"data.path": arguments.images})
    table("Conv net, Fashion-MNIST, 2 ranks", "samples/s", "test accuracy")
    row(f"{ours['rate']:,.0f}", f"{ours['last']['test_accuracy']:.4f}")


def idle_settings(scratch: Path, size: int, steps: int) -> dict[str, object]:
    np.save(scratch / "idle.npy", np.zeros((8, 1)))
    model = {"model.kind": "models:Idle", "model.options.size": size, "train.epochs": steps, "run.log_every": 10}
    return {"data.path": scratch / "idle.npy", "data.task": "unlabelled", **model}


def exchange(arguments: argparse.Namespace, scratch: Path) -> None:
    table("Exchange and Adam step, 25M parameters, 2 ranks", "method", "ms a step", "against mpi_ps")
    ours = train("mlp", scratch / "run", 2, idle_settings(scratch, SIZE, 60))["last"]["seconds"] / 10
    row("mpi_ps", f"{ours * 1e3:.1f}", "")
    for name, start in [("numpy", [*mpirun(2), sys.executable]), ("torch", torchrun(2))]:
        theirs = json_output([*start, PEERS / "exchange.py", name, SIZE], 2)["seconds"]
        row(
            {"numpy": "MPI Allreduce + NumPy", "torch": "gloo all-reduce + fused Adam"}[name],
            f"{theirs * 1e3:.1f}",
            f"{theirs / ours:.1f}x",
        )


def sparse(arguments: argparse.Namespace, scratch: Path) -> None:
    random = np.random.default_rng(0)
    with (scratch / "clicks").open("w") as out:
        out.writelines(
            f"{i % 2} " + "%d:1 " * 40 % tuple(random.integers(10**9, size=40)) + "\n" for i in range(100_000)
        )
    table(
        "A sparse step: 256 rows of 40 features; medians of 3", "ranks", "ms, 1M features", "ms, 100M features", "ratio"
    )
    for ranks, servers in [(1, 0), (2, 0), (2, 1)]:
        settings = {"data.path": scratch / "clicks", "cluster.servers": servers, "train.epochs": 2}
        sizes = [settings | {"data.hash_features": features} for features in (10**6, 10**8)]
        rates = [[train("logreg", scratch / "run", ranks, size)["rate"] for size in sizes] for _ in range(3)]
        small, large = 256e3 / np.median(rates, axis=0)
        row(f"{ranks}" + ", one a server" * servers, f"{small:.2f}", f"{large:.2f}", f"{large / small:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with tables/a9a and a9a.t")
    parser.add_argument("--images", type=Path, required=True, help="a folder with Fashion-MNIST's four .gz files")
    main(parser, mlp, scaling, quality, convnet, exchange, sparse)
