"""Traffic, step time and memory beside what `mpi-ps plan` predicts. `links` needs root, iproute2 and MPICH."""

import argparse
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

from common import MPI_PS, main, output, row, table, train, train_words
from dense import idle_settings
from line import write_power_law
from workloads import workloads

from mpi_ps import Param
from mpi_ps.cluster.launcher import mpirun
from mpi_ps.config import DEFAULT_CONFIGS
from mpi_ps.core import Forecast
from mpi_ps.data.prepared import Prepared
from mpi_ps.dense.forecast import forecast
from mpi_ps.dense.settings import ServerSettings
from mpi_ps.dense.topology import arrange
from mpi_ps.embedding.blocks import choose_layout
from mpi_ps.embedding.edges import EdgeSamples
from mpi_ps.embedding.forecast import add_blocks, add_columns
from mpi_ps.embedding.task import Task
from mpi_ps.placement import Slices
from mpi_ps.planning import network_seconds, plan
from mpi_ps.report.metrics import read_metrics

HOSTS = [f"mpi-ps-{os.getpid()}-{i}" for i in range(2)]
LATENCY = 50e-6


def planned(
    kind: str, run_dir: Path, settings: dict[str, Any], ranks: int, per_node: int, gigabits: float = 10
) -> dict[str, Any]:
    return plan(DEFAULT_CONFIGS / f"{kind}.toml", {"run.dir": run_dir, **settings}, ranks, per_node, gigabits, LATENCY)


def inside(host: str, command: str) -> str:
    return subprocess.check_output(["ip", "netns", "exec", host, *command.split()], text=True)


def bytes_on_the_wire() -> int:
    return sum(int(inside(host, "cat /sys/class/net/wire/statistics/tx_bytes")) for host in HOSTS)


