"""Sparse steps of a model whose sums go through a dense head, as a text's go through its labels' rows.

Every worker holds the head. They add up its gradient in a fixed order, so their copies keep the same bits.
"""

import numpy as np

from mpi_ps.base.arrays import Array, even_part
from mpi_ps.base.pieces import Piece
from mpi_ps.cluster.mpi.sums import sum_pairwise
from mpi_ps.cluster.mpi.world import World
from mpi_ps.data.batches import Batches
from mpi_ps.engines.active import release, split_off
from mpi_ps.engines.ps.exchange import Setup
from mpi_ps.engines.ps.shard import Shard, Tick
from mpi_ps.engines.ps.sparse.engine import SparseEngine
from mpi_ps.engines.ps.sparse.examples import Examples
from mpi_ps.engines.ps.sparse.hops import Roads
from mpi_ps.models.contract import Step
from mpi_ps.models.kernel_forms import SparseForm
from mpi_ps.models.scores import Sums


class HeadedEngine(SparseEngine):
    def __init__(self, form: SparseForm, batches: Batches, setup: Setup, roads: Roads, world: World) -> None:
        super().__init__(form, batches, setup, roads, world)
        assert form.head
        self.head = form.head
        self.worker_world = split_off(world, roads.workers)
        slices = setup.slices
        held = slices.dense if self.worker_world else slices.dense[:0]
        self.head_shard = Shard(slices, held, setup.optimizer)
        self.head_shard.initialise(held, setup.seed)
        self.head_gradient = np.zeros_like(self.head_shard.weights)
        self.head_weights = {}
        self.head_grads = {}
        for numbers in slices.adjacent(held):
            name = slices.names[numbers.start]
            _, weights = self.head_shard.view(numbers)
            self.head_weights[name] = weights
            start = self.head_shard.offsets[numbers.start]
            self.head_grads[name] = self.head_gradient[start : start + weights.size].reshape(weights.shape)
        trained = [number for number in held.tolist() if not slices.params[slices.names[number]].frozen]
        self.trained_part = self.head_shard.part(np.array(trained, np.int64), packed=False)

    def pieces(self) -> list[Piece]:
        """The stripes' pieces have the counts of all updates."""
        of_head = self.head_shard.pieces(self.head_shard.held, copy=self.worker != 0)
        return super().pieces() + [piece for piece in of_head if not piece.name.startswith("versions/")]

    def close(self) -> None:
        super().close()
        if self.worker_world:
            release(self.worker_world, self.world)

    def _to_slopes(self, examples: Examples, records: Array, step: int) -> float:
        """The first record is that of the bias."""
        if not examples:
            self.head_gradient[:] = 0
            return 0.0
        first_example = even_part(self.batches.count(step), self.worker or 0, self.workers).start
        context = Step(step, self.total_steps, self.setup.seed, first_example)
        with np.errstate(all="ignore"):  # The update names the parameter that stopped being finite.
            loss, records[1:] = self.head.head_gradient(
                self.head_weights, records[1:], examples.y, self.head_grads, context
            )
        return loss

    def _update_head(self, tick: Tick) -> None:
        if self.worker_world:
            self.head_shard.apply(self.trained_part, [sum_pairwise(self.worker_world, self.head_gradient)], tick)

    def _scores(self, outputs: Array, examples: Examples) -> Sums:
        return self.head.head_scores(self.head_weights, outputs, examples.y)
