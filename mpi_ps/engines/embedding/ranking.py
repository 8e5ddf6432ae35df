"""Trains a cell of pairs or triples to rank each sample's target above the other targets."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np

from mpi_ps.base import rng
from mpi_ps.base.arrays import Array, as_slice, even_part
from mpi_ps.base.pieces import Piece
from mpi_ps.cluster.mpi.world import World
from mpi_ps.engines.embedding.cells import CellTrainer
from mpi_ps.engines.embedding.copies import Copies, TableRows
from mpi_ps.engines.embedding.rotation import Block
from mpi_ps.engines.embedding.rounds import Layout
from mpi_ps.engines.embedding.sums import sum_in_order
from mpi_ps.engines.embedding.task import Task, padded
from mpi_ps.kernels import native

RELATIONS = "relation", "reverse_relation"
MOST_HUBS = 512
BYTES_PER_DRAW = 36  # A negative, its weight, and the temporaries that make them.
FROM_SOURCES = 1 / 8  # Of the other negatives, with one table. More would teach a head to shun its own block.


@dataclass
class RankingTask(Task):
    score: str = "cosine"
    group: int = 256  # Samples that share their negatives, and are one update.
    scale: float = 1.0
    penalty: float = 0.0
    ramp: int = 0  # The first samples, which have a quarter of the negatives and then half.
    first_bound: float = 1e-3 * math.sqrt(3)
    state = ("squares",)

    def initialise(self, piece: Piece) -> None:
        bound = 1.0 if self.score == "rotate" and piece.name in RELATIONS else self.first_bound
        if piece.name in self.tables:
            rng.fill_uniform(piece.data, rng.key(self.seed, piece.name), piece.rows, -bound, bound)
        else:
            piece.data[:] = 0


def hub_rows(task: Task, blocks: int) -> int:
    """Negatives from one block never compare the commonest targets with each other, so those are on every rank."""
    return min(MOST_HUBS, task.rows // 4) * (blocks > 1)


class SampledSoftmax(CellTrainer):
    """AdaGrad on a softmax over the target, and negatives from the hubs and from the blocks in hand.

    Row 2r of the relations is relation r, and row 2r + 1 its reverse.
    """

    task: RankingTask

    def __init__(self, task: RankingTask, blocks: Iterable[Block], layout: Layout, world: World | None) -> None:
        super().__init__(task, blocks, layout, world)
        self.world = world
        self.kernels: dict[int, native.SoftmaxSteps] = {}  # At most one, by its number of negatives.
        columns = padded(task.dim)
        relations, hubs = range(task.sizes.get(RELATIONS[0], 0)), range(hub_rows(task, layout.target_blocks))
        frozen = task.frozen_in(RELATIONS[0], relations)
        self.relations = Copies(2 * len(relations), columns, None if frozen is None else frozen.repeat(2), world)
        self.hubs = Copies(len(hubs), columns, task.frozen_in(task.target, hubs), world)
        total = 0.0
        for block in blocks:
            noise = task.noise(block.rows)
            noise[: len(self._hubs_in(block))] = 0
            block.alias[:], total = rng.alias_table(noise), total + noise.sum()
        self.block_noise = float(sum_in_order(world, np.array([total]))[0]) if world else total
        self.hub_alias, self.hub_noise = (
            rng.alias_table(task.noise(hubs) if hubs else np.ones(1)),
            task.noise(hubs).sum(),
        )

    @staticmethod
    def working_bytes(task: Task, samples: int) -> int:
        group = cast(RankingTask, task).group
        vectors = padded(task.dim) * (2 * task.negatives + 5 * group)  # Negatives, queries and all gradients.
        scores = group * task.negatives
        draws = -(-samples // group) * task.negatives
        return 4 * (vectors + scores) + BYTES_PER_DRAW * draws

    def _kernel(self, negatives: int) -> native.SoftmaxSteps:
        task = self.task
        if negatives not in self.kernels:
            self.kernels.clear()  # First, so that two never take memory at once.
            shape = padded(task.dim), task.group, negatives
            self.kernels[negatives] = native.SoftmaxSteps(task.score, *shape, task.scale, task.penalty)
        return self.kernels[negatives]

    def _hubs_in(self, block: Block) -> range:
        return range(block.rows.start, len(self.hubs.rows), block.rows.step)

    def _draw(
        self, alias: Array, rows: range, noise: float, shape: tuple[int, int], counter: int
    ) -> tuple[Array, Array]:
        """Places among some rows; and how many rows each stands for, given the noise of all that are like them."""
        drawn = np.empty(shape, np.int32)
        native.draw_indices(
            alias, rng.key(self.task.seed, "negatives", counter, rows.start, rows.step), drawn.reshape(-1)
        )
        own = self.task.noise(drawn * rows.step + rows.start)  # Zero only in a block that has nothing to draw.
        weights = np.divide(noise / max(1, shape[1]), own, out=np.zeros(shape), where=own > 0)
        return drawn, weights.clip(1e-30, 1e30).astype(np.float32)

    def _negatives(self, source: Block, target: Block, groups: int, counter: int) -> tuple[Array, Array]:
        task, done = self.task, self.step * self.task.samples.batch
        count = max(1, task.negatives >> ((done < task.ramp) + (2 * done < task.ramp)))
        hub_draws = min(count - 1, math.ceil(count * self.hub_noise / (self.hub_noise + self.block_noise)))
        hubs, rest = len(self.hubs.rows), count - hub_draws
        own = int(rest * FROM_SOURCES) * (task.source == task.target and source is not target)
        rows, weights = zip(
            self._draw(target.alias, target.rows, self.block_noise * (1 - own / rest), (groups, rest - own), counter),
            self._draw(self.hub_alias, self.hubs.rows, self.hub_noise, (groups, hub_draws), counter),
            self._draw(source.alias, source.rows, self.block_noise * own / rest, (groups, own), counter),
            strict=True,
        )
        return np.hstack([rows[0], ~rows[1], ~(hubs + rows[2])]), np.hstack(weights)

    def train(self, source: Block, target: Block, samples: Array, rate: float, counter: int) -> float:
        task, groups = self.task, -(-len(samples) // self.task.group)
        negatives, weights = self._negatives(source, target, groups, counter)
        sides = [(task.source, source), (task.target, target)]
        for (table, block), rows in zip(sides, samples.T, strict=False):
            if table == task.target:
                self.hubs.use(rows * block.rows.step + block.rows.start)
        self.relations.use(samples[:, -1])
        tables = [TableRows(block.rows, block.layers, task.frozen_in(table, block.rows)) for table, block in sides]
        train = partial(self._kernel(negatives.shape[1]).train, tables[0], tables[1], self.hubs, self.relations)
        if not self.meanwhile:
            return train(samples, negatives, weights, rate)
        loss = 0.0
        for i in range(groups):
            loss += train(
                samples[as_slice(even_part(len(samples), i, groups))], negatives[i : i + 1], weights[i : i + 1], rate
            )
            self.meanwhile()
        return loss

    def end_step(self) -> int:
        return self.relations.merge() + self.hubs.merge()

    def drain(self, blocks: Iterable[Block]) -> None:
        for block in blocks:
            hubs = self._hubs_in(block)
            block.layers[:, : len(hubs)] = self.hubs.layers[:, as_slice(hubs)]

    def restored(self, blocks: Iterable[Block]) -> None:
        self.hubs.layers[...] = 0
        for block in blocks:
            hubs = self._hubs_in(block)
            self.hubs.layers[:, as_slice(hubs)] = block.layers[:, : len(hubs)]
        if self.world:
            self.hubs.layers[...] = sum_in_order(self.world, self.hubs.layers)
        self.hubs.rebase()
        self.relations.rebase()

    def pieces(self) -> list[Piece]:
        rows, pieces = range(len(self.relations.rows) // 2), list[Piece]()
        for i, name in enumerate(RELATIONS if rows else ()):
            pieces += self.task.pieces(name, rows, self.relations.layers[:, i::2])
        return [replace(piece, copy=bool(self.world and self.world.rank)) for piece in pieces]
