"""Holds a rank's blocks of rows, and passes them on round by round. It knows nothing of what is trained."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from mpi_ps.base.arrays import Array, aligned_zeros
from mpi_ps.base.pieces import Piece
from mpi_ps.cluster.mpi.world import Requests, World, complete
from mpi_ps.engines.embedding.rounds import Layout, Ring, pair_moves
from mpi_ps.engines.embedding.task import Task, padded

STAGING_BYTES = 2 << 20
_TAG = 1


class Block:
    """Rows of a table in one buffer, so that their optimiser state and alias table travel with them."""

    def __init__(self, rows: range, capacity: int, columns: int, layers: int, with_alias: bool) -> None:
        self.rows, self.memory = rows, aligned_zeros((capacity * (layers * columns + 2 * with_alias),))
        values, alias = np.split(self.memory, [layers * capacity * columns])
        self.layers = values.reshape(layers, capacity, columns)  # The vectors, then each state.
        self.vectors, self._alias = self.layers[0], alias.view(np.uint32).reshape(-1, 2)

    @property
    def number(self) -> int:
        return self.rows.start

    @property
    def alias(self) -> Array:
        """For drawing negatives from these rows."""
        return self._alias[: len(self.rows)]


class Transfers:
    """Swaps blocks in place through a small buffer, so a rank never holds a spare block."""

    def __init__(self, world: World) -> None:
        self.world = world
        self.staging = np.empty(STAGING_BYTES // 4, np.float32)
        self.parts: deque[tuple[Array, int, int]] = deque()
        self.requests: Requests = []

    def add(self, memory: Array, destination: int, origin: int) -> None:
        size = len(self.staging)
        self.parts.extend((memory[at : at + size], destination, origin) for at in range(0, len(memory), size))

    def advance(self) -> bool:
        """Moves on if the part in flight has arrived; true if it had."""
        if self.requests:
            if not complete(self.requests):
                return False
            part = self.parts.popleft()[0]
            part[:] = self.staging[: len(part)]
            self.requests = []
        if self.parts:
            part, destination, origin = self.parts[0]
            self.requests = self.world.exchange([(destination, part)], [(origin, self.staging[: len(part)])], _TAG)
        return True

    def finish(self) -> None:
        while self.parts:
            self.world.until(self.advance)


class Rotation:
    def __init__(self, task: Task, layout: Layout, world: World, state: Sequence[str]) -> None:
        """`state` names what an optimiser keeps for each value."""
        self.task, self.layout, self.rank, self.state = task, layout, world.rank, state
        self.holders, self.transfers = layout.first_holders(), Transfers(world)
        self.round, self.bytes_sent = -1, 0
        shape = padded(task.dim), 1 + len(state)
        self.travelling = {  # All have one size, so that one can take another's place.
            number: Block(self._rows(number), len(self._rows(0)), *shape, with_alias=True)
            for number in np.flatnonzero(self.holders == world.rank).tolist()
        }
        self.resident: Block | None = None  # With two tables, this rank's sources.
        if world.rank < layout.ranks and task.source != task.target:
            rows = range(world.rank, task.rows, layout.source_blocks)
            self.resident = Block(rows, len(rows), *shape, with_alias=False)

    def _rows(self, block: int) -> range:
        return range(block, self.task.rows, self.layout.target_blocks)

    def blocks(self, cell: tuple[int, int]) -> tuple[Block, Block]:
        return self.resident or self.travelling[cell[0]], self.travelling[cell[1]]

    def pieces(self) -> list[Piece]:
        task = self.task
        held = [(task.target, block) for _, block in sorted(self.travelling.items())]
        held += [(task.source, self.resident)] if self.resident else []
        return [
            Piece(name, (task.rows, task.dim), block.rows, layer[: len(block.rows), : task.dim])
            for table, block in held
            for name, layer in zip(
                [table, *(f"optimizer/{table}/{state}" for state in self.state)], block.layers, strict=True
            )
        ]

    def bring(self, round_: int) -> None:
        """Waits for this round's blocks, and sends off those that are free until the next round."""
        if self.layout.ranks == 1 or round_ == self.round:
            return
        self.round = round_
        self._send_for(round_)
        self.transfers.finish()
        if isinstance(self.layout, Ring):
            self._send_for(round_ + 1)
            self.transfers.advance()

    def _send_for(self, round_: int) -> None:
        needed, holders = self.layout.needed(round_), self.holders.copy()
        holders[needed] = np.arange(len(needed))[:, None]
        for leaving, arriving in pair_moves(self.holders, holders, self.rank):
            block = self.travelling[arriving] = self.travelling.pop(leaving)
            block.rows = self._rows(arriving)
            self.transfers.add(block.memory, int(holders[leaving]), int(self.holders[arriving]))
            self.bytes_sent += block.memory.nbytes
        self.holders = holders

    def settle(self) -> int:
        """Waits until nothing is in flight. Returns the bytes sent since the last call."""
        self.transfers.finish()
        sent, self.bytes_sent = self.bytes_sent, 0
        return sent
