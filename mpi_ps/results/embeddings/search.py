"""The one search: it ranks all targets for each query, exactly and in bounded memory.

A target is a row of a table. A query is an id's row, or a row of several numbers, such as an entity and a relation.
A model turns both into vectors whose dot product is its score, and says which targets each query leaves out.
"""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mpi_ps.base.arrays import Array, as_slice, even_part, runs_from
from mpi_ps.cluster.ranks import Ranks
from mpi_ps.errors import ConfigError
from mpi_ps.kernels import native
from mpi_ps.results.embeddings.tables import FLOAT_BYTES, RowNumbers, Tables

MAX_COUNT = 1_000_000  # The length of the longest list.
NO_ROW = -1  # Fills a list where the targets run out.

KEPT_BYTES = 256 << 20  # Targets that take more are read again for each part of the queries.
PART_QUERIES_IF_KEPT = 1920
PART_QUERIES_IF_READ = 15360  # More, so that the targets are read less often.
PART_RESULTS = 1 << 20  # The most entries in all the lists of one part.
THREAD_QUERIES = 64  # A search starts a thread for this many queries, while there are cores.


class Exclusions(NamedTuple):
    """The targets that some queries leave out. Those of query q are rows[bounds[q, 0] : bounds[q, 1]], sorted."""

    bounds: Array
    rows: Array


def exclude_by_key(query_keys: Array, row_keys: Array, rows: Array) -> Exclusions:
    """Each query leaves out the rows that have its key."""
    order = np.lexsort([rows, row_keys])
    sorted_keys = row_keys[order]
    starts = np.searchsorted(sorted_keys, query_keys, "left")
    stops = np.searchsorted(sorted_keys, query_keys, "right")
    return Exclusions(np.column_stack([starts, stops]), rows[order].astype(np.int32))


def exclude_itself(queries: Array) -> Exclusions:
    """Each query is a row, and leaves out that row. `NO_ROW` leaves out nothing."""
    starts = np.arange(len(queries))
    return Exclusions(np.column_stack([starts, starts + 1]), queries.astype(np.int32))


def exclude_nothing(queries: Array) -> Exclusions:
    return Exclusions(np.zeros((len(queries), 2), np.int64), np.empty(0, np.int32))


def arcs_from(offsets: Array, sources: Array) -> tuple[Array, Array]:
    """The source and the number of each arc that leaves one of these nodes."""
    sources = np.unique(sources)
    sources = sources[sources < len(offsets) - 1]  # A model may have ids that its graph lacks.
    starts = offsets[sources]
    lengths = offsets[sources + 1] - starts
    return sources.repeat(lengths), runs_from(starts, lengths)


def constant_queries(queries: Array) -> Array:
    """Query vectors for targets whose vector is one number. That number is then the target's score."""
    return np.ones((len(queries), 1), np.float32)


def _for_kernel(vectors: Array) -> Array:
    return np.ascontiguousarray(vectors, np.float32)


