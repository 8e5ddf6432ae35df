"""How a table with categories becomes features: first its numbers, then flags for missing ones, then the categories."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np
import xxhash

from mpi_ps.base.arrays import Array, chunks
from mpi_ps.data.files.rows import name_spans
from mpi_ps.data.prepared import join_names, split_names
from mpi_ps.kernels import native

NUMBER, CATEGORY, CATEGORIES = "number", "category", "categories"
MAX_CATEGORY_COLUMNS = 50_000
ROW_END = join_names([" "])  # It has the number 0 among the names of categories.
_FIRST_MARK = ord("!")


def column_statistics(x: Array) -> tuple[Array, Array, Array]:
    """The mean, the inverse of the standard deviation, and whether a value is missing."""
    parts = list(chunks(len(x), 8 * x.shape[1]))
    counts = np.sum([np.count_nonzero(~np.isnan(x[part]), axis=0) for part in parts], axis=0)
    mean = sum(np.nansum(x[part], axis=0, dtype=np.float64) for part in parts) / np.maximum(counts, 1)
    spread = np.sqrt(sum(np.nansum((x[part] - mean) ** 2, axis=0) for part in parts) / np.maximum(counts, 1))
    return mean, 1 / np.where(spread > 0, spread, 1), counts < len(x)


@dataclass
class Encoding:
    names: list[str]  # Of the input columns.
    roles: list[str]
    list_separator: str
    buckets: int | None
    # What the training data settles:
    shift: list[float] = field(default_factory=list)
    factor: list[float] = field(default_factory=list)
    gaps: list[int] = field(default_factory=list)  # The numbers that were missing somewhere.
    categories: int = 0
    vocabulary: Array | None = None  # Commonest first.

    def as_json(self) -> dict[str, Any]:
        return {own.name: getattr(self, own.name) for own in fields(self) if own.name != "vocabulary"}

    @property
    def digest(self) -> str:
        return xxhash.xxh3_64_hexdigest(b"" if self.vocabulary is None else self.vocabulary.tobytes())

    def places(self, *roles: str) -> list[int]:
        return [i for i, role in enumerate(self.roles) if role in roles]

    @property
    def first_category(self) -> int:
        return len(self.shift) + len(self.gaps)

    @cached_property
    def _marks(self) -> tuple[Array, Array]:
        places = self.places(CATEGORY, CATEGORIES)
        marks = (chr(_FIRST_MARK + i).encode() for i in range(len(places)))
        separators = [ord(self.list_separator) * (self.roles[i] == CATEGORIES) for i in places]
        return np.array([[*mark.ljust(3), len(mark)] for mark in marks], np.uint8), np.array(separators, np.uint8)

    def category_names(self, text: Array, cells: Array) -> tuple[Array, Array]:
        return native.name_categories(text, cells, *self._marks)

    def numbering(self) -> native.NameTable:
        table, known = native.NameTable(), ROW_END if self.vocabulary is None else np.append(ROW_END, self.vocabulary)
        table.number(known, name_spans(known), True)
        return table

    def feature_names(self, rows: range) -> Iterator[str]:
        numbers = [self.names[i] for i in self.places(NUMBER)]
        yield from (numbers + [f"{numbers[i]} is missing" for i in self.gaps])[rows.start : rows.stop]
        first, last = (max(0, row - self.first_category) for row in (rows.start, rows.stop))
        if self.buckets:
            yield from (f"bucket {row}" for row in range(first, last))
        elif first < last and self.vocabulary is not None:
            columns, spans = [self.names[i] for i in self.places(CATEGORY, CATEGORIES)], self._spans[first:last]
            for name in split_names(self.vocabulary[spans[0, 0] : spans[-1, 1] + 1]):
                yield f"{columns[ord(name[0]) - _FIRST_MARK]}={name[1:]}"

    @cached_property
    def _spans(self) -> Array:
        assert self.vocabulary is not None
        return name_spans(self.vocabulary)
