"""What the trainer and the planner ask of an engine."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias

from mpi_ps.base.pieces import Piece
from mpi_ps.base.settings import Positive, Settings

Rate: TypeAlias = Callable[[float], float]

INTERPRETER_BYTES = 85 << 20  # A rank before it holds any data: Python, NumPy, HDF5, MPI and small buffers.


@dataclass
class Stats:
    """Sums over a span on one rank; the trainer adds up the ranks."""

    loss: float = 0.0
    samples: int = 0
    bytes_sent: int = 0
    staleness: Counter[int] = field(default_factory=Counter)

    def __add__(self, other: "Stats") -> "Stats":
        return Stats(
            self.loss + other.loss,
            self.samples + other.samples,
            self.bytes_sent + other.bytes_sent,
            self.staleness + other.staleness,
        )


@dataclass
class Forecast:
    """A job on some number of ranks, before it runs. Lists have one entry for each rank."""

    roles: list[str]
    holdings: list[str]
    memory: list[int]  # Shared memory counts for the rank that updates it.
    mapped: list[int]  # Also resident, but held once on a node: prepared data and other ranks' shared memory.
    bytes_per_step: list[float]  # Sent to any other rank,
    network_bytes: list[float]  # and to other nodes.
    messages_per_step: float  # Waited for one after another, so each costs a latency.
    checkpoint_bytes: int
    overlap: float = 0.0  # The share of the computing during which the network can work.
    why_idle: str = ""  # Where the job leaves ranks idle, a sentence that says why.

    @classmethod
    def empty(cls, ranks: int, checkpoint_bytes: int) -> "Forecast":
        return cls(
            ["idle"] * ranks,
            ["nothing"] * ranks,
            [INTERPRETER_BYTES] * ranks,
            [0] * ranks,
            [0.0] * ranks,
            [0.0] * ranks,
            0,
            checkpoint_bytes,
        )

    def send(self, rank: int, size: float, share_off_node: float) -> None:
        self.bytes_per_step[rank] += size
        self.network_bytes[rank] += size * share_off_node


class Engine:
    """Trains spans of steps. Every method but `pieces` is collective."""

    total_steps: int
    least_span = 1  # Steps that it takes to keep every worker busy.
    stride = 1  # A span may end only at a multiple of this, or at the last step.

    def run(self, steps: range, rate: Rate) -> Stats:
        raise NotImplementedError

    def settle(self) -> None:
        """Completes what `run` left in flight, and makes replicas equal. It comes before any use of the pieces."""

    def pieces(self) -> list[Piece]:
        """This rank's part of the state. Over all ranks, the pieces that are not copies cover every array once."""
        raise NotImplementedError

    def restored(self, step: int) -> None:
        """Called once the pieces were overwritten with the state to go on from at this step."""

    def close(self) -> None:
        """Frees what MPI holds for the engine."""


class RateSettings(Settings):
    lr: Positive = 0.025
    """The learning rate before the schedule."""
