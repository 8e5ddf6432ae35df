"""Rows whose columns have types, from Parquet, JSON Lines or a DataFrame. They have the verbs of `Rows`.

Numbers and times are taken as they are stored. Only what serves as a name, such as an id, becomes text.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from mpi_ps.base.arrays import Array, starts_of
from mpi_ps.data.files.cells import Notation
from mpi_ps.data.files.nested import is_list, list_lengths
from mpi_ps.data.files.profile import Profile
from mpi_ps.data.files.rows import LINE_BREAK, Rows, shown
from mpi_ps.errors import DataError

ITEM_MARK = "\x1f"  # Before each item of a list, as `kernels/categories.pxi` reads it.
_TICKS = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_TEXT = pa.large_string()


def _is_time(kind: Any) -> bool:
    return pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_time(kind)


def _holds_values(kind: Any) -> bool:
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean, pa.types.is_temporal
    return any(test(kind) for test in tests)


def _as_array(column: Any) -> Array:
    """Of numbers without nulls. `to_numpy` would take a fifth of a second to import pandas."""
    kind = "f" if pa.types.is_floating(column.type) else "u" if pa.types.is_unsigned_integer(column.type) else "i"
    values = np.frombuffer(column.buffers()[1] or b"", f"{kind}{column.type.bit_width // 8}")
    return values[column.offset :][: len(column)]


def _stored_values(column: Any) -> Array:
    """Times are seconds, and a null is NaN."""
    kind = column.type
    if pa.types.is_temporal(kind):
        ticks = column.view(pa.int32() if kind.bit_width == 32 else pa.int64())
        unit = {pa.date32(): 1 / 86400, pa.date64(): 1e3}.get(kind) or _TICKS[kind.unit]
        return _stored_values(ticks) / unit
    if pa.types.is_decimal(kind) or pa.types.is_boolean(kind):
        column = column.cast(pa.float64())
    return np.asarray(column.to_numpy(zero_copy_only=False) if column.null_count else _as_array(column), np.float64)


def _as_uuids(column: Any) -> Any:
    digits = (value and value.hex() for value in column.to_pylist())
    return pa.array([d and f"{d[:8]}-{d[8:12]}-{d[12:16]}-{d[16:20]}-{d[20:]}" for d in digits], _TEXT)


def _as_lists(column: Any) -> Any:
    import pyarrow.compute as pc

    lists = pa.LargeListArray.from_arrays(starts_of(list_lengths(column).clip(0)), as_names(column.flatten()))
    mark, start, end, nothing = (pa.scalar(text, _TEXT) for text in (ITEM_MARK, f"[{ITEM_MARK}", "]", ""))
    return pc.binary_join_element_wise(start, pc.binary_join(lists, mark), end, nothing)


def _floats_as_names(column: Any) -> Any:
    """A whole number is the same id whether it is stored as an integer or as a double."""
    import pyarrow.compute as pc

    values = _stored_values(column)
    is_whole = (values == np.floor(values)) & (np.abs(values) < 2**63)
    whole = pa.array(np.where(is_whole, values, 0).astype(np.int64)).cast(_TEXT)
    return whole if is_whole.all() else pc.if_else(is_whole, whole, column.cast(_TEXT))


def as_names(column: Any) -> Any:
    """As text, in which a null is empty."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        column = as_names(column.dictionary).take(column.indices)
    elif is_list(kind):
        column = _as_lists(column)
    elif pa.types.is_floating(kind):
        column = _floats_as_names(column)
    elif pa.types.is_boolean(kind):
        column = column.cast(pa.int8())
    elif kind == pa.binary(16):
        column = _as_uuids(column)
    column = column.cast(_TEXT)
    return column.fill_null("") if column.null_count else column


def _text_and_starts(names: Any) -> tuple[Array, Array]:
    _, offsets, data = names.buffers()
    starts = np.frombuffer(offsets, np.int64)[names.offset :][: len(names) + 1]
    return np.frombuffer(data or b"", np.uint8)[starts[0] : starts[-1]], starts - starts[0]


