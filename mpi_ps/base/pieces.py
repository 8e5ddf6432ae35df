"""State as engines show it and checkpoints store it."""

import math
from dataclasses import dataclass, replace

import numpy as np

from mpi_ps.base.arrays import Array, as_slice, even_part

ZEROS = ""


@dataclass
class Piece:
    """The part of a named global array that this rank holds. `data` is a live view: loading fills it in place."""

    name: str
    shape: tuple[int, ...]
    rows: range
    data: Array
    first_column: int = 0
    copy: bool = False  # Another rank holds the same values: it is loaded, but not saved.
    otherwise: str | None = None  # The array to load, or ZEROS, where a checkpoint has none of this name.
    fixed: bool = False  # Training never changes it, so checkpoints share one file. Only rank 0 saves such pieces.

    def of_replica(self, number: int) -> "Piece":
        """For state that each replica keeps for itself. Where a checkpoint has none, it starts as the first's."""
        otherwise = self.name if self.otherwise is None else self.otherwise
        return replace(self, name=f"replicas/{number}/{self.name}", copy=False, otherwise=otherwise)


def places_in(held: range, rows: Array) -> tuple[Array, Array]:
    """Which of these rows are held, and where among those that are."""
    places, remainder = np.divmod(rows - held.start, held.step)
    found = np.flatnonzero((remainder == 0) & (places >= 0) & (places < len(held)))
    return found, places[found]


def common_rows(a: range, b: range) -> range:
    """By the Chinese remainder theorem, so that the time does not grow with the strides."""
    divisor = math.gcd(a.step, b.step)
    if (b.start - a.start) % divisor:
        return range(0)
    period = b.step // divisor
    strides = (b.start - a.start) // divisor * pow(a.step // divisor, -1, period) % period
    step = a.step * period
    lowest = max(a.start, b.start)
    first = lowest + (a.start + strides * a.step - lowest) % step
    return range(first, min(a.stop, b.stop), step)


def positions_in(held: range, rows: range, offset: int = 0) -> slice:
    """Where some of the held rows are, if the first held one is at `offset`."""
    return slice(offset + held.index(rows[0]), offset + held.index(rows[-1]) + 1, rows.step // held.step)


def share_of(name: str, data: Array, rank: int, ranks: int) -> Piece:
    """What one rank saves of an array that all have."""
    rows = even_part(len(data), rank, ranks)
    return Piece(name, data.shape, rows, data[as_slice(rows)])
