"""Trained vectors, by name."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from itertools import chain

import numpy as np

from mpi_ps.base.arrays import MIN_LENGTH, Array, chunks, unit_length
from mpi_ps.cluster.ranks import Ranks
from mpi_ps.data.prepared import split_names
from mpi_ps.errors import DataError
from mpi_ps.results.embeddings.lists import ScoredIds, scored_ids
from mpi_ps.results.embeddings.search import NO_ROW, Ranker, constant_queries, exclude_itself
from mpi_ps.results.embeddings.tables import RowNumbers, Tables

IDS_TO_SUGGEST = 100_000  # Only the commonest are compared with a misspelt id, since comparing is slow.


def dots(first: Array, second: Array) -> Array:
    """The dot product of each row of one array with the same row of the other."""
    return np.einsum("ij,ij->i", first, second)


class UnknownId(DataError, KeyError):
    __str__ = Exception.__str__  # KeyError would put the message in quotes.


@dataclass
class VectorStream:
    """Named vectors that come a few rows at a time, for a model larger than this machine's memory."""

    ids: list[str]
    dim: int
    parts: Iterable[Array]

    def preceded_by(self, name: str) -> "VectorStream":
        """With an untrained first row, as the original word2vec writes for the end of a sentence."""
        untrained = np.full((1, self.dim), 0.5 / self.dim, np.float32)
        return VectorStream([name, *self.ids], self.dim, chain([untrained], self.parts))

    def to_array(self) -> Array:
        vectors = np.empty((len(self.ids), self.dim), np.float32)
        start = 0
        for part in self.parts:
            vectors[start : start + len(part)] = part
            start += len(part)
        return vectors


class NamedVectors:
    """`ids` and the rows of `vectors` run from the commonest word or best-connected node down."""

    _allowed: Array | None = None  # Marks the ids that lists may hold. None for all.

    def __init__(self, tables: Tables, table_names: Sequence[str], ids_name: str = "ids") -> None:
        """With several tables, a vector is their rows end to end, each at unit length."""
        self._tables = tables
        self._table_names = table_names
        self.ids_name = ids_name
        self.dim = sum(tables.shape(name)[1] for name in table_names)

    @property
    def joined_ids(self) -> Array:
        """The ids as they are stored, in one array of bytes."""
        return self._tables.whole(self.ids_name)

    @cached_property
    def ids(self) -> list[str]:
        return split_names(self.joined_ids)

    @cached_property
    def index(self) -> dict[str, int]:
        """The row of each id."""
        return {name: row for row, name in enumerate(self.ids)}

    @cached_property
    def vectors(self) -> Array:
        if len(self._table_names) == 1:
            return self._tables.whole(self._table_names[0])
        return self.stream().to_array()

    def __len__(self) -> int:
        return self._tables.shape(self._table_names[0])[0]

    def __iter__(self) -> Iterator[str]:
        return iter(self.ids)

    def __contains__(self, name: object) -> bool:
        return self.id_for(name) in self.index

    def __getitem__(self, name: object) -> Array:
        row = self.index[self.id_for(name)]
        return self.vectors[row]

    def id_for(self, name: object) -> str:
        """The id that a user means by this name, which may be a number."""
        return str(name)

    def rows_of(self, names: Iterable[object]) -> Array:
        """The row of each name, or `NO_ROW`."""
        return np.array([self.index.get(self.id_for(name), NO_ROW) for name in names], np.int64)

    def require(self, name: object, what: str = "vector") -> int:
        """The row of a name that must be known."""
        if name in self:
            return self.index[self.id_for(name)]
        message = f"{str(name)!r} has no {what}"
        similar = get_close_matches(self.id_for(name), self.ids[:IDS_TO_SUGGEST], n=1)
        if similar:
            message += f"; did you mean {similar[0]!r}?"
        raise UnknownId(message)

    def require_vector(self, name: object, what: str) -> None:
        """Refuses a name without a vector. A subclass may have vectors for names without a row."""
        self.require(name, what)

    def unit_rows(self, rows: RowNumbers) -> Array:
        return unit_length(self._take(rows))

    def stream(self) -> VectorStream:
        rows = range(len(self))
        parts = (self._take(rows[part]) for part in chunks(len(rows), self.dim))
        return VectorStream(self.ids, self.dim, parts)

    def neighbours(self, name: object, count: int = 10) -> ScoredIds:
        """The nearest other ids by cosine similarity, nearest first."""
        # The ranker gets finished cosines. For one query, they cost less than a copy of the table at unit length.
        cosines = self.vectors @ unit_length(self[name]) / self._lengths
        count = min(count, len(self))
        if count < 1:
            return []
        ranker = Ranker.in_memory(cosines[:, None], constant_queries, exclude_itself, Ranks(threads=1), self._allowed)
        rows, scores = ranker.best(self.rows_of([name]), count)
        return scored_ids(self.ids, rows[0], scores[0])

    neighbors = neighbours

    def _take(self, rows: RowNumbers) -> Array:
        """The vectors of some rows. It reads no others."""
        parts = [self._tables.take(name, rows) for name in self._table_names]
        if len(parts) == 1:
            return parts[0]
        return np.hstack([unit_length(part) for part in parts])

    @cached_property
    def _lengths(self) -> Array:
        lengths = np.sqrt(dots(self.vectors, self.vectors))
        return np.maximum(lengths, MIN_LENGTH)