@dataclass
class TypedRows:
    place: Callable[[int], str]  # Of a line, for a message.
    lines: Array
    names: list[str]
    columns: dict[int, Any]  # Those that were asked for.
    _dictionaries: dict[int, tuple[Rows, Array]] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: slice | Array) -> "TypedRows":
        """By a slice or a mask."""
        columns = {
            index: column[rows] if isinstance(rows, slice) else column.filter(rows)
            for index, column in self.columns.items()
        }
        return replace(self, lines=self.lines[rows], columns=columns)

    @property
    def counts(self) -> Array:
        return np.full(len(self), len(self.names))

    def error(self, row: int, message: str) -> DataError:
        return DataError(f"{self.place(int(self.lines[row]))}: {message}")

    def _rows_of(self, columns: dict[int, Any], lines: Array) -> Rows:
        cells = np.zeros((len(lines), len(columns), 2), np.int64)
        texts = []
        size = 0
        for at, (index, column) in enumerate(columns.items()):
            if column is None or not len(column):
                continue
            try:
                text, starts = _text_and_starts(as_names(column))
            except pa.ArrowException:
                raise self.error(
                    0, f"column {shown(self.names[index])} holds {column.type} that is no text; leave it out"
                ) from None
            cells[:, at, 0] = starts[:-1] + size
            cells[:, at, 1] = starts[1:] + size
            texts.append(text)
            size += len(text)
        joined = np.concatenate([*texts, np.frombuffer(b"\n", np.uint8)])
        joined[np.flatnonzero(joined[:-1] == ord("\n"))] = LINE_BREAK
        return Rows.of(self.place, lines, joined, cells)

    def texts(self, columns: Sequence[int]) -> Rows:
        """A column that was not asked for is empty."""
        distinct = list(dict.fromkeys(columns))
        rows = self._rows_of({index: self.columns.get(index) for index in distinct}, self.lines)
        return rows if len(distinct) == len(columns) else rows.texts([distinct.index(index) for index in columns])

    def cell(self, row: int, column: int) -> str:
        return self[row : row + 1].texts([column]).cell(0, 0)

    def has_lists(self, column: int) -> bool:
        return is_list(self.columns[column].type)

    def dictionary(self, index: int) -> tuple[Rows, Array]:
        """A row for each of a column's values, and each cell's place among those. Any null is the last."""
        if index not in self._dictionaries:
            column = self.columns[index]
            column = as_names(column) if self.has_lists(index) or pa.types.is_null(column.type) else column
            encoded = column if pa.types.is_dictionary(column.type) else column.dictionary_encode()
            entries = encoded.dictionary
            if encoded.null_count:
                entries = pa.concat_arrays([entries, pa.nulls(1, entries.type)])
            codes = encoded.indices if encoded.indices.type == pa.int32() else encoded.indices.cast(pa.int32())
            codes = codes.fill_null(len(entries) - 1) if codes.null_count else codes
            self._dictionaries[index] = self._rows_of({index: entries}, np.zeros(len(entries), int)), _as_array(codes)
        return self._dictionaries[index]

    def _read_dictionary(self, index: int, notation: int, values: Array | None, profile: Profile | None) -> None:
        entries, codes = self.dictionary(index)
        repeats = np.bincount(codes, minlength=len(entries))
        used = np.flatnonzero(repeats)
        found = np.empty((len(used), 1))
        entries[used].read([index], [notation], found, profile, repeats[used])
        if values is not None:
            by_code = np.empty(len(entries))
            by_code[used] = found[:, 0]
            values[:] = by_code[codes]

    def _read(self, index: int, notation: int, values: Array | None, profile: Profile | None) -> None:
        column = self.columns[index]
        if not _holds_values(column.type):
            self._read_dictionary(index, notation, values, profile)
            return
        stored = _stored_values(column)
        if profile:
            profile.profiler().see_values(index, np.ascontiguousarray(stored), _is_time(column.type))
        if values is not None:
            is_misread = _is_time(column.type) and not notation & Notation.DATES
            values[:] = np.where(np.abs(stored) >= (0 if is_misread else 3e38), np.inf, stored)

    def values(self, columns: Sequence[int], notations: Sequence[int], profile: Profile | None = None) -> Array:
        """By row and column: NaN where one is missing, and infinite where a cell has none. Dates are seconds."""
        values = np.empty((len(columns), len(self)))
        for index, notation, out in zip(columns, notations, values, strict=True):
            self._read(index, notation, out, profile)
        return values.T

    def observe(self, columns: Sequence[int], notations: Sequence[int], profile: Profile) -> None:
        for index, notation in zip(columns, notations, strict=True):
            self._read(index, notation, None, profile)
