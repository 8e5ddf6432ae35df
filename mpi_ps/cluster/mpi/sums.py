"""A sum over the ranks in a fixed order, for which a rank sends 2 log2(ranks) messages."""

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.cluster.mpi.world import World

_SUM_TAG = 5


def _exchange(world: World, partner: int, outgoing: Array, incoming: Array) -> None:
    requests = world.exchange([(partner, outgoing)], [(partner, incoming)], _SUM_TAG)
    world.transfer(*requests)


def _send(world: World, partner: int, values: Array) -> None:
    _exchange(world, partner, values, values[:0])


def _receive(world: World, partner: int, values: Array) -> None:
    _exchange(world, partner, values[:0], values)


def _sum_by_halving(world: World, ranks: int, total: Array, scratch: Array) -> None:
    """Replaces `total` by its sum over the first so many ranks, whose number is a power of two."""
    kept = total
    exchanges = []
    for bit in range(ranks.bit_length() - 1):
        partner = world.rank ^ (1 << bit)
        lower = kept[: len(kept) // 2]
        upper = kept[len(kept) // 2 :]
        if world.rank < partner:
            kept = lower
            given = upper
        else:
            kept = upper
            given = lower
        arrived = scratch[: len(kept)]
        _exchange(world, partner, given, arrived)
        kept += arrived
        exchanges.append((partner, kept, given))

    # Each rank now has the whole sum of a small part. The same pairs, in reverse, tell each other theirs.
    for partner, kept, given in reversed(exchanges):
        _exchange(world, partner, kept, given)


def sum_pairwise(world: World, array: Array) -> Array:
    """Collective. Every rank gets the same bits, on every MPI library and layout of nodes.

    This is Rabenseifner's all-reduce: pairs of ranks halve the part that each adds up, and then exchange their sums.
    It needs a power of two of ranks, so each extra rank leaves its array with a rank below that number.
    """
    total = array.flatten()
    paired_ranks = 1 << (world.size.bit_length() - 1)
    if world.rank >= paired_ranks:
        _send(world, world.rank - paired_ranks, total)
        _receive(world, world.rank - paired_ranks, total)
        return total.reshape(array.shape)

    scratch = np.empty_like(total)
    extra_rank = world.rank + paired_ranks
    has_extra_rank = extra_rank < world.size
    if has_extra_rank:
        _receive(world, extra_rank, scratch)
        total += scratch
    _sum_by_halving(world, paired_ranks, total, scratch)
    if has_extra_rank:
        _send(world, extra_rank, total)
    return total.reshape(array.shape)
