"""Edges drawn by weight."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import chain, starmap
from typing import cast

import numpy as np

from mpi_ps.base import rng
from mpi_ps.base.arrays import Array, chunks, even_part, starts_of
from mpi_ps.cluster.mpi.team import Team
from mpi_ps.cluster.mpi.world import World
from mpi_ps.data.graph.adjacency import arcs, arcs_in
from mpi_ps.data.prepared import Prepared
from mpi_ps.engines.embedding.rounds import Layout, Ring, Stripes
from mpi_ps.engines.embedding.samples.routing import swap_rows, swap_runs
from mpi_ps.engines.embedding.task import SampleCost
from mpi_ps.kernels import native

MIN_PASSES, AMPLE_PASSES = 20, 120
SAMPLES_PER_ROW_MOVED = 16
SMALL_BLOCK = 256  # Rows.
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
    """Collective over the layout's ranks: each reads a share of the arcs, and sends each to the rank that trains it.

    Returns this rank's, in the graph's order, and the weight of all.
    """
    if world.rank >= layout.ranks:
        return list, 1.0
    if layout.ranks == 1:
        return _all_arcs(graph)
    ranks, trainers, total = range(layout.ranks), layout.trainers(), 0.0
    by_sender: list[list[tuple[Array, Array | None]]] = [[] for _ in ranks]
    share = even_part(graph.facts["arcs"], world.rank, layout.ranks)
    for part in chunks(-(-graph.facts["arcs"] // layout.ranks), 8):
        pairs, weights = arcs_in(graph, share[part])
        counts, sorted_pairs = np.zeros(layout.ranks, np.int64), np.empty_like(pairs)
        sorted_weights = None if weights is None else np.empty_like(weights)
        native.bin_pairs(pairs, None, trainers, 1, counts, None, None)
        native.bin_pairs(pairs, weights, trainers, 1, starts_of(counts), sorted_pairs, sorted_weights, False)
        theirs = swap_rows(world, np.column_stack([counts, [_weight(pairs, weights)] * layout.ranks]))
        total, sizes = total + theirs[:, 1].sum(), theirs[:, 0].astype(np.int64)
        arrived = [
            [None] * layout.ranks if values is None else swap_runs(world, values, counts, sizes)
            for values in (sorted_pairs, sorted_weights)
        ]
        for own, pair in zip(by_sender, zip(*arrived, strict=True), strict=True):
            own.append(cast(tuple[Array, Array | None], pair))
    return lambda: chain.from_iterable(by_sender), total


class EdgeCells:
    """One rank's edges, sorted by cell and, in a cell, by buckets of sources whose vectors fit the cache."""

    def __init__(self, own: Arcs, total: float, layout: Layout, rank: int, buckets: int, seed: int) -> None:
        cells = layout.cells_of(rank) if rank < layout.ranks else []
        self.index = {cell: i for i, cell in enumerate(cells)}
        self.buckets, self.seed = buckets, seed
        cell_of = np.full((layout.source_blocks, layout.target_blocks), -1, np.int32)
        for cell, i in self.index.items():
            cell_of[cell] = i
        sizes, weighted = np.zeros(len(cells) * buckets, np.int64), False
        for pairs, weights in own():
            native.bin_pairs(pairs, None, cell_of, buckets, sizes, None, None)
            weighted = weights is not None
        self.starts = starts_of(sizes)
        self.edges = np.empty((self.starts[-1], 2), np.int32)
        sorted_weights = np.empty(len(self.edges), np.float32) if weighted else None
        cursors = self.starts[:-1].copy()
        for pairs, weights in own():
            native.bin_pairs(pairs, weights, cell_of, buckets, cursors, self.edges, sorted_weights)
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
        order = self.index[cell] * self.buckets + (np.arange(self.buckets) + stream % self.buckets) % self.buckets
        # One random offset rounds every bucket's count without bias.
        ends = (np.cumsum(self.shares[order]) * count + (stream >> 11) / 2**53).astype(np.int64)
        first, last = int(start * ends[-1]), int(stop * ends[-1])
        counts = np.diff(np.clip(ends, first, last), prepend=first)
        pairs = np.empty((last - first, 2), np.int32)
        bounds = self.starts[order], self.starts[order + 1]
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
        return self._feed(*_all_arcs(self.graph), layout, 0)

    def _feed(self, own: Arcs, total: float, layout: Layout, rank: int) -> EdgeFeed:
        nodes = self.graph.facts["nodes"]
        block_bytes = nodes // layout.source_blocks * self.dim * 4
        # An odd number, because rows a power of two apart share cache sets.
        buckets = block_bytes // BUCKET_BYTES | 1 if block_bytes > CACHED_TABLE_BYTES else 1
        cells = EdgeCells(own, total, layout, rank, buckets, self.seed)
        return EdgeFeed(cells, self.length, self.passes(layout))

    def for_worker(self, world: World, workers: int) -> Callable[[int, int], Array]:
        layout, worker = Stripes(workers), world.rank
        cells = EdgeCells(*own_arcs(self.graph, layout, world), layout, worker, 1, self.seed)

        def draw(start: int, stop: int) -> Array:
            pairs = cells.draw(stop - start, start, (worker, 0), 0, 1)
            pairs[:, 0] = pairs[:, 0] * workers + worker
            return pairs

        return draw
