"""One rank's file of a checkpoint, and the record of what it holds."""

import math
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mpi_ps.base.arrays import chunks
from mpi_ps.base.files import file_checksum, naming, sync
from mpi_ps.base.pieces import Piece
from mpi_ps.checkpoint.hdf5 import Streamed, write_hdf5
from mpi_ps.errors import TrainingError


@dataclass(frozen=True)
class Box:
    """Some rows and columns of a global array, stored from row `offset` of a shard's dataset of the same name."""

    shard: str
    name: str
    start: int
    stop: int
    step: int
    first_column: int
    offset: int

    @property
    def rows(self) -> range:
        return range(self.start, self.stop, self.step)


@dataclass
class ShardRecord:
    name: str
    arrays: dict[str, dict[str, Any]]  # The global shape and dtype; the shape and byte offset of what is here.
    boxes: list[Box]
    checksum: str = ""


def write_shard(path: Path, pieces: list[Piece]) -> ShardRecord:
    """Copies the pieces into the operating system's file cache; `seal_shard` makes them durable."""
    by_name = defaultdict(list)
    for piece in sorted(pieces, key=lambda piece: piece.rows.start):
        if piece.data.size and not piece.copy:
            by_name[piece.name].append(piece)
    record, streamed = ShardRecord(path.name, {}, []), {}
    for name, own in by_name.items():
        rows = 0
        for piece in own:
            record.boxes.append(
                Box(path.name, name, piece.rows.start, piece.rows.stop, piece.rows.step, piece.first_column, rows)
            )
            rows += len(piece.rows)
        parts = (piece.data[part] for piece in own for part in chunks(len(piece.data), piece.data[:1].nbytes))
        streamed[name] = array = Streamed((rows, *own[0].data.shape[1:]), own[0].data.dtype, parts)
        record.arrays[name] = {"shape": own[0].shape, "dtype": array.dtype.str, "stored": array.shape}
    with naming(path), path.open("wb") as stream:
        for name, at in write_hdf5(stream, streamed, {}).items():
            record.arrays[name]["at"] = at
    return record


def seal_shard(folder: Path, record: ShardRecord) -> ShardRecord:
    """The slow half of a save, which runs behind training."""
    path = folder / record.name
    with naming(path):
        for name, array in record.arrays.items():
            dtype = np.dtype(array["dtype"])
            for part in chunks(math.prod(array["stored"]) if dtype.kind == "f" else 0, dtype.itemsize):
                values = np.fromfile(
                    path, dtype, part.stop - part.start, offset=array["at"] + part.start * dtype.itemsize
                )
                if not np.isfinite(values).all():
                    raise TrainingError(f"{name} holds a NaN or an infinity; lower optimizer.lr")
        record.checksum = file_checksum(path)
        sync(path)
    return record
