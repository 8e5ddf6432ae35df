"""Keeps replicas close: each sends what it has learned to a weight's master, and takes back the master's value.

Dense weights travel whole. Of sparse tables only the weights that have changed do.
FTRL derives its weights from its state, so with it the state travels too.
"""

import numpy as np

from mpi_ps.base.arrays import Array, chunks
from mpi_ps.cluster.mpi.mailbox import TO_PEER, Mailbox
from mpi_ps.cluster.mpi.team import Team
from mpi_ps.cluster.mpi.world import World
from mpi_ps.engines.ps.shard import Shard
from mpi_ps.engines.ps.topology import Topology

LINE = 16  # Weights to a flag of `Shard.changed`.
SPARSE = -1  # In place of the number of a dense part.


def lines_of(shard: Shard) -> int:
    return -(-len(shard.weights) // LINE)


def peers_of(topology: Topology, world: World, syncs: bool) -> Team | None:
    """Collective. A rank that `syncs` joins the servers in the same place of the other replicas, if there are any."""
    if len(topology.replicas) == 1:
        return None
    if not syncs:
        return Team(world, [])
    own = next(replica for replica in topology.replicas if world.rank in replica.servers)
    place = own.servers.index(world.rank)
    return Team(world, [replica.servers[place] for replica in topology.replicas])


class DeltaSync:
    def __init__(self, shard: Shard, team: Team, every: int) -> None:
        """The team's members hold the same weights, laid out alike."""
        world = team.world
        peers = team.ranks
        assert shard.changed is not None
        self.shard, self.size, self.layers = (
            shard,
            len(shard.weights),
            len(shard.memory) if "ftrl" in shard.kinds else 1,
        )
        self.weights = shard.memory[: self.layers].reshape(-1)
        self.changed = shard.changed
        self.team = team
        self.peers = peers
        self.every = every
        self.world = world
        self.mail, self.others = Mailbox(world.comm, TO_PEER, TO_PEER), [peer for peer in peers if peer != world.rank]
        dense = shard.slices.offsets(np.intersect1d(shard.held, shard.slices.dense))[1]
        self.has_sparse, starts = dense < self.size, range(0, len(self.weights), max(1, self.size))
        self.parts = [slice(at + own.start, at + own.stop) for at in starts for own in chunks(dense, 4 * len(peers))]
        self.last = np.empty(0, np.float32)  # The weights as they were last synced.
        self.news: dict[int, list[Array]] = {peer: [] for peer in self.others}  # This master's, that a peer lacks.
        self.in_flight: set[tuple[int, int]] = set()
        self.due: float = every

    def rebase(self) -> None:
        """Call it while all replicas are equal."""
        self.last, self.changed[:] = self.weights.copy(), 0

    def _delta(self, places: slice | Array) -> Array:
        now = self.weights[places].copy()
        delta, self.last[places] = now - self.last[places], now
        return delta

    def _derive(self, places: slice | Array) -> None:
        if self.layers > 1:
            self.shard.derive(
                (np.arange(places.start, places.stop) if isinstance(places, slice) else places) % self.size
            )

    def _send(self, master: int, part: int, *arrays: Array) -> None:
        self.mail.send(master, "delta", *arrays, part=part)
        self.in_flight.add((master, part))

    def _note(self, places: Array) -> None:
        for own in self.news.values():
            own.append(places)
            if len(own) > 64:  # A slow peer must not make this grow without end.
                own[:] = [np.unique(np.concatenate(own))]

    def _start(self) -> None:
        for i, part in enumerate(self.parts):
            if (master := self.peers[i % len(self.peers)]) != self.world.rank and (master, i) not in self.in_flight:
                self._send(master, i, self._delta(part))
        lines = np.flatnonzero(self.changed.view(bool))
        for i, master in enumerate(self.peers if self.has_sparse else ()):
            if (master, SPARSE) not in self.in_flight:
                self.changed[own := lines[lines % len(self.peers) == i]] = 0
                places = (own[:, None] * LINE + np.arange(LINE)).ravel()
                places = np.add.outer(np.arange(self.layers) * self.size, places[places < self.size]).ravel()
                delta = self._delta(places := places[self.weights[places] != self.last[places]])
                if master == self.world.rank:
                    self._note(places)
                else:
                    self._send(master, SPARSE, delta, places)

    def _answer(self, sender: int, part: int, delta: Array, places: Array | None = None) -> None:
        if places is None:
            self.weights[self.parts[part]] += delta
            self._derive(self.parts[part])
            self.mail.send(sender, "value", self.weights[self.parts[part]].copy(), part=part)
            return
        self.weights[places] += delta
        self.last[places] += delta
        self._derive(places)
        self._note(places)
        places, self.news[sender] = np.unique(np.concatenate(self.news[sender])), []
        self.mail.send(sender, "value", self.last[places], places, part=part)

    def poll(self, updates: int = 0) -> bool:
        """Counts updates made here, and answers the peers. True when no sync is in flight."""
        self.due -= updates
        if self.due <= 0:
            self.due = self.every
            self._start()
        while message := self.mail.receive():
            if message.verb == "delta":
                self._answer(message.sender, message.fields["part"], *message.arrays)
            else:
                part, values = message.fields["part"], message.arrays[0]
                places = message.arrays[1] if part == SPARSE else self.parts[part]
                # What was learned while the delta travelled is kept. With none, this is exactly the master's value.
                self.weights[places] = values + (self.weights[places] - self.last[places])
                self.last[places] = values
                self._derive(places)
                self.in_flight.remove((message.sender, part))
        return not self.in_flight

    def _drain(self) -> None:
        self.world.until(self.poll, self.world.pause(for_transfer=True))
        # A peer enters the barrier when all its deltas are answered, and answers the others' while it waits.
        barrier = self.team.comm.Ibarrier()
        self.world.until(lambda: self.poll() and barrier.Test(), self.world.pause(for_transfer=True))
        self.world.until(self.mail.flushed, self.world.pause(for_transfer=True))

    def drain(self) -> int:
        """Completes the syncs under way on all peers, and starts none. Returns the bytes sent since the last call."""
        self._drain()
        return self.mail.take_bytes_sent()

    def equalise(self) -> None:
        """Makes all replicas equal: every delta reaches its master, and then all read back."""
        for _ in range(2):
            self._start()
            self._drain()
        for part in chunks(self.size, 32):
            self._derive(part)
