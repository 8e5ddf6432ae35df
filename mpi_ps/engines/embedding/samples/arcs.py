"""Finds the arcs of a prepared graph that one rank trains."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from mpi_ps.base.arrays import Array, as_slice, chunks, even_part
from mpi_ps.cluster.mpi.sums import sum_pairwise
from mpi_ps.cluster.mpi.world import World
from mpi_ps.data.graph.adjacency import arcs, arcs_in
from mpi_ps.data.prepared import Prepared
from mpi_ps.engines.embedding.rounds import Layout
from mpi_ps.engines.embedding.samples.routing import route
from mpi_ps.engines.embedding.sizes import PAIR_BYTES, ceil_div


@dataclass
class RankArcs:
    """The arcs that one rank trains, in the graph's order."""

    # Gives pairs of rows and their weights, in parts, as often as it is called. Triples have relations for weights.
    parts: Callable[[], Iterable[tuple[Array, Array | None]]]
    graph_weight: float  # Of the arcs of all ranks.


def _weight(pairs: Array, weights: Array | None) -> float:
    if weights is None:
        return len(pairs)
    return float(weights.sum(dtype=np.float64))


def _graph_weight(graph: Prepared) -> float:
    return sum(_weight(pairs, weights) for pairs, weights in arcs(graph))


def distribute_arcs(graph: Prepared, layout: Layout, world: World) -> RankArcs:
    """Collective. Each rank reads a share of the arcs, and sends each to the rank that trains it."""
    if layout.ranks == 1:
        return RankArcs(partial(arcs, graph), _graph_weight(graph))

    all_arcs = range(graph.facts["arcs"])
    arcs_per_rank = ceil_div(len(all_arcs), world.size)
    arrived = []
    weight_read = 0.0
    for chunk in chunks(arcs_per_rank, PAIR_BYTES):
        # The ranks read neighbouring parts of one stretch, so that the arcs arrive in order.
        stretch = all_arcs[chunk.start * world.size : chunk.stop * world.size]
        part = even_part(len(stretch), world.rank, world.size)
        pairs, weights = arcs_in(graph, stretch[as_slice(part)])
        weight_read += _weight(pairs, weights)
        pairs, weights, _ = route(world, pairs, weights, layout.rank_keys(pairs))
        arrived.append((pairs, weights))
    graph_weight = float(sum_pairwise(world, np.array([weight_read]))[0])
    return RankArcs(lambda: arrived, graph_weight)


def pick_arcs(graph: Prepared, layout: Layout, rank: int) -> RankArcs:
    """Like `distribute_arcs`, for a rank that reads all arcs by itself."""

    def parts() -> Iterator[tuple[Array, Array | None]]:
        for pairs, weights in arcs(graph):
            wanted = layout.rank_keys(pairs) % layout.ranks == rank
            wanted_weights = None if weights is None else weights[wanted]
            yield pairs[wanted], wanted_weights

    return RankArcs(parts, _graph_weight(graph))
