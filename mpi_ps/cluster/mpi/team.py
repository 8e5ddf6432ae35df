"""Some ranks that act together: their collectives and, on one node, their shared memory."""

import math
from collections.abc import Callable

import numpy as np
from mpi4py import MPI
from numpy.typing import DTypeLike

from mpi_ps.base.arrays import Array, aligned_zeros, chunks
from mpi_ps.cluster.mpi.world import World, message_parts
from mpi_ps.cluster.nodes import shared_memory_limit
from mpi_ps.errors import ConfigError


def find_nodes(world: World, ranks_per_node: int | None) -> list[int]:
    """For each rank, the first rank of its node."""
    shared = world.comm.Split_type(MPI.COMM_TYPE_SHARED, world.rank)
    members = shared.allgather(world.rank)
    first = members[shared.rank - shared.rank % ranks_per_node] if ranks_per_node else members[0]
    shared.Free()
    return world.allgather(first)


class Team:
    def __init__(self, world: World, ranks: list[int]) -> None:
        """Collective over the world; a rank in no team gives an empty list, and is a team of its own."""
        self.world, self.ranks = world, ranks or [world.rank]
        self.index, self.size = self.ranks.index(world.rank), len(self.ranks)
        self.comm = MPI.Intracomm(world.comm.Split(self.ranks[0], self.index))
        self.windows: list[MPI.Win] = []
        self.meanwhile: Callable[[], object] = lambda: None  # Other work that must go on while this rank waits.

    def wait(self, request: MPI.Request) -> None:
        self.world.until(lambda: (self.meanwhile(), request.Test())[1])

    def barrier(self) -> None:
        if self.size > 1:
            for window in self.windows[:1]:
                window.Sync()
            self.wait(self.comm.Ibarrier())
            for window in self.windows[:1]:
                window.Sync()

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
        """An array that all members see. Its pages are zero when they are first touched."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if self.size == 1 or not size:
            return aligned_zeros(shape, dtype)
        if size > (free := shared_memory_limit()) and self.index == 0:  # It would end in a bus error.
            raise ConfigError(
                f"{size / 1e6:,.0f} MB of shared memory is needed on {self.world.host}, and /dev/shm has "
                f"{free / 1e6:,.0f}; enlarge it, or set cluster.ranks_per_node = 1"
            )
        window = MPI.Win.Allocate_shared(size + 64 if self.index == 0 else 0, comm=self.comm)
        window.Lock_all(MPI.MODE_NOCHECK)
        self.windows.append(window)
        raw = np.asarray(window.Shared_query(0)[0])
        skip = -raw.ctypes.data % 64
        return raw[skip : skip + size].view(dtype).reshape(shape)

    def gather(self, array: Array) -> list[Array]:
        """Every member's array, on every member. They may differ in length."""
        if self.size == 1:
            return [array]
        length, lengths = np.array([len(array)]), np.empty(self.size, np.int64)
        self.wait(self.comm.Iallgather(length, lengths))
        arrays = [
            array if i == self.index else np.empty((n, *array.shape[1:]), array.dtype) for i, n in enumerate(lengths)
        ]
        others = [i for i in range(self.size) if i != self.index]
        requests = [self.comm.Irecv(part, i) for i in others for part in message_parts(arrays[i])]
        for request in requests + [self.comm.Isend(part, i) for i in others for part in message_parts(array)]:
            self.wait(request)
        return arrays

    def add_up(self, array: Array) -> None:
        """Replaces a contiguous array by its sum over the members."""
        for part in chunks(array.size if self.size > 1 else 0, array.itemsize):
            self.wait(self.comm.Iallreduce(MPI.IN_PLACE, array.reshape(-1)[part]))

    def close(self) -> None:
        for window in self.windows:
            window.Unlock_all()
            window.Free()
        self.comm.Free()
