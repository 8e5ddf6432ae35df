"""Finds the distinct rows that a worker needs of a table, and who has each. No MPI here."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from mpi_ps.base.arrays import Array
from mpi_ps.kernels import native


@dataclass
class Route:
    """The way of some rows, which may repeat. Each distinct row travels once."""

    rows: Array  # The distinct ones, by destination.
    counts: Array  # Of each destination.
    places: Array  # For each of the rows that were asked for, its place in `rows`.

    def by_destination(self, values: Array) -> list[Array]:
        """Cuts an array that has an item for each distinct row."""
        parts = []
        start = 0
        for count in self.counts.tolist():
            parts.append(values[start : start + count])
            start += count
        return parts

    def summed(self, values: Array) -> Array:
        """From a row of values for each row that was asked for, their sum for each distinct row."""
        return native.add_parts(np.ascontiguousarray(values, np.float32), self.places, len(self.rows))

    def as_asked(self, values: Array) -> Array:
        """From a row of values for each distinct row, one for each row that was asked for."""
        return values.take(self.places, axis=0)


@dataclass(frozen=True)
class Router:
    rows_per_slice: int
    destination_of: Array  # For each slice of the table.
    destinations: int

    def route(self, rows: Array) -> Route:
        numbers = np.ascontiguousarray(rows, np.int64)
        return Route(*native.route_rows(numbers, self.rows_per_slice, self.destination_of, self.destinations))


def joined(parts: list[Array], width: int, dtype: DTypeLike = np.float32) -> Array:
    """The rows of values that came from each destination, end to end."""
    if len(parts) == 1:
        return parts[0]
    return np.concatenate([np.empty((0, width), dtype), *parts])
