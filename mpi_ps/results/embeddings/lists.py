"""The best targets of each id, by name: for Python, and for a file."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.results.embeddings.search import Ranker
from mpi_ps.results.listing import NamedColumns, write_listing

Scored = list[tuple[str, float]]


def scored(ids: list[str], rows: Array, scores: Array) -> Scored:
    return [(ids[row], score) for row, score in zip(rows.tolist(), scores.tolist(), strict=True) if row >= 0]


@dataclass
class Lists:
    ranker: Ranker
    headings: tuple[str, str, str]  # Of the id, the target and the score.
    ids: list[str]
    target_ids: list[str]

    def each(self, count: int, rows: Array | None = None) -> Iterator[tuple[str, Scored]]:
        for part in self._parts(count, rows):
            for row, *best in zip(part, *self.ranker.best(part, count), strict=True):
                yield self.ids[row], scored(self.target_ids, *best)

    def _parts(self, count: int, rows: Array | None) -> list[Array]:
        return self.ranker.parts(np.arange(len(self.ids)) if rows is None else rows, max(1, count))

    def _columns(self, count: int, part: Array) -> NamedColumns:
        rows, scores = self.ranker.best(part, count)
        owners, places = np.nonzero(rows >= 0)
        return {
            self.headings[0]: list(map(self.ids.__getitem__, part[owners].tolist())),
            "rank": places + 1,
            self.headings[1]: list(map(self.target_ids.__getitem__, rows[owners, places].tolist())),
            self.headings[2]: scores[owners, places],
        }

    def write(self, path: Path | None, count: int, rows: Array | None = None) -> None:
        write_listing(path, partial(self._columns, count), self._parts(count, rows), "ranking", self.ranker.ranks)
