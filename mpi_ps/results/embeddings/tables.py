"""An embedding's arrays by name, wherever they lie: in memory, in a checkpoint, or on the ranks that train them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from mpi_ps.base.arrays import Array, as_slice, chunks
from mpi_ps.base.pieces import Piece, places_in
from mpi_ps.checkpoint.reader import Checkpoint

T = TypeVar("T")
RowNumbers = range | Array

FLOAT_BYTES = np.dtype(np.float32).itemsize


class Tables:
    """Arrays in this process's memory. The subclasses read them from elsewhere."""

    def __init__(self, held: Mapping[str, Array]) -> None:
        self.held = dict(held)  # The arrays that are in memory.

    def __contains__(self, name: str) -> bool:
        return name in self.held

    def shape(self, name: str) -> tuple[int, ...]:
        return self.held[name].shape

    def whole(self, name: str) -> Array:
        return self.held[name]

    def take(self, name: str, rows: RowNumbers) -> Array:
        if isinstance(rows, range):
            return self.held[name][as_slice(rows)]
        return self.held[name][rows]

    def parts(self, name: str) -> list[range]:
        """The rows that this process searches, cut so that each part is quick to take."""
        row_bytes = FLOAT_BYTES * self.shape(name)[1]
        parts = []
        for rows in self._stored_ranges(name):
            parts += [rows[part] for part in chunks(len(rows), row_bytes)]
        return parts

    def gather_searches(self, result: T) -> list[T]:
        """The results of all the processes that each searched their `parts`, given the result of this one."""
        return [result]

    def hold(self) -> None:
        """Reads the arrays into memory, so that they outlive their files."""

    def _stored_ranges(self, name: str) -> Iterable[range]:
        """The rows that this process searches, in ranges that are stored together."""
        return [range(self.shape(name)[0])]


class SavedTables(Tables):
    """Arrays in a checkpoint. One that has been read whole stays in memory."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__({})
        self.checkpoint = checkpoint

    def __contains__(self, name: str) -> bool:
        return name in self.checkpoint.arrays

    def shape(self, name: str) -> tuple[int, ...]:
        return self.checkpoint.shape(name)

    def whole(self, name: str) -> Array:
        if name not in self.held:
            self.held[name] = self.checkpoint.read(name)
        return self.held[name]

    def take(self, name: str, rows: RowNumbers) -> Array:
        if name in self.held:
            return super().take(name, rows)
        if isinstance(rows, range):
            return self.checkpoint.read(name, as_slice(rows))
        return self.checkpoint.take(name, rows)

    def hold(self) -> None:
        for name in self.checkpoint.arrays:
            if not name.startswith("optimizer/"):
                self.whole(name)

    def _stored_ranges(self, name: str) -> Iterable[range]:
        # A table that is split by columns has several boxes with the same rows.
        return [box.rows for box in self.checkpoint.boxes[name] if box.first_column == 0]


class LiveTables(Tables):
    """Arrays on the ranks that train them. Each rank searches the rows that it holds."""

    def __init__(
        self,
        pieces: list[Piece],
        constants: Mapping[str, Array],
        allgather: Callable[[Any], list[Any]],
    ) -> None:
        """Collective, since a rank may hold no piece of some table."""
        super().__init__(constants)
        self.pieces = pieces
        self.allgather = allgather
        self.shapes: dict[str, tuple[int, ...]] = {}
        for shapes in allgather({piece.name: piece.shape for piece in pieces}):
            self.shapes.update(shapes)

    def shape(self, name: str) -> tuple[int, ...]:
        return self.shapes[name]

    def take(self, name: str, rows: RowNumbers) -> Array:
        """A range must lie in one of this rank's `parts`. Taking an array of rows is collective."""
        if isinstance(rows, range):
            return self._take_local(name, rows)
        return self._take_from_all_ranks(name, rows)

    def gather_searches(self, result: T) -> list[T]:
        return self.allgather(result)

    def _stored_ranges(self, name: str) -> Iterable[range]:
        return [piece.rows for piece in self._local_pieces(name)]

    def _local_pieces(self, name: str) -> list[Piece]:
        return [piece for piece in self.pieces if piece.name == name and not piece.copy]

    def _take_local(self, name: str, rows: range) -> Array:
        piece = next(piece for piece in self._local_pieces(name) if rows.start in piece.rows)
        start = piece.rows.index(rows.start)
        return piece.data[start : start + len(rows)]

    def _take_from_all_ranks(self, name: str, rows: Array) -> Array:
        outgoing = []
        for piece in self._local_pieces(name):
            result_rows, piece_rows = places_in(piece.rows, rows)
            outgoing.append((result_rows, piece.first_column, piece.data[piece_rows]))

        result = np.empty((len(rows), self.shape(name)[1]), np.float32)
        for incoming in self.allgather(outgoing):
            for result_rows, first_column, values in incoming:
                columns = slice(first_column, first_column + values.shape[1])
                result[result_rows, columns] = values
        return result


@dataclass
class Derived:
    """Rows that are computed when they are taken."""

    count: int
    dim: int
    take: Callable[[Array], Array]  # Given their numbers among themselves.
    follows: bool = False  # Whether they come after the stored rows of the same name, and not in their place.

    @classmethod
    def appended(cls, vectors: Array) -> "Derived":
        return cls(len(vectors), vectors.shape[1], vectors.__getitem__, follows=True)


class DerivedTables(Tables):
    """Other tables, with some arrays replaced, and with some rows that they do not store."""

    def __init__(self, stored: Tables, replaced: Mapping[str, Array], derived: Mapping[str, Derived]) -> None:
        super().__init__(replaced)
        self.stored = stored
        self.derived = derived

    def __contains__(self, name: str) -> bool:
        return name in self.held or name in self.derived or name in self.stored

    def _stored_count(self, name: str) -> int:
        return self.stored.shape(name)[0] if self.derived[name].follows else 0

    def shape(self, name: str) -> tuple[int, ...]:
        if name in self.derived:
            return self._stored_count(name) + self.derived[name].count, self.derived[name].dim
        return super().shape(name) if name in self.held else self.stored.shape(name)

    def whole(self, name: str) -> Array:
        if name in self.derived and name not in self.held:
            self.held[name] = np.concatenate([self.take(name, rows) for rows in self._in_order(name)])
        return super().whole(name) if name in self.held else self.stored.whole(name)

    def _in_order(self, name: str) -> list[range]:
        count, dim = self.shape(name)
        return [range(count)[part] for part in chunks(count, FLOAT_BYTES * dim)]

    def take(self, name: str, rows: RowNumbers) -> Array:
        if name in self.held:
            return super().take(name, rows)
        if name not in self.derived:
            return self.stored.take(name, rows)
        first = self._stored_count(name)
        numbers = np.asarray(rows, np.int64)
        is_stored = numbers < first
        if first and is_stored.all():
            return self.stored.take(name, rows)
        values = np.empty((len(numbers), self.derived[name].dim), np.float32)
        values[~is_stored] = self.derived[name].take(numbers[~is_stored] - first)
        if is_stored.any():
            values[is_stored] = self.stored.take(name, numbers[is_stored])
        return values

    def parts(self, name: str) -> list[range]:
        if name not in self.derived:
            return self.stored.parts(name)
        stored_parts = self.stored.parts(name) if self.derived[name].follows else []
        return stored_parts + super().parts(name)

    def _stored_ranges(self, name: str) -> Iterable[range]:
        return [range(self._stored_count(name), self.shape(name)[0])]

    def gather_searches(self, result: T) -> list[T]:
        return self.stored.gather_searches(result)

    def hold(self) -> None:
        self.stored.hold()
