"""Which blocks meet on which rank in which round. Row r is in block r % blocks; rows are sorted by degree, so
blocks get equal numbers of rows and nearly equal weight."""

from collections.abc import Iterator
from fractions import Fraction
from math import ceil, floor

import numpy as np

from mpi_ps.base.arrays import Array


class Layout:
    """In a pass of `rounds` rounds every (source block, target block) cell is trained once, and no rows are shared."""

    ranks: int
    rounds: int
    source_blocks: int
    target_blocks: int
    apart = False  # Whether its ranks are on several nodes, so that passes cost time.
    rest = 1  # Rounds from one use of a block to the next.

    def needed(self, round_: int) -> Array:
        """[rank, i]: the travelling blocks that each rank works on in this round, counted from the start of the run."""
        raise NotImplementedError

    def cells(self, rank: int, round_: int) -> list[tuple[int, int]]:
        raise NotImplementedError

    def holders_in(self, round_: int, before: Array) -> Array:
        """Each block's rank once this round's have been brought."""
        holders = before.copy()
        holders[self.needed(round_)] = np.arange(self.ranks)[:, None]
        return holders

    def first_holders(self) -> Array:
        holders = np.empty(self.target_blocks, np.int64)
        for round_ in reversed(range(min(2, self.rounds))):
            holders[self.needed(round_)] = np.arange(self.ranks)[:, None]
        return holders

    def trainers(self) -> Array:
        """[source block, target block]: the rank that trains each cell."""
        return np.repeat(np.arange(self.source_blocks, dtype=np.int32)[:, None], self.target_blocks, axis=1)

    def cells_of(self, rank: int) -> list[tuple[int, int]]:
        """All of a rank's cells, which are the same in every pass."""
        return sorted(cell for round_ in range(self.rounds) for cell in self.cells(rank, round_))


class Stripes(Layout):
    """Sources are split and targets are not: one rank's whole model, or the workers of the column engine."""

    def __init__(self, ranks: int) -> None:
        self.ranks, self.rounds, self.source_blocks, self.target_blocks = ranks, 1, ranks, 1

    def needed(self, round_: int) -> Array:
        return np.zeros((self.ranks, 1), np.int64)

    def cells(self, rank: int, round_: int) -> list[tuple[int, int]]:
        return [(rank, 0)]


class Ring(Layout):
    """Two tables. A rank keeps its source block; of its two target blocks, one travels while the other trains."""

    rest = 2

    def __init__(self, ranks: int) -> None:
        self.ranks, self.rounds, self.source_blocks, self.target_blocks = ranks, 2 * ranks, ranks, 2 * ranks

    def needed(self, round_: int) -> Array:
        # A pass starts with the blocks that the last one ended with, which saves a transfer.
        shift = round_ // 2 - round_ // self.rounds
        return (2 * ((np.arange(self.ranks) + shift) % self.ranks) + round_ % 2)[:, None]

    def cells(self, rank: int, round_: int) -> list[tuple[int, int]]:
        return [(rank, int(self.needed(round_)[rank, 0]))]


class Tournament(Layout):
    """One table. Its blocks are paired round-robin; a block meets itself in the first round of a pass."""

    def __init__(self, ranks: int) -> None:
        self.ranks, self.rounds = ranks, 2 * ranks - 1
        self.source_blocks = self.target_blocks = 2 * ranks

    def needed(self, round_: int) -> Array:
        seats = np.arange(self.ranks)
        pairs = np.column_stack([round_ + seats, round_ - seats]) % self.rounds
        pairs[0, 1] = self.rounds
        return pairs

    def cells(self, rank: int, round_: int) -> list[tuple[int, int]]:
        a, b = self.needed(round_)[rank].tolist()
        return [(a, b), (b, a)] + ([(a, a), (b, b)] if round_ % self.rounds == 0 else [])

    def trainers(self) -> Array:
        trainers, seats = np.empty((self.source_blocks,) * 2, np.int32), np.arange(self.ranks)
        for round_ in range(self.rounds):
            a, b = self.needed(round_).T
            trainers[a, b] = trainers[b, a] = seats
        a, b = self.needed(0).T
        trainers[a, a] = trainers[b, b] = seats
        return trainers


def round_parts(start: Fraction, stop: Fraction) -> Iterator[tuple[int, float, float]]:
    """Cuts a stretch, measured in rounds, into (round, from share, to share)."""
    for round_ in range(floor(start), ceil(stop)):
        yield round_, max(float(start - round_), 0.0), min(float(stop - round_), 1.0)


def pair_moves(before: Array, after: Array) -> list[tuple[int, int]]:
    """For each block that leaves its node, the block that arrives there in its place.

    Moves are split into cycles, which all ranks list in one order: in each, every member sends one block and gets one.
    So swapping them one after another in place cannot deadlock.
    """
    leaving: dict[int, list[int]] = {}
    for block in np.flatnonzero(before != after).tolist():
        leaving.setdefault(int(before[block]), []).append(block)
    moves = []
    for origin in sorted(leaving):
        path: list[int] = []
        places, at = {origin: 0}, origin
        while leaving[at]:
            path.append(leaving[at].pop())
            at = int(after[path[-1]])
            if at in places:
                cycle, path = path[places[at] :], path[: places[at]]
                for i, block in enumerate(cycle):
                    del places[int(before[block])]
                    moves.append((block, cycle[i - 1]))
            places[at] = len(path)
    return moves
