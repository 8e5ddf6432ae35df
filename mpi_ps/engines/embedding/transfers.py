"""Swaps blocks between nodes. A block arrives in the memory of one that leaves, so no node holds a spare block."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.cluster.mpi.world import Requests, World, complete
from mpi_ps.engines.embedding.block_memory import Block
from mpi_ps.engines.embedding.sizes import FLOAT_BYTES
from mpi_ps.kernels import native

PARTS_IN_FLIGHT = 4


@dataclass
class _BlockPart:
    """Some of a block's memory. Its values are sent, and then replaced by those that arrive."""

    values: Array
    destination: int
    origin: int
    as_bfloat16: bool
    on_block_arrival: Callable[[], None] | None = None  # Set on a block's last part.


@dataclass
class _PartInFlight:
    part: _BlockPart
    staging: Array  # The arriving values wait here until the leaving ones are sent.
    sent: Array  # It must stay alive until the requests are complete.
    requests: Requests


class Transfers:
    """A queue of swaps, which complete in order. They move only while one of its methods is called."""

    def __init__(self, world: World, staging_bytes: int) -> None:
        """A block is sent in parts of `staging_bytes`."""
        self.world = world
        self.tag = next(world.tags)
        self.part_size = staging_bytes // FLOAT_BYTES
        self.free_staging = list(np.empty((PARTS_IN_FLIGHT, self.part_size), np.float32))
        self.waiting: deque[_BlockPart] = deque()
        self.in_flight: deque[_PartInFlight] = deque()
        self.added = 0  # The swaps that were ever queued,
        self.completed = 0  # and how many of them are done.
        self.bytes_sent = 0

    def add(
        self, block: Block, destination: int, origin: int, as_bfloat16: bool, on_arrival: Callable[[], None]
    ) -> None:
        """Queues a swap: the block goes to `destination`, and one from `origin` arrives in its memory."""
        if as_bfloat16:
            self._queue(block.layer_memory, destination, origin, as_bfloat16=True)
            self._queue(block.alias_memory, destination, origin, as_bfloat16=False)  # It holds integers.
        else:  # A small block is then one message.
            self._queue(block.memory, destination, origin, as_bfloat16=False)
        self.waiting[-1].on_block_arrival = on_arrival
        self.added += 1

    def _queue(self, memory: Array, destination: int, origin: int, as_bfloat16: bool) -> None:
        for start in range(0, len(memory), self.part_size):
            values = memory[start : start + self.part_size]
            self.waiting.append(_BlockPart(values, destination, origin, as_bfloat16))
        self.bytes_sent += memory.nbytes // 2 if as_bfloat16 else memory.nbytes

    def take_bytes_sent(self) -> int:
        """The bytes that were queued since the last call."""
        bytes_sent = self.bytes_sent
        self.bytes_sent = 0
        return bytes_sent

    def advance(self) -> None:
        """Does what it can without waiting, and counts the time as communication."""
        start = time.perf_counter()
        self._store_arrived()
        self._send_waiting()
        self.world.communicated += time.perf_counter() - start

    def advance_until(self, done: Callable[[], bool], for_transfer: bool) -> None:
        """With `for_transfer` the time counts as communication, and otherwise as waiting for other ranks."""

        def poll() -> bool:
            self._store_arrived()
            self._send_waiting()
            return done()

        self.world.until(poll, self.world.pause(for_transfer))

    def finish(self, count: int) -> None:
        """Waits for the first so many swaps."""
        if self.completed < count:
            self.advance_until(lambda: self.completed >= count, for_transfer=True)

    def _store_arrived(self) -> None:
        while self.in_flight and complete(self.in_flight[0].requests):
            arrived = self.in_flight.popleft()
            part = arrived.part
            size = len(part.values)
            if part.as_bfloat16:
                native.from_bfloat16(arrived.staging.view(np.uint16)[:size], part.values)
            else:
                part.values[:] = arrived.staging[:size]
            self.free_staging.append(arrived.staging)
            if part.on_block_arrival:
                part.on_block_arrival()
                self.completed += 1

    def _send_waiting(self) -> None:
        while self.waiting and self.free_staging:
            part = self.waiting.popleft()
            staging = self.free_staging.pop()
            sent = native.to_bfloat16(part.values) if part.as_bfloat16 else part.values
            arriving = staging.view(sent.dtype)[: len(sent)]
            requests = self.world.exchange([(part.destination, sent)], [(part.origin, arriving)], self.tag)
            self.in_flight.append(_PartInFlight(part, staging, sent, requests))
