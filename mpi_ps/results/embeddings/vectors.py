"""Trained vectors, by name."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array, chunks
from mpi_ps.data.prepared import split_names
from mpi_ps.errors import DataError
from mpi_ps.results.embeddings.tables import RowNumbers, Tables


def unit_length(vectors: Array) -> Array:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30)


def dots(first: Array, second: Array) -> Array:
    return np.einsum("ij,ij->i", first, second)


class UnknownId(DataError, KeyError):
    __str__ = Exception.__str__


@dataclass
class Vectors:
    """Named vectors that come a few rows at a time, for a model larger than this machine's memory."""

    ids: list[str]
    dim: int
    parts: Iterable[Array]

    def preceded_by(self, name: str) -> "Vectors":
        """With an untrained first row, as the original word2vec writes for the end of a sentence."""
        return Vectors(
            [name, *self.ids], self.dim, chain([np.full((1, self.dim), 0.5 / self.dim, np.float32)], self.parts)
        )

    def fill(self, out: Any) -> None:
        at = 0
        for values in self.parts:
            out[at : at + len(values)] = values
            at += len(values)


class NamedVectors:
    """`ids` and the rows of `vectors` run from the commonest word or best-connected node down."""

    def __init__(self, tables: Tables, names: Sequence[str], ids: str = "ids") -> None:
        """The rows of several tables are joined, each at unit length."""
        self._tables, self._names, self._ids = tables, names, ids
        self.dim = sum(tables.shape(name)[1] for name in names)

    def _rows(self, rows: RowNumbers) -> Array:
        parts = [self._tables.take(name, rows) for name in self._names]
        return parts[0] if len(parts) == 1 else np.hstack([unit_length(part) for part in parts])

    def unit_rows(self, rows: RowNumbers) -> Array:
        return unit_length(self._rows(rows))

    def stream(self) -> Vectors:
        return Vectors(self.ids, self.dim, (self._rows(range(len(self))[part]) for part in chunks(len(self), self.dim)))

    @cached_property
    def ids(self) -> list[str]:
        return split_names(self._tables.whole(self._ids))

    @cached_property
    def vectors(self) -> Array:
        if len(self._names) == 1:
            return self._tables.whole(self._names[0])
        self.stream().fill(vectors := np.empty((len(self), self.dim), np.float32))
        return vectors

    @cached_property
    def index(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self.ids)}

    @cached_property
    def _lengths(self) -> Array:
        return np.maximum(np.sqrt(dots(self.vectors, self.vectors)), 1e-30)

    def __len__(self) -> int:
        return self._tables.shape(self._names[0])[0]

    def __iter__(self) -> Iterator[str]:
        return iter(self.ids)

    def id_for(self, name: object) -> str:
        return str(name)

    def __contains__(self, name: object) -> bool:
        return self.id_for(name) in self.index

    def __getitem__(self, name: object) -> Array:
        return self.vectors[self.index[self.id_for(name)]]

    def rows_of(self, names: Iterable[object]) -> Array:
        """-1 for an id that has none."""
        return np.array([self.index.get(self.id_for(name), -1) for name in names], np.int64)

    def require(self, name: object, what: str = "vector") -> int:
        if name not in self:
            close = get_close_matches(self.id_for(name), self.ids[:100_000], n=1)
            raise UnknownId(f"{str(name)!r} has no {what}" + "".join(f"; did you mean {own!r}?" for own in close))
        return self.index[self.id_for(name)]

    def require_vector(self, name: object, what: str) -> None:
        self.require(name, what)

    def neighbours(self, name: object, count: int = 10) -> list[tuple[str, float]]:
        """The nearest other ids by cosine similarity, nearest first."""
        cosines, own = self.vectors @ unit_length(self[name]) / self._lengths, self.rows_of([name])[0]
        nearest = np.argsort(-cosines, kind="stable")[: count + 1]
        return [(self.ids[row], float(cosines[row])) for row in nearest[nearest != own][:count]]

    neighbors = neighbours
