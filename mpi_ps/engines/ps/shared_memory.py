"""A replica in one node's shared memory. A synchronous step is a barrier, one fused pass over each rank's own
slices of all the gradients, and a barrier: an allreduce's work with nothing copied."""

from collections.abc import Callable, Iterator

import numpy as np

from mpi_ps.base.arrays import Array, aligned_zeros
from mpi_ps.cluster.mpi.team import Team
from mpi_ps.cluster.mpi.world import World
from mpi_ps.engines.contract import Stats
from mpi_ps.engines.ps.exchange import Exchange, RowGradients, Setup
from mpi_ps.engines.ps.replicas import DeltaSync
from mpi_ps.engines.ps.shard import Shard, Tick, merged
from mpi_ps.kernels import native

_TICKETS, _UPDATES = 0, 8  # Counters, a cache line apart.


class SharedMemory(Exchange):
    shard: Shard

    def __init__(self, setup: Setup, world: World) -> None:
        super().__init__(setup, world)
        replicas = setup.topology.replicas
        self.team = Team(world, self.replica.servers)
        self.lock_free = len(self.replica.groups) > 1
        self.shard = Shard(self.slices, np.arange(len(self.slices)), setup.optimizer, self.team.zeros)
        self.shard.initialise(self.owned, setup.seed)
        self.weights = self.shard.weights[: self.dense_size]
        shape = (1 if self.lock_free else self.team.size, self.dense_size)
        self.gradients = list(aligned_zeros(shape) if self.lock_free else self.team.zeros(shape))
        self.gradient = self.gradients[0 if self.lock_free else self.team.index]
        self.counts = self.team.zeros((self.team.size,), np.int64)
        self.counters = self.team.zeros((16,), np.int64)
        self.part = self.shard.part(self.trained(self.slices.dense if self.lock_free else self.owned), packed=False)
        self.everyone = Team(world, setup.topology.workers) if setup.cluster.rule == "averaging" else None
        self.sync: DeltaSync | None = None
        if len(replicas) > 1 and not self.everyone and self.team.index == 0:
            peers = [replica.servers[0] for replica in replicas]
            self.sync = DeltaSync(self.shard.weights, peers, setup.cluster.sync_every, world)
        self.version = self.read_version = self.counted = 0
        self.stats = Stats()

    def restored(self) -> None:
        self.version = int(np.concatenate(self.team.gather(self.shard.versions[self.owned])).max())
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
        mine = steps if self.everyone else steps[self.replica_number :: len(self.setup.topology.replicas)]
        if self.team.index == 0:
            self.counters[_TICKETS], self.counters[_UPDATES] = 0, self.version
        first_version = self.counted = self.version
        self.team.barrier()
        work(self._tickets(mine) if self.lock_free else iter(mine))
        self.team.barrier()
        self.version = first_version + len(mine)
        self.shard.versions[:] = self.version
        if steps and self.everyone and steps.stop % self.setup.cluster.sync_every:
            self._average()
        if steps and self.sync:
            self.stats.bytes_sent += self.sync.finish()
        return self.stats

    def _tickets(self, steps: range) -> Iterator[int]:
        while (ticket := native.next_ticket(self.counters[_TICKETS:])) < len(steps):
            self.read_version = int(self.counters[_UPDATES])
            yield steps[ticket]

    def pull_rows(self, name: str, rows: Array) -> Array:
        return self.shard.view(self.slices.of[name])[1].take(rows, axis=0)

    def push(self, rows: RowGradients) -> None:
        if self.lock_free:
            self.version, total = native.next_ticket(self.counters[_UPDATES:]) + 1, self.count
            self.stats.staleness[self.version - 1 - self.read_version] += 1
        else:
            self.counts[self.team.index] = self.count
            self.team.barrier()
            self.version, total = self.version + 1, int(self.counts.sum())
            self.stats.staleness[0] += 1
        tick = Tick(self.step, 1 / max(1, total), self.rate, self.version)
        if total:
            self.shard.apply(self.part, self.gradients, tick)
        for name, own in rows.items():
            self.shard.apply_rows(name, *(own if self.lock_free else self._own_rows(name, *own)), tick)
        if self.sync:
            self.sync.poll(self.version - self.counted)
            self.counted = self.version
        if not self.lock_free:
            self.team.barrier()
        if self.everyone and (self.step + 1) % self.setup.cluster.sync_every == 0:
            self._average()

    def _own_rows(self, name: str, rows: Array, values: Array) -> tuple[Array, Array]:
        if self.team.size == 1:
            return rows, values
        parts = zip(self.team.gather(rows), self.team.gather(values), strict=True)
        return merged(
            [
                (r[mine], v[mine])
                for r, v in parts
                for mine in [self.owners[self.slices.holding(name, r)] == self.team.index]
            ]
        )

    def _average(self) -> None:
        """Optimiser state is averaged too, so that a checkpoint holds all state and suits any number of ranks."""
        assert self.everyone
        self.everyone.add_up(self.shard.memory)
        self.shard.memory /= self.everyone.size
        self.stats.bytes_sent += 2 * self.shard.memory.nbytes * (self.everyone.size - 1) // self.everyone.size
