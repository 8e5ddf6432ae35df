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
from mpi_ps.cluster.mpi.sums import sum_pairwise
from mpi_ps.cluster.mpi.world import World
from mpi_ps.engines.embedding.block_memory import Block
from mpi_ps.engines.embedding.cells import CellTrainer
from mpi_ps.engines.embedding.copies import Copies, TableRows
from mpi_ps.engines.embedding.rounds import Layout
from mpi_ps.engines.embedding.sizes import FLOAT_BYTES, ceil_div, padded
from mpi_ps.engines.embedding.task import Task
from mpi_ps.kernels import native

RELATIONS = ("relation", "reverse_relation")  # The names of the two tables.
HUBS_PER_BLOCK = 256
MOST_HUBS = 2048
LEAST_ROWS_PER_HUB = 4
BYTES_PER_DRAW = 36  # A negative, its weight, and the temporaries that make them.
# With one table, this share of the negatives that are no hubs comes from the source block.
# More would teach a head to avoid the block that it is in.
FROM_SOURCES = 1 / 8
# The weights of negatives stay well within the range of a float32.
LEAST_WEIGHT = 1e-30
MOST_WEIGHT = 1e30


@dataclass
class RankingTask(Task):
    score: str = "cosine"
    group: int = 256  # Samples that share their negatives, and are one update.
    scale: float = 1.0
    penalty: float = 0.0
    length: float = 0.0  # For cosines: that to which a row is scaled before each step. With 0, rows may grow.
    relation_weight: float = 0.0  # Of a second softmax, over the relations.
    ramp: int = 0  # The first half of so many samples has a quarter of the negatives, and the second has half.
    first_bound: float = 1e-3 * math.sqrt(3)  # The values start uniform between this and its negative.
    state = ("squares",)

    def initialise(self, piece: Piece) -> None:
        if piece.name not in self.tables:  # It is the optimiser's state.
            piece.data[:] = 0
            return
        is_rotation = self.score == "rotate" and piece.name in RELATIONS
        bound = 1.0 if is_rotation else self.first_bound
        rng.fill_uniform(piece.data, rng.key(self.seed, piece.name), piece.rows, -bound, bound)


