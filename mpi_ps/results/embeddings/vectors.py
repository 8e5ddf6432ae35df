"""Trained vectors, by name."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array, chunks
from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.data.prepared import split_names


def unit_length(vectors: Array) -> Array:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30)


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


def stored_vectors(checkpoint: Checkpoint) -> Vectors:
    names, ids = checkpoint.facts["vectors"], split_names(checkpoint.read("ids"))
    dim = sum(checkpoint.shape(name)[1] for name in names)

    def read(rows: slice) -> Array:
        tables = [checkpoint.read(name, rows) for name in names]
        return tables[0] if len(tables) == 1 else np.hstack([unit_length(table) for table in tables])

    return Vectors(ids, dim, map(read, chunks(len(ids), dim)))


class Embeddings:
    """`ids` and the rows of `vectors` run from the commonest word or best-connected node down."""

    def __init__(self, stored: Vectors, step: int) -> None:
        self.ids, self.dim, self.step = stored.ids, stored.dim, step
        self.vectors: Array = np.empty((len(self.ids), self.dim), np.float32)
        stored.fill(self.vectors)

    @cached_property
    def index(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self.ids)}

    @cached_property
    def _lengths(self) -> Array:
        return np.maximum(np.sqrt(np.einsum("ij,ij->i", self.vectors, self.vectors)), 1e-30)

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
