"""Each hot kernel on one core, beside BLAS and NumPy on the same core."""

import argparse
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from common import SEEDS, Rows, spread
from threadpoolctl import threadpool_limits

from mpi_ps.base.arrays import aligned_zeros
from mpi_ps.engines.ps.optimizers import OptimizerSettings
from mpi_ps.kernels import ISA, native

SIZE, SAMPLES = 25_000_000, 400_000


def _rate(amount: float, work: Callable[[], object]) -> str:
    work()
    return spread(amount / 1e9 / seconds for seconds in timeit.repeat(work, number=1, repeat=len(SEEDS)))


def _embedding_update(rows: int) -> Callable[[], object]:
    random, tables = np.random.default_rng(0), aligned_zeros((2, rows, 128))
    tables += 0.01
    pairs, negatives = (random.integers(rows, size=size, dtype=np.int32) for size in [(SAMPLES, 2), SAMPLES])
    pairs[:, 0] %= 512  # As in the engine, sources come from one bucket at a time.
    return lambda: native.Batch(128, 5, 16, 32).train(*tables, pairs, negatives, 0.025, False)


def kernels(arguments: argparse.Namespace, scratch: Path) -> Rows:
    square = np.ones((1024, 1024), np.float32)
    memory = aligned_zeros((3, SIZE))
    gradient = np.full(SIZE, 0.01, np.float32)
    runs, flops, logits = np.array([[0, 0, SIZE]]), 2 * 18 * 128 * SAMPLES, memory[1].reshape(-1, 10_000)
    yield f"work, with the {ISA} kernels", "GFLOP/s", "GB/s"
    with threadpool_limits(1):
        yield "BLAS's matrix product, for scale", _rate(2 * 1024**3, lambda: square @ square), ""
    yield "Embedding update, in cache", _rate(flops, _embedding_update(512)), ""
    yield "Embedding update, 1M rows", _rate(flops, _embedding_update(10**6)), ""
    yield "NumPy's `a += b`, for scale", "", _rate(12 * SIZE, lambda: np.add(memory[0], gradient, out=memory[0]))
    for kind, layers in [("sgd", 1), ("momentum", 2), ("adam", 3)]:
        update = partial(
            OptimizerSettings(kind=kind).update,
            memory[:layers],
            [gradient],
            runs,
            np.ones((1, 2), np.float32),
            1.0,
            1e-3,
            1,
        )
        yield f"Fused `{kind}`", "", _rate(4 * SIZE * (1 + 2 * layers), update)
    yield "Gradient sum", "", _rate(12 * SIZE, lambda: native.sum_runs(memory[0], [memory[0], gradient], runs))
    yield (
        "Softmax and its gradient",
        "",
        _rate(8 * SIZE, lambda: native.cross_entropy(logits, np.zeros(len(logits), np.int64))),
    )
