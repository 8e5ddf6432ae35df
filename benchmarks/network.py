"""Traffic, step time and memory beside what `mpi-ps plan` predicts. The link needs root, iproute2 and MPICH."""

import argparse
import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from common import MPI_PS, Rows, forget_training, output, train, train_words
from dense import idle_settings
from line import write_power_law
from workloads import workloads

from mpi_ps.base.raw_config import DEFAULT_CONFIGS
from mpi_ps.cluster.mpi.launcher import mpirun
from mpi_ps.training.report.metrics import last_record
from mpi_ps.workflows.plan import plan

HOSTS = [f"mpi-ps-{os.getpid()}-{i}" for i in range(2)]
LATENCY = 50e-6
OVER_TCP = "MPIR_CVAR_NOLOCAL=1 FI_PROVIDER=tcp FI_TCP_IFACE=wire UCX_TLS=tcp,self UCX_NET_DEVICES=wire"


def planned(
    kind: str, run_dir: Path, settings: dict[str, Any], ranks: int, per_node: int, gigabits: float = 10
) -> dict[str, Any]:
    return plan(DEFAULT_CONFIGS / f"{kind}.toml", {"run.dir": run_dir, **settings}, ranks, per_node, gigabits, LATENCY)


def inside(host: str, command: str) -> str:
    return subprocess.check_output(["ip", "netns", "exec", host, *command.split()], text=True)


def bytes_on_the_wire() -> int:
    return sum(int(inside(host, "cat /sys/class/net/wire/statistics/tx_bytes")) for host in HOSTS)


@contextmanager
def two_nodes() -> Iterator[None]:
    try:
        for host in HOSTS:
            subprocess.run(["ip", "netns", "add", host], check=True)
        inside(HOSTS[0], f"ip link add wire mtu 9000 type veth peer name wire mtu 9000 netns {HOSTS[1]}")
        for i, host in enumerate(HOSTS):
            for command in (f"ip address add 192.0.2.{i + 1}/24 dev wire", "ip link set wire up", "ip link set lo up"):
                inside(host, command)
        while not all("state UP" in inside(host, "ip link show wire") for host in HOSTS):
            time.sleep(0.05)
        yield
    finally:
        for host in HOSTS:
            subprocess.run(["ip", "netns", "delete", host], check=False)


def on_both_sides(words: list[Any], gigabits: int) -> list[Any]:
    """Sets the link's speed. Returns the command that runs these words as one rank on each side."""
    for host in HOSTS:
        inside(host, f"tc qdisc replace dev wire root tbf rate {gigabits}gbit burst 128kb latency 50ms")
    first, second = (["ip", "netns", "exec", host, "env", *OVER_TCP.split(), *words] for host in HOSTS)
    return [*mpirun(1), *first, ":", "-n", 1, *second]


def across(kind: str, run_dir: Path, settings: dict[str, Any], gigabits: int) -> int:
    """Trains with one rank on each side of the link, and returns the bytes that crossed it."""
    forget_training(run_dir)
    command = on_both_sides([*MPI_PS, "train", *train_words(kind, run_dir, settings)], gigabits)
    before = bytes_on_the_wire()
    output(command, 2)
    return bytes_on_the_wire() - before


def links(arguments: argparse.Namespace, scratch: Path) -> Rows:
    jobs, idle, run = workloads(scratch), idle_settings(scratch, 10**6, 10**6), scratch / "run"
    cases = {
        "blocks": ("line", jobs["blocks"][1] | {"model.order": 2}, 500),
        "columns": (*jobs["columns"], 200),
        "allreduce, 1M parameters": ("mlp", idle, 60),
        "sandblaster, 1M parameters": ("mlp", idle | {"cluster.servers": 1}, 60),
        "async, colocated": ("mlp", idle | {"cluster.consistency": "async"}, 120),
    }
    yield "engine", "Gbit/s", "kB a step", "planned", "ms a step", "on one node", "planned for the network"
    with two_nodes():
        for name, (kind, settings, steps) in cases.items():
            short = settings | {"run.stop_at_step": steps, "run.log_every": steps // 2}
            local = train(kind, run, 2, short)["last"]["seconds"]
            for gigabits in (1, 10):
                sent, expected = across(kind, run, short, gigabits), planned(kind, run, settings, 2, 1, gigabits)
                times = 2 * last_record(run)["seconds"] / steps, 2 * local / steps, expected["network_seconds_per_step"]
                sizes = sent / steps, expected["network_bytes_per_step"]
                yield name, gigabits, *(f"{size / 1e3:,.0f}" for size in sizes), *(f"{t * 1e3:.1f}" for t in times)


def memory(arguments: argparse.Namespace, scratch: Path) -> Rows:
    write_power_law(scratch / "large.txt", 300_000, 3_000_000)
    jobs, graph = workloads(scratch), {"data.path": scratch / "large.txt", "train.samples": 2 * 10**6}
    short, table = {"run.stop_at_step": 10}, scratch / "wide.csv"
    heading = ",".join(f"c{i}" for i in range(10_000))
    np.savetxt(table, np.random.default_rng(0).integers(2, size=(1000, 10_000)), "%d", ",", header=heading, comments="")
    wide = jobs["shared memory"][1] | short | {"model.hidden": [4000, 4000]}
    cases = {
        "blocks": ("line", graph),
        "columns": ("line", graph | {"train.engine": "columns"}),
        "word2vec": ("word2vec", jobs["skip-gram"][1] | short),
        "shared memory": ("mlp", wide),
        "dedicated server": ("mlp", wide | {"cluster.servers": 1}),
        "sparse rows": ("logreg", jobs["sparse rows"][1] | short | {"data.hash_features": 5 * 10**7}),
        "CSV of 10,000 columns": ("logreg", {"data.path": table, "data.valid": table, "data.label": "c0"}),
        "language model": ("cslm", jobs["skip-gram"][1] | short),
    }
    yield "job", "planned MB", "measured", "worst error"
    for name, (kind, settings) in cases.items():
        expected = [rank["memory"] for rank in planned(kind, scratch / name, settings, 2, 2)["ranks"]]
        measured = [rank["peak_memory"] for rank in train(kind, scratch / name, 2, settings, keep_data=True)["ranks"]]
        error = max((a / b - 1 for a, b in zip(expected, measured, strict=True)), key=abs)
        yield (
            name,
            *(", ".join(f"{size / 1e6:.0f}" for size in sizes) for sizes in (expected, measured)),
            f"{error:+.0%}",
        )
