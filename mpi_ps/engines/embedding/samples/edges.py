"""Edges drawn by weight."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import starmap

import numpy as np

from mpi_ps.base import rng
from mpi_ps.base.arrays import Array, as_slice, chunks, even_part, starts_of
from mpi_ps.cluster.mpi.team import Team
from mpi_ps.cluster.mpi.world import World
from mpi_ps.data.graph.adjacency import arcs, arcs_in
from mpi_ps.data.prepared import Prepared
from mpi_ps.engines.embedding.rounds import Layout, Ring, Stripes
from mpi_ps.engines.embedding.samples.routing import route
from mpi_ps.engines.embedding.sums import sum_in_order
from mpi_ps.engines.embedding.task import SampleCost
from mpi_ps.kernels import native

MIN_PASSES, AMPLE_PASSES = 20, 120
SAMPLES_PER_ROW_MOVED = 16
SMALL_BLOCK = 256  # Rows.
CELL_SAMPLES = 512  # In a pass. Fewer take less time than the call that trains them.
BUCKET_BYTES = 256 << 10
CACHED_TABLE_BYTES = 8 << 20  # A smaller source block stays in cache as it is, and is drawn from as a whole.


def pace(layout: Layout, rows: int) -> tuple[int, int]:
    """The fewest passes, and the samples that a rank should train in one for each row of the table.

    A large table that goes between nodes needs so many that training them outlasts a row's journey at 1 Gbit/s.
    """
    slow = layout.apart and isinstance(layout, Ring) and rows >= 1 << 14
    return (MIN_PASSES // 2, 6 * SAMPLES_PER_ROW_MOVED) if slow else (MIN_PASSES, SAMPLES_PER_ROW_MOVED)


Arcs = Callable[[], Iterable[tuple[Array, Array | None]]]  # Gives pairs and their weights, in parts, as often as asked.


def _weight(pairs: Array, weights: Array | None) -> float:
    return len(pairs) if weights is None else float(weights.sum(dtype=np.float64))


def _all_arcs(graph: Prepared) -> tuple[Arcs, float]:
    return partial(arcs, graph), sum(starmap(_weight, arcs(graph)))


def own_arcs(graph: Prepared, layout: Layout, world: World) -> tuple[Arcs, float]:
    """Collective. Each rank reads a share of the arcs, and sends each to the rank that trains it.

    Returns this rank's, in the graph's order, and the weight of all.
    """
    if layout.ranks == 1:
        return _all_arcs(graph)
    parts = []
    weight = 0.0
    for chunk in chunks(-(-graph.facts["arcs"] // world.size), 8):
        # The ranks read neighbouring stretches, so that the arcs arrive in order.
        stretch = range(graph.facts["arcs"])[chunk.start * world.size : chunk.stop * world.size]
        pairs, weights = arcs_in(graph, stretch[as_slice(even_part(len(stretch), world.rank, world.size))])
        weight += _weight(pairs, weights)
        pairs, weights, _ = route(world, pairs, weights, layout.rank_keys(pairs))
        parts.append((pairs, weights))
    return lambda: parts, float(sum_in_order(world, np.array([weight]))[0])


def arcs_of_rank(graph: Prepared, layout: Layout, rank: int) -> tuple[Arcs, float]:
    """Like `own_arcs`, for a rank that picks them from all arcs by itself."""

    def picked() -> Iterator[tuple[Array, Array | None]]:
        for pairs, weights in arcs(graph):
            wanted = layout.rank_keys(pairs) % layout.ranks == rank
            yield pairs[wanted], None if weights is None else weights[wanted]

    return picked, _all_arcs(graph)[1]


class EdgeCells:
    """One rank's edges, sorted by cell and, in a cell, by buckets of sources whose vectors fit the cache."""

    def __init__(self, own: Arcs, total: float, layout: Layout, rank: int, buckets: int, seed: int) -> None:
        self.buckets = buckets
        self.seed = seed
        cells = layout.cells_of(rank)
        places = layout.cell_keys(np.array(cells, np.int32)) % len(cells)  # A block's number is its first row.
        self.index = dict(zip(cells, places.tolist(), strict=True))
        bins = len(cells), buckets, layout.blocks
        sizes = np.zeros(len(cells) * buckets, np.int64)
        weighted = False
        for pairs, weights in own():
            native.bin_pairs(pairs, None, layout.cell_keys(pairs), *bins, sizes, None, None)
            weighted = weights is not None
        self.starts = starts_of(sizes)
        self.edges = np.empty((self.starts[-1], 2), np.int32)
        sorted_weights = np.empty(len(self.edges), np.float32) if weighted else None
        cursors = self.starts[:-1].copy()
        for pairs, weights in own():
            native.bin_pairs(pairs, weights, layout.cell_keys(pairs), *bins, cursors, self.edges, sorted_weights)
        self.alias: Array | None = None
        self.shares = self._weigh(sizes, sorted_weights) / total

    def _weigh(self, sizes: Array, weights: Array | None) -> Array:
        """Returns each bucket's weight."""
        mass = sizes.astype(np.float64)
        if weights is not None:
            self.alias = np.empty((len(self.edges), 2), np.uint32)
            for i in np.flatnonzero(sizes).tolist():
                part = slice(self.starts[i], self.starts[i + 1])
                mass[i] = (bucket := weights[part].astype(np.float64)).sum()
                native.build_alias(bucket, self.alias[part])
        return mass

    def draw(self, count: float, counter: int, cell: tuple[int, int], start: float, stop: float) -> Array:
        """A share of the cell's part of `count` draws from the whole graph, bucket after bucket."""
        stream = rng.key(self.seed, "edges", counter, *cell)
        place = self.index[cell]
        offset = (stream >> 11) / 2**53  # One random offset rounds every bucket's count without bias.
        if self.buckets == 1:  # The same in plain numbers, as many ranks draw from many small cells.
            total = int(self.shares.item(place) * count + offset)
            first = int(start * total)
            last = int(stop * total)
            counts = np.array([last - first])
            bounds = self.starts[place : place + 1], self.starts[place + 1 : place + 2]
        else:
            order = place * self.buckets + (np.arange(self.buckets) + stream % self.buckets) % self.buckets
            ends = (np.cumsum(self.shares[order]) * count + offset).astype(np.int64)
            first = int(start * ends[-1])
            last = int(stop * ends[-1])
            counts = np.diff(np.clip(ends, first, last), prepend=first)
            bounds = self.starts[order], self.starts[order + 1]
        pairs = np.empty((last - first, 2), np.int32)
        native.draw_edges(self.edges, self.alias, *bounds, counts, rng.key(stream, first), pairs)
        return pairs


