"""Faults: injected ones, real ones, and a job that outlives several wall-time limits.

The last two need root: the drill mounts a small disk, and `walltime` runs under scripts/test-cluster.
"""

import argparse
import json
import os
import random
import re
import runpy
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from common import MPI_PS, PEERS, Rows, output, train, train_words
from workloads import workloads

from mpi_ps.checkpoint.reader import checkpoint_folders, open_run, step_of
from mpi_ps.cluster.supervision.heartbeats import last_beats

os.environ["MPI_PS_ALLOW"] = "examples.own_model"  # The drill exports a run of it.
PATIENCE = 60
BY_TIMING = {"async server", "hogwild", "hogwild, two nodes", "two replicas", "ssp", "soft-sync", "delayed"}
LEGS = [  # The ranks, and the faults that they meet.
    (2, ["kill in prepare", "kill at start", "kill in training", "kill in a save", "kill in export", "stopped rank"]),
    (3, ["kill in resume", "kill in a save", "kill of the whole job", "full disk", "flipped byte"]),
    (2, ["kill in resume", "kill in training", "kill in a save"]),
]


def require(condition: Any, otherwise: str) -> None:
    if not condition:
        sys.exit(f"the drill found a fault: {otherwise}")


def until(condition: Callable[[], Any]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        require(time.monotonic() < deadline, "a job hung")
        time.sleep(0.0002)


def same_bits(first: Path, second: Path) -> bool:
    a, b = open_run(first), open_run(second)
    return a.step == b.step and all(np.array_equal(a.read(name), b.read(name)) for name in a.arrays)


def alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def is_python(process: psutil.Process) -> bool:
    with suppress(psutil.Error):  # A rank's helper may have ended.
        return "python" in process.name()
    return False


class Victim:
    def __init__(self, disk: Path, log: Path, kind: str, settings: dict[str, Any], dice: random.Random) -> None:
        self.dir, self.log, self.kind, self.dice, self.ranks = disk / "run", log, kind, dice, 0
        self.settings = settings | {"checkpoint.every": "0.03s", "checkpoint.keep": 3}
        self.floor = 0  # The last step known to be committed.
        shutil.rmtree(self.dir, ignore_errors=True)

    def newest(self) -> int:
        return next(map(step_of, checkpoint_folders(self.dir)), 0)

    def launch(self, *words: Any) -> psutil.Popen:
        with self.log.open("w") as log:
            return psutil.Popen([*MPI_PS, *map(str, words)], stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def start(self, **more: Any) -> psutil.Popen:
        for path in self.dir.glob("job-*/node-*.jsonl"):  # They name the last job's processes.
            path.unlink()
        return self.launch("train", "-n", self.ranks, *train_words(self.kind, self.dir, self.settings | more))

    def training(self, **more: Any) -> psutil.Popen:
        before, job = self.newest(), self.start(**more)
        until(lambda: self.newest() > before)
        time.sleep(self.dice.uniform(0, 0.1))
        return job

    def rank(self, number: int | None = None) -> psutil.Process:
        if number is None:
            number = self.dice.randrange(self.ranks)
        beats: dict[int, Any] = {}
        until(lambda: beats.update(last_beats(self.dir)) or number in beats)
        return psutil.Process(beats[number]["pid"])

    def ends(self, job: psutil.Popen, *codes: int) -> None:
        code = job.wait(PATIENCE)
        require(code in codes, f"exit code {code}, after:\n{self.log.read_text()}")

    def kill(self, job: psutil.Popen, target: psutil.Process, moment: Callable[[], Any] = lambda: True) -> None:
        members = job.children(recursive=True)
        until(moment)
        self.floor = max(self.floor, self.newest())
        target.kill()
        self.ends(job, -signal.SIGKILL if target is job else 70)
        until(lambda: not any(map(alive, members)))

    def kill_in_prepare(self) -> None:
        job = self.start()
        self.kill(job, self.rank(0), self.is_preparing)

    def is_preparing(self) -> bool:
        with suppress(FileNotFoundError):  # A folder may go while it is looked at.
            return any(self.dir.glob("job-*/.*/*"))
        return False

    def kill_at_start(self) -> None:
        job = self.start()
        until(lambda: len(job.children(recursive=True)) > self.ranks + 1)
        time.sleep(self.dice.uniform(0, 0.5))
        self.kill(job, self.dice.choice(list(filter(is_python, job.children(recursive=True)))))

    def kill_in_resume(self) -> None:
        job = self.start()
        self.kill(job, self.rank(), lambda: "resuming" in self.log.read_text())

    def kill_in_training(self) -> None:
        self.kill(self.training(), self.rank())

    def kill_in_a_save(self) -> None:
        job, committed = self.training(), self.newest()
        self.kill(
            job, self.rank(), lambda: any(int(path.stem[5:]) > committed for path in self.dir.glob("*/step-*.tmp"))
        )

    def kill_of_the_whole_job(self) -> None:
        self.kill(job := self.training(), job)

    def kill_in_export(self) -> None:
        path = self.log.with_name("model.h5")
        self.ends(self.launch("export", self.dir, path), 0)
        whole, job = path.read_bytes(), self.launch("export", self.dir, path)
        until(lambda: any(path.parent.glob(".model.h5.*")) or job.poll() is not None)
        with suppress(psutil.NoSuchProcess):
            job.kill()
        self.ends(job, 0, -signal.SIGKILL)
        require(path.read_bytes() == whole, "a killed export harmed the file")

    def stopped_rank(self) -> None:
        job, number = self.training(**{"cluster.timeout": "1.5s"}), self.dice.randrange(self.ranks)
        (stopped := self.rank(number)).suspend()
        self.ends(job, 70)
        require(f"rank {number} on" in self.log.read_text(), f"the stopped rank was not named:\n{self.log.read_text()}")
        until(lambda: not alive(stopped))

    def full_disk(self) -> None:
        job, ballast = self.training(), self.dir.with_name("ballast")
        self.floor = self.newest()

        def fill() -> bool:  # Pruning frees space again and again.
            with suppress(OSError), ballast.open("ab", buffering=0) as out:
                out.write(bytes(1 << 22))
            return job.poll() is not None

        until(fill)
        ballast.unlink()
        self.ends(job, 74)

    def flipped_byte(self) -> None:
        self.stop_soon()
        folders = checkpoint_folders(self.dir)
        data = bytearray((path := self.dice.choice(sorted(folders[0].iterdir()))).read_bytes())
        data[self.dice.randrange(len(data))] ^= 1 << self.dice.randrange(8)
        path.write_bytes(data)
        self.floor = step_of(folders[1])
        require(open_run(self.dir).step == self.floor, "a flipped byte went unnoticed")
        self.stop_soon()

    def stop_soon(self) -> None:
        self.ends(self.start(**{"run.stop_at_step": self.newest() + 1}), 75)

    def suffer(self, fault: str) -> None:
        getattr(self, fault.replace(" ", "_"))()
        require(not self.floor or open_run(self.dir).step >= self.floor, f"a checkpoint was lost to a {fault}")


def drill(arguments: argparse.Namespace, scratch: Path) -> Rows:
    """Ends at the first hang, wrong exit code, lost checkpoint or wrong model."""
    (disk := scratch / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=192m", "drill", disk], check=True)
    counts, jobs = Counter[str](), workloads(scratch)
    try:
        for name, (kind, settings) in jobs.items():
            print(name, file=sys.stderr, flush=True)
            victim, straight = Victim(disk, scratch / "log", kind, settings, random.Random(name)), scratch / name
            for victim.ranks, faults in LEGS:
                for fault in faults:
                    victim.suffer(fault)
                    counts[fault] += 1
                if name not in BY_TIMING:  # An undisturbed run changes its rank count at the same steps.
                    words = train_words(kind, straight, settings | {"run.stop_at_step": victim.newest()})
                    victim.ends(victim.launch("train", "-n", victim.ranks, *words), 75)
                    require(same_bits(victim.dir, straight), f"{name} differs from an undisturbed run")
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)
    yield "real fault", "times"
    yield from counts.items()
    yield (
        f"**all**, in {len(jobs)} jobs, of which {len(jobs) - len(BY_TIMING)} were compared bit for bit",
        counts.total(),
    )


def injected(arguments: argparse.Namespace, scratch: Path) -> Rows:
    script, counts = PEERS.parents[1] / "tests/injection/inject.py", {}
    names = runpy.run_path(str(script.with_name("scenarios.py")))["SCENARIOS"]
    with ThreadPoolExecutor(2) as pool:
        for text, _ in pool.map(lambda name: output([sys.executable, script, name], 2), names):
            counts |= json.loads(text)
    sums = defaultdict[str, Counter[str]](Counter)
    for scenario, own in counts.items():
        sums[scenario.split()[0]].update(own)
    total = sum(sums.values(), Counter())
    yield "injected into", *total, "all"
    for name, own in [*sums.items(), ("**all**", total)]:
        yield name, *(f"{count:,}" for count in [*(own[fault] for fault in total), own.total()])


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
