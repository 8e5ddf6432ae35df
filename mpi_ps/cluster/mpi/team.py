"""Some ranks that act together: their collectives and, on one node, their shared memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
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

SPIN_SECONDS = 200e-6  # How long a member that has its core to itself spins at a barrier.
CACHE_LINE_BYTES = 64
ROW_WIDTH = 16  # A member's row of int64 is this wide, so no two members write to one cache line.
TURNS = 2  # `share` alternates between buffers: one is written while the other is still read.


def find_nodes(world: World, ranks_per_node: int | None) -> list[int]:
    """Collective. For each rank, the first rank of its node."""
    from mpi4py import MPI

    machine = world.comm.Split_type(MPI.COMM_TYPE_SHARED, world.rank)
    machine_ranks = machine.allgather(world.rank)
    node_start = 0
    if ranks_per_node:
        node_start = machine.rank - machine.rank % ranks_per_node
    machine.Free()
    return world.allgather(machine_ranks[node_start])


def ranks_on_this_node(world: World, nodes: list[int]) -> list[int]:
    """`nodes` comes from `find_nodes`."""
    return [rank for rank, node in enumerate(nodes) if node == nodes[world.rank]]


def node_team(world: World, nodes: list[int]) -> Team:
    return Team(world, ranks_on_this_node(world, nodes), on_one_node=True)


def _buffer_offsets(lengths: list[int], row_bytes: list[int]) -> list[int]:
    """The byte at which each array starts in a buffer, and lastly the bytes that all need."""
    offsets = [0]
    end = 0
    for length, size in zip(lengths, row_bytes, strict=True):
        end += length * size
        end += -end % CACHE_LINE_BYTES  # The next array starts on a cache line.
        offsets.append(end)
    return offsets


class Team:
    """Every method is collective over the members, except `wait` and `wait_at`."""

    def __init__(self, world: World, ranks: list[int], on_one_node: bool = False) -> None:
        """Collective over the world. A rank in no team gives an empty list, and stands alone."""
        self.world = world
        self.ranks = ranks or [world.rank]
        self.index = self.ranks.index(world.rank)
        self.size = len(self.ranks)
        self.on_one_node = on_one_node
        self.comm = cast("MPI.Intracomm", world.comm.Split(self.ranks[0], self.index))
        self.windows: list[MPI.Win] = []
        # Other work that must go on while this rank waits.
        self.meanwhile: Callable[[], object] = lambda: None
        # What `share` writes to, by turn and member. It grows when the arrays do not fit.
        self.buffers = np.empty((TURNS, self.size, 0), np.uint8)
        self.turn = 0
        if on_one_node:
            self._set_up_shared_memory()

    def _set_up_shared_memory(self) -> None:
        # The lengths of the arrays in `buffers`, by turn, member and array.
        self.lengths = self.zeros((TURNS, self.size, ROW_WIDTH), np.int64)
        self.gate = self.new_gate()

    def new_gate(self) -> native.Gate:
        """A barrier for the members of one node, which counts its arrivals apart from any other."""
        arrival_counts = self.zeros((self.size, ROW_WIDTH), np.int64)
        arrival_counts[self.index] = 0
        self.wait(self.comm.Ibarrier())
        crowded = self.world.crowded
        spin_seconds = 0.0 if crowded else SPIN_SECONDS
        gate = native.Gate(arrival_counts, self.index, spin_seconds, EAGER_SECONDS[crowded])
        self.world.gates.append(gate)
        return gate

    def wait(self, request: MPI.Request, for_transfer: bool = False) -> None:
        def poll() -> bool:
            self.meanwhile()
            return request.Test()

        self.world.until(poll, self.world.pause(for_transfer))

    def barrier(self) -> None:
        if self.size == 1:
            return
        if self.on_one_node:
            self.gate.arrive()
            self.wait_at(self.gate)
        else:
            self.wait(self.comm.Ibarrier())

    def wait_at(self, gate: native.Gate) -> None:
        """Call it after arriving there."""

        def poll() -> bool:
            self.meanwhile()
            self.comm.Iprobe()  # This keeps the rank's earlier messages moving.
            return gate.is_open()

        if not gate.wait_briefly():
            self.world.until(poll)

    def share(self, *arrays: Array) -> list[list[Array]]:
        """For each array, every member's, through the shared memory of one node.

        The members' arrays may differ in length. The results are valid until the next call.
        """
        if self.size == 1:
            return [[array] for array in arrays]
        row_bytes = [math.prod(array.shape[1:]) * array.itemsize for array in arrays]
        lengths = [len(array) for array in arrays]
        offsets = _buffer_offsets(lengths, row_bytes)
        while True:
            self.turn = 1 - self.turn
            capacity = self.buffers.shape[2]
            self.lengths[self.turn, self.index, : len(arrays)] = lengths
            if offsets[-1] <= capacity:
                views = self._views(self.index, arrays, lengths, offsets)
                for view, array in zip(views, arrays, strict=True):
                    view[...] = array
            self.barrier()
            all_lengths = self.lengths[self.turn, :, : len(arrays)].tolist()
            all_offsets = [_buffer_offsets(theirs, row_bytes) for theirs in all_lengths]
            needed = max(theirs[-1] for theirs in all_offsets)
            if needed <= capacity:
                break
            # Some member's arrays did not fit. All see that, and try again with room to spare.
            self.buffers = self.zeros((TURNS, self.size, 2 * needed), np.uint8)
        by_member = []
        for member in range(self.size):
            by_member.append(self._views(member, arrays, all_lengths[member], all_offsets[member]))
        return [list(by_array) for by_array in zip(*by_member, strict=True)]

    def _views(
        self,
        member: int,
        templates: Sequence[Array],
        lengths: list[int],
        offsets: list[int],
    ) -> list[Array]:
        """The arrays in a member's buffer. The templates give their types and row shapes."""
        buffer = self.buffers[self.turn, member]
        return [
            np.ndarray((length, *template.shape[1:]), template.dtype, buffer, offset)
            for template, length, offset in zip(templates, lengths, offsets, strict=False)
        ]

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
        """An array that all members see. Its pages are zero when they are first touched."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if self.size == 1 or not size:
            return aligned_zeros(shape, dtype)
        from mpi4py import MPI

        allocates = self.index == 0
        free = shared_memory_limit()
        if allocates and size > free:  # Going on would end in a bus error.
            raise ConfigError(
                f"{size / 1e6:,.0f} MB of shared memory is needed on {self.world.host}, "
                f"and /dev/shm has {free / 1e6:,.0f}; enlarge it, or set cluster.ranks_per_node = 1"
            )
        window_bytes = size + CACHE_LINE_BYTES if allocates else 0
        window = MPI.Win.Allocate_shared(window_bytes, comm=self.comm)
        window.Lock_all(MPI.MODE_NOCHECK)
        self.windows.append(window)
        memory, _ = window.Shared_query(0)
        raw = np.asarray(memory)
        start = -raw.ctypes.data % CACHE_LINE_BYTES
        return raw[start : start + size].view(dtype).reshape(shape)

    def gather(self, array: Array) -> list[Array]:
        """Every member's array, on every member, by messages. They may differ in length."""
        if self.size == 1:
            return [array]
        length = np.array([len(array)])
        lengths = np.empty(self.size, np.int64)
        self.wait(self.comm.Iallgather(length, lengths))

        arrays = [array] * self.size
        others = [member for member in range(self.size) if member != self.index]
        requests = []
        for member in others:
            arrays[member] = np.empty((lengths[member], *array.shape[1:]), array.dtype)
            for part in message_parts(arrays[member]):
                requests.append(self.comm.Irecv(part, member))
        for member in others:
            for part in message_parts(array):
                requests.append(self.comm.Isend(part, member))
        for request in requests:
            self.wait(request, for_transfer=True)
        return arrays

    def add_up(self, array: Array) -> None:
        """Replaces a contiguous array by its sum over the members."""
        if self.size == 1:
            return
        from mpi4py import MPI

        values = array.reshape(-1)
        for part in chunks(array.size, array.itemsize):
            self.wait(self.comm.Iallreduce(MPI.IN_PLACE, values[part]), for_transfer=True)

    def close(self) -> None:
        for window in self.windows:
            window.Unlock_all()
            window.Free()
        self.comm.Free()
