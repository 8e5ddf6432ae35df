"""Ranks all targets for many queries, exactly and in bounded memory. Every score is a dot product."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array, as_slice, even_part, runs_from
from mpi_ps.cluster.ranks import Ranks
from mpi_ps.data.prepared import Prepared
from mpi_ps.errors import ConfigError
from mpi_ps.kernels import native
from mpi_ps.results.embeddings.tables import RowNumbers, Tables

MAX_COUNT = 1_000_000
KEPT_BYTES = 256 << 20  # Targets that take more are read again for each part of the queries.
QUERIES = 1920, 15360  # In a part, where the targets are kept and where they are not.
PART_RESULTS = 1 << 20

Excluded = tuple[Array, Array]  # Each query's start and stop in an array of the sorted rows that it leaves out.


def leaving_out(keys: Array, owners: Array, rows: Array) -> Excluded:
    """Each query leaves out the rows whose owner is its key."""
    order = np.lexsort([rows, owners])
    bounds = [np.searchsorted(owners[order], keys, side) for side in ("left", "right")]
    return np.column_stack(bounds), rows[order].astype(np.int32)


def arcs_from(graph: Prepared, sources: Array) -> tuple[Array, Array]:
    """The source and the number of each arc that leaves one of these."""
    offsets, sources = graph["offsets"], np.unique(sources)
    sources = sources[sources < len(offsets) - 1]
    lengths = offsets[sources + 1] - offsets[sources]
    return sources.repeat(lengths), runs_from(offsets[sources], lengths)


@dataclass
class Ranker:
    tables: Tables
    table: str  # Whose rows are the targets.
    queries: Callable[[Array], Array]  # The vectors of some queries,
    targets: Callable[[RowNumbers], Array]  # and of some targets.
    known: Callable[[Array], Excluded]
    ranks: Ranks

    @cached_property
    def _kept(self) -> list[tuple[range, Array]] | None:
        parts = self.tables.parts(self.table)
        if parts and sum(map(len, parts)) * self.targets(parts[0][:1]).nbytes > KEPT_BYTES:
            return None
        return list(self._read())

    def _read(self) -> Iterator[tuple[range, Array]]:
        return ((rows, np.ascontiguousarray(self.targets(rows), np.float32)) for rows in self.tables.parts(self.table))

    def parts(self, queries: Array, count: int = 1) -> list[Array]:
        """Their size is the same on every rank."""
        rows, dim = self.tables.shape(self.table)
        size = min(QUERIES[4 * rows * dim > KEPT_BYTES], max(1, PART_RESULTS // min(count, rows)))
        return [queries[start : start + size] for start in range(0, len(queries), size)]

    def _scan(self, method: Any, queries: Array, vectors: Array, scores: Array, found: Array) -> None:
        (bounds, known), threads = self.known(queries), min(self.ranks.threads, -(-len(queries) // 64))
        shares = [as_slice(even_part(len(queries), i, threads)) for i in range(threads)]
        searches = [(native.Search(vectors[own], bounds[own], known), scores[own], found[own]) for own in shares]
        with ThreadPoolExecutor(threads) as pool:
            for rows, targets in self._kept or self._read():
                for task in [pool.submit(method, search, targets, rows, *results) for search, *results in searches]:
                    task.result()

    def best(self, queries: Array, count: int) -> tuple[Array, Array]:
        """[query, place]: the best rows, of equal ones the first, and their scores. Where they run out, -1."""
        if not 0 < count <= MAX_COUNT:
            raise ConfigError(f"a list has from 1 to {MAX_COUNT:,} places, not {count:,}")
        shape = len(queries), min(count, self.tables.shape(self.table)[0])
        rows, scores = np.full(shape, -1), np.full(shape, -np.inf, np.float32)
        self._scan(
            native.Search.keep_best, queries, np.ascontiguousarray(self.queries(queries), np.float32), scores, rows
        )
        rows, scores = (np.hstack(own) for own in zip(*self.tables.everyones((rows, scores)), strict=True))
        order = np.lexsort([rows, -scores])[:, : shape[1]]
        return np.take_along_axis(rows, order, 1), np.take_along_axis(scores, order, 1)

    def positions(self, queries: Array, answers: Array) -> Array:
        """Of each answer, which must be among those that its query leaves out. A tie takes the mean rank."""
        vectors, targets = (
            np.ascontiguousarray(own, np.float32) for own in (self.queries(queries), self.targets(answers))
        )
        counts = np.zeros((len(queries), 2), np.int64)
        scores = native.Search(vectors, counts, np.empty(0, np.int32)).own_scores(targets)
        self._scan(native.Search.count, queries, vectors, scores, counts)
        return 1 + np.sum(self.tables.everyones(counts), axis=0) @ [1, 0.5]
