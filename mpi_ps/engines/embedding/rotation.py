"""Holds a node's blocks of rows, and passes them on round by round. It knows nothing of what is trained.

Within a node a block stays where it is in shared memory, and only its holder changes. Between nodes it travels.
"""

import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from mpi_ps.base.arrays import Array, aligned_zeros, chunks
from mpi_ps.base.pieces import Piece
from mpi_ps.cluster.mpi.team import Team
from mpi_ps.cluster.mpi.world import Requests, World, complete
from mpi_ps.engines.embedding.rounds import Layout, Ring, pair_moves
from mpi_ps.engines.embedding.task import Task, padded
from mpi_ps.kernels import native

STAGING_BYTES, PARTS_IN_FLIGHT = 1 << 20, 4


class Block:
    """Rows of a table in one buffer, so that their optimiser state and alias table travel with them."""

    def __init__(self, rows: range, memory: Array, capacity: int, columns: int, layers: int) -> None:
        self.rows = rows
        self.values, self.rest = values, alias = np.split(memory, [layers * capacity * columns])
        self.layers = values.reshape(layers, capacity, columns)  # The vectors, then each state.
        self.vectors, self._alias = self.layers[0], alias.view(np.uint32).reshape(-1, 2)

    @property
    def number(self) -> int:
        return self.rows.start

    @property
    def alias(self) -> Array:
        """For drawing negatives from these rows."""
        return self._alias[: len(self.rows)]


@dataclass
class _Part:
    values: Array
    destination: int
    origin: int
    halved: bool
    then: Callable[[], None] | None = None


