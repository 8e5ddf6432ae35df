"""What an embedding engine is asked to train, whatever the model: tables, samples and noise."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from mpi_ps.base import rng
from mpi_ps.base.arrays import Array, as_slice
from mpi_ps.base.pieces import Piece
from mpi_ps.engines.embedding.samples.contract import Samples
from mpi_ps.engines.embedding.sizes import FLOAT_BYTES, ceil_div, groups_of, padded
from mpi_ps.kernels import native

# Many changes that were computed from one stale value overshoot when they are added up. So the change of a row that
# was touched more often than this is scaled down to this many touches. That is called damping.
TOUCH_LIMIT = 32
DAMPED_DRAWS = 0.5  # Damping is on if a group is expected to draw some row as a negative more often than this.
DECAY_STRIDE = 16  # One sample in so many shrinks its rows for all of them, so that the decay costs little.


@dataclass
class Task:
    """A sample names a row of the source table, and a row of the target table that it should predict."""

    source: str
    target: str  # The same as `source` for a model with one table.
    rows: int  # Of the target table.
    dim: int
    negatives: int  # For each sample.
    noise: Callable[[range | Array], Array]  # The weights by which these rows are drawn as negatives.
    samples: Samples
    seed: int
    spread: float = 0.5  # The sources start uniform between -spread / dim and spread / dim.
    offset: float = 0.0  # Added to every dot product.
    decay: float = 0.0  # A sample shrinks its source and target by this times the rate.
    sizes: dict[str, int] = field(default_factory=dict)  # The rows of tables that have another number than `rows`.
    frozen: dict[str, Array] = field(default_factory=dict)  # By table, a flag for each row that must not change.
    state: ClassVar[Sequence[str]] = ()  # What the optimiser keeps for each value. It starts at zero.

    @property
    def tables(self) -> list[str]:
        return list(dict.fromkeys([self.source, self.target, *self.sizes]))

    @property
    def has_one_table(self) -> bool:
        return self.source == self.target

    @property
    def layer_count(self) -> int:
        """A table has a layer for its vectors, and then one for each state of the optimiser."""
        return 1 + len(self.state)

    @property
    def row_bytes(self) -> int:
        """The memory of one row, in all layers."""
        return FLOAT_BYTES * padded(self.dim) * self.layer_count

    @property
    def table_bytes(self) -> int:
        """The memory of the source and target tables."""
        rows = sum(self.rows_of(table) for table in {self.source, self.target})
        return rows * self.row_bytes

    @property
    def total_steps(self) -> int:
        return ceil_div(self.samples.length, self.samples.batch)

    def units(self, step: int) -> tuple[int, int]:
        """Where a step starts and stops among the units of the samples."""
        start = step * self.samples.batch
        stop = min(start + self.samples.batch, self.samples.length)
        return start, stop

    def rows_of(self, table: str) -> int:
        return self.sizes.get(table, self.rows)

    def frozen_in(self, table: str, rows: range) -> Array | None:
        """The flags of these rows, or None if the table has no frozen rows."""
        if table not in self.frozen:
            return None
        return self.frozen[table][as_slice(rows)]

    def pieces(self, table: str, rows: range, layers: Array) -> list[Piece]:
        """A piece for each layer of these rows, without the padding."""
        state_names = [f"optimizer/{table}/{state}" for state in self.state]
        shape = (self.rows_of(table), self.dim)
        pieces = []
        for name, layer in zip([table, *state_names], layers, strict=True):
            pieces.append(Piece(name, shape, rows, layer[: len(rows), : self.dim]))
        return pieces

    def initialise(self, piece: Piece) -> None:
        if piece.name == self.source:
            bound = self.spread / self.dim
            key = rng.key(self.seed, piece.name)
            rng.fill_uniform(piece.data, key, piece.rows, -bound, bound, piece.first_column)
        else:
            piece.data[:] = 0  # Takes the memory now, so that a job too large fails at its start.

    def draw_negatives(self, alias: Array, samples: int, *counters: int) -> Array:
        """The negatives of each group of so many samples, end to end."""
        negatives = np.empty(groups_of(samples) * self.negatives, np.int32)
        key = rng.key(self.seed, "negatives", self.source, *counters)
        native.draw_indices(alias, key, negatives)
        return negatives

    def shrink(self, table: str, rows: range, vectors: Array, touched: Array, rate: float) -> None:
        """Applies the decay for some samples. `vectors` holds `rows` of the table, and `touched` indexes it."""
        if self.decay and len(touched):
            picked = touched[::DECAY_STRIDE]
            factor = math.exp(-self.decay * rate * len(touched) / len(picked))
            native.shrink_rows(vectors, picked, factor, self.frozen_in(table, rows))


def needs_damping(task: Task, noise: Array) -> bool:
    """Counting touches costs time, and matters only where a group draws one row again and again."""
    if not noise.any():
        return False
    draws_of_commonest = noise.max() / noise.sum() * task.negatives
    return bool(draws_of_commonest > DAMPED_DRAWS)
