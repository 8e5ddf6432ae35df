"""A training server: it holds a shard, and answers reads, pushes and requests for a step."""

from collections.abc import Hashable

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.cluster.mpi.mailbox import Message
from mpi_ps.cluster.mpi.world import World
from mpi_ps.engines.contract import Stats
from mpi_ps.engines.ps.consistency import Consistency, Push, Tickets, Updater
from mpi_ps.engines.ps.replicas import DeltaSync
from mpi_ps.engines.ps.service import Service
from mpi_ps.engines.ps.shard import OwnVersions, Shard, Tick
from mpi_ps.kernels import native

Key = int | str  # A bucket of dense slices by its number, or ROWS.
ROWS = "rows"  # All sparse tables. They are read together, and updated together.


def from_wire(values: Array) -> Array:
    if values.dtype == np.float32:
        return values
    native.from_bfloat16(values.reshape(-1), (wide := np.empty(values.shape, np.float32)).reshape(-1))
    return wide


class Server(Service):
    def __init__(self, world: World, shard: Shard, held: dict[Key, Array], rule: Consistency, teams: list[int]) -> None:
        """`held` gives this server's slices for each key, and `teams` the number of teams in each worker group."""
        super().__init__(world)
        self.shard, self.held, self.rule, self.teams = shard, held, rule, teams
        self.parts = {key: shard.part(numbers, packed=True) for key, numbers in held.items() if isinstance(key, int)}
        self.sync: DeltaSync | None = None
        self.askers: dict[int, list[int]] = {}
        self.optional = {key: self._optional_among(numbers) for key, numbers in held.items()}
        slices = shard.slices
        self.trained_tables = [name for name in slices.sparse_names if not slices.params[name].frozen]
        self.restored()

    def _optional_among(self, numbers: Array) -> dict[str, Array]:
        """By the name of an optional parameter, its slices among these."""
        slices = self.shard.slices
        found = {
            name: numbers[(numbers >= slices.of[name].start) & (numbers < slices.of[name].stop)]
            for name in slices.optional
        }
        return {name: own for name, own in found.items() if len(own)}

    def restored(self) -> None:
        self.versions: dict[Hashable, int] = {
            key: int(self.shard.versions[held].max()) for key, held in self.held.items()
        }

    def open(self, steps: range) -> None:
        self.updater = Updater(self.rule, self.teams, self.versions, self._apply)
        self.tickets = Tickets(self.rule, len(self.teams), steps)

    def close(self, trained: bool) -> Stats:
        self.updater.poll(flush=True)
        synced = self.sync.drain() if self.sync and trained else 0
        return Stats(bytes_sent=self.mail.take_bytes_sent() + synced, staleness=self.updater.staleness)

    def version(self, key: Key) -> int:
        return self.updater.versions[key]

    def poll(self) -> bool:
        self.updater.poll()
        if self.sync:
            self.sync.poll()
        return super().poll()

    def _answer(self, ranks: list[int], key: Key, with_weights: bool = True) -> None:
        values = [self.shard.read(self.parts[key])] if ranks and with_weights and isinstance(key, int) else []
        for rank in ranks:
            self.mail.send(rank, "weights", *values, key=key, version=self.version(key))

    def on_get(self, message: Message) -> None:
        key = message.fields["key"]
        if isinstance(key, int):
            self._answer([message.sender], key)
        else:
            tables = zip(message.fields["tables"], message.arrays, strict=True)
            values = [self.shard.read_rows(name, rows) for name, rows in tables]
            self.mail.send(message.sender, "rows", *values, key=key, version=self.version(key))

    def on_push(self, message: Message) -> None:
        key = message.fields.pop("key")
        arrays = [array if array.dtype == np.int64 else from_wire(array) for array in message.arrays]
        senders = self.updater.push(key, Push(message.sender, gradient=arrays, **message.fields))
        self._answer(senders, key, with_weights=self.shard.changes_weights)

    def on_ticket(self, message: Message) -> None:
        group = message.fields["group"]
        self.askers.setdefault(group, []).append(message.sender)
        if len(self.askers[group]) == self.teams[group]:
            for other, step in self.tickets.ask(group):
                for rank in self.askers.pop(other):
                    self.mail.send(rank, "ticket", step=step)

    def _apply(self, key: Key, pushes: list[Push], version: int) -> None:
        for push in pushes:
            if push.weight != 1:
                for gradient in push.gradient if isinstance(key, int) else push.gradient[1::2]:
                    gradient *= push.weight
        tick = Tick(pushes[-1].step, 1 / max(1, sum(push.count for push in pushes)), pushes[-1].rate, version)
        counts = {name: int(self.shard.versions[numbers].max()) for name, numbers in self.optional[key].items()}
        own_versions = {
            name: None if all(name in push.skipped for push in pushes) else count + 1 for name, count in counts.items()
        }
        if isinstance(key, int):
            self.shard.apply(self.parts[key], [push.gradient[0] for push in pushes], tick, own_versions)
        else:
            self._apply_rows(pushes, tick, own_versions)
        self.shard.versions[self.held[key]] = version
        for name, numbers in self.optional[key].items():
            self.shard.versions[numbers] = own_versions[name] or counts[name]
        if self.sync:
            self.sync.due -= 1 / len(self.held)

    def _apply_rows(self, pushes: list[Push], tick: Tick, own_versions: OwnVersions) -> None:
        for i, name in enumerate(self.trained_tables):
            parts = [(push.gradient[2 * i], push.gradient[2 * i + 1]) for push in pushes]
            rows, gradient = parts[0] if len(parts) == 1 else native.merge_rows(parts)
            if len(rows):
                self.shard.apply_rows(name, rows, gradient, tick, own_versions)
