"""Sorts pairs into bins, and sends each to the rank that trains it. A rank's cost follows its pairs and the ranks."""

import numpy as np

from mpi_ps.base.arrays import Array, starts_of
from mpi_ps.cluster.mpi.world import World
from mpi_ps.kernels import native

WHOLE_ROWS = (1, 1)  # As the numbers of blocks, it leaves the rows of the pairs as they are.


def sort_into_bins(
    pairs: Array, weights: Array | None, keys: Array, bins: int, blocks: tuple[int, int] = WHOLE_ROWS
) -> tuple[Array, Array | None, Array]:
    """The pairs and their weights in a stable order by key % bins, and each bin's size. Rows become row // blocks."""
    sizes = np.zeros(bins, np.int64)
    native.bin_pairs(pairs, None, keys, bins, 1, blocks, sizes, None, None)
    sorted_pairs = np.empty_like(pairs)
    sorted_weights = None if weights is None else np.empty_like(weights)
    native.bin_pairs(pairs, weights, keys, bins, 1, blocks, starts_of(sizes), sorted_pairs, sorted_weights)
    return sorted_pairs, sorted_weights, sizes


def route(world: World, pairs: Array, weights: Array | None, keys: Array) -> tuple[Array, Array | None, int]:
    """Collective. Sends each pair to rank key % ranks.

    Returns the pairs that arrived and their weights, in the order of their senders, and how many left this rank.
    """
    pairs, weights, sent = sort_into_bins(pairs, weights, keys, world.size)
    received = np.empty_like(sent)
    world.wait(world.comm.Ialltoall(sent, received))

    def exchange(values: Array) -> Array:
        arrived = np.empty(received.sum(), values.dtype)
        world.transfer(world.comm.Ialltoallv((values, sent), (arrived, received)))
        return arrived

    # A pair travels as one 64-bit number, so that the counts are those of the weights too.
    arrived_pairs = exchange(pairs.reshape(-1).view(np.int64)).view(np.int32).reshape(-1, 2)
    arrived_weights = None if weights is None else exchange(weights)
    return arrived_pairs, arrived_weights, len(pairs) - int(sent[world.rank])
