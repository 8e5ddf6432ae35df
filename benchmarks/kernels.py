"""Each hot kernel on one core, against this machine's measured arithmetic or memory limit."""

import timeit
from collections.abc import Callable

import numpy as np
from common import row, table
from threadpoolctl import threadpool_limits

from mpi_ps.core import aligned_zeros
from mpi_ps.kernels import ISA, native
from mpi_ps.optim import OptimizerSettings

SIZE, SAMPLES = 25_000_000, 400_000


def best(work: Callable[[], object]) -> float:
    return min(timeit.repeat(work, number=1, repeat=7))


def embedding_seconds(rows: int) -> float:
    random, tables = np.random.default_rng(0), aligned_zeros((2, rows, 128))
    tables += 0.01
    pairs, negatives = (random.integers(rows, size=size, dtype=np.int32) for size in [(SAMPLES, 2), SAMPLES])
    pairs[:, 0] %= 512  # As in the engine, sources come from one bucket at a time.
    return best(lambda: native.Batch(128, 5, 16, 32).train(*tables, pairs, negatives, 0.025, False)) / SAMPLES


with threadpool_limits(1):
    square = np.ones((1024, 1024), np.float32)
    flops = 2 * 1024**3 / best(lambda: square @ square)
memory, gradient = aligned_zeros((3, SIZE)), np.full(SIZE, 0.01, np.float32)
bandwidth = 12 * SIZE / best(lambda: np.add(memory[0], gradient, out=memory[0]))
table(f"{ISA} kernels; the limits are BLAS's matrix product, and NumPy's a += b", "kernel", "reached", "limit", "share")


def report(name: str, reached: float, limit: float, unit: str) -> None:
    row(name, f"{reached / 1e9:.1f} {unit}", f"{limit / 1e9:.1f} {unit}", f"{reached / limit:.0%}")


report("embedding update, in cache", 2 * 18 * 128 / embedding_seconds(512), flops, "GFLOP/s")
report("embedding update, 1M rows", 2 * 512 * (1 + 5 / 16) / embedding_seconds(10**6), bandwidth, "GB/s")
for kind, layers in [("sgd", 1), ("momentum", 2), ("adam", 3)]:
    arguments = memory[:layers], [gradient], np.array([[0, 0, SIZE]]), np.ones((1, 2), np.float32), 1.0, 1e-3, 1
    seconds = best(lambda: OptimizerSettings(kind=kind).update(*arguments))  # noqa: B023
    report(f"fused {kind}", 4 * SIZE * (1 + 2 * layers) / seconds, bandwidth, "GB/s")
report(
    "gradient sum",
    12 * SIZE / best(lambda: native.sum_runs(memory[0], [memory[0], gradient], np.array([[0, 0, SIZE]]))),
    bandwidth,
    "GB/s",
)
logits = memory[1].reshape(-1, 10_000)
report(
    "softmax and its gradient",
    8 * SIZE / best(lambda: native.cross_entropy(logits, np.zeros(len(logits), np.int64))),
    bandwidth,
    "GB/s",
)
