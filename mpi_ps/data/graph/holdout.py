"""Takes a share of the edges out of the data: the latest, if they have times.

Otherwise they are drawn by lot, and both directions and all repeats of a pair go together.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.data.graph.arcs import pack, scramble
from mpi_ps.data.spill.names import Measure, Ordering, Places, Segment, order_names
from mpi_ps.data.spill.runs import KEYS, SortedRun, store_run
from mpi_ps.data.spill.shuffle import sort_together
from mpi_ps.data.spill.staging import Staging
from mpi_ps.data.spill.stored import Stored

RECORD_BYTES = 100  # At the worst moment.
SAMPLED_TIMES = 100_000


@dataclass
class _EdgeChunk:
    """Some edges of a segment."""

    pairs: Array  # In the segment's own numbers.
    weights: Array | None
    keys: Array  # The two ends' numbers by first appearance, which no division of the data changes.
    drawn: Array  # Whether the edge is drawn to be held out.
    teaches: Array  # Whether it has a weight and two ends.


class Holdout:
    def __init__(self, staging: Staging, places: Places, share: float, relations: Array | None) -> None:
        """Collective. With `relations`, an edge's weight is an index into it."""
        self.staging = staging
        self.places = places
        self.share = share
        self.relations = relations
        self.appearance = order_names(staging, places, Measure(), "appearance")
        self.held: dict[int, list[tuple[Stored, Stored]]] = {}  # By segment: keys, and pairs with any relation.
        self.first_late = self._first_late_time()

    def _first_late_time(self) -> float | None:
        """Collective. From evenly spaced rows of the whole data. None unless times can divide it."""
        ranks = self.staging.ranks
        blocks = [times for segment in self.places.own for times in segment.times]
        counts = ranks.on_all(lambda: sum(map(len, blocks)))
        if not sum(counts):
            return None
        stride = -(-sum(counts) // SAMPLED_TIMES)

        def sample() -> Array:
            start = sum(counts[: ranks.rank])
            found = [np.empty(0)]
            for times in blocks:
                found.append(times.read()[-start % stride :: stride].copy())
                start += len(times)
            return np.concatenate(found)

        times = np.sort(np.concatenate(ranks.on_all(sample)))
        later = times[min(len(times) - 1, round((1 - self.share) * len(times))) :]
        return next(iter(later[later > times[0]].tolist()), None)

    def _blocks(self, segment: Segment) -> Iterator[_EdgeChunk]:
        numbers = self.appearance.rows_of(segment)
        for block, (pairs, weights) in enumerate(segment.read()):
            source, target = numbers[pairs].T
            teaches = source != target
            if weights is not None:
                teaches &= weights > 0
            if self.first_late is None:
                drawn = scramble(pack(np.minimum(source, target), np.maximum(source, target))) < self.share
            else:
                drawn = segment.times[block].read() >= self.first_late
            yield _EdgeChunk(pairs, weights, pack(source, target), teaches & drawn, teaches)

    def _relations_in(self, block: _EdgeChunk) -> Array:
        assert self.relations is not None and block.weights is not None
        return self.relations[block.weights.astype(int)]

    def _trained_first(self) -> tuple[Ordering, int]:
        """Collective. Orders the nodes so that those come first that have an edge which is not drawn; counts them."""

        def sums(segment: Segment) -> Array:
            has_edge = np.zeros((segment.count, 1), np.int64)
            for block in self._blocks(segment):
                has_edge[block.pairs[block.teaches & ~block.drawn]] = 1
            return has_edge

        measure = Measure(sums, lambda sums: np.sign(sums[:, 0]).astype(float), keep_zeros=False)
        nodes = order_names(self.staging, self.places, measure, "trained")
        return nodes, sum(self.staging.ranks.on_all(lambda: len(nodes.values)))

    def _trained_relations(self) -> Array:
        """Collective. Those that have a triple which is not drawn."""

        def find() -> Array:
            found = np.empty(0, np.int32)
            for segment in self.places.own:
                for block in self._blocks(segment):
                    found = np.union1d(found, self._relations_in(block)[~block.drawn])
            return found

        return np.unique(np.concatenate(self.staging.ranks.on_all(find)))

    def split_off(self, keep_ids: bool) -> None:
        """Collective. With `keep_ids`, a node or a relation whose edges are all drawn keeps them all."""
        if keep_ids:
            nodes, trained_count = self._trained_first()
            trained_relations = None if self.relations is None else self._trained_relations()

        def held_in(segment: Segment) -> Iterator[tuple[_EdgeChunk, Array]]:
            is_trained = nodes.rows_of(segment) < trained_count if keep_ids else np.ones(segment.count, bool)
            for block in self._blocks(segment):
                held = block.drawn & is_trained[block.pairs].all(axis=1)
                if keep_ids and trained_relations is not None:
                    held &= np.isin(self._relations_in(block), trained_relations)
                yield block, held

        def split() -> None:
            for segment in self.places.own:
                self.held[segment.index] = []
                segment.blocks = [self._set_aside(segment, block, held) for block, held in held_in(segment)]

        self.staging.ranks.on_all(split)

    def _set_aside(self, segment: Segment, block: _EdgeChunk, held: Array) -> tuple[Stored, Stored | None]:
        """Returns the edges that stay, and their weights."""
        put = self.staging.put
        rows = block.pairs if self.relations is None else np.column_stack([block.pairs, self._relations_in(block)])
        self.held[segment.index].append((put(block.keys[held], "held-out"), put(rows[held], "held-out")))
        weights = None if block.weights is None else put(block.weights[~held], "blocks")
        return put(block.pairs[~held], "blocks"), weights

    def write(self, nodes: Ordering) -> None:
        """Collective. Contributes `heldout`: each edge once, in the nodes' final numbers."""
        staging = self.staging

        def runs() -> Iterator[SortedRun]:
            for segment in self.places.own:
                rows = nodes.rows_of(segment)
                for keys, stored in self.held[segment.index]:
                    pairs = stored.read()
                    pairs[:, :2] = rows[pairs[:, :2]]
                    yield store_run(staging, "held", keys.read(), pairs=pairs)

        def merge() -> None:
            out = staging.writer("heldout", np.int32, (2 if self.relations is None else 3,))
            for records in map(share.read, share.ranges(RECORD_BYTES)):
                keys = records[KEYS]
                if self.relations is not None:
                    keys = np.column_stack([keys, records["pairs"][:, 2]])
                out.append(records["pairs"][np.unique(keys, return_index=True, axis=0)[1]])
            staging.contribute("heldout", out.stored)

        share = sort_together(staging, "held", runs)
        staging.ranks.on_all(merge)
