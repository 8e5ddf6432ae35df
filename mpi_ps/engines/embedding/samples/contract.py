"""What the engines ask of a source of samples."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from mpi_ps.base.arrays import Array
from mpi_ps.cluster.mpi.team import Team
from mpi_ps.cluster.mpi.world import World
from mpi_ps.engines.embedding.rounds import Cell, Layout


class Feed(Protocol):
    """One rank's samples for the block engine."""

    passes: int  # In the whole run.

    def open(self, pass_: int) -> int:
        """Collective. Gets a pass ready, and returns the bytes that this rank sent for it."""

    def draw(self, pass_: int, cell: Cell, start: float, stop: float) -> Array:
        """Some of a cell's samples in a pass, as places in its two blocks. `start` and `stop` are shares of them."""


@dataclass
class SampleCost:
    """What a source of samples takes on some number of ranks, for forecasts."""

    per_step: float  # Samples, on all ranks together.
    sample_bytes: int
    passes: int
    block_memory: int  # The bytes on a rank of the block engine,
    worker_memory: int  # and on a worker of the column engine.
    routed_share: float = 0.0  # Of the samples, in the block engine, that are made on one rank and trained on another.


class Samples(Protocol):
    """A run's samples. Their amount is counted in units: a unit is one drawn edge, or one token."""

    length: int  # The units of the run,
    batch: int  # and of a step.
    bags: bool  # Whether a sample has several sources.

    def require_some(self) -> None:
        """Refuses a run that has no sample."""

    def most_cells(self) -> int:
        """How many cells the samples can fill, in each of the fewest passes that keep the quality."""

    def cost(self, layout: Layout) -> SampleCost: ...

    def share_on(self, team: Team) -> None:
        """Collective. Builds, once on a node, the tables that making samples needs."""

    def for_blocks(self, layout: Layout, world: World) -> Feed:
        """Collective. This rank's feed."""

    def for_trial(self, layout: Layout) -> Feed:
        """Rank 0's feed, made without the other ranks."""

    def for_worker(self, workers: World) -> Callable[[int, int], Array]:
        """Collective over the column engine's workers.

        The result maps a start and a stop among the units to this worker's samples there, as rows of the tables.
        """
