"""A seeded drill of kills, full disks and flipped bytes; and a job that outlives several wall-time limits.

Both need root: the drill mounts a small disk, and `walltime` runs under scripts/test-cluster.
"""

import argparse
import random
import re
import shutil
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from common import MPI_PS, Rows, train, train_words
from workloads import workloads

from mpi_ps.checkpoint.reader import checkpoint_folders, open_run, step_of
from mpi_ps.cluster.mpi.launcher import mpirun

PATIENCE = 60


def until(condition: Callable[[], Any], seconds: float = PATIENCE) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            sys.exit("a job hung")
        time.sleep(0.002)


def same_bits(first: Path, second: Path) -> bool:
    a, b = open_run(first), open_run(second)
    return a.step == b.step and all(np.array_equal(a.read(name), b.read(name)) for name in a.arrays)


class Victim:
    def __init__(self, disk: Path, kind: str, settings: dict[str, Any], dice: random.Random, counts: Counter) -> None:
        self.dir, self.kind, self.dice, self.counts = disk / "run", kind, dice, counts
        self.settings, self.floor = settings | {"checkpoint.every": "0.03s", "checkpoint.keep": 3}, 0
        shutil.rmtree(self.dir, ignore_errors=True)

    def newest(self) -> int:
        return next(map(step_of, checkpoint_folders(self.dir)), 0)

    def start(self, ranks: int, **more: Any) -> psutil.Popen:
        command = [*mpirun(ranks), *MPI_PS, "train", *train_words(self.kind, self.dir, self.settings | more)]
        return psutil.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def audit(self) -> None:
        """Whatever was committed and not damaged on purpose must still verify."""
        if self.floor and open_run(self.dir).step < self.floor:
            self.counts["lost"] += 1

    def started_training(self, ranks: int) -> psutil.Popen:
        before, job = self.newest(), self.start(ranks)
        until(lambda: self.newest() > before)
        return job

    def kill(self, ranks: int) -> None:
        moment = self.dice.choice(["start", "training", "training", "write", "write"])
        job = self.start(ranks) if moment == "start" else self.started_training(ranks)
        time.sleep(self.dice.uniform(0.1, 0.8) if moment == "start" else self.dice.uniform(0, 0.15))
        members = job.children(recursive=True)
        ranks_found = [member for member in members if alive(member, "mpi_ps")]
        committed = self.newest()
        if moment == "write":
            until(lambda: any(int(path.stem[5:]) > committed for path in self.dir.glob("checkpoints/*.tmp")))
        for target in [self.dice.choice(ranks_found)] if ranks_found and self.dice.random() < 0.8 else [job, *members]:
            with suppress(psutil.NoSuchProcess):
                target.kill()
        job.wait(PATIENCE)
        until(lambda: not any(map(alive, ranks_found)))
        self.counts["kills"] += 1
        self.counts["in a write"] += any(self.dir.glob("checkpoints/*.tmp"))
        self.floor = max(self.floor, committed)
        self.audit()

    def fill_disk(self, ranks: int) -> None:
        job, ballast = self.started_training(ranks), self.dir.with_name("ballast")
        self.floor, deadline = self.newest(), time.monotonic() + PATIENCE
        while job.poll() is None and time.monotonic() < deadline:  # Pruning frees space again and again.
            with suppress(OSError), ballast.open("ab", buffering=0) as out:
                out.write(bytes(1 << 22))
        ballast.unlink()
        self.counts["full disks"] += 1
        self.counts["wrong exits"] += job.wait(1) != 74
        self.audit()

    def flip_byte(self) -> None:
        if len(folders := checkpoint_folders(self.dir)) > 1:
            data = bytearray((path := self.dice.choice(sorted(folders[0].iterdir()))).read_bytes())
            data[self.dice.randrange(len(data))] ^= 1 << self.dice.randrange(8)
            path.write_bytes(data)
            self.counts["flipped bytes"] += 1
            self.counts["lost"] += open_run(self.dir).step != step_of(folders[1])
            stop = step_of(folders[0]) + 1
            self.counts["wrong exits"] += self.start(self.ranks, **{"run.stop_at_step": stop}).wait(PATIENCE) != 75
            self.floor = stop

    def suffer(self, kills: int, changing: bool) -> None:
        for number in range(kills):
            self.ranks = self.dice.choice([2, 3, 4]) if changing else 2
            self.kill(self.ranks)
            if number == kills // 2:
                self.fill_disk(self.ranks)
        self.floor = self.newest() + 2
        self.counts["wrong exits"] += self.start(self.ranks, **{"run.stop_at_step": self.floor}).wait(PATIENCE) != 75
        self.flip_byte()
        self.audit()


def alive(process: psutil.Process, *words: str) -> bool:
    with suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE and set(words) <= set(process.cmdline()[:3])
    return False


def drill(arguments: argparse.Namespace, scratch: Path) -> Rows:
    (disk := scratch / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=96m", "drill", disk], check=True)
    columns, failed = ["kills", "in a write", "full disks", "flipped bytes", "wrong exits", "lost"], False
    yield "engine", *columns, "same bits"
    try:
        for name, (kind, settings) in (jobs := workloads(scratch)).items():
            dice, counts, kills = (
                random.Random(f"{name}"),
                Counter[str](),
                -(-200 // len(jobs)),
            )
            Victim(disk, kind, settings, dice, counts).suffer(kills // 4, changing=True)
            (victim := Victim(disk, kind, settings, dice, counts)).suffer(kills - kills // 4, changing=False)
            same = "not promised"
            if name not in ("async server", "hogwild"):
                train(kind, scratch / "straight", 2, settings | {"run.stop_at_step": victim.newest()})
                same = "yes" if same_bits(victim.dir, scratch / "straight") else "NO"
            yield (name, *(counts[column] for column in columns), same)
            failed |= same == "NO" or counts["lost"] + counts["wrong exits"] > 0
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)
    if failed:
        sys.exit("the drill found a fault")


def walltime(arguments: argparse.Namespace, scratch: Path) -> Rows:
    kind, settings = workloads(scratch)["blocks"]
    rate = train(kind, scratch / "straight", 2, settings | {"run.stop_at_step": 1000})["rate"]
    settings |= {"train.samples": int(75 * rate)}  # A job of one minute trains for half of it.
    submit = [*MPI_PS, "submit", *train_words(kind, scratch / "run", settings), "--nodes=2", "--time=1"]
    subprocess.run(submit, cwd=scratch, check=True, stdout=subprocess.DEVNULL)
    deadline = time.monotonic() + 1800
    while subprocess.check_output(["squeue", "--noheader"]) and time.monotonic() < deadline:
        time.sleep(1)
    train(kind, scratch / "straight", 2, settings)
    log, same = next(scratch.glob("*.out")).read_text(), same_bits(scratch / "run", scratch / "straight")
    yield ("jobs", "stopped by the limit", "same bits as one run")
    yield (
        len(re.findall("(?m)^(starting|resuming)", log)),
        log.count("stopped by the time limit"),
        "yes" if same else "NO",
    )
    if not same:
        sys.exit(log)
