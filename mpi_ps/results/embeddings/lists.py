"""The best targets of each id, by name: for Python, and for a file."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.results.embeddings.search import NO_ROW, Ranker
from mpi_ps.results.listing import NamedColumns, write_listing

ScoredIds = list[tuple[str, float]]


class Recommendations(ScoredIds):
    """A list of (item, score), best first. `basis` says what it rests on: "user", "basket" or "popular"."""

    basis = "user"


def scored_ids(ids: list[str], rows: Array, scores: Array) -> ScoredIds:
    """One list of a `Ranker`, with ids in place of rows."""
    pairs = zip(rows.tolist(), scores.tolist(), strict=True)
    return [(ids[row], score) for row, score in pairs if row != NO_ROW]


@dataclass
class RankedLists:
    """The lists of a ranker whose queries are rows. `rows` chooses some queries, and the default is all of them."""

    ranker: Ranker
    headings: tuple[str, str, str]  # Of the columns with the query, the target and the score.
    query_ids: list[str]
    target_ids: list[str]
    bases: Callable[[Array], list[str]] | None = None  # Of some queries, where a file has a column for that.

    def each(self, count: int, rows: Array | None = None) -> Iterator[tuple[str, ScoredIds]]:
        """Each query's id, with its list."""
        for queries in self._parts(count, rows):
            best_rows, best_scores = self.ranker.best(queries, count)
            for query, targets, scores in zip(queries, best_rows, best_scores, strict=True):
                yield self.query_ids[query], scored_ids(self.target_ids, targets, scores)

    def write(self, path: Path | None, count: int, rows: Array | None = None) -> None:
        """Collective. Writes a line for each entry of each list."""
        parts = self._parts(count, rows)
        write_listing(path, partial(self._columns, count), parts, "ranking", self.ranker.ranks)

    def _parts(self, count: int, rows: Array | None) -> list[Array]:
        if rows is None:
            rows = np.arange(len(self.query_ids))
        return self.ranker.parts(rows, max(1, count))  # `best` refuses a count below 1.

    def _columns(self, count: int, queries: Array) -> NamedColumns:
        rows, scores = self.ranker.best(queries, count)
        query_numbers, positions = np.nonzero(rows != NO_ROW)
        query_heading, target_heading, score_heading = self.headings
        columns = {
            query_heading: _ids_of(self.query_ids, queries[query_numbers]),
            "rank": positions + 1,
            target_heading: _ids_of(self.target_ids, rows[query_numbers, positions]),
            score_heading: scores[query_numbers, positions],
        }
        if self.bases:
            columns["basis"] = _ids_of(self.bases(queries), query_numbers)
        return columns


def _ids_of(ids: list[str], rows: Array) -> list[str]:
    return [ids[row] for row in rows.tolist()]
