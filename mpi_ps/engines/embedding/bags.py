"""The bag engine, for CBOW: the ranks of one node train whole tables in shared memory.

A bag is a sample with several sources. Those lie in many blocks, so the block engine cannot train it.
A step is cut into short rounds. In each, a rank copies the rows that another rank wants too, and trains its copies.
The kernel then merges the copies in a fixed order.
"""

from typing import Protocol, cast

import numpy as np

from mpi_ps.base import rng
from mpi_ps.base.arrays import Array, as_slice, even_part
from mpi_ps.base.pieces import Piece
from mpi_ps.cluster.mpi.team import Team
from mpi_ps.engines.contract import Engine, Rate, Stats
from mpi_ps.engines.embedding.sizes import ALIAS_WORDS, ceil_div, padded
from mpi_ps.engines.embedding.task import TOUCH_LIMIT, Task, needs_damping
from mpi_ps.engines.replicated import CopiedTable
from mpi_ps.kernels import native

# The bags of one rank in a round. In a longer round the ranks want more of the same rows, and their copies are staler.
LEAST_ROUND_BAGS = 64
MOST_ROUND_BAGS = 2048
ROWS_PER_BAG = 4  # Within those limits, the ranks together train one bag in a round for so many rows of the table.

TABLES = 2  # The sources and the targets.
MARK_SETS = 2  # A rank marks the rows of the next round while others still read the marks of the last.


class BagSamples(Protocol):
    """What this engine needs of its samples, besides `Samples`."""

    window: int
    samples_per_token: float  # The bags that a token gives, on average.

    def bags_between(self, start: int, stop: int) -> tuple[Array, Array]:
        """The source rows of these tokens' bags, and for each bag where its sources are and what its target is."""


def _rounds_per_step(task: Task, ranks: int) -> int:
    samples = cast(BagSamples, task.samples)
    round_bags = task.rows // (ROWS_PER_BAG * ranks)
    round_bags = min(MOST_ROUND_BAGS, max(LEAST_ROUND_BAGS, round_bags))
    step_bags = ceil_div(task.samples.batch, ranks) * samples.samples_per_token
    return max(1, round(step_bags / round_bags))


def _most_copies(task: Task, ranks: int, rounds: int) -> int:
    """The most rows of one table that a rank may have to copy in a round."""
    if ranks == 1:
        return 0
    samples = cast(BagSamples, task.samples)
    bags = ceil_div(task.samples.batch, ranks) // rounds + 1
    sources = bags + 2 * samples.window
    negatives = (bags // native.GROUP_SIZE + 1) * task.negatives
    return min(task.rows, max(sources, bags + negatives))


def _frozen_flags(task: Task, table: str, copy_rows: int) -> Array | None:
    """The flags of a table that is followed by so many rows for copies."""
    if table not in task.frozen:
        return None
    return np.pad(task.frozen[table], (0, copy_rows))


class BagEngine(Engine):
    def __init__(self, task: Task, team: Team) -> None:
        self.task = task
        self.team = team
        self.total_steps = task.total_steps
        self.rounds = _rounds_per_step(task, team.size)

        # Each rank's copies are further rows at the end of the tables.
        copies_per_rank = _most_copies(task, team.size, self.rounds)
        copy_rows = team.size * copies_per_rank
        self.tables = team.zeros((TABLES, task.rows + copy_rows, padded(task.dim)))

        self.alias = team.zeros((task.rows, ALIAS_WORDS), np.uint32)
        noise = task.noise(range(task.rows))
        if team.index == 0:
            native.build_alias(noise, self.alias)
        self.damped = needs_damping(task, noise)

        # Which rows each rank wants, and which it has copied. kernels/bags.pxi explains the axes.
        marks = team.zeros((MARK_SETS, team.size, TABLES, native.BAG_MARK_WORDS), np.uint64)
        copied = team.zeros((team.size, TABLES, copies_per_rank + 1, 2), np.int32)
        batch = native.SampleKernel(padded(task.dim), task.negatives, native.GROUP_SIZE, TOUCH_LIMIT)
        frozen_sources = _frozen_flags(task, task.source, copy_rows)
        frozen_targets = _frozen_flags(task, task.target, copy_rows)
        batch.freeze(frozen_sources, frozen_targets)
        self.kernel = native.BagRounds(team.gate, batch, self.tables, task.rows, marks, copied)

        for piece in self.pieces():
            task.initialise(piece)

    def pieces(self) -> list[Piece]:
        task = self.task
        shape = (task.rows, task.dim)
        rows = even_part(task.rows, self.team.index, self.team.size)
        pieces = []
        for name, table in zip([task.source, task.target], self.tables, strict=True):
            pieces.append(Piece(name, shape, rows, table[as_slice(rows), : task.dim]))
        return pieces

    def run(self, steps: range, rate: Rate) -> Stats:
        task = self.task
        team = self.team
        samples = cast(BagSamples, task.samples)
        stats = Stats()
        team.barrier()  # Other ranks may still be filling their rows.
        for step in steps:
            start, stop = task.units(step)
            part = even_part(stop - start, team.index, team.size)
            sources, bags = samples.bags_between(start + part.start, start + part.stop)
            rates = np.array([rate(step + round_ / self.rounds) for round_ in range(self.rounds)])
            key = rng.key(task.seed, "negatives", step, team.index)
            stats.loss += self.kernel.run(sources, bags, self.alias, key, rates, self.damped)
            stats.samples += len(bags)
        return stats

    # As one of several replicas.

    def copied_tables(self) -> list[CopiedTable]:
        return [CopiedTable(table[: self.task.rows, : self.task.dim]) for table in self.tables]

    def before_merge(self, share: float) -> None:
        self.team.barrier()

    def after_merge(self, share: float) -> None:
        self.team.barrier()
