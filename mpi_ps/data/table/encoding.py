"""How a table's columns become features: its numbers, flags for missing ones, levels of numbers, then categories."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np
import xxhash

from mpi_ps.base.arrays import Array, chunks, starts_of
from mpi_ps.data.files.rows import Rows, name_spans
from mpi_ps.data.prepared import join_names, split_names
from mpi_ps.data.schema.types import CATEGORY_TYPES, VALUE_TYPES
from mpi_ps.kernels import native

MAX_CATEGORY_COLUMNS = 50_000
ROW_END = join_names([" "])  # It has the number 0 among the names of categories.
DAY_SECONDS = 86_400
_FIRST_MARK = ord("!")
_OPTIONAL = ("precise", "day_first", "logs", "levels", "known_shares")  # Stored only where they are set.


def _months(seconds: Array) -> Array:
    months = np.nan_to_num(seconds).clip(-1e15, 1e15).astype("datetime64[s]").astype("datetime64[M]").astype(int)
    return np.where(np.isnan(seconds), np.nan, months % 12 + 1)


PARTS: dict[str, Callable[[Array], Array]] = {
    "value": lambda values: values,
    "hour": lambda seconds: seconds // 3600 % 24,
    "weekday": lambda seconds: (seconds // DAY_SECONDS + 3) % 7 + 1,  # Monday is 1.
    "month": _months,
}


def signed_log(values: Array) -> Array:
    return np.sign(values) * np.log1p(np.abs(values))


def column_statistics(x: Array, change: Callable[[Array], Array] = np.asarray) -> tuple[Array, Array, Array]:
    """The mean, the inverse of the standard deviation, and whether a value is missing."""
    parts = list(chunks(len(x), 8 * x.shape[1]))
    counts = np.sum([np.count_nonzero(~np.isnan(x[part]), axis=0) for part in parts], axis=0)
    mean = sum(np.nansum(change(x[part]), axis=0, dtype=np.float64) for part in parts) / np.maximum(counts, 1)
    squares = sum(np.nansum((change(x[part]) - mean) ** 2, axis=0) for part in parts)
    spread = np.sqrt(squares / np.maximum(counts, 1))
    return mean, 1 / np.where(spread > 0, spread, 1), counts < len(x)


def columns_of_names(text: Array, spans: Array) -> Array:
    """The place among the columns of categories that each name's mark stands for. A mark is one UTF-8 character."""
    first, second, third = (text.take(spans[:, 0] + i, mode="clip").astype(np.int32) for i in range(3))
    of_two = (first & 0x1F) << 6 | second & 0x3F
    of_three = (first & 0x0F) << 12 | (second & 0x3F) << 6 | third & 0x3F
    return np.select([first < 0x80, first < 0xE0], [first, of_two], of_three) - _FIRST_MARK


@dataclass
class Levels:
    """A feature for each value that a number, or a part of a date, takes."""

    number: int  # Its place among the numbers.
    part: str
    values: list[float]  # In rising order.

    def places_in(self, numbers: Array) -> Array:
        """-1 for a value that has no feature."""
        values = PARTS[self.part](numbers[:, self.number].astype(np.float64))
        places = np.searchsorted(self.values, values).clip(max=len(self.values) - 1)
        return np.where(np.take(self.values, places) == values, places, -1)


