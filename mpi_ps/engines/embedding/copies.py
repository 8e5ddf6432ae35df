"""A few rows that every rank has. Each rank trains its copy for a step, and then the changes are merged."""

from dataclasses import dataclass

import numpy as np

from mpi_ps.base.arrays import Array, aligned_zeros
from mpi_ps.cluster.mpi.sums import sum_pairwise
from mpi_ps.cluster.mpi.world import World
from mpi_ps.engines.embedding.task import TOUCH_LIMIT

ADAGRAD_LAYERS = 2


@dataclass
class TableRows:
    """Rows of a table, as the softmax kernel takes them."""

    rows: range
    layers: Array  # The values, and their sums of squared gradients.
    frozen: Array | None


class Copies(TableRows):
    """This rank's copy of the first rows of a table."""

    def __init__(self, rows: int, columns: int, frozen: Array | None, world: World | None) -> None:
        super().__init__(range(rows), aligned_zeros((ADAGRAD_LAYERS, rows, columns)), frozen)
        self.world: World | None = None  # It stays None where there is nothing to merge.
        if world and world.size > 1 and rows > 0:
            self.world = world
        self.uses = np.zeros(rows)  # How many of this rank's samples had each row, since the last merge.
        self.baseline = self.layers[:, :0]  # The layers when all copies were last equal. `set_baseline` fills it.

    def set_baseline(self) -> None:
        """Call it while all copies are equal."""
        if self.world:
            self.baseline = self.layers.copy()
            self.uses[:] = 0

    def count_uses(self, rows: Array) -> None:
        """Counts the rows of some samples. Those that are not copied do not count."""
        if self.world:
            copied = rows[rows < len(self.uses)]
            self.uses += np.bincount(copied, minlength=len(self.uses))

    def merge(self) -> int:
        """Collective. Returns the bytes sent.

        Squared gradients add up, and so do the changes of a row that was seldom used. The copies of a much used row
        have all come near the same value, so their changes are averaged.
        """
        world = self.world
        if not world:
            return 0
        all_uses = np.maximum(1, sum_pairwise(world, self.uses))
        weights = np.minimum(1, np.maximum(self.uses, TOUCH_LIMIT) / all_uses)

        changes = self.layers  # Computed in place, since the layers are overwritten below.
        changes -= self.baseline
        changes[0] *= weights.astype(np.float32)[:, None]
        self.baseline += sum_pairwise(world, changes)
        self.layers[...] = self.baseline
        self.uses[:] = 0

        summed_bytes = changes.nbytes + all_uses.nbytes
        return 2 * summed_bytes * (world.size - 1) // world.size
