"""The exchange for an optimiser that is not ours: a push only brings each slice's summed gradient to its owner.

The owner may then clip the gradient, and updates the weights. `share_weights` ends the step.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.cluster.mpi.world import World
from mpi_ps.engines.contract import Stats
from mpi_ps.engines.ps.exchange import Exchange, RowGradients, Rows, Setup
from mpi_ps.engines.ps.shard import OwnVersions, RowRuns, Shard, Tick
from mpi_ps.engines.ps.shared_memory import SharedMemory
from mpi_ps.engines.ps.stub import Stub
from mpi_ps.kernels import native

MOST_SLICES_IN_A_BLOCK = 4  # An optimiser's temporaries then stay in the cache.
BUCKETS_UNDER_WAY = 2  # For each server. With more, short messages wait behind long ones.


@dataclass(frozen=True)
class OwnedBlock:
    """Neighbouring rows of a dense parameter, which this rank updates."""

    name: str
    rows: range
    weights: Array
    gradient: Array


@dataclass(frozen=True)
class _RowSum:
    rows: Array
    gradient: Array
    tick: Tick


class SummingShard(Shard):
    changes_weights = False

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        dense = np.intersect1d(self.held, self.slices.dense)
        _, dense_size = self.slices.offsets(dense)
        self.sums = np.zeros(dense_size, np.float32)  # Laid out like the weights.
        self.reached: set[str] = set()  # The dense parameters for which some worker had a gradient.
        self.row_sums: dict[str, _RowSum] = {}

    def apply(self, part: RowRuns, gradients: list[Array], tick: Tick, own_versions: OwnVersions | None = None) -> None:
        # The sum may take the place of one of its terms, which must then be read first.
        terms = sorted(gradients, key=lambda gradient: gradient is not self.sums)
        if len(terms) > 1 or terms[0] is not self.sums:
            native.sum_runs(self.sums, terms, part.runs)
        self.reached |= {name for name, _ in part.rows if own_versions and own_versions[name]}

    def apply_rows(
        self, name: str, rows: Array, gradient: Array, tick: Tick, own_versions: OwnVersions | None = None
    ) -> None:
        if version := own_versions and own_versions[name]:
            self.row_sums[name] = _RowSum(rows, gradient, replace(tick, scale=1, version=version))

    def update_rows(self, name: str, rate: float) -> None:
        """Sparse tables have our own optimisers, as a step touches a few rows of nearly every slice."""
        if summed := self.row_sums.pop(name, None):
            rule = self.optimizer.for_param(self.slices.params[name])
            if rule.kind == "adam":  # PyTorch's SparseAdam adds epsilon before it corrects the bias.
                _, _, _, beta2, epsilon = rule.constants
                correction = math.sqrt(1 - beta2**summed.tick.version)
                self.optimizers[name] = rule.model_copy(update={"epsilon": epsilon / correction})
            super().apply_rows(name, summed.rows, summed.gradient, replace(summed.tick, rate=rate))

    def blocks(self, numbers: Array) -> Iterator[OwnedBlock]:
        for run in self.slices.adjacent(numbers):
            for first in run[::MOST_SLICES_IN_A_BLOCK]:
                rows, weights = self.view(range(first, min(run.stop, first + MOST_SLICES_IN_A_BLOCK)))
                gradient = self.sums[self.offsets[first] :][: weights.size].reshape(weights.shape)
                yield OwnedBlock(self.slices.names[first], rows, weights, gradient)


class _SummingMemory(SharedMemory):
    shard_type = SummingShard
    shard: SummingShard

    def __init__(self, setup: Setup, world: World) -> None:
        super().__init__(setup, world)
        self.shard.sums = self.gradient

    def _parts(self, *taken: tuple[str, tuple[range, ...]]) -> tuple[RowRuns, RowRuns]:
        return self.shard.part(self.trained(self.owned), packed=False), self.shard.part_of_rows([])


class _SummingStub(Stub):
    shard_type = SummingShard

    def _ask(self, server: int, verb: str, *arrays: Array, **fields: object) -> None:
        """All buckets are ready at once. With few under way, their messages reuse memory that is in the cache."""
        most = BUCKETS_UNDER_WAY * len(self.lanes)
        if self.unanswered >= most:
            self._until(lambda: self._take_answers() or self.unanswered < most)
        super()._ask(server, verb, *arrays, **fields)


class GradientSums:
    """Its methods are collective over workers and servers, unless they say otherwise."""

    def __init__(self, setup: Setup, world: World) -> None:
        self.world = world
        self.exchange: Exchange = (_SummingMemory if setup.topology.in_memory else _SummingStub)(setup, world)
        self.is_worker = bool(self.exchange.group)
        self.has_dedicated_servers = len(setup.topology.workers) < world.size
        shard = self.exchange.shard
        self.shard = shard if isinstance(shard, SummingShard) else None
        self.blocks = list(self.shard.blocks(self.exchange.trained(self.exchange.owned))) if self.shard else []
        self.pushes = 0
        self.stats = Stats()

    def serve(self, work: Callable[[], None] = lambda: None, steps: range = range(0)) -> None:
        """Servers answer until the workers have done this work."""
        self.stats += self.exchange.session(steps, lambda _: work())
        self.world.barrier()  # Else a server could get later messages before it has left.

    def pull(self, rows: Rows) -> dict[str, Array]:
        """For the workers alone. Dedicated servers must be serving."""
        found: dict[str, Array] = {}

        def ask() -> None:
            self.exchange.request_rows(rows)
            found.update(self.exchange.pull_rows())

        if self.has_dedicated_servers or isinstance(self.exchange, SharedMemory):
            ask()
        else:
            self.serve(ask)
        return found

    def add_up(self, rows: RowGradients, without_gradient: set[str]) -> None:
        def push() -> None:
            self.exchange.begin(self.pushes, count=1, rate=0)
            self.exchange.skip(without_gradient)
            self.exchange.push(rows, lambda: None)

        if self.shard:
            self.shard.reached.clear()
            self.shard.row_sums.clear()
        self.serve(push, range(self.pushes, self.pushes + 1))
        self.pushes += 1

    def summed(self, names: set[str]) -> list[Array]:
        """This rank's parts of these parameters' gradients. It is not collective."""
        if not self.shard:
            return []
        reached = names & self.shard.reached
        dense = [block.gradient for block in self.blocks if block.name in reached]
        return dense + [summed.gradient for name, summed in self.shard.row_sums.items() if name in names]

    def share_weights(self) -> None:
        if isinstance(self.exchange, Stub):
            self.exchange.has_weights = False
            self.serve()
        else:
            self.exchange.team.barrier()

    def restored(self) -> None:
        """Call it before the first step."""
        exchange = self.exchange
        exchange.restored()
        no_rows = dict.fromkeys(exchange.slices.sparse_names, np.empty(0, np.int64))

        def learn_versions_of_tables() -> None:
            if no_rows:
                exchange.request_rows(no_rows)
                exchange.pull_rows()

        self.serve(learn_versions_of_tables)