class EdgeFeed:
    def __init__(self, cells: EdgeCells, samples: int, passes: int) -> None:
        self.cells, self.samples, self.passes = cells, samples, passes

    def open(self, pass_: int) -> int:
        return 0

    def draw(self, pass_: int, cell: tuple[int, int], start: float, stop: float) -> Array:
        return self.cells.draw(self.samples / self.passes, pass_, cell, start, stop)


@dataclass
class EdgeSamples:
    graph: Prepared
    length: int
    batch: int
    dim: int
    seed: int
    one_table: bool = False
    fixed_passes: int | None = None
    bags = False

    def require_some(self) -> None:
        """A prepared graph always has an edge."""

    def share_on(self, team: Team) -> None:
        """Each rank has its own edges."""

    def most_cells(self) -> int:
        return self.length // (MIN_PASSES * CELL_SAMPLES)

    def passes(self, layout: Layout) -> int:
        """Each pass moves a table through every rank. One table gains from more of them, as they mix its blocks."""
        fewest, per_row = pace(layout, nodes := self.graph.facts["nodes"])
        if layout.ranks > 2 and nodes < SMALL_BLOCK * layout.target_blocks:
            fewest *= 4  # Negatives come from one block, so small blocks must change more often.
        affordable = self.length // max(per_row * nodes, 1 << 15)
        ample = min(AMPLE_PASSES, affordable) if self.one_table else 0
        return self.fixed_passes or max(fewest, ample, affordable // layout.ranks)

    def cost(self, layout: Layout) -> SampleCost:
        memory = (
            self.graph.facts["arcs"] * (16 if "weights" in self.graph or "relations" in self.graph else 8)
            + self.batch * 8
        ) // layout.ranks
        return SampleCost(self.batch, 8, self.passes(layout), memory, memory)

    def for_blocks(self, layout: Layout, world: World) -> EdgeFeed:
        return self._feed(*own_arcs(self.graph, layout, world), layout, world.rank)

    def for_trial(self, layout: Layout) -> EdgeFeed:
        return self._feed(*arcs_of_rank(self.graph, layout, 0), layout, 0)

    def _feed(self, own: Arcs, total: float, layout: Layout, rank: int) -> EdgeFeed:
        nodes = self.graph.facts["nodes"]
        block_bytes = nodes // layout.source_blocks * self.dim * 4
        # An odd number, because rows a power of two apart share cache sets.
        buckets = block_bytes // BUCKET_BYTES | 1 if block_bytes > CACHED_TABLE_BYTES else 1
        cell_samples = self.length // (self.passes(layout) * layout.source_blocks * layout.target_blocks)
        if layout.ranks > 2 and cell_samples < nodes // layout.source_blocks:
            buckets = 1  # A cell seldom meets a source twice, so the cache would gain nothing.
        cells = EdgeCells(own, total, layout, rank, buckets, self.seed)
        return EdgeFeed(cells, self.length, self.passes(layout))

    def for_worker(self, workers: World) -> Callable[[int, int], Array]:
        layout = Stripes(workers.size)
        worker = workers.rank
        cells = EdgeCells(*own_arcs(self.graph, layout, workers), layout, worker, 1, self.seed)

        def draw(start: int, stop: int) -> Array:
            pairs = cells.draw(stop - start, start, (worker, 0), 0, 1)
            pairs[:, 0] = pairs[:, 0] * layout.ranks + worker
            return pairs

        return draw
