"""Files that name their columns and give them types: Parquet and JSON Lines. Only they need pyarrow."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from mpi_ps.base.arrays import Array
from mpi_ps.data.files import json_lines, nested
from mpi_ps.data.files.parquet import pandas_index, parquet_batches
from mpi_ps.data.files.paths import FileRange
from mpi_ps.data.files.rows import shown
from mpi_ps.data.files.text import read_chunks
from mpi_ps.data.files.typed_rows import TypedRows, as_names
from mpi_ps.errors import DataError

SAMPLED_CELLS = 1 << 15
LEAST_SAMPLED = 8
PARQUET, JSON_LINES = "Parquet", "JSON Lines"


def _why_unreadable(column: Any) -> str | None:
    if cause := nested.why_unreadable(column):
        return cause
    with suppress(pa.ArrowException):
        as_names(column)
        return None
    return f"{column.type} that is no text"


@dataclass
class TypedLayout:
    """The columns of a typed file, as its first rows show them."""

    format: str
    encoding: str
    names: list[str] = field(default_factory=list)
    index: list[str] = field(default_factory=list)  # Those that number the rows.
    texts: list[str] = field(default_factory=list)  # The fields of JSON that are read as text.
    unreadable: dict[int, str] = field(default_factory=dict)  # What each such column holds.

    def place(self, file_range: FileRange) -> Callable[[int], str]:
        return partial("{}, row {}".format, file_range.path) if self.format == PARQUET else file_range.place

    def _first_batch(self, path: Path, most_rows: int) -> tuple[Any, Array] | None:
        if self.format == PARQUET:
            self.index = pandas_index(path)
            return next(parquet_batches(FileRange(path), None, most_rows=most_rows), None)
        self.texts = json_lines.text_fields(path, self.encoding, most_rows)
        for line, chunk in read_chunks(path, self.encoding):
            if chunk.strip():
                batch, lines = json_lines.parse_chunk(FileRange(path), line, chunk, self.texts)
                order = {name: place for place, name in enumerate(json_lines.field_order(chunk))}
                names = sorted(batch.schema.names, key=lambda name: order.get(name, len(order)))
                return batch.select(names)[:most_rows], lines[:most_rows]
        return None

    def sample(self, path: Path, most_rows: int, whole_lists: bool = False) -> TypedRows | None:
        """Finds the columns, and returns the first rows. None for a file that has none."""
        first = self._first_batch(path, most_rows)
        if not first:
            return None
        for name, column in nested.leaves(first[0]):
            length = 0 if whole_lists else nested.vector_length(column)
            if not length and (cause := _why_unreadable(column)):
                self.unreadable[len(self.names)] = cause
            self.names += [f"{name}[{i}]" for i in range(length)] or [name]
        return self._rows(FileRange(path), nested.Flattener(self.names, self.readable), *first)

    @property
    def readable(self) -> list[int]:
        return [column for column in range(len(self.names)) if column not in self.unreadable]

    def sampled_rows(self, most: int) -> int:
        return min(most, LEAST_SAMPLED + SAMPLED_CELLS // max(1, len(self.names)))

    def _rows(self, file_range: FileRange, flattener: nested.Flattener, batch: Any, lines: Array) -> TypedRows:
        place = self.place(file_range)
        columns = flattener.columns(batch, lambda row: place(int(lines[row])))
        for column in flattener.wanted.keys() - columns.keys():
            if self.format == PARQUET:
                raise DataError(
                    f"{file_range.path}: no column {shown(self.names[column])} like the first rows'; "
                    "give all the same columns"
                )
            columns[column] = pa.nulls(len(lines))
        return TypedRows(place, lines, self.names, columns)

    def rows(self, file_range: FileRange, wanted: Collection[int], memory: int | None = None) -> Iterator[TypedRows]:
        """With `memory`, as many at a time as that holds."""
        flattener = nested.Flattener(self.names, wanted)
        if self.format == PARQUET:
            batches = parquet_batches(file_range, flattener.stems, memory)
        else:
            batches = json_lines.json_batches(file_range, self.encoding, self.texts)
        for batch, lines in batches:
            yield self._rows(file_range, flattener, batch, lines)
