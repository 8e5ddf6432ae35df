"""`mpi-ps`, with each rank's CPU time and waits counted while it trains. That holds where ranks share cores.

usage: counted.py FOLDER WORDS...    Each rank writes FOLDER/RANK.json.
"""

import json
import sys
import time
from collections import Counter
from pathlib import Path

from mpi_ps import cli
from mpi_ps.cluster.mpi.world import World
from mpi_ps.training.trainer import Trainer

counts: Counter[str] = Counter()


def count_waits() -> None:
    until = World.until

    def counted(world, done, pause=None):
        began = time.thread_time()
        until(world, done, pause)
        counts["waiting"] += time.thread_time() - began
        counts["waits"] += bool(pause and pause.for_transfer)

    World.until = counted


def count_training(folder: Path) -> None:
    train = Trainer._train
    training: Counter[str] = Counter()

    def counted(trainer, span):
        before = counts.copy()
        began = time.thread_time()
        report = train(trainer, span)
        training["cpu_seconds"] += time.thread_time() - began - (counts["waiting"] - before["waiting"])
        training["waits"] += counts["waits"] - before["waits"]
        (folder / f"{trainer.world.rank}.json").write_text(json.dumps(training))
        return report

    Trainer._train = counted


if __name__ == "__main__":
    count_waits()
    count_training(Path(sys.argv.pop(1)))
    sys.exit(cli.main())
