"""Writes HDF5 files without letting HDF5 touch the disk: it can crash when a write fails."""

import io
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import IO, Any

import h5py
import numpy as np

from mpi_ps.base.arrays import Array

_PAGE = 1 << 16


@dataclass
class Streamed:
    """An array that comes a few rows at a time."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    parts: Iterable[Array]


class _Skeleton(io.RawIOBase):
    """A file in memory that holds only the pages which HDF5 has written."""

    def __init__(self) -> None:
        self.pages: dict[int, bytearray] = defaultdict(lambda: bytearray(_PAGE))
        self.at = self.size = 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.at = offset + (0, self.at, self.size)[whence]
        return self.at

    def _advance(self, buffer: Any) -> Iterator[tuple[memoryview, int, slice]]:
        """Cuts a buffer at the pages' ends: each part, its page, and its place there."""
        rest = memoryview(buffer).cast("B")
        while len(rest):
            page, start = divmod(self.at, _PAGE)
            part, rest = rest[: _PAGE - start], rest[_PAGE - start :]
            self.at += len(part)
            yield part, page, slice(start, start + len(part))

    def write(self, data: Any) -> int:
        for part, page, place in self._advance(data):
            self.pages[page][place] = part
        self.size = max(self.size, self.at)
        return len(data)

    def readinto(self, buffer: Any) -> int:
        for part, page, place in self._advance(buffer):
            part[:] = self.pages[page][place]
        return len(buffer)

    def truncate(self, size: int | None = None) -> int:
        self.size = self.at if size is None else size
        return self.size


def write_hdf5(stream: IO[bytes], streamed: Mapping[str, Streamed], whole: Mapping[str, Array]) -> dict[str, int]:
    """Returns the byte at which each streamed array starts."""
    skeleton, starts = _Skeleton(), {}
    with h5py.File(skeleton, "w", alignment_threshold=1 << 16, alignment_interval=4096) as file:
        for name, array in streamed.items():
            creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            creation.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
            dataset = file.create_dataset(name, array.shape, array.dtype, dcpl=creation, fill_time="never")
            starts[name] = dataset.id.get_offset()
        file.update(whole)
    for page, data in sorted(skeleton.pages.items()):
        stream.seek(page * _PAGE)
        stream.write(data[: max(0, skeleton.size - page * _PAGE)])
    for name, array in streamed.items():
        if stream.tell() != starts[name]:  # Small arrays that adjoin go out in one write.
            stream.seek(starts[name])
        for part in array.parts:
            stream.write(np.ascontiguousarray(part, array.dtype).data)
    stream.truncate(skeleton.size)
    return starts
