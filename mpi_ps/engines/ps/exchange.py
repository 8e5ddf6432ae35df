"""What a worker needs of the parameter server, whether that is shared memory or ranks that answer messages."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.base.pieces import Piece
from mpi_ps.cluster.mpi.team import Team
from mpi_ps.cluster.mpi.world import World
from mpi_ps.engines.contract import Stats
from mpi_ps.engines.ps.optimizers import OptimizerSettings
from mpi_ps.engines.ps.placement import Slices
from mpi_ps.engines.ps.settings import ServerSettings
from mpi_ps.engines.ps.shard import Shard
from mpi_ps.engines.ps.topology import Replica, Topology, arrange
from mpi_ps.models.contract import Teammates

Rows = dict[str, Array]  # For each of `Slices.sparse_names`, in that order. They may repeat.
RowGradients = dict[str, tuple[Array, Array]]  # For each of those that is trained, some rows and their gradient.


@dataclass
class Setup:
    slices: Slices
    topology: Topology
    cluster: ServerSettings
    optimizer: OptimizerSettings
    seed: int
    threads: int = 1  # That BLAS has on the rank with the most.

    def on_one_node(self, ranks: int) -> "Setup":
        """The same model and optimiser, for so many synchronous ranks that share memory."""
        plain = ServerSettings()
        return replace(self, topology=arrange(plain, [0] * ranks), cluster=plain)


class Exchange:
    """A worker reads `weights` and writes `gradient`: the dense parameters, packed by `Slices.offsets`."""

    weights: Array
    gradient: Array
    team: Team
    peers: Team | None  # The ranks that keep the same slices of their replicas in step.
    shard: Shard | None  # What this rank updates.
    skips: Array  # For each member whose gradients are summed, a flag for each of `Slices.optional`.
    own_skips: Array  # This rank's row of them.
    shard_type: type[Shard] = Shard
    asks_ahead = False  # Whether the next step is known, and its rows may be requested during `push`.
    has_distinct_rows = False  # Whether the model asks for no row twice.

    def __init__(self, setup: Setup, world: World) -> None:
        self.setup, self.slices, self.world = setup, setup.slices, world
        topology = setup.topology
        self.replica_number = topology.replica_of(world.rank) or 0
        self.replica: Replica = topology.replicas[self.replica_number]
        self.group = topology.group_of(world.rank)  # Empty on a dedicated server.
        self.owners = self.slices.place(len(self.replica.servers))
        serving = world.rank in self.replica.servers
        self.owned = np.flatnonzero(self.owners == (self.replica.servers.index(world.rank) if serving else -1))
        self.offsets, self.dense_size = self.slices.offsets(self.slices.dense)
        self.step, self.count, self.rate = 0, 0, 0.0

    def trained(self, numbers: Array) -> Array:
        """The dense slices among these that are not frozen."""
        params = [self.slices.params[self.slices.names[number]] for number in numbers]
        return numbers[np.array([not param.sparse and not param.frozen for param in params], bool)]

    def views(self, flat: Array) -> dict[str, Array]:
        """Each dense parameter's part of `weights` or `gradient`."""
        views = {}
        for name, param in self.slices.params.items():
            if not param.sparse:
                start = self.offsets[self.slices.of[name].start]
                views[name] = flat[start : start + math.prod(param.shape)].reshape(param.shape)
        return views

    def turns(self, steps: range) -> range:
        """This replica's steps. They go by the step's number, so that short spans leave no replica out."""
        replicas = len(self.setup.topology.replicas)
        return steps[(self.replica_number - steps.start) % replicas :: replicas]

    def teammates(self, examples: int) -> Teammates | None:
        return None

    def drain(self) -> None:
        """Collective. Makes the replicas equal."""
        raise NotImplementedError

    def session(self, steps: range, work: Callable[[Iterator[int]], None]) -> Stats:
        """Collective. Workers run `work` on their group's share of the steps, while servers serve them."""
        raise NotImplementedError

    def request_rows(self, rows: Rows) -> None:
        """Collective over the team, like the calls below that make a step."""
        raise NotImplementedError

    def pull_rows(self) -> dict[str, Array]:
        """The values of the rows that were requested last."""
        raise NotImplementedError

    def begin(self, step: int, count: int, rate: float) -> None:
        self.step, self.count, self.rate = step, count, rate
        if self.slices.optional:
            self.own_skips[:] = not count  # A worker without examples has no gradient at all.

    def skip(self, names: set[str]) -> None:
        """This worker has no gradient for these optional parameters. Call it before `push`."""
        self.own_skips[:] = [name in names for name in self.slices.optional]

    def skipped_by_all(self) -> set[str]:
        """Call it after the barrier that ends the members' gradients."""
        if not self.slices.optional:
            return set()
        return set(compress(self.slices.optional, self.skips.min(axis=0)))

    def ready(self, name: str) -> None:
        """This parameter's gradient may leave."""

    def push(self, rows: RowGradients, meanwhile: Callable[[], None]) -> None:
        """Ends the step: sends what is left, and returns with the new weights in place.

        If it `asks_ahead`, it calls `meanwhile` while the servers apply the gradient.
        """
        raise NotImplementedError

    def pieces(self) -> list[Piece]:
        """Once settled, replicas have the same weights. Only `averaging` gives them the same optimiser state too."""
        if not self.shard:
            return []
        pieces = list(self.shard.pieces(self.owned, copy=self.replica_number > 0))
        if not self.replica_number or self.setup.cluster.rule == "averaging":
            return pieces
        number = self.replica_number
        return [piece if piece.name.startswith("weights/") else piece.of_replica(number) for piece in pieces]

    def restored(self) -> None:
        raise NotImplementedError

    def close(self) -> None:
        self.team.close()
        if self.peers:
            self.peers.close()
