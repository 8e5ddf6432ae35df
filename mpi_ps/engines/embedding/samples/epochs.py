"""The samples of pairs and triples: each once in an epoch, in a new order; or, where they have weights, by those."""

from dataclasses import dataclass

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.data.batches import shuffled
from mpi_ps.engines.embedding.rounds import Layout
from mpi_ps.engines.embedding.samples.edges import Arcs, EdgeCells, EdgeFeed, EdgeSamples, pace

CELL_SAMPLES = 512  # Fewer in a pass would share their negatives too little.


class ShuffledCells(EdgeCells):
    """For arcs without weights. They may have relations."""

    def _weigh(self, sizes: Array, weights: Array | None) -> Array:
        if weights is not None:
            self.edges = np.column_stack([self.edges, weights.astype(np.int32)])
        return sizes.astype(np.float64)

    def draw(self, count: float, counter: int, cell: tuple[int, int], start: float, stop: float) -> Array:
        """Each call goes on through the cell's epochs where the one before it in the schedule ended."""
        i = self.index[cell]
        own = self.edges[self.starts[i] : self.starts[i + 1]]
        first, last = (round((counter + share) * count * self.shares[i]) for share in (start, stop))
        parts = [own[:0]]
        for at in range(first - first % len(own), last, len(own)) if first < last else ():
            places = np.arange(max(first - at, 0), min(last - at, len(own)))
            parts.append(own.take(shuffled(len(own), places, self.seed, "order", at, *cell), axis=0))
        return np.concatenate(parts)


@dataclass
class EpochSamples(EdgeSamples):
    def passes(self, layout: Layout) -> int:
        """Several for each epoch where the cells are large enough, since a rank's negatives come from its blocks."""
        most = self.length // (CELL_SAMPLES * layout.source_blocks * layout.target_blocks)
        wanted = (1 if layout.apart else 4) * self.length // self.graph.facts["arcs"]
        return self.fixed_passes or max(1, min(most, max(wanted, pace(layout, self.graph.facts["nodes"])[0])))

    def _feed(self, own: Arcs, total: float, layout: Layout, rank: int) -> EdgeFeed:
        if "weights" in self.graph:
            cells = EdgeCells(own, total, layout, rank, 1, self.seed)
        else:
            cells = ShuffledCells(own, self.graph.facts["arcs"], layout, rank, 1, self.seed)
        return EdgeFeed(cells, self.length, self.passes(layout))
