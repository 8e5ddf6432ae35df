"""A worker's side of servers that answer messages.

A team sums its gradients and shares its weights in shared memory, and its members divide the servers among them. So
each byte crosses the network once for each node. The rows of all sparse tables travel to a server in one message.
"""

from collections.abc import Callable, Iterator

import numpy as np

from mpi_ps.base.arrays import Array, starts_of
from mpi_ps.cluster.mpi.mailbox import TO_SERVER, TO_WORKER, Mailbox, Message
from mpi_ps.cluster.mpi.posts import NodePost
from mpi_ps.cluster.mpi.team import Team
from mpi_ps.cluster.mpi.world import EAGER_SECONDS, Pause, World
from mpi_ps.engines.contract import Stats
from mpi_ps.engines.ps.consistency import consistency_for
from mpi_ps.engines.ps.exchange import Exchange, RowGradients, Rows, Setup
from mpi_ps.engines.ps.replicas import DeltaSync, lines_of, peers_of
from mpi_ps.engines.ps.routing import joined
from mpi_ps.engines.ps.server import ROWS, Key, Server
from mpi_ps.engines.ps.service import threads_allowed
from mpi_ps.engines.ps.team_rows import Asked, TeamRows
from mpi_ps.kernels import native

BUCKET_VALUES = 1 << 17  # For each server: enough to amortise a message, and little enough to start early.
CROWDED_EAGER_SECONDS = 0.0005  # That a server polls before it sleeps, where it shares a core.
NO_STEP = -1


