"""A replica in one node's shared memory. A synchronous step is a barrier, one fused pass over each rank's own
slices of all the gradients, and a barrier: an allreduce's work with nothing copied."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array, aligned_zeros, even_part
from mpi_ps.cluster.mpi.team import Team
from mpi_ps.cluster.mpi.world import World
from mpi_ps.engines.contract import Stats
from mpi_ps.engines.ps.exchange import Exchange, RowGradients, Rows, Setup
from mpi_ps.engines.ps.replicas import DeltaSync, lines_of, peers_of
from mpi_ps.engines.ps.shard import OwnVersions, RowRuns, Shard, Tick
from mpi_ps.kernels import native
from mpi_ps.models.contract import Teammates

_TICKETS, _UPDATES = 0, 8  # Counters, a cache line apart.


@dataclass
class _SharedTeammates:
    index: int
    size: int
    examples: int
    share: Any
    barrier: Any
    take_over: Any
    updating: Any


class SharedMemory(Exchange):
    shard: Shard

    def __init__(self, setup: Setup, world: World) -> None:
        super().__init__(setup, world)
        self.team = Team(world, self.replica.servers, on_one_node=True)
        self.lock_free = len(self.replica.groups) > 1
        self.shard = self.shard_type(self.slices, np.arange(len(self.slices)), setup.optimizer, self.team.zeros)
        self.shard.initialise(self.owned, setup.seed)
        self.weights = self.shard.weights[: self.dense_size]
        shape = (1 if self.lock_free else self.team.size, self.dense_size)
        self.gradients = list(aligned_zeros(shape) if self.lock_free else self.team.zeros(shape))
        self.gradient = self.gradients[0 if self.lock_free else self.team.index]
        self.counts = self.team.zeros((self.team.size,), np.int64)
        self.counters = self.team.zeros((16,), np.int64)
        optional = len(self.slices.optional)
        # Lock-free workers each apply their own gradient, and share the counts of updates. The others skip together,
        # and so each can count for itself.
        if self.lock_free:
            self.skips = np.zeros((1, optional), np.uint8)
            self.optional_versions = self.team.zeros((optional,), np.int64)
        else:
            self.skips = self.team.zeros((self.team.size, optional), np.uint8)
            self.optional_versions = np.zeros(optional, np.int64)
        self.own_skips = self.skips[0 if self.lock_free else self.team.index]
        self.taken: dict[str, tuple[range, ...]] = {}
        self.parts = cache(self._parts)
        self.requested: Rows = {}
        self.everyone = Team(world, setup.topology.workers) if setup.cluster.rule == "averaging" else None
        self.sync: DeltaSync | None = None
        self.peers = None if self.everyone else peers_of(setup.topology, world, syncs=self.team.index == 0)
        if self.peers:
            self.shard.changed = self.team.zeros((lines_of(self.shard),), np.uint8)
            if self.team.index == 0:
                self.sync = DeltaSync(self.shard, self.peers, setup.cluster.sync_every)
        self.version = self.read_version = self.counted = 0
        self.stats = Stats()

    def _parts(self, *taken: tuple[str, tuple[range, ...]]) -> tuple[RowRuns, RowRuns]:
        """The rows that this rank updates from all gradients, and those that it has taken over."""
        index, size = (0, 1) if self.lock_free else (self.team.index, self.team.size)
        trained = {name: p.shape[0] for name, p in self.slices.params.items() if not (p.sparse or p.frozen)}
        summed = [(name, even_part(rows, index, size)) for name, rows in trained.items() if name not in dict(taken)]
        whole = [(name, rows) for name, own in taken if name in trained for rows in own]
        first, second = (self.shard.part_of_rows([pair for pair in pairs if pair[1]]) for pairs in (summed, whole))
        return first, second

    def teammates(self, examples: int) -> Teammates | None:
        if self.lock_free or self.team.size > examples:
            return None
        team = self.team
        return _SharedTeammates(
            team.index, team.size, examples, team.share, team.barrier, self.taken.__setitem__, self._updating
        )

    def _updating(self, name: str, rows: int) -> AbstractContextManager[native.Updates | None]:
        param = self.slices.params[name]
        if self.shard.record or param.frozen:
            return nullcontext()
        self.taken[name], steps = (), range(self.step, self.step + 1)
        return self.shard.updating([name], steps, np.array([rows]), np.array([self.rate]), self.version)

    def drain(self) -> None:
        if self.sync:
            self.sync.equalise()
        self.team.barrier()

    def restored(self) -> None:
        versions = self.shard.versions
        versions[np.concatenate(self.team.gather(self.owned))] = np.concatenate(self.team.gather(versions[self.owned]))
        self.version = int(versions.max())
        self.optional_versions[:] = [versions[self.slices.of[name]].max() for name in self.slices.optional]
        self.team.barrier()
        if self.sync:
            self.sync.rebase()

    def close(self) -> None:
        super().close()
        if self.everyone:
            self.everyone.close()

    def session(self, steps: range, work: Callable[[Iterator[int]], None]) -> Stats:
        self.stats = Stats()
        # Averaging splits every batch; other replicas take turns at whole batches.
        mine = steps if self.everyone else self.turns(steps)
        if self.team.index == 0:
            self.counters[_TICKETS], self.counters[_UPDATES] = 0, self.version
        first_version = self.counted = self.version
        self.team.barrier()
        work(self._tickets(mine) if self.lock_free else iter(mine))
        self.team.barrier()
        self.version = first_version + len(mine)
        if steps and self.everyone and steps.stop % self.setup.cluster.sync_every:
            self._average()
        if steps and self.sync:
            self.stats.bytes_sent += self.sync.drain()
        self._store_versions()
        return self.stats

    def _store_versions(self) -> None:
        """Puts the counts of updates where a checkpoint takes them from."""
        if not self.slices.optional:
            self.shard.versions[:] = self.version
            return
        counts = dict(zip(self.slices.optional, self.optional_versions.tolist(), strict=True))
        for name, numbers in self.slices.of.items():
            if not self.slices.params[name].frozen:
                self.shard.versions[numbers.start : numbers.stop] = counts.get(name, self.version)

    def _count_optional_updates(self) -> OwnVersions:
        skipped = self.skipped_by_all()
        return {
            name: None if name in skipped else native.next_ticket(self.optional_versions[i:]) + 1
            for i, name in enumerate(self.slices.optional)
        }

    def _tickets(self, steps: range) -> Iterator[int]:
        while (ticket := native.next_ticket(self.counters[_TICKETS:])) < len(steps):
            self.read_version = int(self.counters[_UPDATES])
            yield steps[ticket]

    def request_rows(self, rows: Rows) -> None:
        self.requested = rows

    def pull_rows(self) -> dict[str, Array]:
        return {name: self.shard.read_rows(name, rows) for name, rows in self.requested.items()}

    def table(self, name: str) -> Array:
        """All the weights of a parameter."""
        return self.shard.view(self.slices.of[name])[1]

    def push(self, rows: RowGradients, meanwhile: Callable[[], None]) -> None:
        if not self.has_distinct_rows:
            rows = {name: native.merge_rows([gradient]) for name, gradient in rows.items()}
        if self.lock_free:
            self.version, total = native.next_ticket(self.counters[_UPDATES:]) + 1, self.count
            self.stats.staleness[self.version - 1 - self.read_version] += 1
        else:
            self.counts[self.team.index] = self.count
            self.team.barrier()
            self.version, total = self.version + 1, int(self.counts.sum())
            self.stats.staleness[0] += 1
        tick = Tick(self.step, 1 / max(1, total), self.rate, self.version)
        own_versions = self._count_optional_updates()
        # Before the dense ones, so that the wait for the rows comes right after the last.
        for name, own in rows.items():
            numbers, values = own if self.lock_free else self._own_rows(*own)
            self.shard.apply_rows(name, numbers, values, tick, own_versions)
        for part, gradients in zip(self.parts(*self.taken.items()), [self.gradients, [self.gradient]], strict=True):
            if total and part.rows:
                self.shard.apply(part, gradients, tick, own_versions)
        self.taken.clear()
        if self.sync:
            self.sync.poll(self.version - self.counted)
            self.counted = self.version
        if not self.lock_free:
            self.team.barrier()
        if self.everyone and (self.step + 1) % self.setup.cluster.sync_every == 0:
            self._average()

    def _own_rows(self, rows: Array, values: Array) -> tuple[Array, Array]:
        if self.team.size == 1:
            return rows, values
        parts = list(zip(*self.team.share(rows, values), strict=True))
        return native.merge_rows(parts, self.team.index, self.team.size)

    def _average(self) -> None:
        """Optimiser state is averaged too, so that a checkpoint holds all state and suits any number of ranks."""
        assert self.everyone
        self.everyone.add_up(self.shard.memory)
        self.shard.memory /= self.everyone.size
        self.everyone.add_up(self.optional_versions)
        self.optional_versions[:] = np.ceil(self.optional_versions / self.everyone.size)
        self.stats.bytes_sent += 2 * self.shard.memory.nbytes * (self.everyone.size - 1) // self.everyone.size
