"""An embedding's arrays by name, wherever they lie: in memory, in a checkpoint, or on the ranks that train them."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np

from mpi_ps.base.arrays import Array, as_slice, chunks
from mpi_ps.base.pieces import Piece, places_in
from mpi_ps.checkpoint.reader import Checkpoint

T = TypeVar("T")
RowNumbers = range | Array


class Tables:
    def __init__(self, held: Mapping[str, Array]) -> None:
        self.held = dict(held)

    def __contains__(self, name: str) -> bool:
        return name in self.held

    def shape(self, name: str) -> tuple[int, ...]:
        return self.held[name].shape

    def whole(self, name: str) -> Array:
        return self.held[name]

    def take(self, name: str, rows: RowNumbers) -> Array:
        return self.held[name][as_slice(rows) if isinstance(rows, range) else rows]

    def _stretches(self, name: str) -> Iterable[range]:
        return [range(self.shape(name)[0])]

    def parts(self, name: str) -> list[range]:
        """The rows that this process searches, cut so that each part is quick to take."""
        return [rows[part] for rows in self._stretches(name) for part in chunks(len(rows), 4 * self.shape(name)[1])]

    def everyones(self, value: T) -> list[T]:
        """What each process found in its parts."""
        return [value]

    def hold(self) -> None:
        """Makes them independent of any file."""


class SavedTables(Tables):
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
        return (
            self.checkpoint.read(name, as_slice(rows)) if isinstance(rows, range) else self.checkpoint.take(name, rows)
        )

    def _stretches(self, name: str) -> Iterable[range]:
        return [box.rows for box in self.checkpoint.boxes[name] if not box.first_column]

    def hold(self) -> None:
        for name in self.checkpoint.arrays:
            if not name.startswith("optimizer/"):
                self.whole(name)


class LiveTables(Tables):
    """Each rank searches its own rows. Taking any others is collective."""

    def __init__(
        self, pieces: list[Piece], constants: Mapping[str, Array], allgather: Callable[[Any], list[Any]]
    ) -> None:
        super().__init__(constants)
        self.pieces, self.allgather = pieces, allgather
        self.shapes = {
            name: shape for own in allgather({p.name: p.shape for p in pieces}) for name, shape in own.items()
        }

    def _own(self, name: str) -> list[Piece]:
        return [piece for piece in self.pieces if piece.name == name and not piece.copy]

    def shape(self, name: str) -> tuple[int, ...]:
        return self.shapes[name]

    def take(self, name: str, rows: RowNumbers) -> Array:
        if isinstance(rows, range):
            piece = next(piece for piece in self._own(name) if rows.start in piece.rows)
            return piece.data[piece.rows.index(rows.start) :][: len(rows)]
        found = [(piece, *places_in(piece.rows, rows)) for piece in self._own(name)]
        data = np.empty((len(rows), self.shape(name)[1]), np.float32)
        for theirs in self.allgather([(own, piece.first_column, piece.data[places]) for piece, own, places in found]):
            for own, first, values in theirs:
                data[own, first : first + values.shape[1]] = values
        return data

    def _stretches(self, name: str) -> Iterable[range]:
        return [piece.rows for piece in self._own(name)]

    def everyones(self, value: T) -> list[T]:
        return self.allgather(value)