@dataclass
class Ranker:
    """Ranks the rows of one table. With `LiveTables`, `best` and `positions` are collective."""

    tables: Tables
    table: str  # The name of the table whose rows are the targets.
    query_vectors: Callable[[Array], Array]
    target_vectors: Callable[[RowNumbers], Array]
    exclusions: Callable[[Array], Exclusions]
    ranks: Ranks
    max_count: int = MAX_COUNT
    allowed: Array | None = None  # Marks the targets that any list may hold. None for all.

    @classmethod
    def in_memory(
        cls,
        targets: Array,
        query_vectors: Callable[[Array], Array],
        exclusions: Callable[[Array], Exclusions],
        ranks: Ranks,
        allowed: Array | None = None,
    ) -> "Ranker":
        """Ranks the rows of an array. A list may hold all of them."""
        tables = Tables({"targets": targets})
        return cls(
            tables=tables,
            table="targets",
            query_vectors=query_vectors,
            target_vectors=lambda rows: tables.take("targets", rows),
            exclusions=exclusions,
            ranks=ranks,
            max_count=len(targets),
            allowed=allowed,
        )

    def asked_by(self, query_vectors: Callable[[Array], Array], exclusions: Callable[[Array], Exclusions]) -> "Ranker":
        """For other queries. The two rankers share the targets that they keep."""
        _ = self._kept_targets
        other = copy(self)
        other.query_vectors = query_vectors
        other.exclusions = exclusions
        return other

    def parts(self, queries: Array, count: int = 1) -> list[Array]:
        """Cuts queries into parts to search at once, for lists of `count`. Every rank cuts them alike."""
        target_count, dim = self.tables.shape(self.table)
        are_kept = FLOAT_BYTES * target_count * dim <= KEPT_BYTES
        size = PART_QUERIES_IF_KEPT if are_kept else PART_QUERIES_IF_READ
        list_length = min(count, target_count)
        size = min(size, max(1, PART_RESULTS // list_length))
        return [queries[start : start + size] for start in range(0, len(queries), size)]

    def best(self, queries: Array, count: int) -> tuple[Array, Array]:
        """The best rows and their scores, both as [query, position]. Of equal rows, the lower comes first."""
        if not 0 < count <= self.max_count:
            raise ConfigError(f"a list has from 1 to {self.max_count:,} places, not {count:,}")
        list_length = min(count, self.tables.shape(self.table)[0])
        rows = np.full((len(queries), list_length), NO_ROW)
        scores = np.full(rows.shape, -np.inf, np.float32)
        vectors = _for_kernel(self.query_vectors(queries))
        self._scan(native.Search.keep_best, queries, vectors, scores, rows)

        # The kernel leaves each list as a heap, and with live tables each rank has only the best of its rows.
        results = self.tables.gather_searches((rows, scores))
        rows = np.hstack([found_rows for found_rows, _ in results])
        scores = np.hstack([found_scores for _, found_scores in results])
        order = np.lexsort([rows, -scores])[:, :list_length]
        query_numbers = np.arange(len(queries))[:, None]
        return rows[query_numbers, order], scores[query_numbers, order]

    def positions(self, queries: Array, answers: Array) -> Array:
        """Where each query's answer stands in its list, from 1. Targets that tie share their mean position.

        Each query must leave out its answer, which would otherwise tie with itself. An answer that is not allowed
        is in no list, and so infinitely far down.
        """
        vectors = _for_kernel(self.query_vectors(queries))
        answer_vectors = _for_kernel(self.target_vectors(answers))
        # The kernel scores the answers too, so that they are rounded as their rivals are.
        search = native.Search(vectors, *exclude_nothing(queries))
        answer_scores = search.answer_scores(answer_vectors)

        counts = np.zeros((len(queries), 2), np.int64)
        self._scan(native.Search.count, queries, vectors, answer_scores, counts)
        better, equal = np.sum(self.tables.gather_searches(counts), axis=0).T
        positions = 1 + better + equal / 2
        return positions if self.allowed is None else np.where(self.allowed[answers], positions, np.inf)

    def _scan(self, kernel: Callable[..., None], queries: Array, vectors: Array, scores: Array, found: Array) -> None:
        """Runs a method of `native.Search` over this process's targets. It updates `found`, and perhaps `scores`."""
        excluded = self.exclusions(queries)
        threads = min(self.ranks.threads, math.ceil(len(queries) / THREAD_QUERIES))
        shares = [as_slice(even_part(len(queries), i, threads)) for i in range(threads)]
        allowed = None if self.allowed is None else self.allowed.view(np.uint8)
        searches = [native.Search(vectors[share], excluded.bounds[share], excluded.rows, allowed) for share in shares]
        target_parts = self._kept_targets or self._read_targets()

        if threads == 1:  # Starting a thread would take longer than a small search does.
            for rows, targets in target_parts:
                kernel(searches[0], targets, rows, scores, found)
            return
        with ThreadPoolExecutor(threads) as pool:
            for rows, targets in target_parts:
                tasks = [
                    pool.submit(kernel, search, targets, rows, scores[share], found[share])
                    for search, share in zip(searches, shares, strict=True)
                ]
                for task in tasks:
                    task.result()

    def _read_targets(self) -> Iterator[tuple[range, Array]]:
        for rows in self.tables.parts(self.table):
            yield rows, _for_kernel(self.target_vectors(rows))

    @cached_property
    def _kept_targets(self) -> list[tuple[range, Array]] | None:
        """All that `_read_targets` yields, or None if that is too large to keep."""
        parts = self.tables.parts(self.table)
        if not parts:
            return []
        target_count = sum(len(rows) for rows in parts)
        target_bytes = self.target_vectors(parts[0][:1]).nbytes
        if target_count * target_bytes > KEPT_BYTES:
            return None
        return list(self._read_targets())
