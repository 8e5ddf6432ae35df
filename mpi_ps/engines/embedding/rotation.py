"""Holds a node's blocks of rows, and passes them on round by round. It knows nothing of what is trained.

Within a node a block stays where it is in shared memory, and only its holder changes. Between nodes it travels.
"""

from collections.abc import Sequence
from copy import copy
from functools import partial

import numpy as np

from mpi_ps.base.arrays import aligned_zeros, chunks
from mpi_ps.base.pieces import Piece
from mpi_ps.cluster.mpi.team import Team
from mpi_ps.engines.embedding.block_memory import Block, block_floats, layer_floats
from mpi_ps.engines.embedding.handover import Handover, plan_handover
from mpi_ps.engines.embedding.rounds import Cell, Layout
from mpi_ps.engines.embedding.sizes import FLOAT_BYTES, padded
from mpi_ps.engines.embedding.task import Task
from mpi_ps.engines.embedding.transfers import Transfers
from mpi_ps.kernels import native

PART_BYTES = 1 << 20  # A block travels in parts of this size.
ROUNDING_SPLIT = 16  # A block is rounded in parts so many times smaller than the usual chunk.


class Rotation:
    """A rank follows only the blocks that it holds, so a round costs it the same however many ranks there are.

    A node has a slot of memory for each block of its ranks. A rank that passes a block on, or receives it from another
    node, writes the block's slot into `arrivals`. The block's next holder waits for that entry.

    The blocks form `layout.block_sets` sets. Set s is trained in the rounds whose remainder is s.
    """

    def __init__(self, task: Task, layout: Layout, team: Team, nodes: Sequence[int], sends_bfloat16: bool) -> None:
        """`team` is this node's ranks. With `sends_bfloat16`, a block is rounded whenever it leaves its node."""
        self.task = task
        self.layout = layout
        self.team = team
        self.sends_bfloat16 = sends_bfloat16
        self.rank = team.world.rank
        self.nodes = np.array(nodes)
        self.transfers = Transfers(team.world, PART_BYTES)
        self.round = -1  # The round that was begun last.
        self.sent_for = list(range(layout.block_sets))  # For each set, the round whose ranks it was last sent to,
        self.times_sent = [0] * layout.block_sets  # and how often it has been sent.
        self.handovers: dict[int, Handover] = {}  # By the number of turns that they make.
        self.in_hand: dict[int, Block] = {}  # This round's travelling blocks, by number.

        first_blocks = self._held_numbers()
        self.slots = self._allocate(team.size * len(first_blocks))
        # For each block, times_sent * len(slots) + its slot. So one number says that it is there, and where.
        self.arrivals = team.zeros((layout.target_blocks,), np.int64)
        for i, number in enumerate(first_blocks):
            self.arrivals[number] = team.index * len(first_blocks) + i

        self.resident: Block | None = None  # With two tables, this rank's sources. They never travel.
        if not task.has_one_table:
            rows = range(self.rank, task.rows_of(task.source), layout.source_blocks)
            memory = aligned_zeros((layer_floats(task, len(rows)),))
            self.resident = Block(task, rows, memory)

    def _allocate(self, count: int) -> list[Block]:
        """All slots have the size of block 0, which is the largest. So any block can take another's place."""
        rows = self._rows(0)
        size = block_floats(self.task, len(rows))
        pool = self.team.zeros((count, padded(size)))
        return [Block(self.task, rows, memory[:size]) for memory in pool]

    def _rows(self, number: int) -> range:
        return range(number, self.task.rows, self.layout.target_blocks)

    def _slot(self, number: int) -> int:
        return int(self.arrivals[number]) % len(self.slots)

    def _held_numbers(self) -> list[int]:
        numbers: list[int] = []
        for round_ in self.sent_for:
            numbers.extend(self.layout.blocks_of(self.rank, round_))
        return numbers

    @property
    def held(self) -> list[Block]:
        """This rank's travelling blocks. Their values are in place only at the start, and after `drain`."""
        blocks = []
        for number in sorted(self._held_numbers()):
            block = copy(self.slots[self._slot(number)])  # It shares the slot's memory.
            block.rows = self._rows(number)
            blocks.append(block)
        return blocks

    def pieces(self) -> list[Piece]:
        task = self.task
        pieces = []
        for block in self.held:
            pieces += task.pieces(task.target, block.rows, block.layers)
        if self.resident:
            pieces += task.pieces(task.source, self.resident.rows, self.resident.layers)
        return pieces

    def blocks(self, cell: Cell) -> tuple[Block, Block]:
        """The source block and the target block of one of this round's cells."""
        source_number, target_number = cell
        source = self.resident or self.in_hand[source_number]
        return source, self.in_hand[target_number]

    def begin_round(self, round_: int) -> None:
        """Waits for this round's blocks, and sends off those that are free until the next round."""
        if round_ == self.round:
            return
        # A job's first moves are not those of the schedule, so their blocks may not have been rounded.
        is_first = self.round < 0
        as_bfloat16 = self.sends_bfloat16 and not is_first
        self.round = round_

        self._send_for(round_, as_bfloat16)
        swaps_due = self.transfers.added
        if self.layout.block_sets > 1:  # The next round's blocks travel while this round trains.
            self._send_for(round_ + 1, as_bfloat16)
        self.transfers.finish(swaps_due)

        times_sent = self.times_sent[round_ % self.layout.block_sets]
        self.in_hand = {}
        for number in self.layout.blocks_of(self.rank, round_):
            self._wait_for(number, times_sent)
            block = self.slots[self._slot(number)]
            block.rows = self._rows(number)
            self.in_hand[number] = block

    def end_round(self, round_: int) -> None:
        """Rounds to bfloat16 the blocks that will leave the node next.

        Rounding follows the schedule and not the transfers, so that a stop changes nothing.
        """
        if not self.sends_bfloat16:
            return
        numbers = self.layout.blocks_of(self.rank, round_)
        handover = self._handover(round_, round_ + self.layout.block_sets)
        for swap in handover.swaps:
            values = self.in_hand[numbers[swap.seat]].layer_memory
            for part in chunks(len(values), ROUNDING_SPLIT * FLOAT_BYTES):
                native.from_bfloat16(native.to_bfloat16(values[part]), values[part])

    def drain(self) -> None:
        """Collective. Waits until every block lies with its holder."""
        self.transfers.finish(self.transfers.added)
        self.team.barrier()

    def _wait_for(self, number: int, times_sent: int) -> None:
        least = times_sent * len(self.slots)
        if not native.reached(self.arrivals, number, least):
            has_arrived = partial(native.reached, self.arrivals, number, least)
            self.transfers.advance_until(has_arrived, for_transfer=False)

    def _handover(self, round_: int, later: int) -> Handover:
        turns = self.layout.turns(later) - self.layout.turns(round_)
        if turns not in self.handovers:
            self.handovers[turns] = plan_handover(self.layout, self.nodes, self.rank, round_, later)
        return self.handovers[turns]

    def _send_for(self, round_: int, as_bfloat16: bool) -> None:
        """Passes on this rank's blocks of the set that this round trains. They have arrived, and are not in use."""
        layout = self.layout
        block_set = round_ % layout.block_sets
        last_round = self.sent_for[block_set]
        self.sent_for[block_set] = round_
        if layout.turns(round_) == layout.turns(last_round):
            return
        self.times_sent[block_set] += 1
        stamp = self.times_sent[block_set] * len(self.slots)
        numbers = layout.blocks_of(self.rank, last_round)
        handover = self._handover(last_round, round_)

        for seat in handover.staying:
            number = numbers[seat]
            native.publish(self.arrivals, number, stamp + self._slot(number))
        for swap in handover.swaps:
            slot = self._slot(numbers[swap.seat])
            arriving = layout.blocks_of(swap.origin, last_round)[swap.origin_seat]
            announce = partial(native.publish, self.arrivals, arriving, stamp + slot)
            self.transfers.add(self.slots[slot], swap.destination, swap.origin, as_bfloat16, announce)
