"""The block engine: ranks train disjoint blocks of rows and pass blocks on, so no two ever touch one row."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from mpi_ps import rng
from mpi_ps.cluster.world import Requests, World, complete
from mpi_ps.core import Array, Engine, Piece, Rate, Stats, aligned_zeros
from mpi_ps.embedding.rounds import Layout, Ring, Stripes, Tournament, pair_moves, round_parts
from mpi_ps.embedding.task import TOUCH_LIMIT, Task, padded
from mpi_ps.kernels import native

MIN_ROWS_PER_RANK = 64  # Negatives come from one block, and a smaller one is too poor a sample of the graph.
SLICE = 1 << 15  # Samples trained at one rate, and between two looks at the transfers.
STAGING_BYTES = 2 << 20
_TAG = 1


def choose_layout(task: Task, ranks: int) -> Layout:
    active = min(ranks, task.rows // MIN_ROWS_PER_RANK)
    if active < 2 or task.samples.bags:  # A bag's rows would lie in many blocks.
        return Stripes(1)
    return Tournament(active) if task.source == task.target else Ring(active)


@dataclass
class Block:
    """Rows of the travelling table, with the alias table of their negatives. All blocks have one size."""

    memory: Array
    vectors: Array
    alias: Array

    @classmethod
    def empty(cls, rows: int, columns: int) -> "Block":
        memory = aligned_zeros((rows * (columns + 2),))
        vectors, alias = np.split(memory, [rows * columns])
        return cls(memory, vectors.reshape(rows, columns), alias.view(np.uint32).reshape(rows, 2))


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


class BlockEngine(Engine):
    def __init__(self, task: Task, world: World) -> None:
        self.task, self.world, self.total_steps = task, world, task.total_steps
        self.layout = choose_layout(task, world.size)
        self.active = world.rank < self.layout.ranks
        self.feed = task.samples.for_blocks(self.layout, world)
        self.holders = self.layout.first_holders()
        self.transfers = Transfers(world)
        self.stats = Stats()
        self.open_pass = self.arranged = -1
        columns = padded(task.dim)
        self.kernel = native.Batch(columns, task.negatives, native.GROUP_SIZE, TOUCH_LIMIT)
        self.blocks: dict[int, Block] = {}
        top_share = 0.0
        for number in np.flatnonzero(self.holders == world.rank).tolist():
            self.blocks[number] = Block.empty(len(self._rows(0)), columns)
            noise = task.noise(self._rows(number))
            self.blocks[number].alias[: len(noise)] = rng.alias_table(noise)
            top_share = max(top_share, noise.max() / noise.sum() if noise.any() else 0)
        # Counting touches costs time, and matters only where a group draws one row again and again.
        self.damped = max(world.allgather(top_share)) * task.negatives > 0.5
        self.resident: Array | None = None
        if self.active and task.source != task.target:
            self.resident = aligned_zeros((len(range(world.rank, task.rows, self.layout.source_blocks)), columns))
        for piece in self.pieces():
            task.initialise(piece)

    def _rows(self, block: int) -> range:
        return range(block, self.task.rows, self.layout.target_blocks)

    def pieces(self) -> list[Piece]:
        task = self.task
        held = [(task.target, self._rows(number), block.vectors) for number, block in sorted(self.blocks.items())]
        if self.resident is not None:
            held.append((task.source, range(self.world.rank, task.rows, self.layout.source_blocks), self.resident))
        return [Piece(name, (task.rows, task.dim), rows, data[: len(rows), : task.dim]) for name, rows, data in held]

    def run(self, steps: range, rate: Rate) -> Stats:
        self.stats = Stats()
        rounds = self.feed.passes * self.layout.rounds
        steps_per_round = self.task.samples.length / self.task.samples.batch / rounds
        for round_, start, stop in self._parts(steps, rounds):
            if round_ // self.layout.rounds != self.open_pass:
                self.transfers.finish()
                self.open_pass = round_ // self.layout.rounds
                self.stats.bytes_sent += self.feed.open(self.open_pass)
            if not self.active:
                continue
            self._bring(round_)
            for cell in self.layout.cells(self.world.rank, round_):
                pairs = self.feed.draw(self.open_pass, cell, start, stop)
                for at in range(0, len(pairs), SLICE):
                    now = rate((round_ + start + (stop - start) * at / len(pairs)) * steps_per_round)
                    self._train(cell, pairs[at : at + SLICE], now, rng.key(round_, *cell, int(start * 2**40), at))
                    self.transfers.advance()
        self.transfers.finish()
        return self.stats

    def _negatives(self, block: int, samples: int, counter: int) -> Array:
        return self.task.draw_negatives(self.blocks[block].alias[: len(self._rows(block))], samples, counter, block)

    def _train(self, cell: tuple[int, int], pairs: Array, rate: float, counter: int) -> None:
        source, target = cell
        negatives = self._negatives(target, len(pairs), counter)
        if self.resident is None and source != target:
            # With one table and negatives from the other block alone, the two blocks would just move apart as wholes.
            negatives[counter % 2 :: 2] = ~self._negatives(source, len(pairs), counter)[counter % 2 :: 2]
        sources = self.blocks[source].vectors if self.resident is None else self.resident
        self.stats.loss += self.kernel.train(
            sources, self.blocks[target].vectors, pairs, negatives, rate, self.damped, self.task.offset
        )
        self.stats.samples += len(pairs)

    def _parts(self, steps: range, rounds: int) -> Iterator[tuple[int, float, float]]:
        # Cut at every step, so that the result is the same wherever spans end.
        for step in steps:
            yield from round_parts(
                *(Fraction(unit * rounds, self.task.samples.length) for unit in self.task.units(step))
            )

    def _bring(self, round_: int) -> None:
        """Waits for this round's blocks, and sends off those that are free until the next round."""
        if self.layout.ranks == 1 or round_ == self.arranged:
            return
        self.arranged = round_
        self._send_for(round_)
        self.transfers.finish()
        if isinstance(self.layout, Ring):
            self._send_for(round_ + 1)
            self.transfers.advance()

    def _send_for(self, round_: int) -> None:
        needed, rank = self.layout.needed(round_), self.world.rank
        holders = self.holders.copy()
        holders[needed] = np.arange(len(needed))[:, None]
        for leaving, arriving in pair_moves(self.holders, holders, rank):
            block = self.blocks[arriving] = self.blocks.pop(leaving)
            self.transfers.add(block.memory, int(holders[leaving]), int(self.holders[arriving]))
            self.stats.bytes_sent += block.memory.nbytes
        self.holders = holders
