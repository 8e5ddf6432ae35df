"""The folder in which the ranks build prepared data, and the stages in which they work."""

import io
import mmap
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np
import xxhash
from numpy.typing import DTypeLike

from mpi_ps.base.arrays import Array, chunks
from mpi_ps.base.files import sync

T = TypeVar("T")

SPILL = "spill"
INTERPRETER_BYTES = 100 * 10**6
FEW_RANKS, SHARE_BYTES = 4, 4 << 20  # More ranks than these take part only if each gets so much of the files.


class Crew(Protocol):
    """The ranks of a job. Both calls are collective, and give every rank the result or the error."""

    rank: int
    size: int

    def on_root(self, work: Callable[[], T]) -> T: ...

    def on_all(self, work: Callable[[], T]) -> list[T]: ...


class Alone:
    rank, size = 0, 1

    def on_root(self, work: Callable[[], T]) -> T:
        return work()

    def on_all(self, work: Callable[[], T]) -> list[T]:
        return [work()]


@dataclass(frozen=True)
class Stored:
    """An array in a file."""

    path: Path
    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    def __len__(self) -> int:
        return self.shape[0]

    def read(self, start: int = 0, stop: int | None = None) -> Array:
        out = np.empty(((len(self) if stop is None else stop) - start, *self.shape[1:]), self.dtype)
        with self.path.open("rb") as stream:
            stream.seek(self.offset + start * out[:1].nbytes)
            if stream.readinto(out.reshape(-1).view(np.uint8).data) != out.nbytes:
                raise OSError(5, "a file of the preparation is cut short", str(self.path))
        return out

    def mapped(self) -> Array:
        with self.path.open("rb", buffering=0) as stream:
            return np.ndarray(
                self.shape, self.dtype, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ), self.offset
            )

    def parts(self) -> Iterator[Array]:
        return (
            self.read(part.start, part.stop)
            for part in chunks(len(self), self.dtype.itemsize * int(np.prod(self.shape[1:])))
        )


def _write_header(stream: Any, dtype: np.dtype[Any], shape: tuple[int, ...]) -> int:
    """NumPy pads it so that the number of rows can grow in place. Returns its length."""
    np.lib.format.write_array_header_1_0(stream, {"descr": dtype.str, "fortran_order": False, "shape": shape})
    return int(stream.tell())


def ones(count: int) -> Iterator[Array]:
    return (np.ones(part.stop - part.start, np.float32) for part in chunks(count, 4))


def checksum_of_ones(count: int) -> str:
    """That of their file."""
    _write_header(header := io.BytesIO(), np.dtype(np.float32), (count,))
    digest = xxhash.xxh3_64(header.getvalue())
    for part in ones(count):
        digest.update(part.data)
    return digest.hexdigest()


class ArrayWriter:
    """Writes a `.npy` file a few rows at a time."""

    def __init__(self, folder: Path, name: str, dtype: DTypeLike, tail: tuple[int, ...] = ()) -> None:
        self.stored = Stored(folder / f"{name}.npy", 0, np.dtype(dtype), (0, *tail))
        self.append(np.empty(self.stored.shape))

    @property
    def rows(self) -> int:
        return len(self.stored)

    def append(self, rows: Array) -> None:
        path, dtype, shape = self.stored.path, self.stored.dtype, (self.rows + len(rows), *rows.shape[1:])
        with path.open("r+b" if self.rows else "wb") as stream:
            self.stored = Stored(path, _write_header(stream, dtype, shape), dtype, shape)
            stream.seek(0, os.SEEK_END)
            stream.write(np.ascontiguousarray(rows, dtype).reshape(-1).data)


class Workshop:
    def __init__(self, folder: Path, crew: Crew, memory: int, goal: Path) -> None:
        """`goal` is what the folder will become."""
        self.folder, self.spill, self.crew, self.goal = folder, folder / SPILL, crew, goal
        self.rank, self.size = crew.rank, crew.size
        self.memory = max(memory - INTERPRETER_BYTES, memory // 4)  # For arrays.

    def on_root(self, work: Callable[[], T]) -> T:
        return self.crew.on_root(lambda: self._named(work))

    def each(self, work: Callable[[], T]) -> list[T]:
        """A stage. What a rank writes in it, all can read after it."""
        found: list[Any] = self.crew.on_all(lambda: self._named(work) if self.rank < self.size else None)
        return found[: self.size]

    def _named(self, work: Callable[[], T]) -> T:
        try:
            return work()
        except OSError as error:
            if error.filename is None or self.folder.name in str(error.filename):  # The user does not know this folder.
                raise OSError(error.errno, error.strerror or str(error), str(self.goal)) from error
            raise

    def fit_to(self, paths: Sequence[Path]) -> None:
        """Every rank reads from every other, which many would not repay on small data."""
        size = self.on_root(lambda: sum(path.stat().st_size for path in paths))
        self.size = min(self.size, max(FEW_RANKS, size // SHARE_BYTES))

    def put(self, array: Array, pile: str) -> Stored:
        """Adds an array to one of this rank's files."""
        with (path := self.spill / f"{pile}-{self.rank}").open("ab") as stream:
            stream.write(bytes(-stream.tell() % 16))  # NumPy copies an array that is not aligned before searching it.
            stored = Stored(path, stream.tell(), array.dtype, array.shape)
            stream.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        return stored

    def drop(self, pile: str) -> None:
        (self.spill / f"{pile}-{self.rank}").unlink(missing_ok=True)

    def writer(self, name: str, dtype: DTypeLike, tail: tuple[int, ...] = ()) -> ArrayWriter:
        """For this rank's part of an array."""
        return ArrayWriter(self.spill, f"{name}-{self.rank}", dtype, tail)

    def place(
        self, name: str, dtype: DTypeLike, counts: Sequence[int], parts: Iterable[Array], tail: tuple[int, ...] = ()
    ) -> Stored:
        """Writes this rank's rows of an array into their place, given how many each rank has."""
        path, dtype, shape = self.folder / f"{name}.npy", np.dtype(dtype), (sum(counts), *tail)
        offset = _write_header(header := io.BytesIO(), dtype, shape)
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as stream:
            stream.write(header.getvalue() * (self.rank == 0))
            stream.seek(offset + sum(counts[: self.rank]) * dtype.itemsize * int(np.prod(tail)))
            for part in parts:
                stream.write(np.ascontiguousarray(part, dtype).reshape(-1).data)
        return Stored(path, offset, dtype, shape)

    def begin_with(self, name: str, first: Stored) -> Stored:
        """Collective. Makes rank 0's part the start of an array, so that `join` copies only the others."""
        return replace(first, path=self.on_root(lambda: first.path.rename(self.folder / f"{name}.npy")))

    def join(self, name: str, parts: Sequence[Stored], change: Callable[[Array], Array] | None = None) -> None:
        """Like `place`, from what each rank has written."""
        own, counts, path = parts[self.rank], [len(part) for part in parts], self.folder / f"{name}.npy"
        if own.path == path:
            self.place(name, own.dtype, counts, (), own.shape[1:])
            return sync(path)  # While the others copy.
        if change is None and sum(counts) == max(counts) > 0 and parts[0].path != path:
            if self.rank == counts.index(max(counts)):
                own.path.rename(path)
            return
        self.place(
            name, own.dtype, counts, map(change, own.parts()) if change else own.parts(), max(parts, key=len).shape[1:]
        )
        if len(own):
            own.path.unlink()