class Transfers:
    """Swaps blocks in place through small buffers, so a node never holds a spare block."""

    def __init__(self, world: World) -> None:
        self.world, self.tag, self.waiting = world, next(world.tags), deque[_Part]()
        self.free = list(np.empty((PARTS_IN_FLIGHT, STAGING_BYTES // 4), np.float32))
        self.flying: deque[tuple[_Part, Array, Array, Requests]] = deque()
        self.added = self.completed = self.bytes_sent = 0

    def add(self, block: Block, destination: int, origin: int, halved: bool, then: Callable[[], None]) -> None:
        size = STAGING_BYTES // 4
        for values, own in [(block.values, halved), (block.rest, False)]:
            self.waiting.extend(
                _Part(values[at : at + size], destination, origin, own) for at in range(0, len(values), size)
            )
            self.bytes_sent += values.nbytes >> own
        self.waiting[-1].then = then
        self.added += 1

    def _advance(self) -> None:
        while self.flying and complete(self.flying[0][3]):
            part, staging, _, _ = self.flying.popleft()
            if part.halved:
                native.from_bfloat16(staging.view(np.uint16)[: len(part.values)], part.values)
            else:
                part.values[:] = staging[: len(part.values)]
            self.free.append(staging)
            if part.then:
                part.then()
                self.completed += 1
        while self.waiting and self.free:
            part, staging = self.waiting.popleft(), self.free.pop()
            sent = native.to_bfloat16(part.values) if part.halved else part.values
            arriving = staging.view(sent.dtype)[: len(sent)]
            requests = self.world.exchange([(part.destination, sent)], [(part.origin, arriving)], self.tag)
            self.flying.append((part, staging, sent, requests))

    def advance(self) -> None:
        start = time.perf_counter()
        self._advance()
        self.world.communicated += time.perf_counter() - start

    def until(self, done: Callable[[], bool], for_transfer: bool) -> None:
        def poll() -> bool:
            self._advance()
            return done()

        self.world.until(poll, self.world.pause(for_transfer))

    def finish(self, count: int) -> None:
        """Waits for the first so many blocks."""
        if self.completed < count:
            self.until(lambda: self.completed >= count, for_transfer=True)


class Rotation:
    def __init__(self, task: Task, layout: Layout, team: Team, nodes: Sequence[int], halved: bool) -> None:
        """`team` is this node's ranks. With `halved`, a block is rounded to 16 bits whenever it leaves its node."""
        self.task, self.layout, self.team, self.halved = task, layout, team, halved
        self.rank, self.nodes, self.holders = team.world.rank, np.array(nodes), layout.first_holders()
        self.transfers, self.round = Transfers(team.world), -1
        # How often each block has changed hands; and, for the node to see, how often that was completed.
        self.moves, self.landed = np.zeros_like(self.holders), team.zeros(self.holders.shape, np.int64)
        here = np.flatnonzero(self.nodes[self.holders] == nodes[self.rank]).tolist()
        capacity, columns, layers = len(self._rows(0)), padded(task.dim), 1 + len(task.state)
        size = capacity * (layers * columns + 2)  # All have one size, so that one can take another's place.
        allocate = team.zeros if len(set(self.holders[here])) > 1 else aligned_zeros
        pool = allocate((len(here), padded(size)))
        self.here = {
            number: Block(self._rows(number), memory[:size], capacity, columns, layers)
            for number, memory in zip(here, pool, strict=True)
        }
        self.resident: Block | None = None  # With two tables, this rank's sources.
        if self.rank < layout.ranks and task.source != task.target:
            rows = range(self.rank, task.rows_of(task.source), layout.source_blocks)
            self.resident = Block(rows, aligned_zeros((layers * len(rows) * columns,)), len(rows), columns, layers)

    def _rows(self, block: int) -> range:
        return range(block, self.task.rows, self.layout.target_blocks)

    @property
    def held(self) -> list[Block]:
        return [self.here[number] for number in np.flatnonzero(self.holders == self.rank).tolist()]

    def blocks(self, cell: tuple[int, int]) -> tuple[Block, Block]:
        return self.resident or self.here[cell[0]], self.here[cell[1]]

    def pieces(self) -> list[Piece]:
        task = self.task
        held = [(task.target, block) for block in self.held] + ([(task.source, self.resident)] if self.resident else [])
        return [piece for table, block in held for piece in task.pieces(table, block.rows, block.layers)]

    def bring(self, round_: int) -> None:
        """Waits for this round's blocks, and sends off those that are free until the next round."""
        if self.layout.ranks == 1 or round_ == self.round:
            return
        # A job's first moves are not those of the schedule, so their blocks may not have been rounded.
        halved, self.round = self.halved and self.round >= 0, round_
        self._send_for(round_, halved)
        due = self.transfers.added
        if isinstance(self.layout, Ring):
            self._send_for(round_ + 1, halved)
        self.transfers.finish(due)
        needed = self.layout.needed(round_)[self.rank].tolist()
        self.transfers.until(
            lambda: all(native.reached(self.landed, i, self.moves[i]) for i in needed), for_transfer=False
        )

    def end(self, round_: int) -> None:
        """Rounding follows the schedule and not the transfers, so that a stop changes nothing."""
        if self.halved and self.layout.ranks > 1:
            later = self.layout.needed(round_ + self.layout.rest)
            for number in self.layout.needed(round_)[self.rank].tolist():
                values = self.here[number].values
                if self.nodes[np.argwhere(later == number)[0, 0]] != self.nodes[self.rank]:
                    for part in chunks(len(values), 64):
                        native.from_bfloat16(native.to_bfloat16(values[part]), values[part])

    def _send_for(self, round_: int, halved: bool) -> None:
        before, after = self.holders, self.layout.holders_in(round_, self.holders)
        self.holders, moved = after, before != after
        self.moves += moved
        for number in np.flatnonzero(
            moved & (before == self.rank) & (self.nodes[after] == self.nodes[self.rank])
        ).tolist():
            native.publish(self.landed, number, self.moves[number])
        swaps = pair_moves(self.nodes[before], self.nodes[after])
        making_room = {arriving: leaving for leaving, arriving in swaps}
        for leaving, arriving in swaps:
            if self.nodes[before[leaving]] == self.nodes[self.rank]:
                block = self.here[arriving] = self.here.pop(leaving)
                block.rows = self._rows(arriving)
                if before[leaving] == self.rank:
                    land = partial(native.publish, self.landed, arriving, int(self.moves[arriving]))
                    self.transfers.add(block, int(before[making_room[leaving]]), int(before[arriving]), halved, land)

    def settle(self) -> None:
        """Collective. Waits until every block lies with its holder."""
        self.transfers.finish(self.transfers.added)
        self.team.barrier()
