"""The parts of fastText's .bin file, in their order: settings, a dictionary, and an input and an output matrix."""

import struct
from collections.abc import Callable, Iterable
from dataclasses import astuple, dataclass
from typing import IO

import numpy as np

from mpi_ps.base.arrays import Array, chunks

MAGIC = 793712314
VERSION = 12
MAX_SETTING = 2**31 - 1
NOT_PRUNED = -1
FLOAT_BYTES = 4

# Its codes for losses, and for models.
HIERARCHICAL_SOFTMAX, NEGATIVE_SAMPLING, SOFTMAX, ONE_VERSUS_ALL = range(1, 5)
CBOW, SKIP_GRAM, SUPERVISED = range(1, 4)

SETTINGS = struct.Struct("<14id")  # The magic number and the version come first.
DICTIONARY = struct.Struct("<3i2q")  # Entries, words, labels, tokens, and what was pruned.
ENTRY_END = struct.Struct("<xqb")  # After a name: its count, and whether it is a label.
MATRIX = struct.Struct("<?2q")  # Whether it is quantised, and its shape.


@dataclass
class FasttextSettings:
    dim: int
    window: int
    epochs: int
    min_count: int
    negatives: int
    word_ngrams: int
    loss: int
    model: int
    buckets: int
    min_n: int
    max_n: int
    rate_update_interval: int = 100
    sample: float = 1e-4

    def write(self, out: IO[bytes]) -> None:
        *integers, sample = astuple(self)
        out.write(SETTINGS.pack(MAGIC, VERSION, *(min(value, MAX_SETTING) for value in integers), sample))


def write_dictionary(out: IO[bytes], names: Iterable[str], counts: Array, labels: int = 0) -> None:
    """The last so many names are labels."""
    words = len(counts) - labels
    out.write(DICTIONARY.pack(len(counts), words, labels, counts.sum(), NOT_PRUNED))
    for number, (name, count) in enumerate(zip(names, counts.tolist(), strict=True)):
        out.write(name.encode(errors="surrogateescape") + ENTRY_END.pack(count, number >= words))


def start_matrix(out: IO[bytes], rows: int, dim: int) -> None:
    out.write(MATRIX.pack(False, rows, dim))


def write_rows(out: IO[bytes], count: int, dim: int, read: Callable[[range], Array]) -> None:
    for part in chunks(count, FLOAT_BYTES * dim):
        out.write(np.ascontiguousarray(read(range(count)[part]), "<f4").data)


def all_buckets(dim: int, used: Array, read: Callable[[range], Array]) -> Callable[[range], Array]:
    """The file has a row for every bucket. `read` gives those of the used ones, and the others are zeros."""

    def with_zeros(buckets: range) -> Array:
        values = np.zeros((len(buckets), dim), np.float32)
        start, stop = np.searchsorted(used, np.array([buckets.start, buckets.stop], used.dtype))
        if start < stop:
            values[used[start:stop] - buckets.start] = read(range(start, stop))
        return values

    return with_zeros
