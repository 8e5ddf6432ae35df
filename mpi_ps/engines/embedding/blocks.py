"""The block engine: ranks train disjoint blocks of rows and pass blocks on, so no two ever touch one row."""

from collections.abc import Sequence

from mpi_ps.base import rng
from mpi_ps.base.pieces import Piece
from mpi_ps.cluster.mpi.team import Team
from mpi_ps.engines.contract import Engine, Rate, Stats
from mpi_ps.engines.embedding.cells import CellTrainer, NegativeSampling
from mpi_ps.engines.embedding.ranking import RankingTask, SampledSoftmax
from mpi_ps.engines.embedding.rotation import Rotation
from mpi_ps.engines.embedding.rounds import Cell, Layout, Ring, Stripes, Tournament, round_parts
from mpi_ps.engines.embedding.task import Task

SAMPLES_PER_CALL = 1 << 15  # The most that a trainer gets at once. They are trained at one learning rate.
SHARE_SCALE = 1 << 40  # Turns a share of a round into a whole number, for a random key.


def choose_layout(task: Task, ranks: int, spans_nodes: bool = False) -> Layout:
    if ranks == 1:
        return Stripes(1)
    layout = Tournament(ranks) if task.has_one_table else Ring(ranks)
    layout.spans_nodes = spans_nodes
    return layout


def trainer_type_for(task: Task) -> type[CellTrainer]:
    return SampledSoftmax if isinstance(task, RankingTask) else NegativeSampling


class BlockEngine(Engine):
    """The layout names this rank's cells, the rotation brings their blocks, and the feed gives their samples."""

    def __init__(
        self,
        task: Task,
        team: Team,
        nodes: Sequence[int],
        sends_bfloat16: bool = False,
        trainer_type: type[CellTrainer] | None = None,
    ) -> None:
        """Collective. `team` is the ranks of this node, and `nodes` names the node of every rank."""
        self.task = task
        self.world = team.world
        self.total_steps = task.total_steps
        self.layout = choose_layout(task, self.world.size, spans_nodes=len(set(nodes)) > 1)
        self.feed = task.samples.for_blocks(self.layout, self.world)
        self.rotation = Rotation(task, self.layout, team, nodes, sends_bfloat16)
        trainer_type = trainer_type or trainer_type_for(task)
        self.trainer = trainer_type(task, self.rotation.held, self.layout, self.world)
        self.open_pass = -1  # The pass whose samples the feed has ready.
        self.total_rounds = self.feed.passes * self.layout.rounds
        self.steps_per_round = task.samples.length / task.samples.batch / self.total_rounds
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
        """A block may still be on its way at the end, since its transfer can take longer than a span."""
        stats = Stats()
        length = self.task.samples.length
        for step in steps:  # Rounds are cut at every step, so that the result is the same wherever spans end.
            first, last = self.task.units(step)
            for round_, start, stop in round_parts(first, last, length, self.total_rounds):
                self._train_round(round_, start, stop, rate, stats)
            stats.bytes_sent += self.trainer.end_step()
        stats.bytes_sent += self.rotation.transfers.take_bytes_sent()
        return stats

    def _train_round(self, round_: int, start: float, stop: float, rate: Rate, stats: Stats) -> None:
        """Trains a part of a round. `start` and `stop` are shares of it, from 0 to 1."""
        pass_ = round_ // self.layout.rounds
        if pass_ != self.open_pass:
            self.open_pass = pass_
            stats.bytes_sent += self.feed.open(pass_)
        self.rotation.begin_round(round_)
        for cell in self.layout.cells(self.world.rank, round_):
            self._train_cell(cell, round_, start, stop, rate, stats)
        if stop == 1:
            self.rotation.end_round(round_)

    def _train_cell(self, cell: Cell, round_: int, start: float, stop: float, rate: Rate, stats: Stats) -> None:
        trainer = self.trainer
        transfers = self.rotation.transfers
        samples = self.feed.draw(self.open_pass, cell, start, stop)
        source, target = self.rotation.blocks(cell)
        for first in range(0, len(samples), SAMPLES_PER_CALL):
            rounds_done = round_ + start + (stop - start) * first / len(samples)
            trainer.step = rounds_done * self.steps_per_round
            blocks_travel = transfers.completed < transfers.added
            trainer.meanwhile = transfers.advance if blocks_travel else None
            counter = rng.key(round_, *cell, int(start * SHARE_SCALE), first)
            part = samples[first : first + SAMPLES_PER_CALL]
            stats.loss += trainer.train(source, target, part, rate(trainer.step), counter)
        stats.samples += len(samples)
