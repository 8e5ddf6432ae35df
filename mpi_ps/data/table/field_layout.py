"""Which field each feature of a table belongs to. A field is a column, or a part of a date such as its hour."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mpi_ps.base.arrays import Array, runs_from
from mpi_ps.data.bags import Bags, distinct_rows
from mpi_ps.data.table.encoding import Encoding
from mpi_ps.data.table.scaling import sampled_rows
from mpi_ps.errors import DataError
from mpi_ps.kernels import native

MOST_FIELDS = 1000


class Entries(NamedTuple):
    """Some examples' features, with their values."""

    offsets: Array
    features: Array
    values: Array
    hashed_columns: Array | None = None  # A bucket does not tell which column of categories it came from.

    @classmethod
    def of_matrix(cls, x: Array) -> "Entries":
        flat = x.reshape(len(x), -1)
        examples, width = flat.shape
        return cls(np.arange(examples + 1) * width, np.tile(np.arange(width), examples), flat.ravel())


def find_field_starts(offsets: Array, features: Array) -> list[int] | None:
    """Cuts the indices of sparse rows into the fewest ranges of which no row has two. None if that takes too many."""
    rows = sampled_rows(len(offsets) - 1, int(offsets[-1]))
    lengths = offsets[rows + 1] - offsets[rows]
    examples = np.repeat(rows, lengths)
    found = features[runs_from(offsets[rows], lengths)]
    found = found[np.lexsort([found, examples])]
    are_neighbours = (examples[1:] == examples[:-1]) & (found[1:] > found[:-1])
    lower = found[:-1][are_neighbours]
    order = np.argsort(lower)
    lower = lower[order]
    least_upper = np.minimum.accumulate(found[1:][are_neighbours][order][::-1])[::-1]
    starts = [0]
    while (place := np.searchsorted(lower, starts[-1])) < len(lower):
        starts.append(int(least_upper[place]))
        if len(starts) > MOST_FIELDS:
            return None
    return starts


@dataclass
class FieldLayout:
    column_names: list[str]
    column_of_field: Array
    starts: Array  # The first feature of each range that lies in one field.
    field_of_range: Array
    encoding: Encoding | None = None  # Its categories follow the ranges, and have the last fields.

    @classmethod
    def of_encoding(cls, encoding: Encoding) -> "FieldLayout":
        """The numbers, each with its flag for a missing value; then the levels; then the categories."""
        numbers = len(encoding.shift)
        names = encoding.number_names + encoding.category_columns
        of_levels = [levels.number for levels in encoding.levels]
        columns = np.array([*range(numbers), *of_levels, *range(numbers, len(names))])
        starts = np.append(np.arange(numbers + len(encoding.gaps)), encoding.level_starts)
        fields = [*range(numbers), *encoding.gaps, *range(numbers, numbers + len(of_levels) + 1)]
        return cls(names, columns, starts, np.array(fields, np.uint16), encoding)

    @classmethod
    def of_ranges(cls, starts: list[int], features: int, names: list[str] | None = None) -> "FieldLayout":
        if not names:
            ranges = pairwise([*starts, features])
            names = [f"{first} to {stop - 1}" if stop > first + 1 else str(first) for first, stop in ranges]
        fields = np.arange(len(starts), dtype=np.uint16)
        return cls(names, fields, np.array(starts), fields)

    def __len__(self) -> int:
        return len(self.column_of_field)

    def _fields_of_features(self, features: Array) -> Array:
        fields = self.field_of_range.take(np.searchsorted(self.starts, features, "right") - 1)
        if self.encoding and self.encoding.categories and not self.encoding.buckets:
            rows = features - self.starts[-1]
            fields += self.encoding.column_of_category.take(rows, mode="clip") * (rows >= 0)
        return fields

    def _with_hashed(self, fields: Array, entries: Entries) -> Array:
        if not (self.encoding and self.encoding.buckets):
            return fields
        if entries.hashed_columns is None:
            raise DataError("this data was prepared in format 2, which lacks the columns of hashes; prepare it again")
        return fields + entries.hashed_columns

    def fields_of(self, entries: Entries) -> Array:
        return self._with_hashed(self._fields_of_features(entries.features), entries)

    def bags(self, entries: Entries) -> Bags:
        """Each field is the mean of its rows, each times its value."""
        rows, places = distinct_rows(entries.features)
        fields = self._with_hashed(self._fields_of_features(rows).take(places), entries)
        offsets = entries.offsets.astype(np.int64, copy=False)
        weights = native.mean_weights(offsets, fields, np.ascontiguousarray(entries.values, np.float32), len(self))
        return Bags(rows, offsets, places, fields, weights)
