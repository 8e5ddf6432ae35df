"""Keeps replicas close: each sends what it has learned to a slice's master, and takes back the master's value."""

from mpi_ps.base.arrays import Array, chunks
from mpi_ps.cluster.mpi.mailbox import TO_PEER, Mailbox
from mpi_ps.cluster.mpi.world import World


class DeltaSync:
    def __init__(self, weights: Array, peers: list[int], every: int, world: World) -> None:
        """`peers` hold the same weights, laid out alike."""
        self.weights, self.peers, self.every, self.world = weights, peers, every, world
        self.mail = Mailbox(world.comm, TO_PEER, TO_PEER)
        self.parts = list(chunks(len(weights), 4 * len(peers)))
        self.foreign = [i for i in range(len(self.parts)) if self._master(i) != world.rank]
        self.last: dict[int, Array] = {}
        self.in_flight: set[int] = set()
        self.due: float = every
        self.arrived = {"flushed": 0, "settled": 0}

    def _master(self, part: int) -> int:
        return self.peers[part % len(self.peers)]

    def rebase(self) -> None:
        """Call it while all replicas are equal."""
        self.last = {i: self.weights[self.parts[i]].copy() for i in self.foreign}

    def _start(self) -> None:
        for i in set(self.foreign) - self.in_flight:
            sent = self.weights[self.parts[i]].copy()
            self.mail.send(self._master(i), "delta", sent - self.last[i], part=i)
            self.last[i] = sent
            self.in_flight.add(i)

    def poll(self, updates: int = 0) -> bool:
        """Counts updates made here, and answers the peers. True when no sync is in flight."""
        self.due -= updates
        if self.due <= 0:
            self.due = self.every
            self._start()
        while message := self.mail.receive():
            if message.verb in self.arrived:
                self.arrived[message.verb] += 1
                continue
            i = message.fields["part"]
            values = self.weights[self.parts[i]]
            if message.verb == "delta":
                values += message.arrays[0]
                self.mail.send(message.sender, "value", values.copy(), part=i)
            else:
                # What was learned while the delta travelled is kept. With none, this is exactly the master's value.
                values[:] = message.arrays[0] + (values - self.last[i])
                self.last[i] = message.arrays[0]
                self.in_flight.remove(i)
        return not self.in_flight

    def finish(self) -> int:
        """Makes all replicas equal: every delta reaches its master, then all read back. Returns the bytes sent."""
        for stage in self.arrived:
            self.world.until(self.poll)
            self._start()
            self.world.until(self.poll)
            for peer in self.peers:
                self.mail.send(peer, stage)
            self.world.until(lambda: self.poll() and self.arrived[stage] >= len(self.peers))  # noqa: B023
            self.arrived[stage] -= len(self.peers)
        self.world.until(self.mail.flushed)
        return self.mail.take_bytes_sent()