def across(kind: str, run_dir: Path, settings: dict[str, Any], steps: int) -> tuple[float, float]:
    """Bytes and seconds for each step, with one rank on each side of the link."""
    shutil.rmtree(run_dir, ignore_errors=True)
    words = [
        *MPI_PS,
        "train",
        *train_words(kind, run_dir, settings | {"run.stop_at_step": steps, "run.log_every": steps // 2}),
    ]
    tcp = [
        "env",
        "MPIR_CVAR_NOLOCAL=1",
        "FI_PROVIDER=tcp",
        "FI_TCP_IFACE=wire",
        "UCX_TLS=tcp,self",
        "UCX_NET_DEVICES=wire",
    ]
    first, second = (["ip", "netns", "exec", host, *tcp, *words] for host in HOSTS)
    before = bytes_on_the_wire()
    output([*mpirun(1), *first, ":", "-n", 1, *second], 2)
    return (bytes_on_the_wire() - before) / steps, read_metrics(run_dir)[-1]["seconds"] / (steps // 2)


def links(arguments: argparse.Namespace, scratch: Path) -> None:
    jobs, idle = workloads(scratch), idle_settings(scratch, 10**6, 10**6)
    cases = {
        "blocks": ("line", jobs["blocks"][1] | {"model.order": 2}, 500),
        "columns": (*jobs["columns"], 200),
        "allreduce, 1M parameters": ("mlp", idle, 60),
        "sandblaster, 1M parameters": ("mlp", idle | {"cluster.servers": 1}, 60),
        "async, colocated": ("mlp", idle | {"cluster.consistency": "async"}, 120),
    }
    headings = "kB a step", "planned", "ms a step", "ms on one node", "planned network ms"
    table("2 nodes joined by a veth pair, TCP", "engine", "Gbit/s", *headings)
    try:
        for host in HOSTS:
            subprocess.run(["ip", "netns", "add", host], check=True)
        inside(HOSTS[0], f"ip link add wire mtu 9000 type veth peer name wire mtu 9000 netns {HOSTS[1]}")
        for i, host in enumerate(HOSTS):
            for command in (f"ip address add 192.0.2.{i + 1}/24 dev wire", "ip link set wire up", "ip link set lo up"):
                inside(host, command)
        for name, (kind, settings, steps) in cases.items():
            local = train(kind, scratch / "run", 2, settings | {"run.stop_at_step": steps, "run.log_every": steps // 2})
            for gigabits in (1, 10):
                for host in HOSTS:
                    inside(host, f"tc qdisc replace dev wire root tbf rate {gigabits}gbit burst 128kb latency 50ms")
                sent, seconds = across(kind, scratch / "run", settings, steps)
                expected = planned(kind, scratch / "run", settings, 2, 1, gigabits)
                times = seconds, local["last"]["seconds"] / (steps // 2), expected["network_seconds_per_step"]
                row(
                    name,
                    gigabits,
                    f"{sent / 1e3:,.0f}",
                    f"{expected['bytes_per_step'] / 1e3:,.0f}",
                    *(f"{t * 1e3:.1f}" for t in times),
                )
    finally:
        for host in HOSTS:
            subprocess.run(["ip", "netns", "delete", host], check=False)


def memory(arguments: argparse.Namespace, scratch: Path) -> None:
    write_power_law(scratch / "large.txt", 300_000, 3_000_000)
    jobs, graph = workloads(scratch), {"data.path": scratch / "large.txt", "train.samples": 2 * 10**6}
    short = {"run.stop_at_step": 10}
    wide = jobs["shared memory"][1] | short | {"model.hidden": [4000, 4000]}
    cases = {
        "blocks": ("line", graph),
        "columns": ("line", graph | {"train.engine": "columns"}),
        "word2vec": ("word2vec", jobs["skip-gram"][1] | short),
        "shared memory": ("mlp", wide),
        "dedicated server": ("mlp", wide | {"cluster.servers": 1}),
        "sparse rows": ("logreg", jobs["sparse rows"][1] | short | {"data.hash_features": 5 * 10**7}),
        "language model": ("cslm", jobs["skip-gram"][1] | short),
    }
    table("Peak memory of each of 2 ranks, MB", "job", "planned", "measured", "worst error")
    for name, (kind, settings) in cases.items():
        expected = [rank["memory"] for rank in planned(kind, scratch / name, settings, 2, 2)["ranks"]]
        measured = [rank["peak_memory"] for rank in train(kind, scratch / name, 2, settings, keep_data=True)["ranks"]]
        error = max((a / b - 1 for a, b in zip(expected, measured, strict=True)), key=abs)
        row(
            name, *(", ".join(f"{size / 1e6:.0f}" for size in sizes) for sizes in (expected, measured)), f"{error:+.0%}"
        )


def scale(arguments: argparse.Namespace, scratch: Path) -> None:
    graph = Prepared(scratch, {"nodes": 10**8, "arcs": 4 * 10**9}, {})
    task = Task("vertex", "context", 10**8, 128, 5, None, EdgeSamples(graph, 4 * 10**11, 10**6, 128, 0), 0)
    slices = Slices({"weight": Param((25_000, 1000))})
    dense = "allreduce", "1 server", "a server for 4 nodes", "a server for 2 nodes"
    table(
        "PREDICTED network ms a step at 10 Gbit/s, one rank on each node",
        "nodes",
        "blocks",
        "columns, 8 servers",
        *dense,
    )
    for nodes in (16, 64, 256, 1024):
        blocks, columns = Forecast.empty(nodes, 0), Forecast.empty(nodes, 0)
        add_blocks(blocks, task, choose_layout(task, nodes))
        add_columns(columns, task, 8, 1024)
        clusters = (ServerSettings(servers=servers) for servers in (0, 1, nodes // 4, nodes // 2))
        others = [forecast(slices, arrange(c, list(range(nodes))), c, 3, (0, 0), 0) for c in clusters]
        row(nodes, *(f"{network_seconds(f, 1, 10, LATENCY) * 1e3:,.0f}" for f in [blocks, columns, *others]))


if __name__ == "__main__":
    main(argparse.ArgumentParser(description=__doc__), links, memory, scale)
