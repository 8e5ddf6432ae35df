"""Holds a node's blocks of rows, and passes them on round by round. It knows nothing of what is trained.

Within a node a block stays where it is in shared memory, and only its holder changes. Between nodes it travels.
"""

import time
from collections import deque
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial

import numpy as np

from mpi_ps.base.arrays import Array, aligned_zeros, chunks
from mpi_ps.base.pieces import Piece
from mpi_ps.cluster.mpi.team import Team
from mpi_ps.cluster.mpi.world import Requests, World, complete
from mpi_ps.engines.embedding.rounds import Layout, next_seats, pair_moves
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
class _Segment:
    values: Array
    destination: int
    origin: int
    halved: bool
    then: Callable[[], None] | None = None


class Transfers:
    """Swaps blocks in place through small buffers, so a node never holds a spare block."""

    def __init__(self, world: World) -> None:
        self.world, self.tag, self.waiting = world, next(world.tags), deque[_Segment]()
        self.free = list(np.empty((PARTS_IN_FLIGHT, STAGING_BYTES // 4), np.float32))
        self.flying: deque[tuple[_Segment, Array, Array, Requests]] = deque()
        self.added = self.completed = self.bytes_sent = 0

    def add(self, block: Block, destination: int, origin: int, halved: bool, then: Callable[[], None]) -> None:
        size = STAGING_BYTES // 4
        for values, own in [(block.values, halved), (block.rest, False)]:
            self.waiting.extend(
                _Segment(values[at : at + size], destination, origin, own) for at in range(0, len(values), size)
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


@dataclass
class _Swap:
    """A block leaves the node, and another arrives in its memory."""

    seat: int  # Which of this rank's blocks leaves.
    destination: int
    origin: int
    origin_seat: int  # Which of that rank's blocks arrives.


@dataclass
class _Handover:
    """What one rank does with the blocks of a round, so that they reach the ranks of a later one."""

    staying: list[int]  # The seats whose blocks stay on the node.
    swaps: list[_Swap]


class Rotation:
    """A rank follows only its own blocks, so a round costs it the same however many ranks there are.

    A node has a slot of memory for each block of its ranks. Whoever passes a block on, or receives it from another
    node, says in `landed` which slot it lies in. The blocks form `layout.rest` sets that take turns: set s is trained
    in the rounds whose remainder is s.
    """

    def __init__(self, task: Task, layout: Layout, team: Team, nodes: Sequence[int], halved: bool) -> None:
        """`team` is this node's ranks. With `halved`, a block is rounded to 16 bits whenever it leaves its node."""
        self.task = task
        self.layout = layout
        self.team = team
        self.halved = halved
        self.rank = team.world.rank
        self.nodes = np.array(nodes)
        self.transfers = Transfers(team.world)
        self.round = -1
        self.ready_for = list(range(layout.rest))  # For each set, the round whose ranks it was last sent to,
        self.moves = [0] * layout.rest  # and how often it has been sent.
        self.handovers: dict[int, _Handover] = {}  # By the number of turns that they make.
        self.in_hand: dict[int, Block] = {}

        first_blocks = [number for round_ in self.ready_for for number in layout.blocks_of(self.rank, round_)]
        self.slots = self._allocate(team.size * len(first_blocks))
        self.landed = team.zeros((layout.target_blocks,), np.int64)  # For each block: moves * slots + its slot.
        for i, number in enumerate(first_blocks):
            self.landed[number] = team.index * len(first_blocks) + i
        self.resident: Block | None = None  # With two tables, this rank's sources.
        if task.source != task.target:
            rows = range(self.rank, task.rows_of(task.source), layout.source_blocks)
            columns = padded(task.dim)
            layers = 1 + len(task.state)
            self.resident = Block(rows, aligned_zeros((layers * len(rows) * columns,)), len(rows), columns, layers)

    def _allocate(self, count: int) -> list[Block]:
        """All slots have one size, so that any block can take another's place."""
        rows = self._rows(0)
        columns = padded(self.task.dim)
        layers = 1 + len(self.task.state)
        size = len(rows) * (layers * columns + 2)
        pool = self.team.zeros((count, padded(size)))
        return [Block(rows, memory[:size], len(rows), columns, layers) for memory in pool]

    def _rows(self, block: int) -> range:
        return range(block, self.task.rows, self.layout.target_blocks)

    def _slot(self, number: int) -> int:
        return int(self.landed[number]) % len(self.slots)

    @property
    def held(self) -> list[Block]:
        """This rank's travelling blocks. Their values are in place only at the start, and after `drain`."""
        blocks = []
        for number in sorted(n for round_ in self.ready_for for n in self.layout.blocks_of(self.rank, round_)):
            blocks.append(copy(self.slots[self._slot(number)]))
            blocks[-1].rows = self._rows(number)
        return blocks

    def blocks(self, cell: tuple[int, int]) -> tuple[Block, Block]:
        return self.resident or self.in_hand[cell[0]], self.in_hand[cell[1]]

    def pieces(self) -> list[Piece]:
        task = self.task
        held = [(task.target, block) for block in self.held] + ([(task.source, self.resident)] if self.resident else [])
        return [piece for table, block in held for piece in task.pieces(table, block.rows, block.layers)]

    def bring(self, round_: int) -> None:
        """Waits for this round's blocks, and sends off those that are free until the next round."""
        if round_ == self.round:
            return
        # A job's first moves are not those of the schedule, so their blocks may not have been rounded.
        halved = self.halved and self.round >= 0
        self.round = round_
        self._send_for(round_, halved)
        due = self.transfers.added
        if self.layout.rest > 1:
            self._send_for(round_ + 1, halved)
        self.transfers.finish(due)
        self.in_hand = {}
        for number in self.layout.blocks_of(self.rank, round_):
            self._wait_for(number, self.moves[round_ % self.layout.rest])
            block = self.in_hand[number] = self.slots[self._slot(number)]
            block.rows = self._rows(number)

    def _wait_for(self, number: int, moves: int) -> None:
        least = moves * len(self.slots)
        if not native.reached(self.landed, number, least):
            self.transfers.until(partial(native.reached, self.landed, number, least), for_transfer=False)

    def end(self, round_: int) -> None:
        """Rounding follows the schedule and not the transfers, so that a stop changes nothing."""
        if not self.halved:
            return
        numbers = self.layout.blocks_of(self.rank, round_)
        for swap in self._handover(round_, round_ + self.layout.rest).swaps:
            values = self.in_hand[numbers[swap.seat]].values
            for part in chunks(len(values), 64):
                native.from_bfloat16(native.to_bfloat16(values[part]), values[part])

    def _handover(self, round_: int, later: int) -> _Handover:
        turns = self.layout.turns(later) - self.layout.turns(round_)
        if turns not in self.handovers:
            self.handovers[turns] = self._plan_handover(next_seats(self.layout, round_, later))
        return self.handovers[turns]

    def _plan_handover(self, seats_later: Array) -> _Handover:
        per_rank = len(seats_later) // self.layout.ranks
        node_of_seat = self.nodes.repeat(per_rank)
        moves = pair_moves(node_of_seat, node_of_seat[seats_later])
        making_room = {arriving: leaving for leaving, arriving in moves}
        swaps = []
        for leaving, arriving in moves:
            if leaving // per_rank == self.rank:
                origin, origin_seat = divmod(arriving, per_rank)
                swaps.append(_Swap(leaving % per_rank, making_room[leaving] // per_rank, origin, origin_seat))
        staying = set(range(per_rank)) - {swap.seat for swap in swaps}
        return _Handover(sorted(staying), swaps)

    def _send_for(self, round_: int, halved: bool) -> None:
        """Passes on this rank's blocks of the set that this round trains. They have landed, and are not in use."""
        layout = self.layout
        block_set = round_ % layout.rest
        last_round = self.ready_for[block_set]
        self.ready_for[block_set] = round_
        if layout.turns(round_) == layout.turns(last_round):
            return
        self.moves[block_set] += 1
        stamp = self.moves[block_set] * len(self.slots)
        numbers = layout.blocks_of(self.rank, last_round)
        handover = self._handover(last_round, round_)
        for seat in handover.staying:
            native.publish(self.landed, numbers[seat], stamp + self._slot(numbers[seat]))
        for swap in handover.swaps:
            slot = self._slot(numbers[swap.seat])
            arriving = layout.blocks_of(swap.origin, last_round)[swap.origin_seat]
            land = partial(native.publish, self.landed, arriving, stamp + slot)
            self.transfers.add(self.slots[slot], swap.destination, swap.origin, halved, land)

    def drain(self) -> None:
        """Collective. Waits until every block lies with its holder."""
        self.transfers.finish(self.transfers.added)
        self.team.barrier()
