"""How a block of rows lies in memory."""

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.engines.embedding.sizes import ALIAS_WORDS, padded
from mpi_ps.engines.embedding.task import Task


def layer_floats(task: Task, rows: int) -> int:
    """The length of a buffer for the vectors and the optimiser state of so many rows."""
    return task.layer_count * rows * padded(task.dim)


def block_floats(task: Task, rows: int) -> int:
    """The length of a buffer that has room for their alias table too."""
    return layer_floats(task, rows) + ALIAS_WORDS * rows


class Block:
    """Rows of a table in one buffer, so that their optimiser state and alias table travel with them."""

    def __init__(self, task: Task, rows: range, memory: Array) -> None:
        self.rows = rows  # It changes when another block, which may have a row less, takes over the memory.
        alias_start = layer_floats(task, len(rows))
        self.memory = memory
        self.layer_memory = memory[:alias_start]
        self.alias_memory = memory[alias_start:]  # Empty for a block that no negatives are drawn from.
        self.layers = self.layer_memory.reshape(task.layer_count, len(rows), padded(task.dim))
        self.vectors = self.layers[0]
        self._alias = self.alias_memory.view(np.uint32).reshape(-1, ALIAS_WORDS)

    @property
    def number(self) -> int:
        """Block b has the rows b, b + blocks, b + 2 * blocks and so on."""
        return self.rows.start

    @property
    def alias(self) -> Array:
        """For drawing negatives from these rows."""
        return self._alias[: len(self.rows)]

    def table_rows(self, places: Array) -> Array:
        """The rows of the table that lie at these places in the block."""
        return places * self.rows.step + self.rows.start
