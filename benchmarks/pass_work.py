"""What one rank of a very large job does for a pass, besides training. The other ranks are simulated."""

import argparse
import sys
import time
import tracemalloc
from pathlib import Path

from common import PEERS, SEEDS, Rows, spread

from mpi_ps.engines.embedding.samples import epochs, passes

sys.path.append(str(PEERS.parents[1] / "tests"))
from simulated_rank import MODELS, SimulatedRank

RANKS = 1024, 4096


def _cpu_seconds(model: str, ranks: int) -> float:
    """With the smallest cells for which the engine uses so many ranks."""
    cell_samples = epochs.LEAST_CELL_SAMPLES if model == "triples" else passes.CELL_SAMPLES
    rank = SimulatedRank(model, ranks, cell_samples)
    rank.start()
    start = time.process_time()
    rank.run_pass()
    return time.process_time() - start


def _bookkeeping_bytes(model: str, ranks: int) -> int:
    """The peak from the engine's start to the end of a pass, with next to no samples."""
    rank = SimulatedRank(model, ranks, cell_samples=2)
    tracemalloc.start()
    rank.start()
    rank.run_pass()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def pass_work(arguments: argparse.Namespace, scratch: Path) -> Rows:
    yield "model", "simulated ranks", "CPU seconds a pass", "MB of bookkeeping"
    for model in MODELS:
        for ranks in RANKS:
            seconds = [_cpu_seconds(model, ranks) for _ in SEEDS]
            yield model, f"{ranks:,}", spread(seconds, ".2f"), f"{_bookkeeping_bytes(model, ranks) / 1e6:.1f}"
