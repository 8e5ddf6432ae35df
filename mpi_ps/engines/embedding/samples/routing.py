"""All-to-all exchanges among the first ranks of the world."""

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.cluster.mpi.world import World

_TAG = 5


def swap_rows(world: World, rows: Array) -> Array:
    """Sends row i to rank i, and returns the row from each."""
    theirs = np.empty_like(rows)
    world.wait(*world.exchange(list(enumerate(rows)), list(enumerate(theirs)), _TAG))
    return theirs


def swap_runs(world: World, values: Array, counts: Array, theirs: Array) -> list[Array]:
    """Sends rank i the i-th run of `values`, given the lengths each way. Returns the run from each."""
    outgoing = np.split(values, np.cumsum(counts)[:-1])
    incoming = [np.empty((count, *values.shape[1:]), values.dtype) for count in theirs]
    incoming[world.rank][...] = outgoing[world.rank]
    sends, receives = ([pair for pair in enumerate(runs) if pair[0] != world.rank] for runs in (outgoing, incoming))
    world.transfer(*world.exchange(sends, receives, _TAG))
    return incoming
