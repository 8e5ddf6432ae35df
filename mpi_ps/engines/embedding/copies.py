"""A few rows that every rank has. Each trains its own copy for a step, and then the changes are merged."""

from dataclasses import dataclass

import numpy as np

from mpi_ps.base.arrays import Array, aligned_zeros
from mpi_ps.cluster.mpi.world import World
from mpi_ps.engines.embedding.sums import sum_in_order
from mpi_ps.engines.embedding.task import TOUCH_LIMIT


@dataclass
class TableRows:
    """Rows of a table, as the softmax kernel takes them."""

    rows: range
    layers: Array  # The values, and their sums of squared gradients.
    frozen: Array | None


class Copies(TableRows):
    def __init__(self, rows: int, columns: int, frozen: Array | None, world: World | None) -> None:
        super().__init__(range(rows), aligned_zeros((2, rows, columns)), frozen)
        self.world = world if world and world.size > 1 and rows else None
        self.uses, self.before = np.zeros(rows), self.layers[:, :0]

    def rebase(self) -> None:
        """Call it while all copies are equal."""
        if self.world:
            self.before, self.uses[:] = self.layers.copy(), 0

    def use(self, rows: Array) -> None:
        """Counts some samples' rows. Those past the copies do not count."""
        if self.world:
            self.uses += np.bincount(rows[rows < len(self.uses)], minlength=len(self.uses))

    def merge(self) -> int:
        """Collective. Returns the bytes sent.

        Squared gradients add up, and so do the changes of a row that was seldom used. The copies of a much used row
        have all come near the same value, so their changes are averaged.
        """
        if not self.world:
            return 0
        uses = np.maximum(1, sum_in_order(self.world, self.uses))
        self.layers -= self.before
        self.layers[0] *= np.minimum(1, np.maximum(self.uses, TOUCH_LIMIT) / uses).astype(np.float32)[:, None]
        self.before += sum_in_order(self.world, self.layers)
        self.layers[...], self.uses[:] = self.before, 0
        return 2 * (self.layers.nbytes + uses.nbytes) * (self.world.size - 1) // self.world.size
