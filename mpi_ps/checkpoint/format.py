"""The files of one checkpoint: shards that ranks write, and the index that makes them whole arrays."""

import io
import json
import math
import os
from collections import defaultdict
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mpi_ps.base.arrays import as_slice, chunks
from mpi_ps.base.files import file_checksum, naming, sync
from mpi_ps.base.pieces import Piece
from mpi_ps.errors import TrainingError

FORMAT_VERSION = 1
INDEX = "index.h5"
INDEX_CHECKSUM = "index.xxh3"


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
    arrays: dict[
        str, dict[str, Any]
    ]  # name -> global shape, dtype, and the shape and byte offset of what is stored here
    boxes: list[Box]
    checksum: str = ""


class _Skeleton(io.RawIOBase):
    """Collects HDF5's own writes. HDF5 can crash when a write fails, so it is never given the real, fillable disk."""

    def __init__(self) -> None:
        self.writes: list[tuple[int, bytes]] = []
        self.at = self.size = 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.at = offset + (0, self.at, self.size)[whence]
        return self.at

    def write(self, data: Any) -> int:
        self.writes.append((self.at, bytes(data)))
        self.at += len(data)
        self.size = max(self.size, self.at)
        return len(data)

    def readinto(self, buffer: Any) -> int:
        for at, data in self.writes:
            start, stop = max(at, self.at), min(at + len(data), self.at + len(buffer))
            if start < stop:
                memoryview(buffer)[start - self.at : stop - self.at] = data[start - at : stop - at]
        self.at += len(buffer)
        return len(buffer)

    def truncate(self, size: int | None = None) -> int:
        self.size = self.at if size is None else size
        return self.size


def write_shard(path: Path, pieces: list[Piece]) -> ShardRecord:
    """Copies the pieces into the operating system's file cache; `seal_shard` makes them durable."""
    by_name = defaultdict(list)
    for piece in pieces:
        if piece.data.size and not piece.copy:
            by_name[piece.name].append(piece)
    record, skeleton = ShardRecord(path.name, {}, []), _Skeleton()
    with h5py.File(skeleton, "w", alignment_threshold=1 << 16, alignment_interval=4096) as file:
        for name, parts in by_name.items():
            rows = 0
            for piece in parts:
                record.boxes.append(
                    Box(path.name, name, piece.rows.start, piece.rows.stop, piece.rows.step, piece.first_column, rows)
                )
                rows += len(piece.rows)
            stored, dtype = (rows, *parts[0].data.shape[1:]), parts[0].data.dtype
            creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            creation.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
            at = file.create_dataset(name, stored, dtype, dcpl=creation, fill_time="never").id.get_offset()
            record.arrays[name] = {"shape": parts[0].shape, "dtype": dtype.str, "stored": stored, "at": at}
    with naming(path), path.open("wb") as stream:
        for at, data in skeleton.writes:
            stream.seek(at)
            stream.write(data)
        for name, parts in by_name.items():
            stream.seek(record.arrays[name]["at"])
            for piece in parts:
                for part in chunks(len(piece.data), piece.data[:1].nbytes):
                    stream.write(np.ascontiguousarray(piece.data[part]).data)
        stream.truncate(skeleton.size)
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


def write_index(folder: Path, shards: list[ShardRecord], header: dict[str, Any]) -> None:
    layouts: dict[str, h5py.VirtualLayout] = {}
    for shard in shards:
        sources = {}
        for name, array in shard.arrays.items():
            layouts.setdefault(name, h5py.VirtualLayout(tuple(array["shape"]), array["dtype"]))
            # A bare file name is looked up beside the index, so the folder can be moved.
            sources[name] = h5py.VirtualSource(shard.name, name, tuple(array["stored"]), array["dtype"])
        for box in shard.boxes:
            columns = [slice(box.first_column, box.first_column + n) for n in shard.arrays[box.name]["stored"][1:2]]
            layouts[box.name][as_slice(box.rows), *columns] = sources[box.name][box.offset : box.offset + len(box.rows)]
    image = io.BytesIO()
    with h5py.File(image, "w") as file:
        file.attrs["format_version"] = FORMAT_VERSION
        for name, value in {**header, "manifest": [asdict(shard) for shard in shards]}.items():
            file[f"meta/{name}"] = json.dumps(value)
        for name, layout in layouts.items():
            file.create_virtual_dataset(name, layout)
    with naming(folder / INDEX):
        (folder / INDEX).write_bytes(image.getvalue())
        (folder / INDEX_CHECKSUM).write_text(file_checksum(folder / INDEX) + "\n")
        for path in (folder / INDEX, folder / INDEX_CHECKSUM, folder):
            sync(path)
