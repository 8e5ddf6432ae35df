"""The block engine: ranks train disjoint blocks of rows and pass blocks on, so no two ever touch one row."""

from collections.abc import Sequence

from mpi_ps.base import rng
from mpi_ps.base.pieces import Piece
from mpi_ps.cluster.mpi.team import Team
from mpi_ps.engines.contract import Engine, Rate, Stats
from mpi_ps.engines.embedding.cells import CellTrainer, NegativeSampling
from mpi_ps.engines.embedding.ranking import RankingTask, SampledSoftmax
from mpi_ps.engines.embedding.rotation import Rotation
from mpi_ps.engines.embedding.rounds import Layout, Ring, Stripes, Tournament, round_parts
from mpi_ps.engines.embedding.task import Task

SLICE = 1 << 15  # Samples trained at one rate.


def choose_layout(task: Task, ranks: int, apart: bool = False) -> Layout:
    if ranks == 1:
        return Stripes(1)
    layout = Tournament(ranks) if task.source == task.target else Ring(ranks)
    layout.apart = apart
    return layout


def trainer_for(task: Task) -> type[CellTrainer]:
    return SampledSoftmax if isinstance(task, RankingTask) else NegativeSampling


class BlockEngine(Engine):
    def __init__(
        self,
        task: Task,
        team: Team,
        nodes: Sequence[int],
        halved: bool = False,
        trainer: type[CellTrainer] | None = None,
    ) -> None:
        self.task, self.world, self.total_steps = task, team.world, task.total_steps
        self.layout = choose_layout(task, self.world.size, len(set(nodes)) > 1)
        self.feed = task.samples.for_blocks(self.layout, self.world)
        self.rotation = Rotation(task, self.layout, team, nodes, halved)
        self.trainer = (trainer or trainer_for(task))(task, self.rotation.held, self.layout, self.world)
        self.open_pass = -1
        self.rounds = self.feed.passes * self.layout.rounds  # Of the whole run.
        self.steps_per_round = task.samples.length / task.samples.batch / self.rounds
        for piece in self.pieces():
            task.initialise(piece)

    def pieces(self) -> list[Piece]:
        return self.rotation.pieces() + self.trainer.pieces()

    def drain(self) -> None:
        self.rotation.drain()
        self.trainer.drain(self.rotation.held)

    def restored(self, step: int) -> None:
        self.trainer.restored(self.rotation.held)

    def run(self, steps: range, rate: Rate) -> Stats:
        """A block may still be on its way at the end, since its journey can take longer than a span."""
        stats = Stats()
        for step in steps:  # Cut at every step, so that the result is the same wherever spans end.
            first, last = self.task.units(step)
            for round_, start, stop in round_parts(first * self.rounds, last * self.rounds, self.task.samples.length):
                self._train(round_, start, stop, rate, stats)
            stats.bytes_sent += self.trainer.end_step()
        stats.bytes_sent += self.rotation.transfers.bytes_sent
        self.rotation.transfers.bytes_sent = 0
        return stats

    def _train(self, round_: int, start: float, stop: float, rate: Rate, stats: Stats) -> None:
        rotation = self.rotation
        transfers = rotation.transfers
        if round_ // self.layout.rounds != self.open_pass:
            self.open_pass = round_ // self.layout.rounds
            stats.bytes_sent += self.feed.open(self.open_pass)
        rotation.bring(round_)
        for cell in self.layout.cells(self.world.rank, round_):
            samples = self.feed.draw(self.open_pass, cell, start, stop)
            for at in range(0, len(samples), SLICE):
                self.trainer.step = (round_ + start + (stop - start) * at / len(samples)) * self.steps_per_round
                now = rate(self.trainer.step)
                counter = rng.key(round_, *cell, int(start * 2**40), at)
                self.trainer.meanwhile = transfers.advance if transfers.completed < transfers.added else None
                stats.loss += self.trainer.train(*rotation.blocks(cell), samples[at : at + SLICE], now, counter)
            stats.samples += len(samples)
        if stop == 1:
            rotation.end(round_)