class Stub(Exchange):
    def __init__(self, setup: Setup, world: World) -> None:
        super().__init__(setup, world)
        topology = setup.topology
        servers = self.replica.servers
        teammates = next((team for team in topology.teams(self.group) if world.rank in team), [])
        self.team = Team(world, teammates, on_one_node=True)
        self.mail = Mailbox(world.comm, TO_WORKER, TO_SERVER)
        self.group_number = self.replica.groups.index(self.group) if self.group else None
        self.synchronous = setup.cluster.rule == "sync" and len(topology.replicas) == 1
        self.asks_ahead = setup.cluster.rule == "sync" and bool(self.slices.sparse_names)

        self.buckets = self._make_buckets()
        self.trained_buckets = [i for i, bucket in enumerate(self.buckets) if len(self.trained(bucket))]
        self.names_in = [{self.slices.names[number] for number in bucket} for bucket in self.buckets]
        self.shard = None
        self.server: Server | None = None
        self.peers = peers_of(topology, world, syncs=world.rank in servers)
        if world.rank in servers:
            self._start_server(servers.index(world.rank))

        self.lanes = servers[self.team.index :: self.team.size] if self.group else []  # This member's servers.
        self.runs: dict[tuple[int, int], Array] = {}  # By bucket and server, from the team's buffers into a message.
        self.row_servers: list[int] = []  # Those of the lanes that hold sparse rows.
        self._plan_lanes()
        self._allocate_team_memory()
        post = NodePost(self.team)
        self.tables = {
            name: TeamRows(post, self.slices, name, self.owners, len(self.lanes)) for name in self.slices.sparse_names
        }

        self.has_weights = False  # Whether the dense weights are those that the servers have.
        self.versions: dict[tuple[Key, int], int] = {}  # Of what each server last sent.
        self.unanswered = 0
        self.asked: dict[str, Asked] = {}  # By table, the rows that were requested last.
        self.rows: dict[int, list[Array]] = {}  # By server, its answer: the values of each table.
        # Of this step.
        self.sent_buckets = 0
        self.finished: set[str] = set()
        self.pushed_rows = False

    def _make_buckets(self) -> list[Array]:
        """Dense slices from the last parameter back, as a backward pass finishes them; frozen ones apart."""
        trained = self.trained(self.slices.dense)
        bucket_values = BUCKET_VALUES * len(self.replica.servers)
        buckets = []
        for numbers in (trained[::-1], np.setdiff1d(self.slices.dense, trained)):
            bucket_of = starts_of(self.slices.sizes[numbers])[:-1] // bucket_values
            buckets += [np.sort(numbers[bucket_of == i]) for i in np.unique(bucket_of)]
        return buckets

    def _held_by(self, server: int) -> dict[Key, Array]:
        """The slices of each key that has any on the server of this number."""
        by_key: dict[Key, Array] = dict(enumerate(self.buckets))
        by_key[ROWS] = np.arange(len(self.slices.dense), len(self.slices))
        held = {key: numbers[self.owners[numbers] == server] for key, numbers in by_key.items()}
        return {key: numbers for key, numbers in held.items() if len(numbers)}

    def _plan_lanes(self) -> None:
        for lane, server in enumerate(self.lanes):
            for key, numbers in self._held_by(self.team.index + lane * self.team.size).items():
                if isinstance(key, int):
                    sizes = self.slices.sizes[numbers]
                    self.runs[key, server] = np.column_stack([starts_of(sizes)[:-1], self.offsets[numbers], sizes])
                else:
                    self.row_servers.append(server)

    def _allocate_team_memory(self) -> None:
        team = self.team
        size = self.dense_size if self.group else 0
        self.weights = team.zeros((size,))
        self.gradients = list(team.zeros((team.size, size)))
        self.gradient = self.gradients[team.index]
        self.counts = team.zeros((team.size,), np.int64)
        self.ticket = team.zeros((1,), np.int64)
        self.skips = team.zeros((team.size, len(self.slices.optional)), np.uint8)
        self.own_skips = self.skips[team.index]

    def _start_server(self, number: int) -> None:
        setup = self.setup
        self.shard = self.shard_type(self.slices, self.owned, setup.optimizer)
        self.shard.initialise(self.owned, setup.seed)
        teams = [len(setup.topology.teams(group)) for group in self.replica.groups]
        self.server = Server(self.world, self.shard, self._held_by(number), consistency_for(setup.cluster), teams)
        if self.peers:
            self.shard.changed = np.zeros(lines_of(self.shard), np.uint8)
            self.server.sync = DeltaSync(self.shard, self.peers, setup.cluster.sync_every)

    def drain(self) -> None:
        if self.server and self.server.sync:
            self.server.sync.equalise()

    def restored(self) -> None:
        self.has_weights = False
        if self.server:
            self.server.restored()
        if self.server and self.server.sync:
            self.server.sync.rebase()

    # A span.

    def session(self, steps: range, work: Callable[[Iterator[int]], None]) -> Stats:
        turns = self.turns(steps)

        def as_worker() -> None:
            if not self.has_weights:
                for bucket, server in self.runs:
                    self._ask(server, "get", key=bucket)
                self._collect()
            work(self._tickets() if steps and len(self.replica.groups) > 1 else iter(turns))
            self.has_weights = self.synchronous
            self._until(self.mail.flushed)

        stats = Stats()
        if self.server:
            self.server.open(turns)
            self._serve(self.server, as_worker)
            stats = self.server.close(trained=bool(steps))
        else:
            as_worker()
            self.world.barrier()  # It ends the servers' loops.
        stats.bytes_sent += self.mail.take_bytes_sent()
        return stats

    def _serve(self, server: Server, as_worker: Callable[[], None]) -> None:
        """A rank that also works serves while it waits. Where all wait for each other, that is enough."""
        self.team.meanwhile = server.poll_for_worker
        if self.group and not self.synchronous and threads_allowed():
            server.serve_during(as_worker)
        else:
            if self.group:
                as_worker()
            server.serve(Pause(CROWDED_EAGER_SECONDS if self.world.crowded else EAGER_SECONDS[False]))
        self.team.meanwhile = lambda: None

    def _tickets(self) -> Iterator[int]:
        while True:
            if self.team.index == 0:
                self._ask(self.replica.servers[0], "ticket", group=self.group_number)
            self._collect()
            step = int(self.ticket[0])
            if step == NO_STEP:
                return
            yield step

    # Messages.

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

    def _take_answer(self, message: Message) -> None:
        if message.verb == "ticket":
            step = message.fields["step"]
            self.ticket[0] = NO_STEP if step is None else step
            return
        key = message.fields["key"]
        self.versions[key, message.sender] = message.fields["version"]
        if message.verb == "rows":
            self.rows[message.sender] = message.arrays
        elif message.arrays:
            into_weights = self.runs[key, message.sender][:, [1, 0, 2]].copy()
            native.sum_runs(self.weights, message.arrays, into_weights)

    def _take_answers(self) -> bool:
        while message := self.mail.receive():
            self.unanswered -= 1
            self._take_answer(message)
        return not self.unanswered

    def _collect(self) -> None:
        self._until(self._take_answers)
        self.team.barrier()

    # A step.

    def request_rows(self, rows: Rows) -> None:
        self.asked = {name: self.tables[name].ask(numbers) for name, numbers in rows.items()}
        by_table = [asked.to_servers.by_destination(asked.to_servers.rows) for asked in self.asked.values()]
        for server, *wanted in zip(self.lanes, *by_table, strict=True):
            if server in self.row_servers:
                # Asked ahead, the rows must wait for the update that is under way.
                at_least = self.versions[ROWS, server] + 1 if self.pushed_rows else 0
                self._ask(server, "get", *wanted, key=ROWS, tables=list(rows), at_least=at_least)

    def pull_rows(self) -> dict[str, Array]:
        if self.unanswered:
            self._until(self._take_answers)
        answers = [self.rows.pop(server) for server in self.row_servers]
        found = {}
        for i, (name, asked) in enumerate(self.asked.items()):
            table = self.tables[name]
            found[name] = table.hand_out(asked, joined([answer[i] for answer in answers], table.width))
        return found

    def begin(self, step: int, count: int, rate: float) -> None:
        super().begin(step, count, rate)
        self.counts[self.team.index] = count
        self.sent_buckets = 0
        self.finished = set()

    def _on_wire(self, values: Array) -> Array:
        if self.setup.cluster.wire == "bfloat16":
            return native.to_bfloat16(values.reshape(-1)).reshape(values.shape)
        return values

    def _push(self, key: Key, server: int, names: set[str], arrays: list[Array]) -> None:
        self._ask(
            server,
            "push",
            *arrays,
            key=key,
            group=self.group_number,
            step=self.step,
            count=int(self.counts.sum()),
            rate=self.rate,
            version=self.versions[key, server],
            skipped=self.skipped_by_all() & names,
        )

    def ready(self, name: str) -> None:
        self.finished.add(name)
        for bucket in self.trained_buckets[self.sent_buckets :]:
            if not self.names_in[bucket] <= self.finished:
                break
            self.sent_buckets += 1
            self.team.barrier()
            for server in self.lanes:
                runs = self.runs.get((bucket, server))
                if runs is not None:
                    packed = np.empty(runs[:, 2].sum(), np.float32)
                    native.sum_runs(packed, self.gradients, runs)
                    self._push(bucket, server, self.names_in[bucket], [self._on_wire(packed)])
        # Earlier buckets move on while the backward pass does.
        self.team.meanwhile()
        self.mail.flushed()

    def _push_rows(self, gradients: RowGradients) -> None:
        """A message has the rows and then the gradient of each trained table."""
        by_array = []
        for name, (rows, gradient) in gradients.items():
            table = self.tables[name]
            may_have_other_rows = name in self.slices.optional or self.setup.optimizer.clip_norm
            asked = table.ask(rows) if may_have_other_rows else self.asked[name]
            route = asked.to_servers
            by_array.append(route.by_destination(route.rows))
            by_array.append(route.by_destination(self._on_wire(table.add_up(asked, gradient))))
        for server, *arrays in zip(self.lanes, *by_array, strict=True):
            if server in self.row_servers:
                self._push(ROWS, server, set(gradients), arrays)

    def push(self, rows: RowGradients, meanwhile: Callable[[], None]) -> None:
        self.finished.update(self.slices.params)
        self.ready("")
        if rows:
            self._push_rows(rows)
        self.pushed_rows = bool(rows)
        meanwhile()
        self.pushed_rows = False
        self._collect()