@dataclass
class Encoding:
    names: list[str]  # Of the input columns.
    roles: list[str]  # Their types.
    list_separator: str
    buckets: int | None
    precise: bool = False  # Whether numbers are kept as float64 until they are scaled.
    day_first: bool | None = None
    # What the training data settles:
    shift: list[float] = field(default_factory=list)
    factor: list[float] = field(default_factory=list)
    gaps: list[int] = field(default_factory=list)  # The numbers that were missing somewhere.
    logs: list[int] = field(default_factory=list)  # Those whose logarithm is scaled.
    levels: list[Levels] = field(default_factory=list)
    categories: int = 0
    known_shares: list[float] = field(default_factory=list)  # By column of categories, its names for each row.
    vocabulary: Array | None = None  # Commonest first.

    @classmethod
    def from_json(cls, values: dict[str, Any], vocabulary: Array | None = None) -> "Encoding":
        encoding = cls(**values, vocabulary=vocabulary)
        encoding.levels = [Levels(**stored) for stored in values.get("levels", [])]
        return encoding

    def as_json(self) -> dict[str, Any]:
        values = {item.name: getattr(self, item.name) for item in fields(self) if item.name != "vocabulary"}
        values["levels"] = [vars(levels) for levels in self.levels]
        blank = Encoding([], [], "", None)
        unset = [name for name in _OPTIONAL if values[name] == getattr(blank, name)]
        return {name: value for name, value in values.items() if name not in unset}

    @property
    def digest(self) -> str:
        return xxhash.xxh3_64_hexdigest(b"" if self.vocabulary is None else self.vocabulary.tobytes())

    def places(self, *types: str) -> list[int]:
        return [i for i, role in enumerate(self.roles) if role in types]

    @property
    def number_names(self) -> list[str]:
        return [self.names[i] for i in self.places(*VALUE_TYPES)]

    @property
    def category_columns(self) -> list[str]:
        return [self.names[i] for i in self.places(*CATEGORY_TYPES)]

    @property
    def level_names(self) -> list[str]:
        names = self.number_names
        return [f"{names[levels.number]} {levels.part}".removesuffix(" value") for levels in self.levels]

    @property
    def level_starts(self) -> Array:
        """The first feature of each of the levels, and then that of the categories."""
        sizes = np.array([len(levels.values) for levels in self.levels], np.int64)
        return len(self.shift) + len(self.gaps) + starts_of(sizes)

    @property
    def first_category(self) -> int:
        return int(self.level_starts[-1])

    @cached_property
    def _marks(self) -> tuple[Array, Array]:
        types = [role for role in self.roles if role in CATEGORY_TYPES]
        marks = (chr(_FIRST_MARK + i).encode() for i in range(len(types)))
        modes = np.array([CATEGORY_TYPES.index(role) for role in types], np.uint8)
        return np.array([[*mark.ljust(3), len(mark)] for mark in marks], np.uint8), modes

    def mark_length(self, column: int) -> int:
        return int(self._marks[0][column, -1])

    def category_names(self, cells: Rows, columns: slice = slice(None)) -> tuple[Array, Array, Array]:
        """The text and spans of the names in these columns of categories, and the column of each."""
        marks, modes = self._marks
        first = np.ascontiguousarray(cells.first)
        separator = ord(self.list_separator)
        return native.name_categories(cells.text, cells.spans, first, marks[columns], modes[columns], separator)

    def with_logs(self, numbers: Array) -> Array:
        if self.logs:
            numbers = numbers.astype(np.float64)
            numbers[:, self.logs] = signed_log(numbers[:, self.logs])
        return numbers

    def sparse_rows(self, numbers: Array, names: Array, rows: Array | None) -> tuple[Array, Array, Array | None]:
        """Where each row ends, its features, and their values or None for ones. See `join_features`."""
        scaled = np.ascontiguousarray((self.with_logs(numbers) - self.shift) * self.factor, np.float32)
        gaps = np.full(len(self.shift), -1, np.int32)
        gaps[self.gaps] = len(gaps) + np.arange(len(self.gaps))
        features = np.empty((len(numbers), len(self.levels)), np.int32)
        for out, levels, start in zip(features.T, self.levels, self.level_starts, strict=False):
            places = levels.places_in(numbers)
            out[:] = np.where(places < 0, -1, start + places)
        return native.join_features(scaled, gaps, features, names, rows, self.first_category)

    def columns_of_entries(self, features: Array, of_categories: Array) -> Array:
        """A bucket does not tell which column it came from. Other features count as of the first."""
        columns = np.zeros(len(features), np.uint16)
        columns[features >= self.first_category] = of_categories
        return columns

    def _leading_names(self) -> list[str]:
        numbers = self.number_names
        names = [f"log {name}" if i in self.logs else name for i, name in enumerate(numbers)]
        names += [f"{numbers[i]} is missing" for i in self.gaps]
        for name, levels in zip(self.level_names, self.levels, strict=True):
            names += [f"{name}={value:.0f}" for value in levels.values]
        return names

    def feature_names(self, rows: range) -> Iterator[str]:
        yield from self._leading_names()[rows.start : rows.stop]
        first, last = (max(0, row - self.first_category) for row in (rows.start, rows.stop))
        if self.buckets:
            yield from (f"bucket {row}" for row in range(first, last))
        elif first < last and self.vocabulary is not None:
            columns = self.category_columns
            spans = self._spans[first:last]
            for name in split_names(self.vocabulary[spans[0, 0] : spans[-1, 1] + 1]):
                yield f"{columns[ord(name[0]) - _FIRST_MARK]}={name[1:]}"

    @cached_property
    def _spans(self) -> Array:
        return name_spans(ROW_END[:0] if self.vocabulary is None else self.vocabulary)

    @cached_property
    def column_of_category(self) -> Array:
        """For each name of the vocabulary, its place among the columns of categories."""
        names = ROW_END[:0] if self.vocabulary is None else self.vocabulary
        parts = [np.empty(0, np.uint16)]
        for part in chunks(len(names), 8):  # The spans of all would take more memory than the names.
            starts = part.start + np.flatnonzero(names.take(np.arange(part.start, part.stop) - 1) == ord("\n"))
            parts.append(columns_of_names(names, starts[:, None]).astype(np.uint16))
        return np.concatenate(parts)

    def commonest(self, column: int) -> str:
        """Of a column of categories that has a name in the vocabulary."""
        row = self.first_category + int((self.column_of_category == column).argmax())
        return next(self.feature_names(range(row, row + 1)))[len(self.category_columns[column]) + 1 :]
