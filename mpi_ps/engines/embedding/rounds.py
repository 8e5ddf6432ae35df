"""Which blocks meet on which rank in which round. No MPI here.

Row r is in block r % blocks. Rows are sorted by degree, so blocks get equal numbers of rows and nearly equal weight.
Rounds count from the start of the run.
"""

from collections.abc import Iterator

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.engines.embedding.sizes import ceil_div

Cell = tuple[int, int]  # The numbers of a source block and a target block.


class Layout:
    """A schedule. In a pass every cell is trained once, and in a round no two ranks have the same block."""

    ranks: int
    rounds: int  # In a pass.
    source_blocks: int
    target_blocks: int
    spans_nodes = False  # Whether its ranks are on several nodes, so that moving blocks costs time.
    block_sets = 1  # The travelling blocks form so many sets, and the rounds use one set after another.

    def blocks_of(self, rank: int, round_: int) -> tuple[int, ...]:
        """The travelling blocks that a rank works on in a round."""
        raise NotImplementedError

    def blocks_by_rank(self, round_: int) -> Array:
        """`blocks_of` for all ranks, with a row for each."""
        raise NotImplementedError

    def turns(self, round_: int) -> int:
        """How often this round's blocks have been passed on. Every turn moves them between the same ranks."""
        return round_

    def cells(self, rank: int, round_: int) -> list[Cell]:
        """The cells that a rank trains in a round, in order."""
        raise NotImplementedError

    def cells_of(self, rank: int) -> list[Cell]:
        """All of a rank's cells, which are the same in every pass."""
        return sorted(cell for round_ in range(self.rounds) for cell in self.cells(rank, round_))

    @property
    def block_counts(self) -> tuple[int, int]:
        return self.source_blocks, self.target_blocks

    @property
    def cells_per_rank(self) -> int:
        return self.source_blocks * self.target_blocks // self.ranks

    # The next two compute where a pair belongs, since a table of all cells would grow as the ranks squared.

    def rank_keys(self, pairs: Array) -> Array:
        """For each pair of rows, a number whose remainder by `ranks` is the rank that trains it."""
        return pairs[:, 0]

    def cell_keys(self, pairs: Array) -> Array:
        """For each of one rank's pairs, a number whose remainder by `cells_per_rank` tells its cell from the others."""
        return pairs[:, 1]


class Stripes(Layout):
    """Sources are split and targets are not: one rank's whole model, or the workers of the column engine."""

    def __init__(self, ranks: int) -> None:
        self.ranks = ranks
        self.rounds = 1
        self.source_blocks = ranks
        self.target_blocks = 1

    def blocks_of(self, rank: int, round_: int) -> tuple[int, ...]:
        return (0,)

    def blocks_by_rank(self, round_: int) -> Array:
        return np.zeros((self.ranks, 1), np.int64)

    def turns(self, round_: int) -> int:
        return 0

    def cells(self, rank: int, round_: int) -> list[Cell]:
        return [(rank, 0)]


class Ring(Layout):
    """Two tables. A rank keeps its source block. Of its two target blocks, one travels while the other is trained.

    Even rounds train the even target blocks, and odd rounds the odd ones.
    """

    block_sets = 2

    def __init__(self, ranks: int) -> None:
        self.ranks = ranks
        self.rounds = 2 * ranks
        self.source_blocks = ranks
        self.target_blocks = 2 * ranks

    def blocks_of(self, rank: int, round_: int) -> tuple[int, ...]:
        place_in_set = (rank + self.turns(round_)) % self.ranks
        return (2 * place_in_set + round_ % 2,)

    def blocks_by_rank(self, round_: int) -> Array:
        places_in_set = (np.arange(self.ranks) + self.turns(round_)) % self.ranks
        blocks = 2 * places_in_set + round_ % 2
        return blocks[:, None]

    def turns(self, round_: int) -> int:
        # A pass starts with the blocks that the last one ended with, which saves a turn.
        passes_done = round_ // self.rounds
        return round_ // 2 - passes_done

    def cells(self, rank: int, round_: int) -> list[Cell]:
        (target,) = self.blocks_of(rank, round_)
        return [(rank, target)]


class Tournament(Layout):
    """One table. Its blocks are paired round-robin, and a block meets itself in the first round of a pass.

    In round t, rank r has the blocks t + r and t - r, modulo the rounds. Rank 0 has block t and the last block.
    So two other blocks a and b meet in round (a + b) / 2, on rank ±(a - b) / 2, both modulo the rounds.
    """

    def __init__(self, ranks: int) -> None:
        self.ranks = ranks
        self.rounds = 2 * ranks - 1
        self.source_blocks = 2 * ranks
        self.target_blocks = 2 * ranks
        self.last_block = 2 * ranks - 1
        # Half of each number, modulo the rounds. Since 2 * ranks leaves 1, halving is multiplying by the ranks.
        numbers = np.arange(2 * self.target_blocks)
        self.half_of = (numbers * ranks % self.rounds).astype(np.int32)

    def blocks_of(self, rank: int, round_: int) -> tuple[int, ...]:
        first = (round_ + rank) % self.rounds
        if rank == 0:
            return first, self.last_block
        return first, (round_ - rank) % self.rounds

    def blocks_by_rank(self, round_: int) -> Array:
        ranks = np.arange(self.ranks)
        blocks = np.column_stack([round_ + ranks, round_ - ranks]) % self.rounds
        blocks[0, 1] = self.last_block
        return blocks

    def cells(self, rank: int, round_: int) -> list[Cell]:
        a, b = self.blocks_of(rank, round_)
        if round_ % self.rounds == 0:
            return [(a, b), (b, a), (a, a), (b, b)]
        return [(a, b), (b, a)]

    def _blocks_of_pairs(self, pairs: Array) -> tuple[Array, Array]:
        blocks = pairs - pairs // self.target_blocks * self.target_blocks  # Several times quicker than NumPy's %.
        return blocks[:, 0], blocks[:, 1]

    def rank_keys(self, pairs: Array) -> Array:
        a, b = self._blocks_of_pairs(pairs)
        # Block a meets itself in round 0, where it is on rank ±a.
        offset = np.where(a == b, a, self.half_of.take(np.abs(a - b)))
        rank = np.minimum(offset, self.rounds - offset)
        has_last_block = np.maximum(a, b) == self.last_block
        return np.where(has_last_block, 0, rank)

    def cell_keys(self, pairs: Array) -> Array:
        """Two keys for each round, and then two for the cells of a block with itself."""
        a, b = self._blocks_of_pairs(pairs)
        is_one_block = a == b
        has_last_block = np.maximum(a, b) == self.last_block
        round_ = np.where(has_last_block, np.minimum(a, b), self.half_of.take(a + b))
        round_ = np.where(is_one_block, self.rounds, round_)
        is_second = np.where(is_one_block, a >= self.ranks, a > b)
        return 2 * round_ + is_second


def round_parts(first: int, last: int, length: int, rounds: int) -> Iterator[tuple[int, float, float]]:
    """Cuts the units from `first` up to `last` at the ends of rounds, in a run of `length` units and `rounds` rounds.

    Yields each round, and where its part starts and stops as shares from 0 to 1.
    """
    # Counted in units times rounds, every round is `length` long, and so starts at a whole number.
    start = first * rounds
    stop = last * rounds
    for round_ in range(start // length, ceil_div(stop, length)):
        round_start = round_ * length
        start_share = max((start - round_start) / length, 0.0)
        stop_share = min((stop - round_start) / length, 1.0)
        yield round_, start_share, stop_share
