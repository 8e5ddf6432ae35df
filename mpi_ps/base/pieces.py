"""State as engines show it and checkpoints store it."""

from dataclasses import dataclass

from mpi_ps.base.arrays import Array


@dataclass
class Piece:
    """The part of a named global array that this rank holds. `data` is a live view: loading fills it in place."""

    name: str
    shape: tuple[int, ...]
    rows: range
    data: Array
    first_column: int = 0
    copy: bool = False  # Another rank holds the same values: it is loaded, but not saved.


def whole(name: str, data: Array) -> Piece:
    return Piece(name, data.shape, range(len(data)), data)
