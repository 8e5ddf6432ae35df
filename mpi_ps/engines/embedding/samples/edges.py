"""The samples of LINE: edges drawn by weight."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mpi_ps.base import rng
from mpi_ps.base.arrays import Array, starts_of
from mpi_ps.cluster.mpi.team import Team
from mpi_ps.cluster.mpi.world import World
from mpi_ps.data.prepared import Prepared
from mpi_ps.engines.embedding.rounds import Cell, Layout, Stripes
from mpi_ps.engines.embedding.samples.arcs import RankArcs, distribute_arcs, pick_arcs
from mpi_ps.engines.embedding.samples.contract import SampleCost
from mpi_ps.engines.embedding.samples.passes import CELL_SAMPLES, MIN_PASSES, fewest_passes, samples_per_row
from mpi_ps.engines.embedding.sizes import ALIAS_BYTES, ALIAS_WORDS, FLOAT_BYTES, PAIR_BYTES
from mpi_ps.kernels import native

ONE_TABLE_PASSES = 120  # A model with one table gains from up to so many, as they mix its blocks.
LEAST_PASS_SAMPLES = 1 << 15  # For a rank, however small the table is.
# Negatives come from one block, so blocks with fewer rows must change so many times as often.
SMALL_BLOCK_ROWS = 256
SMALL_BLOCK_FACTOR = 4

BUCKET_BYTES = 256 << 10  # Of the source vectors of a bucket.
CACHED_TABLE_BYTES = 8 << 20  # A smaller source block stays in cache as it is, and is drawn from as a whole.

# The highest 53 of a key's 64 bits make a float from 0 up to 1.
_SPARE_KEY_BITS = 11
_FRACTION_SCALE = 2**53


class EdgeCells:
    """One rank's edges, sorted by cell and, in a cell, by buckets of sources whose vectors fit the cache.

    A bin is one bucket of one cell. Bin i has the edges from `starts[i]` up to `starts[i + 1]`.
    """

    def __init__(self, arcs: RankArcs, layout: Layout, rank: int, buckets: int, seed: int) -> None:
        self.buckets = buckets
        self.seed = seed
        cells = layout.cells_of(rank)
        cell_count = len(cells)
        first_pairs = np.array(cells, np.int32)  # A block's number is also its first row.
        indices = layout.cell_keys(first_pairs) % cell_count
        self.index_of = dict(zip(cells, indices.tolist(), strict=True))

        # A counting sort: the first reading counts the edges of each bin, and the second puts them in place.
        blocks = layout.block_counts
        sizes = np.zeros(cell_count * buckets, np.int64)
        weighted = False
        for pairs, weights in arcs.parts():
            native.bin_pairs(pairs, None, layout.cell_keys(pairs), cell_count, buckets, blocks, sizes, None, None)
            weighted = weights is not None
        self.starts = starts_of(sizes)

        self.edges = np.empty((self.starts[-1], 2), np.int32)
        edge_weights = np.empty(len(self.edges), np.float32) if weighted else None
        cursors = self.starts[:-1].copy()
        for pairs, weights in arcs.parts():
            keys = layout.cell_keys(pairs)
            native.bin_pairs(pairs, weights, keys, cell_count, buckets, blocks, cursors, self.edges, edge_weights)

        self.alias: Array | None = None  # Without it, the edges of a bin are equally likely.
        self.shares = self._take_weights(sizes, edge_weights) / arcs.graph_weight  # Of each bin, in all draws.

    def _take_weights(self, sizes: Array, edge_weights: Array | None) -> Array:
        """Builds an alias table for each bin, if the edges have weights. Returns the weight of each bin."""
        bin_weights = sizes.astype(np.float64)
        if edge_weights is None:
            return bin_weights
        self.alias = np.empty((len(self.edges), ALIAS_WORDS), np.uint32)
        for i in np.flatnonzero(sizes).tolist():
            in_bin = slice(self.starts[i], self.starts[i + 1])
            weights = edge_weights[in_bin].astype(np.float64)
            bin_weights[i] = weights.sum()
            native.build_alias(weights, self.alias[in_bin])
        return bin_weights

    def draw(self, graph_draws: float, counter: int, cell: Cell, start: float, stop: float) -> Array:
        """Of so many draws from the whole graph, those in a cell, bucket after bucket.

        `start` and `stop` are shares of the cell's draws, and only those between them are made.
        """
        key = rng.key(self.seed, "edges", counter, *cell)
        index = self.index_of[cell]
        offset = (key >> _SPARE_KEY_BITS) / _FRACTION_SCALE  # It rounds every bin's number of draws without bias.
        if self.buckets == 1:  # The same as below in plain numbers, as many ranks draw from many small cells.
            cell_draws = int(self.shares.item(index) * graph_draws + offset)
            first = int(start * cell_draws)
            last = int(stop * cell_draws)
            counts = np.array([last - first])
            bin_starts = self.starts[index : index + 1]
            bin_stops = self.starts[index + 1 : index + 2]
        else:
            first_bucket = key % self.buckets
            bins = index * self.buckets + (np.arange(self.buckets) + first_bucket) % self.buckets
            draws_so_far = (np.cumsum(self.shares[bins]) * graph_draws + offset).astype(np.int64)
            first = int(start * draws_so_far[-1])
            last = int(stop * draws_so_far[-1])
            counts = np.diff(np.clip(draws_so_far, first, last), prepend=first)
            bin_starts = self.starts[bins]
            bin_stops = self.starts[bins + 1]
        pairs = np.empty((last - first, 2), np.int32)
        native.draw_edges(self.edges, self.alias, bin_starts, bin_stops, counts, rng.key(key, first), pairs)
        return pairs


class EdgeFeed:
    def __init__(self, cells: EdgeCells, samples: int, passes: int) -> None:
        """`samples` counts those of the whole run, on all ranks."""
        self.cells = cells
        self.passes = passes
        self.samples_per_pass = samples / passes

    def open(self, pass_: int) -> int:
        return 0

    def draw(self, pass_: int, cell: Cell, start: float, stop: float) -> Array:
        return self.cells.draw(self.samples_per_pass, pass_, cell, start, stop)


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
        """No two ranks have the same edges, so there is nothing to share."""

    def most_cells(self) -> int:
        return self.length // (MIN_PASSES * CELL_SAMPLES)

    def passes(self, layout: Layout) -> int:
        """As many as leave each rank enough to train for the rows that pass through it."""
        if self.fixed_passes:
            return self.fixed_passes
        rows = self.graph.facts["nodes"]
        fewest = fewest_passes(layout, rows)
        if layout.ranks > 2 and rows < SMALL_BLOCK_ROWS * layout.target_blocks:
            fewest *= SMALL_BLOCK_FACTOR
        pass_samples = max(samples_per_row(layout, rows) * rows, LEAST_PASS_SAMPLES)
        passes_of_one_rank = self.length // pass_samples
        if self.one_table:
            fewest = max(fewest, min(ONE_TABLE_PASSES, passes_of_one_rank))
        return max(fewest, passes_of_one_rank // layout.ranks)

    def cost(self, layout: Layout) -> SampleCost:
        arc_bytes = PAIR_BYTES
        if "weights" in self.graph or "relations" in self.graph:
            arc_bytes += ALIAS_BYTES  # A relation takes no more.
        memory = (self.graph.facts["arcs"] * arc_bytes + self.batch * PAIR_BYTES) // layout.ranks
        return SampleCost(
            per_step=self.batch,
            sample_bytes=PAIR_BYTES,
            passes=self.passes(layout),
            block_memory=memory,
            worker_memory=memory,
        )

    def for_blocks(self, layout: Layout, world: World) -> EdgeFeed:
        arcs = distribute_arcs(self.graph, layout, world)
        return self._feed(arcs, layout, world.rank)

    def for_trial(self, layout: Layout) -> EdgeFeed:
        arcs = pick_arcs(self.graph, layout, rank=0)
        return self._feed(arcs, layout, rank=0)

    def for_worker(self, workers: World) -> Callable[[int, int], Array]:
        layout = Stripes(workers.size)
        worker = workers.rank
        arcs = distribute_arcs(self.graph, layout, workers)
        cells = EdgeCells(arcs, layout, worker, buckets=1, seed=self.seed)

        def draw(start: int, stop: int) -> Array:
            pairs = cells.draw(stop - start, counter=start, cell=(worker, 0), start=0, stop=1)
            pairs[:, 0] = pairs[:, 0] * layout.ranks + worker  # From places in the block to rows of the table.
            return pairs

        return draw

    def _feed(self, arcs: RankArcs, layout: Layout, rank: int) -> EdgeFeed:
        return EdgeFeed(self._cells(arcs, layout, rank), self.length, self.passes(layout))

    def _cells(self, arcs: RankArcs, layout: Layout, rank: int) -> EdgeCells:
        return EdgeCells(arcs, layout, rank, self._buckets(layout), self.seed)

    def _buckets(self, layout: Layout) -> int:
        block_rows = self.graph.facts["nodes"] // layout.source_blocks
        block_bytes = block_rows * self.dim * FLOAT_BYTES
        if block_bytes <= CACHED_TABLE_BYTES:
            return 1
        cell_visits = self.passes(layout) * layout.source_blocks * layout.target_blocks
        samples_per_visit = self.length // cell_visits
        if layout.ranks > 2 and samples_per_visit < block_rows:
            return 1  # A visit seldom meets a source twice, so the cache would gain nothing.
        return (block_bytes // BUCKET_BYTES) | 1  # An odd number, because rows a power of two apart share cache sets.