def hub_count(task: Task, blocks: int) -> int:
    """Hubs are the commonest targets, which are the first rows. Every rank has a copy of them.

    Negatives from a single block would never compare them with each other. The more blocks there are, the fewer of
    its rivals a target meets in its block, so the more hubs it takes.
    """
    if blocks == 1:
        return 0
    wanted = HUBS_PER_BLOCK * max(2, blocks - 2)
    return min(wanted, MOST_HUBS, task.rows // LEAST_ROWS_PER_HUB)


class SampledSoftmax(CellTrainer):
    """AdaGrad on a softmax over a sample's target and some negatives, from the hubs and from the blocks in hand."""

    task: RankingTask

    def __init__(self, task: RankingTask, blocks: Iterable[Block], layout: Layout, world: World | None) -> None:
        super().__init__(task, blocks, layout, world)
        self.world = world
        self.kernels: dict[int, native.SoftmaxKernel] = {}  # At most one, by its number of negatives.
        columns = padded(task.dim)

        # Row 2r is relation r, and row 2r + 1 is its reverse.
        self.relation_rows = range(task.sizes.get(RELATIONS[0], 0))
        frozen_relations = task.frozen_in(RELATIONS[0], self.relation_rows)
        if frozen_relations is not None:
            frozen_relations = frozen_relations.repeat(2)
        self.relations = Copies(2 * len(self.relation_rows), columns, frozen_relations, world)

        hub_rows = range(hub_count(task, layout.target_blocks))
        self.hubs = Copies(len(hub_rows), columns, task.frozen_in(task.target, hub_rows), world)
        hub_weights = task.noise(hub_rows)
        self.hub_noise = hub_weights.sum()
        self.hub_alias = rng.alias_table(hub_weights if hub_rows else np.ones(1))

        self.block_noise = self._build_aliases(blocks)  # The summed weight of all rows that are no hubs.
        if world:
            self.block_noise = float(sum_pairwise(world, np.array([self.block_noise]))[0])

    def _build_aliases(self, blocks: Iterable[Block]) -> float:
        """Gives each block an alias table that never draws a hub. Returns the summed weight of what they draw."""
        total = 0.0
        for block in blocks:
            noise = self.task.noise(block.rows)
            noise[: len(self._hubs_in(block))] = 0
            block.alias[:] = rng.alias_table(noise)
            total += noise.sum()
        return total

    def _hubs_in(self, block: Block) -> range:
        """They are the block's first rows."""
        return range(block.rows.start, len(self.hubs.rows), block.rows.step)

    @staticmethod
    def working_bytes(task: Task, samples: int) -> int:
        group = cast(RankingTask, task).group
        vectors = 2 * task.negatives + 5 * group  # Negatives, queries and all gradients.
        scores = group * task.negatives
        draws = ceil_div(samples, group) * task.negatives
        return FLOAT_BYTES * (vectors * padded(task.dim) + scores) + BYTES_PER_DRAW * draws

    def train(self, source: Block, target: Block, samples: Array, rate: float, counter: int) -> float:
        task = self.task
        groups = ceil_div(len(samples), task.group)
        negatives, weights = self._draw_negatives(source, target, groups, counter)
        self._count_uses(source, target, samples)
        sources = TableRows(source.rows, source.layers, task.frozen_in(task.source, source.rows))
        targets = TableRows(target.rows, target.layers, task.frozen_in(task.target, target.rows))
        kernel = self._kernel(negatives.shape[1])
        train_groups = partial(kernel.train, sources, targets, self.hubs, self.relations)
        if not self.meanwhile:
            return train_groups(samples, negatives, weights, rate)

        loss = 0.0
        for i in range(groups):
            group = samples[as_slice(even_part(len(samples), i, groups))]
            loss += train_groups(group, negatives[i : i + 1], weights[i : i + 1], rate)
            self.meanwhile()
        return loss

    def _count_uses(self, source: Block, target: Block, samples: Array) -> None:
        if self.task.has_one_table:
            self.hubs.count_uses(source.table_rows(samples[:, 0]))
        self.hubs.count_uses(target.table_rows(samples[:, 1]))
        self.relations.count_uses(samples[:, -1])

    def _kernel(self, negatives: int) -> native.SoftmaxKernel:
        task = self.task
        if negatives not in self.kernels:
            self.kernels.clear()  # First, so that two never take memory at once.
            self.kernels[negatives] = native.SoftmaxKernel(
                task.score,
                padded(task.dim),
                task.group,
                negatives,
                task.scale,
                task.penalty,
                task.length,
                task.relation_weight,
                len(self.relations.rows),
            )
        return self.kernels[negatives]

    def _negatives_now(self) -> int:
        """The number of negatives, which is smaller during the ramp."""
        task = self.task
        samples_done = self.step * task.samples.batch
        if 2 * samples_done < task.ramp:
            return max(1, task.negatives // 4)
        if samples_done < task.ramp:
            return max(1, task.negatives // 2)
        return task.negatives

    def _draw_negatives(self, source: Block, target: Block, groups: int, counter: int) -> tuple[Array, Array]:
        """A row of negatives for each group, and their weights.

        A negative is a place in the target block, or `~place` among the hubs followed by the source block.
        """
        count = self._negatives_now()
        hub_draws = math.ceil(count * self.hub_noise / (self.hub_noise + self.block_noise))
        hub_draws = min(count - 1, hub_draws)
        block_draws = count - hub_draws
        source_draws = 0
        if self.task.has_one_table and source is not target:
            source_draws = int(block_draws * FROM_SOURCES)
        target_draws = block_draws - source_draws

        # The two blocks stand for all rows that are no hubs, each by its share of the draws.
        source_noise = self.block_noise * source_draws / block_draws
        target_noise = self.block_noise * (1 - source_draws / block_draws)

        draw = partial(self._draw, groups, counter)
        targets, target_weights = draw(target_draws, target.alias, target.rows, target_noise)
        hubs, hub_weights = draw(hub_draws, self.hub_alias, self.hubs.rows, self.hub_noise)
        sources, source_weights = draw(source_draws, source.alias, source.rows, source_noise)

        negatives = np.hstack([targets, ~hubs, ~(len(self.hubs.rows) + sources)])
        weights = np.hstack([target_weights, hub_weights, source_weights])
        return negatives, weights

    def _draw(
        self, groups: int, counter: int, draws: int, alias: Array, rows: range, total_noise: float
    ) -> tuple[Array, Array]:
        """Draws places among some rows, for each group. Returns them, and how many rows each stands for.

        `total_noise` is the summed weight of all rows that the draws stand for.
        """
        places = np.empty((groups, draws), np.int32)
        key = rng.key(self.task.seed, "negatives", counter, rows.start, rows.step)
        native.draw_indices(alias, key, places.reshape(-1))

        noise = self.task.noise(places * rows.step + rows.start)  # Zero only in a block that has nothing to draw.
        noise_per_draw = total_noise / max(1, draws)
        weights = np.divide(noise_per_draw, noise, out=np.zeros(places.shape), where=noise > 0)
        return places, weights.clip(LEAST_WEIGHT, MOST_WEIGHT).astype(np.float32)

    def end_step(self) -> int:
        return self.relations.merge() + self.hubs.merge()

    def drain(self, blocks: Iterable[Block]) -> None:
        """Hubs are trained in their copies, and saved with their blocks."""
        for block in blocks:
            hubs = self._hubs_in(block)
            block.layers[:, : len(hubs)] = self.hubs.layers[:, as_slice(hubs)]

    def restored(self, blocks: Iterable[Block]) -> None:
        # Each rank fills in the hubs of its blocks, so the sum over the ranks has them all.
        self.hubs.layers[...] = 0
        for block in blocks:
            hubs = self._hubs_in(block)
            self.hubs.layers[:, as_slice(hubs)] = block.layers[:, : len(hubs)]
        if self.world:
            self.hubs.layers[...] = sum_pairwise(self.world, self.hubs.layers)
        self.hubs.set_baseline()
        self.relations.set_baseline()

    def pieces(self) -> list[Piece]:
        """The relations, which rank 0 saves for all."""
        if not self.relation_rows:
            return []
        pieces = []
        for i, name in enumerate(RELATIONS):
            pieces += self.task.pieces(name, self.relation_rows, self.relations.layers[:, i::2])
        is_copy = self.world is not None and self.world.rank > 0
        return [replace(piece, copy=is_copy) for piece in pieces]
