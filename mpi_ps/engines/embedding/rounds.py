"""Which blocks meet on which rank in which round. Row r is in block r % blocks; rows are sorted by degree, so
blocks get equal numbers of rows and nearly equal weight."""

from collections.abc import Iterator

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

    def blocks_of(self, rank: int, round_: int) -> tuple[int, ...]:
        """One rank's row of `needed`."""
        raise NotImplementedError

    def turns(self, round_: int) -> int:
        """How often this round's blocks have been passed on. Every turn moves them between the same ranks."""
        return round_

    def cells(self, rank: int, round_: int) -> list[tuple[int, int]]:
        raise NotImplementedError

    def cells_of(self, rank: int) -> list[tuple[int, int]]:
        """All of a rank's cells, which are the same in every pass."""
        return sorted(cell for round_ in range(self.rounds) for cell in self.cells(rank, round_))

    @property
    def blocks(self) -> tuple[int, int]:
        return self.source_blocks, self.target_blocks

    @property
    def cells_per_rank(self) -> int:
        return self.source_blocks * self.target_blocks // self.ranks

    # These two stand in for a table of all cells, which would grow as the ranks squared.

    def rank_keys(self, pairs: Array) -> Array:
        """For each pair of rows, a number whose remainder by `ranks` is the rank that trains it."""
        return pairs[:, 0]

    def cell_keys(self, pairs: Array) -> Array:
        """For each of one rank's pairs, a number whose remainder by `cells_per_rank` tells its cell from the others."""
        return pairs[:, 1]


class Stripes(Layout):
    """Sources are split and targets are not: one rank's whole model, or the workers of the column engine."""

    def __init__(self, ranks: int) -> None:
        self.ranks = self.source_blocks = ranks
        self.rounds = self.target_blocks = 1

    def needed(self, round_: int) -> Array:
        return np.zeros((self.ranks, 1), np.int64)

    def blocks_of(self, rank: int, round_: int) -> tuple[int, ...]:
        return (0,)

    def turns(self, round_: int) -> int:
        return 0

    def cells(self, rank: int, round_: int) -> list[tuple[int, int]]:
        return [(rank, 0)]


class Ring(Layout):
    """Two tables. A rank keeps its source block; of its two target blocks, one travels while the other trains."""

    rest = 2

    def __init__(self, ranks: int) -> None:
        self.ranks = self.source_blocks = ranks
        self.rounds = self.target_blocks = 2 * ranks

    def turns(self, round_: int) -> int:
        # A pass starts with the blocks that the last one ended with, which saves a transfer.
        return round_ // 2 - round_ // self.rounds

    def needed(self, round_: int) -> Array:
        return (2 * ((np.arange(self.ranks) + self.turns(round_)) % self.ranks) + round_ % 2)[:, None]

    def blocks_of(self, rank: int, round_: int) -> tuple[int, ...]:
        return (2 * ((rank + self.turns(round_)) % self.ranks) + round_ % 2,)

    def cells(self, rank: int, round_: int) -> list[tuple[int, int]]:
        return [(rank, self.blocks_of(rank, round_)[0])]


class Tournament(Layout):
    """One table. Its blocks are paired round-robin; a block meets itself in the first round of a pass.

    In round t, rank r has the blocks t + r and t - r, modulo the rounds. Rank 0 has block t and the last block.
    """

    def __init__(self, ranks: int) -> None:
        self.ranks = ranks
        self.rounds = self.last_block = 2 * ranks - 1
        self.source_blocks = self.target_blocks = 2 * ranks
        # By a + b, half of it modulo the rounds, which are odd: the round in which blocks a and b meet.
        self.halves = (np.arange(2 * self.target_blocks) * ranks % self.rounds).astype(np.int32)

    def needed(self, round_: int) -> Array:
        ranks = np.arange(self.ranks)
        pairs = np.column_stack([round_ + ranks, round_ - ranks]) % self.rounds
        pairs[0, 1] = self.last_block
        return pairs

    def blocks_of(self, rank: int, round_: int) -> tuple[int, ...]:
        second = (round_ - rank) % self.rounds if rank else self.last_block
        return (round_ + rank) % self.rounds, second

    def cells(self, rank: int, round_: int) -> list[tuple[int, int]]:
        a, b = self.blocks_of(rank, round_)
        if round_ % self.rounds == 0:
            return [(a, b), (b, a), (a, a), (b, b)]
        return [(a, b), (b, a)]

    def _blocks_of_pairs(self, pairs: Array) -> tuple[Array, Array]:
        blocks = pairs - pairs // self.target_blocks * self.target_blocks  # Several times quicker than NumPy's %.
        return blocks[:, 0], blocks[:, 1]

    def rank_keys(self, pairs: Array) -> Array:
        a, b = self._blocks_of_pairs(pairs)
        offset = np.where(a == b, a, self.halves.take(np.abs(a - b)))
        rank = np.minimum(offset, self.rounds - offset)
        return np.where(np.maximum(a, b) == self.last_block, 0, rank)

    def cell_keys(self, pairs: Array) -> Array:
        """Two for each round, and then the two cells of a block with itself."""
        a, b = self._blocks_of_pairs(pairs)
        round_ = np.where(np.maximum(a, b) == self.last_block, np.minimum(a, b), self.halves.take(a + b))
        round_ = np.where(a == b, self.rounds, round_)
        is_second = np.where(a == b, a >= self.ranks, a > b)
        return 2 * round_ + is_second


def round_parts(start: int, stop: int, per_round: int) -> Iterator[tuple[int, float, float]]:
    """Cuts a stretch into (round, from share, to share), where a round is `per_round` long."""
    for round_ in range(start // per_round, -(-stop // per_round)):
        begin = round_ * per_round
        yield round_, max((start - begin) / per_round, 0.0), min((stop - begin) / per_round, 1.0)


def next_seats(layout: Layout, round_: int, later: int) -> Array:
    """Where each block of a round sits in a later one that uses the same blocks. Seats index the flat `needed`."""
    blocks_later = layout.needed(later).ravel()
    seat_of = np.empty(layout.target_blocks, np.int64)
    seat_of[blocks_later] = np.arange(len(blocks_later))
    return seat_of[layout.needed(round_).ravel()]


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
