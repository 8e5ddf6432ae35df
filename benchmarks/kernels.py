"""Each hot kernel on one core, beside BLAS and NumPy on the same core."""

import argparse
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from common import SEEDS, Rows, spread
from threadpoolctl import threadpool_limits

from mpi_ps.base.arrays import Array, aligned_zeros
from mpi_ps.engines.ps.optimizers import OptimizerSettings
from mpi_ps.kernels import ISA, native

FLOAT_BYTES = 4
MATRIX_SIDE = 1024
VALUES = 25_000_000  # Of the arrays that measure memory bandwidth.
CLASSES = 10_000

SAMPLES = 400_000
DIM = 128
NEGATIVES = 5
BUCKET_ROWS = 512
TOUCH_LIMIT = 32
RATE = 0.025


def _billions_a_second(amount: float, work: Callable[[], object]) -> str:
    work()  # The first call pays for page faults.
    times = timeit.repeat(work, number=1, repeat=len(SEEDS))
    return spread(amount / 1e9 / seconds for seconds in times)


def _matrix_product() -> str:
    square = np.ones((MATRIX_SIDE, MATRIX_SIDE), np.float32)
    with threadpool_limits(1):
        return _billions_a_second(2 * MATRIX_SIDE**3, lambda: square @ square)


def _embedding_update(rows: int) -> str:
    random = np.random.default_rng(0)
    tables = aligned_zeros((2, rows, DIM))
    tables += 0.01
    pairs = random.integers(rows, size=(SAMPLES, 2), dtype=np.int32)
    negatives = random.integers(rows, size=SAMPLES, dtype=np.int32)
    pairs[:, 0] %= BUCKET_ROWS  # As in the engine, sources come from one bucket at a time.

    def train() -> None:
        kernel = native.SampleKernel(DIM, NEGATIVES, native.GROUP_SIZE, TOUCH_LIMIT)
        kernel.train(tables[0], tables[1], pairs, negatives, RATE, False)

    # The target and each negative take a dot product and two updates, each of 2 * DIM operations.
    operations = SAMPLES * (1 + NEGATIVES) * 3 * 2 * DIM
    return _billions_a_second(operations, train)


def _bandwidth(passes: int, work: Callable[[], object]) -> str:
    """Of work that reads or writes VALUES floats so many times."""
    return _billions_a_second(passes * VALUES * FLOAT_BYTES, work)


def _optimizer_update(kind: str, memory: Array, gradient: Array, runs: Array) -> str:
    settings = OptimizerSettings(kind=kind)
    layers = 1 + len(settings.state_names)
    scales = np.ones((1, 2), np.float32)
    update = partial(settings.update, memory[:layers], [gradient], runs, scales, 1.0, 1e-3, 1)
    return _bandwidth(1 + 2 * layers, update)  # Each layer is read and written.


def kernels(arguments: argparse.Namespace, scratch: Path) -> Rows:
    yield f"work, with the {ISA} kernels", "GFLOP/s", "GB/s"
    yield "BLAS's matrix product, for scale", _matrix_product(), ""
    yield "Embedding update, in cache", _embedding_update(BUCKET_ROWS), ""
    yield "Embedding update, 1M rows", _embedding_update(10**6), ""

    memory = aligned_zeros((3, VALUES))
    weights = memory[0]
    gradient = np.full(VALUES, 0.01, np.float32)
    runs = np.array([[0, 0, VALUES]])
    numpy_sum = partial(np.add, weights, gradient, out=weights)
    yield "NumPy's `a += b`, for scale", "", _bandwidth(3, numpy_sum)
    for kind in ("sgd", "momentum", "adam"):
        yield f"Fused `{kind}`", "", _optimizer_update(kind, memory, gradient, runs)
    kernel_sum = partial(native.sum_runs, weights, [weights, gradient], runs)
    yield "Gradient sum", "", _bandwidth(3, kernel_sum)

    logits = memory[1].reshape(-1, CLASSES)
    targets = np.zeros(len(logits), np.int64)
    softmax = partial(native.cross_entropy, logits, targets)
    yield "Softmax and its gradient", "", _bandwidth(2, softmax)
