"""A sum over the ranks in a fixed order, for which a rank sends 2 log2(ranks) messages."""

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.cluster.mpi.world import World

_TAG = 5


def _trade(world: World, partner: int, outgoing: Array, incoming: Array) -> None:
    world.transfer(*world.exchange([(partner, outgoing)], [(partner, incoming)], _TAG))


def sum_in_order(world: World, array: Array) -> Array:
    """Collective. Every rank gets the same bits, on every MPI library and layout of nodes.

    This is Rabenseifner's all-reduce: pairs of ranks halve the part that each adds up, and then trade their sums back.
    """
    total = array.flatten()
    nothing = total[:0]
    core = 1 << (world.size.bit_length() - 1)  # The ranks past this power of two go through a rank below it.
    if world.rank >= core:
        _trade(world, world.rank - core, total, nothing)
        _trade(world, world.rank - core, nothing, total)
        return total.reshape(array.shape)
    arrived = np.empty_like(total)
    has_guest = world.rank + core < world.size
    if has_guest:
        _trade(world, world.rank + core, nothing, arrived)
        total += arrived
    kept = total
    trades = []
    for bit in range(core.bit_length() - 1):
        partner = world.rank ^ (1 << bit)
        lower = kept[: len(kept) // 2]
        upper = kept[len(kept) // 2 :]
        kept, given = (lower, upper) if world.rank < partner else (upper, lower)
        _trade(world, partner, given, arrived[: len(kept)])
        kept += arrived[: len(kept)]
        trades.append((partner, kept, given))
    for partner, kept, given in reversed(trades):
        _trade(world, partner, kept, given)
    if has_guest:
        _trade(world, world.rank + core, total, nothing)
    return total.reshape(array.shape)
