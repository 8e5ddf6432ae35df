"""Reads examples that are stored as arrays: IDX, NumPy's files and HDF5."""

import math
import struct
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, Any

import numpy as np

from mpi_ps.base.arrays import CHUNK_BYTES, Array, even_part
from mpi_ps.data.files.head import Note
from mpi_ps.data.files.paths import open_bytes
from mpi_ps.data.files.rows import first_true
from mpi_ps.data.table.output import TableOutput
from mpi_ps.data.table.sources import Source
from mpi_ps.errors import DataError

MAX_ROW_BYTES = 1 << 30
_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


class _InStream:
    """An array whose rows are read as they are asked for."""

    def __init__(self, stream: IO[bytes], dtype: Any, shape: tuple[int, ...]) -> None:
        self.stream, self.start, self.dtype, self.shape = stream, stream.tell(), np.dtype(dtype), shape

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> Array:
        size, count = self.dtype.itemsize * math.prod(self.shape[1:]), rows.stop - rows.start
        if size > MAX_ROW_BYTES:
            raise ValueError(f"an example has over {MAX_ROW_BYTES:,} bytes")
        self.stream.seek(self.start + rows.start * size)
        return np.frombuffer(self.stream.read(count * size), self.dtype).reshape(count, *self.shape[1:])


def _idx(stream: IO[bytes]) -> _InStream:
    zeros, kind, dimensions = struct.unpack(">HBB", stream.read(4))
    if zeros or kind not in _IDX_TYPES:
        raise ValueError("it does not start like an IDX file")
    return _InStream(stream, _IDX_TYPES[kind], struct.unpack(f">{dimensions}I", stream.read(4 * dimensions)))


def _npy(stream: IO[bytes]) -> Any:
    form = np.lib.format
    shape, by_columns, dtype = (
        form.read_array_header_1_0 if form.read_magic(stream) == (1, 0) else form.read_array_header_2_0
    )(stream)
    if not (by_columns or dtype.hasobject):
        return _InStream(stream, dtype, shape)
    stream.seek(0)
    return form.read_array(stream, allow_pickle=False)


def _open_arrays(source: Source, stack: ExitStack) -> tuple[Any, Any]:
    if source.arrays:
        return source.arrays
    if source.format == "hdf5":
        import h5py

        file = stack.enter_context(h5py.File(source.path, locking=False))
        x, *y = (file[key] for key in source.keys if key)
    elif source.format == "npz":
        archive = stack.enter_context(zipfile.ZipFile(source.path))
        x, *y = (_npy(stack.enter_context(archive.open(f"{key}.npy"))) for key in source.keys if key)
    else:
        x, *y = (
            (_idx if source.format == "idx" else _npy)(stack.enter_context(open_bytes(path))) for path in source.paths
        )
    return x, y[0] if y else None


def _parts(source: Source, index: int, parts: int) -> Iterator[tuple[int, Array, Array | None]]:
    """Of one part of the rows: the number of the first, the inputs and the labels."""
    place = " and ".join(map(str, source.paths))
    try:
        with ExitStack() as stack:
            x, y = _open_arrays(source, stack)
            if x.dtype.kind not in "biuf" or not x.shape or 0 in x.shape:
                raise DataError(
                    f"{source.path}: the inputs are {x.dtype} of shape {x.shape}; give numbers, a row for each example"
                )
            if y is not None and y.shape[:1] != x.shape[:1]:
                raise DataError(f"{place}: {len(x)} examples, but labels of shape {y.shape}; give one label for each")
            size = max(
                1, CHUNK_BYTES // (8 * math.prod(x.shape[1:]))
            )  # Ranks share whole chunks, so labels get the same numbers.
            for chunk in even_part(-(-len(x) // size), index, parts):
                part = slice(chunk * size, min(len(x), (chunk + 1) * size))
                yield (
                    part.start,
                    x[part].reshape(part.stop - part.start, *x.shape[1:] or [1]),
                    None if y is None else y[part],
                )
    except (ValueError, IndexError, EOFError, struct.error, zipfile.BadZipFile) as error:
        cause = "it holds pickled objects, which are never loaded" if "pickle" in str(error).lower() else error
        raise DataError(
            f"{place}: not readable as {source.format} ({cause}); save plain arrays, or copy it again"
        ) from None


class Arrays:
    def __init__(self, sources: list[Source]) -> None:
        self.sources, self.facts = sources, dict[str, Any]()

    def notes(self) -> list[Note]:
        source = self.sources[0]
        labels = Note("labels", str(source.keys[1] or source.labels or "none"), "" if source.keys[0] else "data.labels")
        return [
            Note("read as", source.format, "data.format"),
            *[Note("inputs", source.keys[0])] * bool(source.keys[0]),
            labels,
        ]

    def file_ranges(self, rank: int, ranks: int) -> list[tuple[Source, int, int]]:
        """Every file is cut into a part for each rank, and a rank takes as many parts in a row as there are files."""
        own = range(rank * len(self.sources), (rank + 1) * len(self.sources))
        return [(self.sources[part // ranks], part % ranks, ranks) for part in own]

    def write(self, file_range: tuple[Source, int, int], out: TableOutput) -> None:
        for first, inputs, labels in _parts(*file_range):
            if inputs.dtype.kind == "f" and (bad := first_true(~(np.abs(inputs).ravel() < 3e38))) is not None:
                row, column = divmod(bad, inputs[0].size)
                place = f"{file_range[0].path}: row {first + row}, column {column} (from 0)"
                raise DataError(f"{place} is not finite; correct or remove it")
            out.append("x", inputs, np.uint8 if inputs.dtype == np.uint8 else np.float32)
            if labels is not None:
                out.add_labels(labels)

    def preview(self) -> list[list[str]]:
        _, inputs, labels = next(_parts(self.sources[0], 0, 1))
        shown = [f"{inputs.dtype} of shape {inputs.shape[1:]}"] * min(5, len(inputs))
        return [["label", "input"], *(["" if labels is None else str(labels[i]), text] for i, text in enumerate(shown))]
