"""Prints the most CPU time and private memory that a rank needs to start LINE. usage: PREPARED RUN_DIR"""

import json
import resource
import shutil
import sys

import psutil
from mpi4py import MPI

import mpi_ps
from mpi_ps.base.raw_config import DEFAULT_CONFIGS
from mpi_ps.training.trainer import Trainer


def report(trainer: Trainer) -> str:
    world, memory = trainer.world, psutil.Process().memory_info()
    # User time alone: ranks that share a core wait by yielding it, and the first touch of a page is the machine's cost.
    costs = world.gather((resource.getrusage(resource.RUSAGE_SELF).ru_utime, memory.rss - memory.shared))
    if world.is_root:
        print(json.dumps({"seconds": max(own[0] for own in costs), "bytes": max(own[1] for own in costs)}), flush=True)
    return "the benchmark"


Trainer.train = report
mpi_ps.train(DEFAULT_CONFIGS / "line.toml", {"data.path": sys.argv[1], "run.dir": sys.argv[2], "model.dim": 16})
if MPI.COMM_WORLD.rank == 0:
    shutil.rmtree(sys.argv[2])
