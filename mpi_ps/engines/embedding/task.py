"""What an embedding engine is asked to train, whatever the model: tables, samples and noise."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Protocol

import numpy as np

from mpi_ps.base import rng
from mpi_ps.base.arrays import Array, as_slice
from mpi_ps.base.pieces import Piece
from mpi_ps.cluster.mpi.team import Team
from mpi_ps.cluster.mpi.world import World
from mpi_ps.engines.contract import Engine, Rate, Stats
from mpi_ps.engines.embedding.rounds import Layout
from mpi_ps.kernels import native

TOUCH_LIMIT = 32  # A row touched more often than this from one stale value has its change scaled down to this many.
DECAY_STRIDE = 16  # One sample in so many shrinks its rows for all of them, so that the decay costs little.


class Feed(Protocol):
    """One rank's samples for the block engine."""

    passes: int

    def draw(self, pass_: int, cell: tuple[int, int], start: float, stop: float) -> Array:
        """This share of the cell's samples in a pass, as rows within the cell's blocks."""

    def open(self, pass_: int) -> int:
        """Collective. Readies a pass; returns the bytes that this rank sent for it."""


@dataclass
class SampleCost:
    """What a source of samples takes on some number of ranks, for forecasts."""

    per_step: float
    sample_bytes: int
    passes: int
    block_memory: int
    worker_memory: int
    routed_share: float = 0.0  # Of the samples, in the block engine, that are made on one rank and trained on another.


class Samples(Protocol):
    """A run's samples, laid along a line of `length` units (edge draws or tokens), `batch` of them to a step."""

    length: int
    batch: int
    bags: bool  # Whether a sample has several sources.

    def require_some(self) -> None:
        """Refuses a run that has no sample."""

    def most_cells(self) -> int:
        """How many cells the samples can fill, in each of the fewest passes that keep the quality."""

    def cost(self, layout: Layout) -> SampleCost: ...

    def share_on(self, team: Team) -> None:
        """Collective. Builds, once on a node, the tables that making samples needs."""

    def for_blocks(self, layout: Layout, world: World) -> Feed: ...

    def for_trial(self, layout: Layout) -> Feed:
        """Rank 0's feed, made without the other ranks."""

    def for_worker(self, workers: World) -> Callable[[int, int], Array]:
        """Collective over the workers. Maps a stretch of units to this worker's samples in it, as global rows."""


@dataclass
class Task:
    source: str
    target: str  # The same as `source` for a model with one table.
    rows: int  # Of the targets.
    dim: int
    negatives: int
    noise: Callable[[range | Array], Array]  # The weights by which these rows are drawn as negatives.
    samples: Samples
    seed: int
    spread: float = 0.5  # First values are uniform within this over dim.
    offset: float = 0.0  # Added to every dot product.
    decay: float = 0.0  # A sample shrinks its source and target by this times the rate.
    sizes: dict[str, int] = field(default_factory=dict)  # The rows of tables that have another number than `rows`.
    frozen: dict[str, Array] = field(default_factory=dict)  # By table, a flag for each row that must not change.
    state: ClassVar[Sequence[str]] = ()  # What the optimiser keeps for each value; it starts at zero.

    @property
    def tables(self) -> list[str]:
        return list(dict.fromkeys([self.source, self.target, *self.sizes]))

    def rows_of(self, table: str) -> int:
        return self.sizes.get(table, self.rows)

    def frozen_in(self, table: str, rows: range) -> Array | None:
        return self.frozen[table][as_slice(rows)] if table in self.frozen else None

    def pieces(self, table: str, rows: range, layers: Array) -> list[Piece]:
        """`layers` holds these rows' vectors, and then each state."""
        names, shape = [table, *(f"optimizer/{table}/{state}" for state in self.state)], (self.rows_of(table), self.dim)
        return [Piece(name, shape, rows, own[: len(rows), : self.dim]) for name, own in zip(names, layers, strict=True)]

    @property
    def table_bytes(self) -> int:
        """Of the sources and the targets in memory."""
        return sum(map(self.rows_of, {self.source, self.target})) * 4 * padded(self.dim) * (1 + len(self.state))

    @property
    def total_steps(self) -> int:
        return -(-self.samples.length // self.samples.batch)

    def units(self, step: int) -> tuple[int, int]:
        return step * self.samples.batch, min((step + 1) * self.samples.batch, self.samples.length)

    def initialise(self, piece: Piece) -> None:
        if piece.name == self.source:
            bound = self.spread / self.dim
            rng.fill_uniform(piece.data, rng.key(self.seed, piece.name), piece.rows, -bound, bound, piece.first_column)
        else:
            piece.data[:] = 0  # Takes the memory now, so that a job too large fails at its start.

    def draw_negatives(self, alias: Array, samples: int, *counters: int) -> Array:
        negatives = np.empty(groups_of(samples) * self.negatives, np.int32)
        native.draw_indices(alias, rng.key(self.seed, "negatives", self.source, *counters), negatives)
        return negatives

    def shrink(self, table: str, rows: range, vectors: Array, touched: Array, rate: float) -> None:
        """Applies the decay for some samples. `vectors` holds `rows` of the table, and `touched` indexes it."""
        if self.decay and len(touched):
            picked = touched[::DECAY_STRIDE]
            factor = math.exp(-self.decay * rate * len(touched) / len(picked))
            native.shrink_rows(vectors, picked, factor, self.frozen_in(table, rows))


def batch_bytes(columns: int, negatives: int, samples: int) -> int:
    """What a `native.Batch` allocates: for each group, copies of its sources, targets and negatives."""
    return 4 * padded(columns) * (groups_of(samples) * (2 * native.GROUP_SIZE + negatives) + native.GROUP_SIZE)


def needs_damping(task: Task, noise: Array) -> bool:
    """Counting touches costs time, and matters only where a group draws one row again and again."""
    return bool(noise.any() and noise.max() / noise.sum() * task.negatives > 0.5)


def groups_of(samples: int) -> int:
    return -(-samples // native.GROUP_SIZE)


def padded(columns: int) -> int:
    return -(-columns // native.ROW_MULTIPLE) * native.ROW_MULTIPLE


class SideBySide(Engine):
    """Independent models that advance step by step in one run."""

    def __init__(self, engines: list[Engine], team: Team) -> None:
        self.engines, self.team, self.total_steps = engines, team, engines[0].total_steps

    def run(self, steps: range, rate: Rate) -> Stats:
        return sum((engine.run(steps, rate) for engine in self.engines), Stats())

    def pieces(self) -> list[Piece]:
        return [piece for engine in self.engines for piece in engine.pieces()]

    def drain(self) -> None:
        for engine in self.engines:
            engine.drain()

    def restored(self, step: int) -> None:
        for engine in self.engines:
            engine.restored(step)

    def close(self) -> None:
        self.team.close()
