"""Trains a cell of pairs or triples to rank each sample's target above the other targets."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from mpi_ps.base import rng
from mpi_ps.base.arrays import Array, aligned_zeros, even_part
from mpi_ps.base.pieces import Piece
from mpi_ps.cluster.mpi.world import World
from mpi_ps.engines.embedding.cells import CellTrainer
from mpi_ps.engines.embedding.rotation import Block
from mpi_ps.engines.embedding.task import Task, padded
from mpi_ps.kernels import native

RELATIONS = "relation", "reverse_relation"


@dataclass
class RankingTask(Task):
    score: str = "cosine"
    group: int = 256  # Samples that share their negatives, and are one update.
    scale: float = 1.0
    penalty: float = 0.0
    first_bound: float = 1e-3 * math.sqrt(3)
    correction: float = 1.0  # The power of a negative's weight, which is the rows that it stands for.
    state = ("squares",)

    def initialise(self, piece: Piece) -> None:
        bound = 1.0 if self.score == "rotate" and piece.name in RELATIONS else self.first_bound
        if piece.name in self.tables:
            rng.fill_uniform(piece.data, rng.key(self.seed, piece.name), piece.rows, -bound, bound)
        else:
            piece.data[:] = 0


class Relations:
    """Every rank trains its own copy for a step. Row 2r is relation r, and row 2r + 1 its reverse."""

    def __init__(self, task: RankingTask, world: World | None) -> None:
        self.task, self.world, self.rows = task, world, range(task.rows_of(RELATIONS[0]))
        self.layers = aligned_zeros((2, 2 * len(self.rows), padded(task.dim)))
        flags = task.frozen_in(RELATIONS[0], self.rows)
        self.frozen = None if flags is None else flags.repeat(2)
        self.uses, self.before = np.zeros(2 * len(self.rows)), self.layers[:, :0]

    def pieces(self) -> list[Piece]:
        pieces = [self.task.pieces(name, self.rows, self.layers[:, i::2]) for i, name in enumerate(RELATIONS)]
        for piece in pieces[0] + pieces[1]:
            piece.copy = bool(self.world and self.world.rank)
        return pieces[0] + pieces[1]

    def use(self, rows: Array) -> None:
        if self.world and self.world.size > 1:
            self.before = self.before if self.uses.any() else self.layers.copy()
            self.uses += np.bincount(rows, minlength=len(self.uses))

    def merge(self) -> int:
        """The copies head for the same value, so their changes are averaged; squared gradients add up."""
        if not self.world or self.world.size == 1:
            return 0
        before = self.before if self.uses.any() else self.layers
        uses = self.world.sum_in_order(self.uses)
        used = np.flatnonzero(uses)
        changes = self.layers[:, used] - (start := before[:, used])
        changes[0] *= (self.uses[used] / uses[used]).astype(np.float32)[:, None]
        self.layers[:, used], self.uses[:] = start + self.world.sum_in_order(changes), 0
        return 2 * (changes.nbytes + uses.nbytes) * (self.world.size - 1) // self.world.size


class SampledSoftmax(CellTrainer):
    """AdaGrad on a softmax over the target and negatives from the blocks in hand."""

    task: RankingTask

    def __init__(self, task: RankingTask, blocks: Iterable[Block], world: World | None) -> None:
        super().__init__(task, blocks, world)
        self.kernel = native.SoftmaxSteps(
            task.score, padded(task.dim), task.group, task.negatives, task.scale, task.penalty
        )
        self.relations = Relations(task, world) if RELATIONS[0] in task.sizes else None
        total = 0.0
        for block in blocks:
            block.alias[:] = rng.alias_table(noise := task.noise(block.rows))
            total += noise.sum()
        self.total_noise = float(world.sum_in_order(np.array([total]))[0]) if world else total

    def _negatives(self, blocks: list[Block], groups: int, counter: int) -> tuple[Array, Array]:
        """For each group: rows of the first block, then ~rows of any second; and how many rows each stands for."""
        task, drawn, noise = self.task, [], []
        for i, block in enumerate(blocks):
            rows = np.empty((groups, len(even_part(task.negatives, len(blocks) - 1 - i, len(blocks)))), np.int32)
            native.draw_indices(block.alias, rng.key(task.seed, "negatives", counter, block.number), rows.reshape(-1))
            drawn.append(~rows if i else rows)
            noise.append(task.noise(rows * block.rows.step + block.rows.start))
        weights = self.total_noise / task.negatives / np.maximum(np.hstack(noise), self.total_noise * 1e-15)
        return np.hstack(drawn), (weights**task.correction).astype(np.float32)

    def train(self, source: Block, target: Block, samples: Array, rate: float, counter: int) -> float:
        task, groups = self.task, -(-len(samples) // self.task.group)
        # Negatives from both blocks of one table keep the scores of all blocks comparable.
        both = task.source == task.target and source is not target
        negatives, weights = self._negatives([target, source][: 1 + both], groups, counter)
        tables = [source.layers, target.layers]
        frozen = [task.frozen_in(task.source, source.rows), task.frozen_in(task.target, target.rows)]
        if self.relations:
            self.relations.use(samples[:, 2])
            tables, frozen = [*tables, self.relations.layers], [*frozen, self.relations.frozen]
        if not self.meanwhile:
            return self.kernel.train(tables, frozen, samples, negatives, weights, rate)
        loss = 0.0
        for i in range(groups):
            part = samples[len(samples) * i // groups : len(samples) * (i + 1) // groups]
            loss += self.kernel.train(tables, frozen, part, negatives[i : i + 1], weights[i : i + 1], rate)
            self.meanwhile()
        return loss

    def end_step(self) -> int:
        return self.relations.merge() if self.relations else 0

    def pieces(self) -> list[Piece]:
        return self.relations.pieces() if self.relations else []
