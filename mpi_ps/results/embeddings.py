"""Trained vectors, by name."""

import copy
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.core import Array, chunks
from mpi_ps.data.prepared import split_names


def unit_length(vectors: Array) -> Array:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30)


class Embeddings:
    """`ids` and the rows of `vectors` run from the commonest word or best-connected node down."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._tables: list[str] = checkpoint.facts["vectors"]
        self.step = checkpoint.step
        self.ids = split_names(checkpoint.read("ids"))
        self.dim = sum(checkpoint.shape(name)[1] for name in self._tables)

    def _parts(self) -> Iterator[tuple[slice, Array]]:
        """The vectors a few rows at a time, for a model larger than this machine's memory."""
        for rows in chunks(len(self), self.dim):
            if "vectors" in vars(self):
                yield rows, self.vectors[rows]
                continue
            tables = [self._checkpoint.read(name, rows) for name in self._tables]
            yield rows, tables[0] if len(tables) == 1 else np.hstack([unit_length(table) for table in tables])

    @cached_property
    def vectors(self) -> Array:
        vectors = np.empty((len(self), self.dim), np.float32)
        for rows, values in self._parts():
            vectors[rows] = values
        return vectors

    @cached_property
    def index(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self.ids)}

    @cached_property
    def _lengths(self) -> Array:
        return np.maximum(np.sqrt(np.einsum("ij,ij->i", self.vectors, self.vectors)), 1e-30)

    def _preceded_by(self, name: str) -> "Embeddings":
        """With an untrained first row, as the original word2vec writes for the end of a sentence."""
        other = copy.copy(self)
        other.ids, other.vectors = [name, *self.ids], np.insert(self.vectors, 0, 0.5 / self.dim, axis=0)
        return other

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[str]:
        return iter(self.ids)

    def __contains__(self, name: object) -> bool:
        return str(name) in self.index

    def __getitem__(self, name: object) -> Array:
        return self.vectors[self.index[str(name)]]

    def neighbours(self, name: object, count: int = 10) -> list[tuple[str, float]]:
        """The nearest other ids by cosine similarity, nearest first."""
        cosines = self.vectors @ unit_length(self[name]) / self._lengths
        cosines[self.index[str(name)]] = -np.inf
        nearest = np.argsort(-cosines, kind="stable")[: min(count, len(self) - 1)]
        return [(self.ids[row], float(cosines[row])) for row in nearest]

    neighbors = neighbours
