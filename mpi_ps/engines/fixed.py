"""Arrays that training reads and never changes, such as a frozen backbone. A node holds them once."""

from collections.abc import Mapping

import numpy as np

from mpi_ps.base.arrays import Array, starts_of
from mpi_ps.base.pieces import Piece
from mpi_ps.cluster.mpi.team import CACHE_LINE_BYTES, Team, node_team
from mpi_ps.cluster.mpi.world import World


def _in_shared_memory(arrays: Mapping[str, Array], team: Team) -> dict[str, Array]:
    sizes = np.array([array.nbytes for array in arrays.values()])
    starts = starts_of(sizes + -sizes % CACHE_LINE_BYTES).tolist()
    memory = team.zeros((starts[-1],), np.uint8)
    shared = {}
    for (name, array), start in zip(arrays.items(), starts, strict=False):
        shared[name] = np.ndarray(array.shape, array.dtype, memory, start)
        if team.index == 0:
            shared[name][...] = array
    team.barrier()
    return shared


class FixedArrays:
    def __init__(self, arrays: Mapping[str, Array], world: World, nodes: list[int]) -> None:
        """Collective. Use `self.arrays` from now on, and let go of the given ones."""
        self.is_root = world.is_root
        self.team = node_team(world, nodes) if arrays else None
        self.arrays = dict(arrays)
        if self.team and self.team.size > 1:
            self.arrays = _in_shared_memory(arrays, self.team)

    def pieces(self) -> list[Piece]:
        """Each node's first rank loads them, and rank 0 saves them."""
        if not self.team or self.team.index > 0:
            return []
        return [
            Piece(f"weights/{name}", array.shape, range(len(array)), array, copy=not self.is_root, fixed=True)
            for name, array in self.arrays.items()
        ]

    def close(self) -> None:
        if self.team:
            self.team.close()
