"""The samples of pairs and triples. Each comes once in an epoch, in a new order. Weighted ones are drawn by weight."""

from dataclasses import dataclass, replace

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.data.batches import shuffled
from mpi_ps.engines.embedding.rounds import Cell, Layout
from mpi_ps.engines.embedding.samples.arcs import RankArcs
from mpi_ps.engines.embedding.samples.edges import EdgeCells, EdgeSamples
from mpi_ps.engines.embedding.samples.passes import MIN_LONG_PASSES, fewest_passes

# The samples of a cell in a pass. Too few would share their negatives too little.
WANTED_CELL_SAMPLES = 512
LEAST_CELL_SAMPLES = 256
PASSES_PER_EPOCH = 4  # On one node, where moving a block costs nothing.


class ShuffledCells(EdgeCells):
    """For arcs without weights. They may have relations, which come in the place of weights."""

    def _take_weights(self, sizes: Array, edge_weights: Array | None) -> Array:
        if edge_weights is not None:
            relations = edge_weights.astype(np.int32)
            self.edges = np.column_stack([self.edges, relations])
        return sizes.astype(np.float64)

    def draw(self, graph_draws: float, counter: int, cell: Cell, start: float, stop: float) -> Array:
        """A cell's epochs lie end to end, and each call goes on where the one before it in the schedule ended.

        `counter` is the pass.
        """
        index = self.index_of[cell]
        edges = self.edges[self.starts[index] : self.starts[index + 1]]
        cell_share = self.shares.item(index)
        first = round((counter + start) * graph_draws * cell_share)
        last = round((counter + stop) * graph_draws * cell_share)
        if first == last:
            return edges[:0]

        epoch_length = len(edges)
        parts = []
        for epoch_start in range(first - first % epoch_length, last, epoch_length):
            places = np.arange(max(first - epoch_start, 0), min(last - epoch_start, epoch_length))
            order = shuffled(epoch_length, places, self.seed, "order", epoch_start, *cell)
            parts.append(edges.take(order, axis=0))
        return parts[0] if len(parts) == 1 else np.concatenate(parts)


@dataclass
class EpochSamples(EdgeSamples):
    @property
    def _epochs(self) -> int:
        return self.length // self.graph.facts["arcs"]

    def _passes_for_quality(self) -> int:
        """A cell that is trained for several epochs in a row is overfitted, and the others are forgotten."""
        return max(self._epochs, MIN_LONG_PASSES)

    def most_cells(self) -> int:
        return self.length // (self._passes_for_quality() * LEAST_CELL_SAMPLES)

    def passes(self, layout: Layout) -> int:
        """Several for each epoch where the cells are large enough, since a rank's negatives come from its blocks."""
        if self.fixed_passes:
            return self.fixed_passes
        per_epoch = 1 if layout.spans_nodes else PASSES_PER_EPOCH
        wanted = max(per_epoch * self._epochs, fewest_passes(layout, self.graph.facts["nodes"]))
        cells = layout.source_blocks * layout.target_blocks
        affordable = self.length // (WANTED_CELL_SAMPLES * cells)
        fewest = self._passes_for_quality() if layout.ranks > 2 else 1
        return max(fewest, min(affordable, wanted))

    def _cells(self, arcs: RankArcs, layout: Layout, rank: int) -> EdgeCells:
        if "weights" in self.graph:
            return EdgeCells(arcs, layout, rank, buckets=1, seed=self.seed)
        counted = replace(arcs, graph_weight=self.graph.facts["arcs"])  # Relations are no weights.
        return ShuffledCells(counted, layout, rank, buckets=1, seed=self.seed)
