"""Arrays in files: writing one in parts, reading it back, and joining the parts of several ranks."""

import errno
import io
import math
import mmap
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import DTypeLike

from mpi_ps.base.arrays import Array, chunks


@dataclass(frozen=True)
class Stored:
    """An array in a file."""

    path: Path
    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    checksum: int | None = None  # Of the values as they were handed to an `ArrayWriter`.

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def read(self, start: int = 0, stop: int | None = None) -> Array:
        out = np.empty(((len(self) if stop is None else stop) - start, *self.shape[1:]), self.dtype)
        with self.path.open("rb") as stream:
            stream.seek(self.offset + start * out[:1].nbytes)
            if stream.readinto(raw_bytes(out)) != out.nbytes:
                raise OSError(errno.EIO, "a file of the preparation is cut short", str(self.path))
        return out

    def mapped(self) -> Array:
        if not self.nbytes:  # An empty file cannot be mapped.
            return np.empty(self.shape, self.dtype)
        with self.path.open("rb", buffering=0) as stream:
            memory = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        return np.ndarray(self.shape, self.dtype, memory, self.offset)

    def parts(self) -> Iterator[Array]:
        """All the rows, a few at a time. After the last, it fails if they are not those that were written."""
        digest = xxhash.xxh3_64()
        for rows in chunks(len(self), self.dtype.itemsize * math.prod(self.shape[1:])):
            part = self.read(rows.start, rows.stop)
            digest.update(raw_bytes(part))
            yield part
        if self.checksum not in (None, digest.intdigest()):
            raise OSError(errno.EIO, "the file system gave back other bytes than were written", str(self.path))


NOTHING = Stored(Path(), 0, np.dtype(np.uint8), (0,))


def raw_bytes(array: Array) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def npy_header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    """NumPy pads it so that the number of rows can grow in place."""
    stream = io.BytesIO()
    np.lib.format.write_array_header_1_0(stream, {"descr": dtype.str, "fortran_order": False, "shape": shape})
    return stream.getvalue()


def ones(count: int) -> Iterator[Array]:
    return (np.ones(part.stop - part.start, np.float32) for part in chunks(count, 4))


def checksum_of_ones(count: int) -> str:
    """That of their file."""
    digest = xxhash.xxh3_64(npy_header(np.dtype(np.float32), (count,)))
    for part in ones(count):
        digest.update(part.data)
    return digest.hexdigest()


class ArrayWriter:
    """Writes a `.npy` file a few rows at a time."""

    def __init__(self, path: Path, dtype: DTypeLike, tail: tuple[int, ...] = ()) -> None:
        self.stored = Stored(path, 0, np.dtype(dtype), (0, *tail))
        self.digest = xxhash.xxh3_64()
        self.append(np.empty(self.stored.shape))

    @property
    def rows(self) -> int:
        return len(self.stored)

    def append(self, rows: Array) -> None:
        path = self.stored.path
        dtype = self.stored.dtype
        shape = (self.rows + len(rows), *rows.shape[1:])
        header = npy_header(dtype, shape)
        values = raw_bytes(np.asarray(rows, dtype))
        with path.open("r+b" if self.rows else "wb") as stream:
            stream.write(header)
            stream.seek(0, os.SEEK_END)
            stream.write(values)
        self.digest.update(values)
        self.stored = Stored(path, len(header), dtype, shape, self.digest.intdigest())


def concatenate(parts: Sequence[Stored], path: Path) -> tuple[Stored, str]:
    """Joins the files of `ArrayWriter`s into one, and removes them. Returns it with its checksum.

    The checksum is that of the bytes that were meant to be written, so it shows what a file system does to them.
    """
    first, *others = [part for part in parts if len(part)] or parts[:1]
    shape = (sum(map(len, parts)), *first.shape[1:])
    header = npy_header(first.dtype, shape)
    digest = xxhash.xxh3_64(header)
    for values in first.parts():
        digest.update(raw_bytes(values))
    first.path.rename(path)
    with path.open("r+b") as stream:
        stream.write(header)
        stream.seek(0, os.SEEK_END)
        for part in others:
            for values in part.parts():
                digest.update(raw_bytes(values))
                stream.write(raw_bytes(values))
            part.path.unlink()
    return Stored(path, len(header), first.dtype, shape), digest.hexdigest()
