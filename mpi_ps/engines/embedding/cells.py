"""What trains one cell: the samples between a block of sources and a block of targets."""

from collections.abc import Callable, Iterable

from mpi_ps.base import rng
from mpi_ps.base.arrays import Array
from mpi_ps.base.pieces import Piece
from mpi_ps.cluster.mpi.world import World
from mpi_ps.engines.embedding.block_memory import Block
from mpi_ps.engines.embedding.rounds import Layout
from mpi_ps.engines.embedding.sizes import ROW_NUMBER_BYTES, batch_bytes, groups_of, padded
from mpi_ps.engines.embedding.task import TOUCH_LIMIT, Task, needs_damping
from mpi_ps.kernels import native

POLL_SAMPLES = 1 << 12  # Trained between two calls of `meanwhile`.


class CellTrainer:
    step = 0.0  # How far the run has come. The engine sets it before each call of `train`.

    def __init__(self, task: Task, blocks: Iterable[Block], layout: Layout, world: World | None) -> None:
        """Collective, except in a timing trial, which has no world. `blocks` are those that start on this rank."""
        self.task = task
        # MPI moves a block only while it is called. While this is set, call it every fraction of a millisecond.
        self.meanwhile: Callable[[], object] | None = None

    @staticmethod
    def working_bytes(task: Task, samples: int) -> int:
        """The memory that it takes, besides the rows, to train so many samples in one call."""
        return 0

    def train(self, source: Block, target: Block, samples: Array, rate: float, counter: int) -> float:
        """Updates both blocks and returns the summed loss. Its randomness must follow from `counter`."""
        raise NotImplementedError

    def end_step(self) -> int:
        """Collective. Returns the bytes that this rank sent."""
        return 0

    def drain(self, blocks: Iterable[Block]) -> None:
        """Brings this rank's blocks up to date."""

    def restored(self, blocks: Iterable[Block]) -> None:
        """Collective. Called once the blocks and the trainer's pieces were overwritten."""

    def pieces(self) -> list[Piece]:
        """What it trains besides the blocks."""
        return []


class NegativeSampling(CellTrainer):
    """Plain descent on the logistic loss, against negatives from the blocks in hand."""

    def __init__(self, task: Task, blocks: Iterable[Block], layout: Layout, world: World | None) -> None:
        super().__init__(task, blocks, layout, world)
        self.kernel = native.SampleKernel(padded(task.dim), task.negatives, native.GROUP_SIZE, TOUCH_LIMIT)
        self.damped = False
        for block in blocks:
            noise = task.noise(block.rows)
            block.alias[:] = rng.alias_table(noise)
            if needs_damping(task, noise):
                self.damped = True
        if world:  # Every block comes to every rank, so all ranks damp if one has to.
            self.damped = world.first_where(self.damped) is not None

    @staticmethod
    def working_bytes(task: Task, samples: int) -> int:
        kernel_bytes = batch_bytes(task.dim, task.negatives, native.GROUP_SIZE)
        draws = 2 * groups_of(samples) * task.negatives  # From each of the two blocks.
        return kernel_bytes + ROW_NUMBER_BYTES * draws

    def train(self, source: Block, target: Block, samples: Array, rate: float, counter: int) -> float:
        task = self.task
        negatives = self._draw_negatives(source, target, len(samples), counter)
        task.shrink(task.source, source.rows, source.vectors, samples[:, 0], rate)
        task.shrink(task.target, target.rows, target.vectors, samples[:, 1], rate)
        frozen_sources = task.frozen_in(task.source, source.rows)
        frozen_targets = task.frozen_in(task.target, target.rows)
        self.kernel.freeze(frozen_sources, frozen_targets)

        part_size = POLL_SAMPLES if self.meanwhile else len(samples)
        loss = 0.0
        for first in range(0, len(samples), part_size):
            part = samples[first : first + part_size]
            part_negatives = negatives[groups_of(first) * task.negatives :]
            loss += self.kernel.train(
                source.vectors, target.vectors, part, part_negatives, rate, self.damped, task.offset
            )
            if self.meanwhile:
                self.meanwhile()
        return loss

    def _draw_negatives(self, source: Block, target: Block, samples: int, counter: int) -> Array:
        """Places in the target block. The kernel reads `~place` as a place in the source block."""
        task = self.task
        negatives = task.draw_negatives(target.alias, samples, counter, target.number)
        if task.has_one_table and source is not target:
            # With negatives from the target block alone, the two blocks would just move apart as wholes.
            from_sources = task.draw_negatives(source.alias, samples, counter, source.number)
            every_second = slice(counter % 2, None, 2)
            negatives[every_second] = ~from_sources[every_second]
        return negatives
