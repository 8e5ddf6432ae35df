"""What trains one cell: the samples between a block of sources and a block of targets."""

from collections.abc import Callable, Iterable

from mpi_ps.base import rng
from mpi_ps.base.arrays import Array
from mpi_ps.base.pieces import Piece
from mpi_ps.cluster.mpi.world import World
from mpi_ps.engines.embedding.rotation import Block
from mpi_ps.engines.embedding.rounds import Layout
from mpi_ps.engines.embedding.task import TOUCH_LIMIT, Task, batch_bytes, groups_of, needs_damping, padded
from mpi_ps.kernels import native

POLL_SAMPLES = 1 << 12


class CellTrainer:
    step = 0.0  # How far the run has come.

    def __init__(self, task: Task, blocks: Iterable[Block], layout: Layout, world: World | None) -> None:
        """Collective, but for a trial without a world. `blocks` are those that start their travels on this rank."""
        self.task = task
        self.meanwhile: Callable[[], object] | None = None  # While set, call it every fraction of a millisecond.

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
        """Collective. The blocks and its pieces were overwritten."""

    def pieces(self) -> list[Piece]:
        """What it trains besides the blocks."""
        return []


class NegativeSampling(CellTrainer):
    """Plain descent on the logistic loss, against negatives from the blocks in hand."""

    def __init__(self, task: Task, blocks: Iterable[Block], layout: Layout, world: World | None) -> None:
        super().__init__(task, blocks, layout, world)
        self.kernel = native.Batch(padded(task.dim), task.negatives, native.GROUP_SIZE, TOUCH_LIMIT)
        damped = False
        for block in blocks:
            noise = task.noise(block.rows)
            block.alias[:] = rng.alias_table(noise)
            damped |= needs_damping(task, noise)
        self.damped = world.first_where(damped) is not None if world else damped

    @staticmethod
    def working_bytes(task: Task, samples: int) -> int:
        return batch_bytes(task.dim, task.negatives, native.GROUP_SIZE) + 8 * groups_of(samples) * task.negatives

    def train(self, source: Block, target: Block, samples: Array, rate: float, counter: int) -> float:
        task = self.task
        negatives = task.draw_negatives(target.alias, len(samples), counter, target.number)
        if task.source == task.target and source is not target:
            # With one table and negatives from the other block alone, the two blocks would just move apart as wholes.
            own = task.draw_negatives(source.alias, len(samples), counter, source.number)
            negatives[counter % 2 :: 2] = ~own[counter % 2 :: 2]
        task.shrink(task.source, source.rows, source.vectors, samples[:, 0], rate)
        task.shrink(task.target, target.rows, target.vectors, samples[:, 1], rate)
        self.kernel.freeze(task.frozen_in(task.source, source.rows), task.frozen_in(task.target, target.rows))
        loss, size = 0.0, POLL_SAMPLES if self.meanwhile else len(samples)
        for at in range(0, len(samples), size):
            part = samples[at : at + size], negatives[groups_of(at) * task.negatives :]
            loss += self.kernel.train(source.vectors, target.vectors, *part, rate, self.damped, task.offset)
            if self.meanwhile:
                self.meanwhile()
        return loss
