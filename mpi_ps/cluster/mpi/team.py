"""Some ranks that act together: their collectives and, on one node, their shared memory."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import accumulate, starmap
from typing import TYPE_CHECKING, cast

import numpy as np
from numpy.typing import DTypeLike

from mpi_ps.base.arrays import Array, aligned_zeros, chunks
from mpi_ps.cluster.mpi.world import EAGER_SECONDS, World, message_parts
from mpi_ps.cluster.nodes import shared_memory_limit
from mpi_ps.errors import ConfigError
from mpi_ps.kernels import native

if TYPE_CHECKING:  # Importing it starts MPI.
    from mpi4py import MPI

SPIN_SECONDS = 200e-6


def find_nodes(world: World, ranks_per_node: int | None) -> list[int]:
    """For each rank, the first rank of its node."""
    from mpi4py import MPI

    shared = world.comm.Split_type(MPI.COMM_TYPE_SHARED, world.rank)
    members = shared.allgather(world.rank)
    first = members[shared.rank - shared.rank % ranks_per_node] if ranks_per_node else members[0]
    shared.Free()
    return world.allgather(first)


def node_team(world: World, nodes: list[int]) -> Team:
    return Team(world, [rank for rank, node in enumerate(nodes) if node == nodes[world.rank]], on_one_node=True)


class Team:
    def __init__(self, world: World, ranks: list[int], on_one_node: bool = False) -> None:
        """Collective over the world; a rank in no team gives an empty list, and is a team of its own."""
        self.world, self.ranks = world, ranks or [world.rank]
        self.index, self.size = self.ranks.index(world.rank), len(self.ranks)
        self.comm = cast("MPI.Intracomm", world.comm.Split(self.ranks[0], self.index))
        self.windows: list[MPI.Win] = []
        self.meanwhile: Callable[[], object] = lambda: None  # Other work that must go on while this rank waits.
        self.on_one_node, self.turn, self.boards = on_one_node, 0, np.empty((2, self.size, 0), np.uint8)
        if on_one_node:
            counters, self.lengths = self.zeros((self.size, 16), np.int64), self.zeros((2, self.size, 16), np.int64)
            counters[self.index] = 0
            self.wait(self.comm.Ibarrier())
            self.gate = native.Gate(
                counters, self.index, SPIN_SECONDS * (not world.crowded), EAGER_SECONDS[world.crowded]
            )
            world.gates.append(self.gate)

    def wait(self, request: MPI.Request, for_transfer: bool = False) -> None:
        self.world.until(lambda: (self.meanwhile(), request.Test())[1], self.world.pause(for_transfer))

    def barrier(self) -> None:
        if self.size > 1 and not self.on_one_node:
            self.wait(self.comm.Ibarrier())
        elif self.size > 1 and not self.gate.arrive():
            # The probe keeps this rank's earlier messages moving.
            self.world.until(lambda: (self.meanwhile(), self.comm.Iprobe(), self.gate.is_open())[2])

    def share(self, *arrays: Array) -> list[list[Array]]:
        """On one node: for each array, every member's, which may differ in length. They hold until the next call."""
        if self.size == 1:
            return [[array] for array in arrays]
        row_bytes = [math.prod(array.shape[1:]) * array.itemsize for array in arrays]

        def starts(lengths: list[int]) -> list[int]:
            sizes = (-(-length * size // 64) * 64 for length, size in zip(lengths, row_bytes, strict=True))
            return [0, *accumulate(sizes)]

        def views(member: int, lengths: list[int]) -> list[Array]:
            board = self.boards[self.turn, member]
            places = zip(arrays, lengths, starts(lengths), strict=False)
            return [np.ndarray((length, *array.shape[1:]), array.dtype, board, at) for array, length, at in places]

        own = [len(array) for array in arrays]
        while True:
            self.turn = 1 - self.turn  # A member may write the next while others still read the last.
            self.lengths[self.turn, self.index, : len(own)] = own
            if starts(own)[-1] <= self.boards.shape[2]:
                for view, array in zip(views(self.index, own), arrays, strict=True):
                    view[...] = array
            self.barrier()
            everyones = self.lengths[self.turn, :, : len(own)].tolist()
            if (most := max(starts(lengths)[-1] for lengths in everyones)) <= self.boards.shape[2]:
                return [list(parts) for parts in zip(*starmap(views, enumerate(everyones)), strict=True)]
            self.boards = self.zeros((2, self.size, 2 * most), np.uint8)

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
        """An array that all members see. Its pages are zero when they are first touched."""
        from mpi4py import MPI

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
            self.wait(request, for_transfer=True)
        return arrays

    def add_up(self, array: Array) -> None:
        """Replaces a contiguous array by its sum over the members."""
        from mpi4py import MPI

        for part in chunks(array.size if self.size > 1 else 0, array.itemsize):
            self.wait(self.comm.Iallreduce(MPI.IN_PLACE, array.reshape(-1)[part]), for_transfer=True)

    def close(self) -> None:
        for window in self.windows:
            window.Unlock_all()
            window.Free()
        self.comm.Free()
