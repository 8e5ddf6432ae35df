"""Matches what was saved with what a rank holds now. The two may be split in different ways."""

from collections.abc import Sequence
from dataclasses import dataclass

from mpi_ps.base.arrays import Array
from mpi_ps.base.pieces import Piece, positions_in
from mpi_ps.checkpoint.shard import Box


def column_range(first_column: int, shape: Sequence[int]) -> range:
    """The global columns of a part that has this shape. A vector counts as one column."""
    if len(shape) < 2:
        return range(1)
    return range(first_column, first_column + shape[1])


@dataclass(frozen=True)
class Overlap:
    """The rows and columns of a global array that a stored box has in common with a piece."""

    box: Box
    piece_index: int  # In the list of the pieces that are being loaded.
    rows: range
    columns: range

    def columns_in(self, first_column: int, shape: Sequence[int]) -> tuple[slice, ...]:
        """An index for the columns, in an array of this shape that starts at `first_column`."""
        if len(shape) < 2:
            return ()
        return (slice(self.columns.start - first_column, self.columns.stop - first_column),)

    def place(self, pieces: Sequence[Piece], rows: range, values: Array) -> None:
        """Puts the values of some of the rows into the piece."""
        piece = pieces[self.piece_index]
        positions = positions_in(piece.rows, rows)
        columns = self.columns_in(piece.first_column, piece.data.shape)
        piece.data[positions, *columns] = values
