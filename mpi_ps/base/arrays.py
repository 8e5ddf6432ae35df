"""Allocating arrays, and cutting them into parts."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]

MIN_LENGTH = 1e-30  # A vector of zeros is divided by this, and so stays zero.
CHUNK_BYTES = 4 << 20  # Bulk work on arrays goes in parts of this size, so that temporaries stay small.


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
    """Zeros that start on a cache line."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    skip = -raw.ctypes.data % 64
    return raw[skip : skip + size].view(dtype).reshape(shape)


def unit_length(vectors: Array) -> Array:
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / np.maximum(lengths, MIN_LENGTH)


def sorted_distinct(numbers: Array) -> Array:
    """Like `np.unique`, which hashes them first, and so takes several times as long."""
    ordered = np.sort(numbers, axis=None)
    is_first = np.ones(len(ordered), bool)
    is_first[1:] = ordered[1:] != ordered[:-1]
    return ordered[is_first]


def chunks(count: int, item_bytes: int) -> Iterator[slice]:
    size = max(1, CHUNK_BYTES // max(1, item_bytes))
    for start in range(0, count, size):
        yield slice(start, min(start + size, count))


def even_part(count: int, index: int, parts: int) -> range:
    return range(count * index // parts, count * (index + 1) // parts)


def as_slice(rows: range) -> slice:
    return slice(rows.start, rows.stop, rows.step)


def starts_of(counts: Array) -> Array:
    """Offsets of consecutive runs of these lengths, with the total at the end."""
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def runs_from(starts: Array, lengths: Array) -> Array:
    """The numbers of runs with these starts and lengths, end to end."""
    offsets = starts_of(lengths)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)
