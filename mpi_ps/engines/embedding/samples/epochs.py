"""The samples of pairs and triples: each once in an epoch, in a new order; or, where they have weights, by those."""

from dataclasses import dataclass

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.data.batches import shuffled
from mpi_ps.engines.embedding.rounds import Layout
from mpi_ps.engines.embedding.samples.edges import MIN_PASSES, Arcs, EdgeCells, EdgeFeed, EdgeSamples, pace

CELL_SAMPLES = 512  # Fewer in a pass would share their negatives too little.
LEAST_CELL_SAMPLES = 256


class ShuffledCells(EdgeCells):
    """For arcs without weights. They may have relations."""

    def _weigh(self, sizes: Array, weights: Array | None) -> Array:
        if weights is not None:
            self.edges = np.column_stack([self.edges, weights.astype(np.int32)])
        return sizes.astype(np.float64)

    def draw(self, count: float, counter: int, cell: tuple[int, int], start: float, stop: float) -> Array:
        """Each call goes on through the cell's epochs where the one before it in the schedule ended."""
        place = self.index[cell]
        edges = self.edges[self.starts[place] : self.starts[place + 1]]
        cell_share = self.shares.item(place)
        first = round((counter + start) * count * cell_share)
        last = round((counter + stop) * count * cell_share)
        if first == last:
            return edges[:0]
        parts = []
        for epoch_start in range(first - first % len(edges), last, len(edges)):
            places = np.arange(max(first - epoch_start, 0), min(last - epoch_start, len(edges)))
            parts.append(edges.take(shuffled(len(edges), places, self.seed, "order", epoch_start, *cell), axis=0))
        return parts[0] if len(parts) == 1 else np.concatenate(parts)


@dataclass
class EpochSamples(EdgeSamples):
    def _fewest_passes(self) -> int:
        """A cell that is trained for several epochs in a row is overfitted, and the others are forgotten."""
        return max(self.length // self.graph.facts["arcs"], MIN_PASSES // 2)

    def most_cells(self) -> int:
        return self.length // (self._fewest_passes() * LEAST_CELL_SAMPLES)

    def passes(self, layout: Layout) -> int:
        """Several for each epoch where the cells are large enough, since a rank's negatives come from its blocks."""
        if self.fixed_passes:
            return self.fixed_passes
        epochs = self.length // self.graph.facts["arcs"]
        wanted = max(epochs if layout.apart else 4 * epochs, pace(layout, self.graph.facts["nodes"])[0])
        affordable = self.length // (CELL_SAMPLES * layout.source_blocks * layout.target_blocks)
        fewest = self._fewest_passes() if layout.ranks > 2 else 1
        return max(fewest, min(affordable, wanted))

    def _feed(self, own: Arcs, total: float, layout: Layout, rank: int) -> EdgeFeed:
        if "weights" in self.graph:
            cells = EdgeCells(own, total, layout, rank, 1, self.seed)
        else:
            cells = ShuffledCells(own, self.graph.facts["arcs"], layout, rank, 1, self.seed)
        return EdgeFeed(cells, self.length, self.passes(layout))
