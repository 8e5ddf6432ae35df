"""What the trainer and the planner ask of an engine."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from mpi_ps.base.pieces import Piece
from mpi_ps.base.settings import Positive, Settings
from mpi_ps.cluster.mpi.world import World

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
    busiest_share: float = 1.0  # Of `Strategy.work_seconds`, what the busiest rank takes.
    extra_seconds: float = 0.0  # That it also computes in a step, to route and merge.

    @classmethod
    def empty(cls, ranks: int, checkpoint_bytes: int) -> "Forecast":
        return cls(
            roles=["idle"] * ranks,
            holdings=["nothing"] * ranks,
            memory=[INTERPRETER_BYTES] * ranks,
            mapped=[0] * ranks,
            bytes_per_step=[0.0] * ranks,
            network_bytes=[0.0] * ranks,
            messages_per_step=0,
            checkpoint_bytes=checkpoint_bytes,
        )

    def take_ranks(self, ranks: list[int], part: "Forecast") -> None:
        """Gives these ranks the roles and the memory that they have in a job of their own on one node."""
        for place, rank in enumerate(ranks):
            self.roles[rank] = part.roles[place]
            self.holdings[rank] = part.holdings[place]
            self.memory[rank] = part.memory[place]
            self.mapped[rank] = part.mapped[place]

    def send(self, rank: int, size: float, share_off_node: float) -> None:
        self.bytes_per_step[rank] += size
        self.network_bytes[rank] += size * share_off_node


def divided_share(ranks: int, repeated: float) -> float:
    """Of one rank's work, what each of so many does if all repeat this share of it (Amdahl's law)."""
    return repeated + (1 - repeated) / ranks


class Engine:
    """Trains spans of steps. Every method but `pieces` is collective."""

    total_steps: int
    least_span = 1  # Steps that it takes to keep every worker busy.
    stride = 1  # A span may end only at a multiple of this, or at the last step.
    recent_updates: Iterable[Any] = ()  # That this rank applied, where the config asks to keep them.

    def run(self, steps: range, rate: Rate) -> Stats:
        raise NotImplementedError

    def drain(self) -> None:
        """Completes what `run` left in flight, and makes replicas equal. It comes before any use of the pieces."""

    def pieces(self) -> list[Piece]:
        """This rank's part of the state. Over all ranks, the pieces that are not copies cover every array once."""
        raise NotImplementedError

    def restored(self, step: int) -> None:
        """Called once the pieces were overwritten with the state to go on from at this step."""

    def close(self) -> None:
        """Frees what MPI holds for the engine."""


@dataclass(frozen=True)
class Allocation:
    """The ranks that a job has been given, or that `plan` is asked about. It is the same on every rank."""

    nodes: list[int]  # For each rank, the first rank of its node.
    threads: int = 1  # That BLAS has on the rank with the most.
    shared_memory: float = math.inf  # The free bytes of /dev/shm, on the node with the fewest.

    @classmethod
    def even(cls, ranks: int, ranks_per_node: int, threads: int = 1) -> "Allocation":
        return cls([rank - rank % ranks_per_node for rank in range(ranks)], threads)

    @property
    def size(self) -> int:
        return len(self.nodes)

    @property
    def teams(self) -> list[list[int]]:
        """The ranks of each node."""
        by_node: dict[int, list[int]] = {}
        for rank, node in enumerate(self.nodes):
            by_node.setdefault(node, []).append(rank)
        return list(by_node.values())

    @property
    def first_node(self) -> list[int]:
        """The ranks that share a node with rank 0."""
        return [rank for rank, node in enumerate(self.nodes) if node == self.nodes[0]]


class Strategy:
    """How a job runs on an allocation. It is chosen once; training, the memory check and `plan` all follow it."""

    path: str  # What runs, in words: "the block engine".
    why_slower: str | None = None  # If the model has a faster path, a sentence that says why it is not taken.
    why_idle: str | None = None  # If ranks are left idle, a sentence that says why.

    def start(self, world: World) -> Engine:
        """Collective."""
        raise NotImplementedError

    def forecast(self, measure: bool = False) -> Forecast:
        """With `measure`, it may take as long as a step to measure what it would otherwise estimate."""
        raise NotImplementedError

    def work_seconds(self) -> float | None:
        """The time that one core of this machine would take for a step, by a short trial. None if it cannot try."""
        return None


class RateSettings(Settings):
    lr: Positive = 0.025
    """The learning rate before the schedule."""
