"""What the columns of a table hold. The profiles of its parts add up to the same, however it was divided."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.cluster.ranks import Ranks
from mpi_ps.data.files.cells import DATE_CELLS, NUMBER_CELLS, Cell
from mpi_ps.kernels import native

SKETCH_SIZE = 32  # Fewer distinct values are counted exactly, and more to within about a fifth.
FAN_IN = 16
_FREE = 2**32 - 1
_HASHES = 2**31
_VALUES, _TEXTS = range(2)


def _distinct(hashes: Array) -> int:
    filled = int(np.count_nonzero(hashes != _FREE))
    if filled < SKETCH_SIZE:
        return filled
    return max(SKETCH_SIZE, round((SKETCH_SIZE - 1) * _HASHES / int(hashes[-1])))


def _joined_sketch(first: Array, second: Array) -> Array:
    hashes, lowest, highest = np.concatenate([first, second], axis=1)
    kept, places = np.unique(hashes, return_inverse=True)
    joined = np.full((3, 2 * SKETCH_SIZE), _FREE, np.uint32)
    joined[0, : len(kept)] = kept
    joined[2, : len(kept)] = 0
    np.minimum.at(joined[1], places, lowest)
    np.maximum.at(joined[2], places, highest)
    return joined[:, :SKETCH_SIZE]


@dataclass(frozen=True)
class ColumnProfile:
    counts: list[int]  # By `Cell`.
    low: float
    high: float
    distinct_values: int  # Of the numbers and dates.
    distinct_texts: int  # Whatever their letter case.
    has_twins: bool  # Whether it was seen to spell a text in two letter cases.

    def count(self, *cells: Cell) -> int:
        return sum(self.counts[cell] for cell in cells)

    @property
    def rows(self) -> int:
        return sum(self.counts)

    @property
    def present(self) -> int:
        return self.rows - self.count(Cell.MISSING)

    @property
    def numbers(self) -> int:
        return self.count(*NUMBER_CELLS)

    @property
    def dates(self) -> int:
        return self.count(*DATE_CELLS)

    @property
    def texts(self) -> int:
        return self.count(Cell.TEXT, Cell.TRUTH)

    @property
    def distinct(self) -> int:
        return min(self.present, self.distinct_values + self.distinct_texts)

    @property
    def is_whole(self) -> bool:
        return 0 < self.present == self.count(Cell.WHOLE, Cell.PADDED)

    def summary(self) -> dict[str, Any]:
        extent = {"low": self.low, "high": self.high} if self.numbers + self.dates > self.texts else {}
        return {"distinct": self.distinct, "missing": self.count(Cell.MISSING) / max(1, self.rows)} | extent


class Profile:
    def __init__(self, width: int) -> None:
        self.counts = np.zeros((width, len(Cell)), np.int64)
        self.ranges = np.tile([np.inf, -np.inf], (width, 1))
        self.sketches = np.full((width, 2, 3, SKETCH_SIZE), _FREE, np.uint32)

    def profiler(self) -> native.Profiler:
        return native.Profiler(self.counts, self.ranges, self.sketches)

    def __getitem__(self, column: int) -> ColumnProfile:
        hashes, lowest, highest = self.sketches[column, _TEXTS]
        return ColumnProfile(
            self.counts[column].tolist(),
            low=float(self.ranges[column, 0]),
            high=float(self.ranges[column, 1]),
            distinct_values=_distinct(self.sketches[column, _VALUES, 0]),
            distinct_texts=_distinct(hashes),
            has_twins=bool((lowest != highest)[hashes != _FREE].any()),
        )

    def add(self, other: "Profile") -> None:
        self.counts += other.counts
        self.ranges[:, 0] = np.minimum(self.ranges[:, 0], other.ranges[:, 0])
        self.ranges[:, 1] = np.maximum(self.ranges[:, 1], other.ranges[:, 1])
        for column, which in np.argwhere(other.sketches[:, :, 0, 0] != _FREE):
            self.sketches[column, which] = _joined_sketch(self.sketches[column, which], other.sketches[column, which])

    def add_on_root(self, ranks: Ranks) -> None:
        """Collective. Rank 0's becomes that of all. It goes up a tree, since a wide table's profile is large."""
        stride = 1
        while stride < ranks.size:
            parent = ranks.rank - ranks.rank % (stride * FAN_IN)
            sends = ranks.rank < ranks.size and ranks.rank % stride == 0 and parent != ranks.rank
            for other in ranks.deliver({parent: self} if sends else {}).values():
                self.add(other)
            stride *= FAN_IN
