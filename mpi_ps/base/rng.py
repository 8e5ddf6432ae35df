"""Randomness as a function of (seed, purpose, counters): resume needs no generator state."""

import random
import sys

import numpy as np
import xxhash

from mpi_ps.base.arrays import Array
from mpi_ps.kernels import native


def key(*parts: int | str) -> int:
    """A stable 64-bit hash, the same in every process and release."""
    return xxhash.xxh3_64_intdigest("\0".join(map(str, parts)).encode())


def generator(*parts: int | str) -> np.random.Generator:
    return np.random.Generator(np.random.SFC64(key(*parts)))


def fill_uniform(out: Array, stream: int, rows: range, low: float, high: float, first_column: int = 0) -> None:
    """Fills some rows and columns of a matrix with the values that they have whoever else holds the rest."""
    native.fill_uniform(out, stream, rows.start, rows.step, first_column, low, high)


def alias_table(weights: Array) -> Array:
    table = np.empty((len(weights), 2), np.uint32)
    native.build_alias(weights, table)
    return table


def seed_globals(*parts: int | str) -> None:
    """Seeds the generators that the user's own code may draw from."""
    seed = key(*parts) >> 32
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        (torch if torch.cuda.is_initialized() else torch.default_generator).manual_seed(seed)
