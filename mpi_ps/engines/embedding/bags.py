"""The engine for bags of rows, which lie in many blocks: the ranks of one node train whole tables that they share."""

from typing import Protocol, cast

import numpy as np

from mpi_ps.base import rng
from mpi_ps.base.arrays import Array, as_slice, even_part
from mpi_ps.base.pieces import Piece
from mpi_ps.cluster.mpi.team import Team
from mpi_ps.engines.contract import Engine, Rate, Stats
from mpi_ps.engines.embedding.task import TOUCH_LIMIT, Task, needs_damping, padded
from mpi_ps.kernels import native

ROUND_BAGS = (64, 2048)  # The least and the most for one rank. A longer round has more rows in common, and is staler.


class Bags(Protocol):
    window: int
    per_token: float

    def bags_between(self, start: int, stop: int) -> tuple[Array, Array]: ...


def round_shape(task: Task, ranks: int) -> tuple[int, int]:
    """The rounds of a step, and the most rows that a rank may have to copy in one."""
    samples = cast(Bags, task.samples)
    size, tokens = min(ROUND_BAGS[1], max(ROUND_BAGS[0], task.rows // (4 * ranks))), -(-task.samples.batch // ranks)
    rounds = max(1, round(tokens * samples.per_token / size))
    most = tokens // rounds + 1
    touched = most + max(2 * samples.window, (most // native.GROUP_SIZE + 1) * task.negatives)
    return rounds, min(task.rows, touched) if ranks > 1 else 0


class BagEngine(Engine):
    def __init__(self, task: Task, team: Team) -> None:
        self.task = task
        self.team = team
        self.total_steps = task.total_steps
        self.rounds, capacity = round_shape(task, team.size)
        self.tables = team.zeros((2, task.rows + team.size * capacity, padded(task.dim)))
        self.alias, noise = team.zeros((task.rows, 2), np.uint32), task.noise(range(task.rows))
        if team.index == 0:
            native.build_alias(noise, self.alias)
        self.damped = needs_damping(task, noise)
        marks = team.zeros((2, team.size, 2, native.BAG_MARK_WORDS), np.uint64)
        copied = team.zeros((team.size, 2, capacity + 1, 2), np.int32)
        batch = native.Batch(padded(task.dim), task.negatives, native.GROUP_SIZE, TOUCH_LIMIT)
        flags = [task.frozen.get(table) for table in (task.source, task.target)]
        batch.freeze(*(None if own is None else np.pad(own, (0, team.size * capacity)) for own in flags))
        self.kernel = native.BagRounds(team.gate, batch, self.tables, task.rows, marks, copied)
        for piece in self.pieces():
            task.initialise(piece)

    def pieces(self) -> list[Piece]:
        task = self.task
        rows = even_part(task.rows, self.team.index, self.team.size)
        tables = zip([task.source, task.target], self.tables, strict=True)
        return [Piece(name, (task.rows, task.dim), rows, table[as_slice(rows), : task.dim]) for name, table in tables]

    def run(self, steps: range, rate: Rate) -> Stats:
        stats, task, team = Stats(), self.task, self.team
        team.barrier()  # Others may still be filling their rows.
        for step in steps:
            start, stop = task.units(step)
            part = even_part(stop - start, team.index, team.size)
            members, bags = cast(Bags, task.samples).bags_between(start + part.start, start + part.stop)
            rates = np.array([rate(step + round_ / self.rounds) for round_ in range(self.rounds)])
            key = rng.key(task.seed, "negatives", step, team.index)
            stats.loss += self.kernel.run(members, bags, self.alias, key, rates, self.damped)
            stats.samples += len(bags)
        return stats
