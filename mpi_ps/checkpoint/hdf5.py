"""Writes HDF5 files without letting HDF5 touch the disk, since it can crash when a write fails.

HDF5 lays the file out in memory and reserves room for the large arrays. We then write its pages,
and the arrays, to the real file.
"""

import io
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import IO, Any

import h5py
import numpy as np

from mpi_ps.base.arrays import Array

PAGE_BYTES = 1 << 16  # Of the file in memory.
ALIGNMENT_BYTES = 4096
MIN_ALIGNED_BYTES = 1 << 16  # Smaller arrays are not aligned.


@dataclass
class StreamedArray:
    """An array that comes a few rows at a time."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    parts: Iterable[Array]


class _SparseFile(io.RawIOBase):
    """A file in memory that holds only the pages which HDF5 has touched."""

    def __init__(self) -> None:
        self.pages: dict[int, bytearray] = defaultdict(lambda: bytearray(PAGE_BYTES))
        self.position = 0
        self.size = 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self.position, os.SEEK_END: self.size}
        self.position = origins[whence] + offset
        return self.position

    def _advance(self, buffer: Any) -> Iterator[tuple[memoryview, int, slice]]:
        """Cuts a buffer at the pages' ends. Yields each part, its page, and its place there."""
        rest = memoryview(buffer).cast("B")
        while len(rest):
            page, start = divmod(self.position, PAGE_BYTES)
            part = rest[: PAGE_BYTES - start]
            rest = rest[len(part) :]
            self.position += len(part)
            yield part, page, slice(start, start + len(part))

    def write(self, data: Any) -> int:
        for part, page, place in self._advance(data):
            self.pages[page][place] = part
        self.size = max(self.size, self.position)
        return len(data)

    def readinto(self, buffer: Any) -> int:
        for part, page, place in self._advance(buffer):
            part[:] = self.pages[page][place]
        return len(buffer)

    def truncate(self, size: int | None = None) -> int:
        self.size = self.position if size is None else size
        return self.size

    def copy_to(self, stream: IO[bytes]) -> None:
        for page, data in sorted(self.pages.items()):
            start = page * PAGE_BYTES
            bytes_to_end = max(0, self.size - start)
            stream.seek(start)
            stream.write(data[:bytes_to_end])


def _reserve(file: h5py.File, name: str, array: StreamedArray) -> int:
    """Creates a dataset without writing its values. Returns the byte at which they belong."""
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    dataset = file.create_dataset(
        name,
        array.shape,
        array.dtype,
        dcpl=properties,
        fill_time="never",
    )
    return dataset.id.get_offset()


def write_hdf5(
    stream: IO[bytes],
    streamed: Mapping[str, StreamedArray],
    whole: Mapping[str, Array],
) -> dict[str, int]:
    """Writes both kinds of arrays. Returns the byte at which each streamed array starts."""
    in_memory = _SparseFile()
    starts = {}
    with h5py.File(
        in_memory,
        "w",
        alignment_threshold=MIN_ALIGNED_BYTES,
        alignment_interval=ALIGNMENT_BYTES,
    ) as file:
        for name, array in streamed.items():
            starts[name] = _reserve(file, name, array)
        file.update(whole)
    in_memory.copy_to(stream)
    for name, array in streamed.items():
        # A seek flushes the stream. Without one, small arrays that adjoin go out in one write.
        if stream.tell() != starts[name]:
            stream.seek(starts[name])
        for part in array.parts:
            stream.write(np.ascontiguousarray(part, array.dtype).data)
    stream.truncate(in_memory.size)
    return starts
