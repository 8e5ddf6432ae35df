"""A worker's side of servers that answer messages. A team sums its gradients and shares its weights in shared
memory, and its members divide the servers among them, so each byte crosses the network once for each node."""

from collections.abc import Callable, Iterator

import numpy as np

from mpi_ps.base.arrays import Array, starts_of
from mpi_ps.cluster.mpi.mailbox import TO_SERVER, TO_WORKER, Mailbox
from mpi_ps.cluster.mpi.team import Team
from mpi_ps.cluster.mpi.world import EAGER_SECONDS, Pause, World
from mpi_ps.engines.contract import Stats
from mpi_ps.engines.ps.consistency import consistency_for
from mpi_ps.engines.ps.exchange import Exchange, RowGradients, Setup
from mpi_ps.engines.ps.replicas import DeltaSync, lines_of, peers_of
from mpi_ps.engines.ps.server import Key, Server
from mpi_ps.engines.ps.service import threads_allowed
from mpi_ps.engines.ps.shard import Shard
from mpi_ps.kernels import native

BUCKET_VALUES = 1 << 17  # For each server: enough to amortise a message, and little enough to start early.


class Stub(Exchange):
    def __init__(self, setup: Setup, world: World) -> None:
        super().__init__(setup, world)
        topology, servers = setup.topology, self.replica.servers
        self.team = Team(
            world, next((team for team in topology.teams(self.group) if world.rank in team), []), on_one_node=True
        )
        self.mail = Mailbox(world.comm, TO_WORKER, TO_SERVER)
        self.buckets = self._make_buckets()
        self.trained_buckets = [i for i, bucket in enumerate(self.buckets) if len(self.trained(bucket))]
        self.needs = [{self.slices.names[number] for number in bucket} for bucket in self.buckets]
        self.shard = None
        self.server: Server | None = None
        self.group_number = self.replica.groups.index(self.group) if self.group else None
        self.peers = peers_of(topology, world, syncs=world.rank in servers)
        if world.rank in servers:
            self._start_server(servers.index(world.rank))
        self.lanes = range(len(servers))[self.team.index :: self.team.size] if self.group else range(0)
        # Runs from the team's buffers into the packed message, for each (bucket, server) that this member handles.
        self.runs: dict[tuple[Key, int], Array] = {}
        for lane in self.lanes:
            for key, numbers in self._held_by(lane).items():
                sizes = self.slices.sizes[numbers]
                self.runs[key, servers[lane]] = np.column_stack([starts_of(sizes)[:-1], self.offsets[numbers], sizes])
        size = self.dense_size if self.group else 0
        self.weights, self.gradients = self.team.zeros((size,)), list(self.team.zeros((self.team.size, size)))
        self.gradient = self.gradients[self.team.index]
        self.counts = self.team.zeros((self.team.size + 1,), np.int64)  # The last is the team's ticket.
        self.skips = self.team.zeros((self.team.size, len(self.slices.optional)), np.uint8)
        self.own_skips = self.skips[self.team.index]
        self.versions: dict[tuple[Key, int], int] = {}
        self.rows: dict[int, Array] = {}
        self.unanswered, self.sent_buckets, self.finished = 0, 0, set[str]()
        self.synchronous = setup.cluster.rule == "sync" and len(topology.replicas) == 1
        self.fresh = False

    def _make_buckets(self) -> list[Array]:
        """Dense slices from the last parameter back, as a backward pass finishes them; frozen ones apart."""
        trained = self.trained(self.slices.dense)
        buckets = []
        for numbers in (trained[::-1], np.setdiff1d(self.slices.dense, trained)):
            place = starts_of(self.slices.sizes[numbers])[:-1] // (BUCKET_VALUES * len(self.replica.servers))
            buckets += [np.sort(numbers[place == i]) for i in np.unique(place)]
        return buckets

    def _held_by(self, server: int) -> dict[Key, Array]:
        keys: dict[Key, Array] = dict(enumerate(self.buckets))
        keys |= {name: np.array(self.slices.of[name]) for name, param in self.slices.params.items() if param.sparse}
        return {key: held for key, numbers in keys.items() if len(held := numbers[self.owners[numbers] == server])}

    def _start_server(self, number: int) -> None:
        topology = self.setup.topology
        self.shard = Shard(self.slices, self.owned, self.setup.optimizer)
        self.shard.initialise(self.owned, self.setup.seed)
        teams = [len(topology.teams(group)) for group in self.replica.groups]
        self.server = Server(self.world, self.shard, self._held_by(number), consistency_for(self.setup.cluster), teams)
        if self.peers:
            self.shard.changed = np.zeros(lines_of(self.shard), np.uint8)
            self.server.sync = DeltaSync(self.shard, self.peers, self.setup.cluster.sync_every)

    def drain(self) -> None:
        if self.server and self.server.sync:
            self.server.sync.equalise()

    def restored(self) -> None:
        self.fresh = False
        if self.server:
            self.server.restored()
        if self.server and self.server.sync:
            self.server.sync.rebase()

    def session(self, steps: range, work: Callable[[Iterator[int]], None]) -> Stats:
        mine = self.turns(steps)

        def as_worker() -> None:
            if not self.fresh:
                for key, server in self.runs:
                    if isinstance(key, int):
                        self._ask(server, "get", key=key)
                self._collect()
            work(self._tickets() if steps and len(self.replica.groups) > 1 else iter(mine))
            self.fresh = self.synchronous
            self._until(self.mail.flushed)

        stats = Stats()
        if not self.server:
            as_worker()
            self.world.barrier()  # It ends the servers' loops.
        else:
            self.server.open(mine)
            if self.group and not self.synchronous and threads_allowed():
                self.server.serve_during(as_worker)
            else:
                if self.group:  # The rank serves while it waits, which costs nothing where all wait for each other.
                    self.team.meanwhile = self.server.poll
                    as_worker()
                    self.team.meanwhile = lambda: None
                self.server.serve(Pause(0.0005 if self.world.crowded else EAGER_SECONDS[False]))
            stats = self.server.close(trained=bool(steps))
        stats.bytes_sent += self.mail.take_bytes_sent()
        return stats

    def _until(self, done: Callable[[], object]) -> None:
        pause = self.world.pause(for_transfer=True)

        def poll() -> object:
            if self.team.meanwhile() or self.mail.arriving:  # Data is moving, and only polling moves it.
                pause.reset()
            return done()

        self.world.until(poll, pause)

    def _ask(self, server: int, verb: str, *arrays: Array, **fields: object) -> None:
        self.mail.send(server, verb, *arrays, **fields)
        self.unanswered += 1

    def _take_answers(self) -> bool:
        while message := self.mail.receive():
            self.unanswered -= 1
            if message.verb == "ticket":
                self.counts[-1] = -1 if message.fields["step"] is None else message.fields["step"]
                continue
            source = message.fields["key"], message.sender
            self.versions[source] = message.fields["version"]
            if message.verb == "rows":
                self.rows[message.sender] = message.arrays[0]
            elif message.arrays:
                native.sum_runs(self.weights, message.arrays, self.runs[source][:, [1, 0, 2]].copy())
        return not self.unanswered

    def _collect(self) -> None:
        self._until(self._take_answers)
        self.team.barrier()

    def _tickets(self) -> Iterator[int]:
        while True:
            if self.team.index == 0:
                self._ask(self.replica.servers[0], "ticket", group=self.group_number)
            self._collect()
            if (step := int(self.counts[-1])) < 0:
                return
            yield step

    def _by_server(self, name: str, rows: Array) -> Iterator[tuple[int, Array]]:
        """For each server of this member that holds some of the table: which of the rows it holds."""
        owners = self.owners[self.slices.holding(name, rows)]
        for lane in self.lanes:
            if (name, self.replica.servers[lane]) in self.runs:
                yield self.replica.servers[lane], owners == lane

    def pull_rows(self, name: str, rows: Array) -> Array:
        param, everyones = self.slices.params[name], self.team.gather(rows)
        wanted, inverse = np.unique(np.concatenate(everyones), return_inverse=True)
        own = inverse[sum(map(len, everyones[: self.team.index])) :][: len(rows)]
        asked = {server: np.flatnonzero(held) for server, held in self._by_server(name, wanted)}
        for server, places in asked.items():
            self._ask(server, "get", wanted[places], key=name)
        self._until(self._take_answers)
        places = np.concatenate([np.empty(0, np.int64), *asked.values()])
        values = np.concatenate([np.empty((0, param.width), np.float32), *(self.rows.pop(server) for server in asked)])
        table = np.empty((len(wanted), param.width), np.float32)
        table[np.concatenate(self.team.gather(places))] = np.concatenate(self.team.gather(values))
        return table.take(own, axis=0).reshape(len(rows), *param.shape[1:])

    def begin(self, step: int, count: int, rate: float) -> None:
        super().begin(step, count, rate)
        self.counts[self.team.index] = count
        self.sent_buckets, self.finished = 0, set()

    def _send(self, key: Key, server: int, *arrays: Array) -> None:
        values = arrays[-1]
        if self.setup.cluster.wire == "bfloat16":
            values = native.to_bfloat16(values.reshape(-1)).reshape(values.shape)
        about: dict[str, object] = {"group": self.group_number, "step": self.step, "rate": self.rate}
        if skipped := self.skipped_by_all() & (self.needs[key] if isinstance(key, int) else {key}):
            about["skipped"] = sorted(skipped)
        count, version = int(self.counts[:-1].sum()), self.versions[key, server]
        self._ask(server, "push", *arrays[:-1], values, key=key, count=count, version=version, **about)

    def ready(self, name: str) -> None:
        self.finished.add(name)
        for key in self.trained_buckets[self.sent_buckets :]:
            if not self.needs[key] <= self.finished:
                break
            self.sent_buckets += 1
            self.team.barrier()
            for lane in self.lanes:
                if (runs := self.runs.get((key, self.replica.servers[lane]))) is not None:
                    packed = np.empty(runs[:, 2].sum(), np.float32)
                    native.sum_runs(packed, self.gradients, runs)
                    self._send(key, self.replica.servers[lane], packed)
        # Earlier buckets move on while the backward pass does.
        self.team.meanwhile()
        self.mail.flushed()

    def push(self, rows: RowGradients) -> None:
        self.finished.update(self.slices.params)
        self.ready("")
        for name, own in rows.items():
            numbers, values = native.merge_rows(list(zip(*map(self.team.gather, own), strict=True)))
            for server, held in self._by_server(name, numbers):
                self._send(name, server, numbers[held], values[held])
        self._collect()
