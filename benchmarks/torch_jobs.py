"""PyTorch scripts and models against DDP and plain PyTorch: the time of a step, and memory."""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import psutil
from common import PEERS, SEEDS, Rows, output, pinned, spread, train
from network import on_both_sides, two_nodes

from mpi_ps.checkpoint.reader import checkpoint_folders
from mpi_ps.cluster.mpi.launcher import mpirun
from mpi_ps.training.report.metrics import read_metrics

LOOK_SECONDS = 0.1
# With this folder on its path, transformers would take our kernels.py for the package of that name.
TUNE = ["env", "-u", "PYTHONPATH", sys.executable, PEERS / "tune_gpt.py"]
DLRM = [sys.executable, PEERS / "dlrm.py"]
DLRM_ROWS = {"20M": 20_000_000, "800": 800}


@dataclass
class Measured:
    step_seconds: float
    process_seconds: float
    megabytes: float


def _job_bytes(launcher: psutil.Process) -> int:
    """A page that several processes have counts once. `smaps` would say so too, but slows the job that it reads."""
    private = 0
    shared = {"RssFile": 0, "RssShmem": 0}
    for process in [launcher, *launcher.children(recursive=True)]:
        with suppress(OSError, KeyError):
            lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
            sizes = {line.split(":")[0]: 1024 * int(line.split()[1]) for line in lines if line.startswith("Rss")}
            private += sizes["RssAnon"]
            shared = {name: max(size, sizes[name]) for name, size in shared.items()}
    return private + sum(shared.values())


def _measure(command: list[Any], run: Path) -> Measured:
    shutil.rmtree(run, ignore_errors=True)
    start = time.perf_counter()
    peak = 0
    log = run.with_suffix(".log")
    with (
        log.open("w") as errors,
        psutil.Popen([*pinned(2), *map(str, command)], stdout=subprocess.PIPE, stderr=errors) as job,
    ):
        while job.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, _job_bytes(job))
            time.sleep(LOOK_SECONDS)
        if job.returncode:
            sys.exit(f"{command} failed:\n{log.read_text()[-2000:]}")
        steps = json.loads(job.stdout.read().splitlines()[-1])
    return Measured(statistics.median(steps), time.perf_counter() - start, peak / 1e6)


def _compared(tools: dict[str, Callable[[], Measured]]) -> Rows:
    """The last tool is the peer."""
    rounds = [[measure() for measure in tools.values()] for _ in SEEDS]
    runs = dict(zip(tools, zip(*rounds, strict=True), strict=True))

    def median(name: str, field: str) -> float:
        return statistics.median(getattr(run, field) for run in runs[name])

    *_, peer = tools
    yield "tool", "seconds a step", "speed", "seconds in all", "speed", "the job's peak MB", "memory"
    for name, own in runs.items():
        yield (
            name,
            spread((run.step_seconds for run in own), ".2f"),
            f"{median(peer, 'step_seconds') / median(name, 'step_seconds'):.2f}x",
            spread(run.process_seconds for run in own),
            f"{median(peer, 'process_seconds') / median(name, 'process_seconds'):.2f}x",
            spread((run.megabytes for run in own), ",.0f"),
            f"{median(name, 'megabytes') / median(peer, 'megabytes'):.2f}x",
        )


def _against_ddp(launch: Callable[[list[Any]], list[Any]], master: str, scratch: Path) -> Rows:
    run = scratch / "run"
    names = {"mpi_ps": "mpi_ps", "DDP": "ddp"}
    return _compared(
        {name: partial(_measure, launch([*TUNE, tool, "all", run, master]), run) for name, tool in names.items()}
    )


def own_loop(arguments: argparse.Namespace, scratch: Path) -> Rows:
    return _against_ddp(lambda words: [*mpirun(2), *words], "127.0.0.1", scratch)


def own_loop_nodes(arguments: argparse.Namespace, scratch: Path) -> Rows:
    def launch(words: list[Any]) -> list[Any]:
        return on_both_sides(["GLOO_SOCKET_IFNAME=wire", "HF_HUB_OFFLINE=1", *words], gigabits=10)

    with two_nodes():
        yield from _against_ddp(launch, "192.0.2.1", scratch)


def lora(arguments: argparse.Namespace, scratch: Path) -> Rows:
    names = {"mpi_ps": "mpi_ps", "PyTorch": "plain"}
    rows = list(
        _compared(
            {
                name: partial(_measure, [*TUNE, tool, "lora", scratch / tool], scratch / tool)
                for name, tool in names.items()
            }
        )
    )
    newest, first = checkpoint_folders(scratch / "mpi_ps")
    added = sum(path.stat().st_size for path in newest.iterdir() if not path.samefile(first / path.name))
    sizes = [
        "MB that a later checkpoint adds",
        f"{added / 1e6:.1f}",
        f"{(scratch / 'plain.pt').stat().st_size / 1e6:.1f}",
    ]
    return ((*row, size) for row, size in zip(rows, sizes, strict=True))


def _worker_megabytes(run: Path) -> float:
    return json.loads((run / "status.json").read_text())["ranks"][0]["peak_memory"] / 1e6


def dlrm(arguments: argparse.Namespace, scratch: Path) -> Rows:
    run = scratch / "run"

    def by_config(rows: int) -> tuple[float, float]:
        settings = {"model.kind": "peers.dlrm:DlrmModel", "model.options.rows": rows, "cluster.servers": 1}
        settings |= {"data.format": "python", "data.path": "peers.dlrm:Clicks", "train.batch": 2048, "train.epochs": 1}
        train(
            "mlp",
            run,
            2,
            settings | {"optimizer.kind": "sgd", "optimizer.lr": 0.01, "schedule.kind": "fixed", "run.log_every": 10},
        )
        steps = [record["seconds"] / (record["step"] - record["from_step"]) for record in read_metrics(run)]
        return statistics.median(steps), _worker_megabytes(run)

    def by_script(rows: int) -> tuple[float, float]:
        shutil.rmtree(run, ignore_errors=True)
        printed, _ = output([*mpirun(2), *DLRM, "mpi_ps", rows, run], 2)
        return statistics.median(json.loads(printed)), _worker_megabytes(run)

    def plain(threads: int, rows: int) -> tuple[float, float]:
        measured = _measure(["env", f"OMP_NUM_THREADS={threads}", *DLRM, "plain", rows, run], run)
        return measured.step_seconds, measured.megabytes

    tools = {"mpi_ps, from a config": by_config, "mpi_ps, in the script's loop": by_script}
    tools |= {"PyTorch, 1 thread": partial(plain, 1), "PyTorch, 2 threads": partial(plain, 2)}
    rounds = [[measure(DLRM_ROWS["20M"]) for measure in tools.values()] for _ in SEEDS]
    yield "tool", "ms a step", "the worker's peak MB", "with 800 rows; one run"
    for (name, measure), own in zip(tools.items(), zip(*rounds, strict=True), strict=True):
        seconds, megabytes = zip(*own, strict=True)
        _, least = measure(DLRM_ROWS["800"])
        yield name, spread(1000 * value for value in seconds), spread(megabytes, ",.0f"), f"{least:,.0f}"
