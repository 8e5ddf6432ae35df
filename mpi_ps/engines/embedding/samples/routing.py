"""Sorts pairs into bins, and sends each to the rank that trains it. A rank's cost follows its pairs and the ranks."""

import numpy as np

from mpi_ps.base.arrays import Array, starts_of
from mpi_ps.cluster.mpi.world import World
from mpi_ps.kernels import native

WHOLE_TABLES = (1, 1)  # With one block of sources and one of targets, a row's place in its block is the row.


def sort_into_bins(
    pairs: Array, weights: Array | None, keys: Array, bins: int, block_counts: tuple[int, int] = WHOLE_TABLES
) -> tuple[Array, Array | None, Array]:
    """The pairs and their weights in a stable order by key % bins, and each bin's size.

    Each row becomes its place in its block.
    """
    buckets = 1
    sizes = np.zeros(bins, np.int64)
    native.bin_pairs(pairs, None, keys, bins, buckets, block_counts, sizes, None, None)
    sorted_pairs = np.empty_like(pairs)
    sorted_weights = None if weights is None else np.empty_like(weights)
    cursors = starts_of(sizes)
    native.bin_pairs(pairs, weights, keys, bins, buckets, block_counts, cursors, sorted_pairs, sorted_weights)
    return sorted_pairs, sorted_weights, sizes


def route(world: World, pairs: Array, weights: Array | None, keys: Array) -> tuple[Array, Array | None, int]:
    """Collective. Sends each pair to rank key % ranks.

    Returns the pairs that arrived and their weights, in the order of their senders, and how many left this rank.
    """
    pairs, weights, send_counts = sort_into_bins(pairs, weights, keys, world.size)
    receive_counts = np.empty_like(send_counts)
    world.wait(world.comm.Ialltoall(send_counts, receive_counts))

    def exchange(values: Array) -> Array:
        arrived = np.empty(receive_counts.sum(), values.dtype)
        world.transfer(world.comm.Ialltoallv((values, send_counts), (arrived, receive_counts)))
        return arrived

    # A pair travels as one 64-bit number, so that the counts are those of the weights too.
    packed = pairs.reshape(-1).view(np.int64)
    arrived_pairs = exchange(packed).view(np.int32).reshape(-1, 2)
    arrived_weights = None if weights is None else exchange(weights)
    pairs_sent = len(pairs) - int(send_counts[world.rank])
    return arrived_pairs, arrived_weights, pairs_sent
