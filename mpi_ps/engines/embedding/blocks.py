"""The block engine: ranks train disjoint blocks of rows and pass blocks on, so no two ever touch one row."""

from collections.abc import Iterator
from fractions import Fraction

from mpi_ps.base import rng
from mpi_ps.base.pieces import Piece
from mpi_ps.cluster.mpi.world import World
from mpi_ps.engines.contract import Engine, Rate, Stats
from mpi_ps.engines.embedding.cells import CellTrainer
from mpi_ps.engines.embedding.rotation import Rotation
from mpi_ps.engines.embedding.rounds import Layout, Ring, Stripes, Tournament, round_parts
from mpi_ps.engines.embedding.task import Task

MIN_ROWS_PER_RANK = 64  # Negatives come from one block, and a smaller one is too poor a sample of the graph.
SLICE = 1 << 15  # Samples trained at one rate, and between two looks at the transfers.


def choose_layout(task: Task, ranks: int) -> Layout:
    active = min(ranks, task.rows // MIN_ROWS_PER_RANK)
    if active < 2 or task.samples.bags:  # A bag's rows would lie in many blocks.
        return Stripes(1)
    return Tournament(active) if task.source == task.target else Ring(active)


class BlockEngine(Engine):
    def __init__(self, task: Task, world: World, trainer: type[CellTrainer]) -> None:
        self.task, self.world, self.total_steps = task, world, task.total_steps
        self.layout = choose_layout(task, world.size)
        self.feed = task.samples.for_blocks(self.layout, world)
        self.rotation = Rotation(task, self.layout, world, trainer.state)
        self.trainer = trainer(task, self.rotation.travelling.values(), world)
        self.open_pass = -1
        for piece in self.pieces():
            task.initialise(piece)

    def pieces(self) -> list[Piece]:
        return self.rotation.pieces()

    def run(self, steps: range, rate: Rate) -> Stats:
        stats, rotation, rounds = Stats(), self.rotation, self.feed.passes * self.layout.rounds
        steps_per_round = self.task.samples.length / self.task.samples.batch / rounds
        for round_, start, stop in self._parts(steps, rounds):
            if round_ // self.layout.rounds != self.open_pass:
                self.open_pass = round_ // self.layout.rounds
                stats.bytes_sent += rotation.settle() + self.feed.open(self.open_pass)
            if self.world.rank >= self.layout.ranks:
                continue
            rotation.bring(round_)
            for cell in self.layout.cells(self.world.rank, round_):
                samples = self.feed.draw(self.open_pass, cell, start, stop)
                for at in range(0, len(samples), SLICE):
                    now = rate((round_ + start + (stop - start) * at / len(samples)) * steps_per_round)
                    counter = rng.key(round_, *cell, int(start * 2**40), at)
                    stats.loss += self.trainer.train(*rotation.blocks(cell), samples[at : at + SLICE], now, counter)
                    rotation.transfers.advance()
                stats.samples += len(samples)
        stats.bytes_sent += rotation.settle()
        return stats

    def _parts(self, steps: range, rounds: int) -> Iterator[tuple[int, float, float]]:
        # Cut at every step, so that the result is the same wherever spans end.
        for step in steps:
            yield from round_parts(
                *(Fraction(unit * rounds, self.task.samples.length) for unit in self.task.units(step))
            )
