"""A batch as bags of rows: each field of an example is a weighted sum of some rows of one table."""

from dataclasses import dataclass

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.kernels import native

_ONE_DESTINATION = np.zeros(1, np.int64)
_ALL_ROWS = 1 << 62


def distinct_rows(rows: Array) -> tuple[Array, Array]:
    """In the order of their first appearance; and each row's place among those."""
    distinct, _, places = native.route_rows(rows.astype(np.int64), _ALL_ROWS, _ONE_DESTINATION, 1)
    return distinct, places


@dataclass
class Bags:
    """As `kernels/row_bags.pxi` reads them. A row is looked up once, however many entries use it."""

    rows: Array
    offsets: Array  # Example i has the entries offsets[i]:offsets[i + 1].
    places: Array  # Of each entry, in `rows`.
    fields: Array
    weights: Array

    @classmethod
    def of_one_field(cls, offsets: Array, places: Array, weights: Array) -> "Bags":
        """For a table that is at hand as a whole."""
        return cls(np.empty(0, np.int64), offsets, places, np.zeros(len(places), np.uint16), weights)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.offsets) - 1, len(self.rows)
