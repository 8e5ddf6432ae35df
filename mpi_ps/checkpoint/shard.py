"""One rank's file of a checkpoint, and the record of what it holds."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array, chunks
from mpi_ps.base.files import file_checksum, naming, sync
from mpi_ps.base.pieces import Piece
from mpi_ps.checkpoint.hdf5 import StreamedArray, write_hdf5
from mpi_ps.errors import TrainingError


@dataclass(frozen=True)
class Box:
    """A saved piece: some rows and columns of a global array, and where a shard has them."""

    shard: str  # The file's name.
    name: str  # Of the global array, and of the shard's dataset.
    start: int
    stop: int
    step: int
    first_column: int
    offset: int  # The row of the shard's dataset at which the box starts.

    @property
    def rows(self) -> range:
        """Its rows in the global array."""
        return range(self.start, self.stop, self.step)


@dataclass
class ShardRecord:
    """What the index needs to know about a shard.

    For each array, `arrays` has the global "shape" and the "dtype". It also has the shape of what
    is "stored" in this shard, and the byte that this starts "at".
    """

    name: str
    arrays: dict[str, dict[str, Any]]
    boxes: list[Box]
    checksum: str = ""


def _pieces_to_save(pieces: list[Piece]) -> dict[str, list[Piece]]:
    """By array, in the order of their rows."""
    by_array = defaultdict(list)
    for piece in sorted(pieces, key=lambda piece: piece.rows.start):
        if piece.data.size and not piece.copy:
            by_array[piece.name].append(piece)
    return by_array


def _row_chunks(pieces: list[Piece]) -> Iterator[Array]:
    for piece in pieces:
        row_bytes = piece.data[:1].nbytes
        for chunk in chunks(len(piece.data), row_bytes):
            yield piece.data[chunk]


def write_shard(path: Path, pieces: list[Piece]) -> ShardRecord:
    """Copies the pieces into the operating system's file cache. `seal_shard` makes them durable."""
    record = ShardRecord(path.name, arrays={}, boxes=[])
    streamed = {}
    for name, array_pieces in _pieces_to_save(pieces).items():
        stored_rows = 0
        for piece in array_pieces:
            box = Box(
                shard=path.name,
                name=name,
                start=piece.rows.start,
                stop=piece.rows.stop,
                step=piece.rows.step,
                first_column=piece.first_column,
                offset=stored_rows,
            )
            record.boxes.append(box)
            stored_rows += len(piece.rows)
        first = array_pieces[0]
        dtype = first.data.dtype
        stored_shape = (stored_rows, *first.data.shape[1:])
        streamed[name] = StreamedArray(stored_shape, dtype, _row_chunks(array_pieces))
        record.arrays[name] = {"shape": first.shape, "dtype": dtype.str, "stored": stored_shape}
    with naming(path), path.open("wb") as stream:
        starts = write_hdf5(stream, streamed, {})
    for name, start in starts.items():
        record.arrays[name]["at"] = start
    return record


def _require_finite(path: Path, name: str, array: dict[str, Any]) -> None:
    """Reads the values back from the file, since training has changed those in memory."""
    dtype = np.dtype(array["dtype"])
    if dtype.kind != "f":
        return
    for chunk in chunks(math.prod(array["stored"]), dtype.itemsize):
        first_byte = array["at"] + chunk.start * dtype.itemsize
        values = np.fromfile(path, dtype, count=chunk.stop - chunk.start, offset=first_byte)
        if not np.isfinite(values).all():
            raise TrainingError(f"{name} holds a NaN or an infinity; lower optimizer.lr")


def seal_shard(folder: Path, record: ShardRecord) -> ShardRecord:
    """Checks a shard, notes its checksum and forces it to the disk. Training goes on meanwhile."""
    path = folder / record.name
    with naming(path):
        for name, array in record.arrays.items():
            _require_finite(path, name, array)
        record.checksum = file_checksum(path)
        sync(path)
    return record
