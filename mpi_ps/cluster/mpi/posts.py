"""Exchanges in which each rank sends words to some ranks, and gets words from some.

Every rank of an exchange calls `send` and `receive` in turn, and may compute between them. Words are uint32. Those
for all receivers lie end to end, and so do those from all senders.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Protocol

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.cluster.mpi.team import ROW_WIDTH, TURNS, Team
from mpi_ps.cluster.mpi.world import MAX_MESSAGE_BYTES, Requests, World, complete
from mpi_ps.kernels import native

if TYPE_CHECKING:  # Importing it starts MPI.
    from mpi4py import MPI

WORD_BYTES = 4
NO_WORDS = np.empty(0, np.uint32)
FIRST_SHELF_WORDS = 1 << 12
SHELF_GROWTH = 1.5


def as_words(array: Array) -> Array:
    """A view of a contiguous array whose items have 4 or 8 bytes."""
    return array.reshape(-1).view(np.uint32)


class Post(Protocol):
    def send(self, words: Array, lengths: Array) -> None:
        """`lengths` has the number of words for each receiver. They must stay unchanged until `receive` returns."""

    def advance(self) -> None:
        """Moves what was sent along, without waiting."""

    def receive(self, meanwhile: Callable[[], None] | None = None) -> tuple[Array, Array]:
        """The words, and the number from each sender."""

    def take_bytes_sent(self) -> int:
        """To other nodes, since the last call."""


class NodePost:
    """From all members of a team on one node to all, through their shared memory."""

    def __init__(self, team: Team) -> None:
        """Collective over the team."""
        self.team = team
        self.sent = (NO_WORDS, np.zeros(team.size, np.int64))
        if team.size > 1:
            self.gate = team.new_gate()
            self.starts = team.zeros((TURNS, team.size, team.size + ROW_WIDTH), np.int64)
            self._build_shelves(FIRST_SHELF_WORDS)

    def _build_shelves(self, capacity: int) -> None:
        team = self.team
        self.capacity = capacity + -capacity % native.ROW_MULTIPLE
        shelves = team.zeros((TURNS, team.size, self.capacity), np.uint32)
        self.shelves = native.Shelves(shelves, self.starts, team.index)

    def send(self, words: Array, lengths: Array) -> None:
        self.sent = (words, lengths)
        if self.team.size > 1:
            self.shelves.put(words, lengths)
            self.gate.arrive()

    def advance(self) -> None:
        pass

    def receive(self, meanwhile: Callable[[], None] | None = None) -> tuple[Array, Array]:
        if self.team.size == 1:
            return self.sent
        self.team.wait_at(self.gate)
        needed = self.shelves.needed()
        if needed > self.capacity:  # All members see that, and send again.
            self.team.barrier()  # The next call may block, and so keep a rank from what it does meanwhile.
            self._build_shelves(int(SHELF_GROWTH * needed))
            self.team.barrier()  # Until here, a member may still read the old lengths.
            self.send(*self.sent)
            self.team.wait_at(self.gate)
        return self.shelves.take()

    def take_bytes_sent(self) -> int:
        return 0


class WirePost:
    """One message from each rank to each of its receivers, even if it is empty."""

    def __init__(self, world: World, receivers: Sequence[int], senders: Sequence[int]) -> None:
        """All ranks of the world build their posts in the same order."""
        from mpi4py import MPI

        self.world = world
        self.receivers = receivers
        self.senders = senders
        self.tag = next(world.tags)
        self.status = MPI.Status()
        self.arrived: dict[int, list[Array]] = {}  # By sender, the parts of its message.
        self.awaited: list[int] = []  # The senders of which a part is still to be announced.
        self.requests: Requests = []
        self.bytes_sent = 0

    def send_each(self, messages: Sequence[Array]) -> None:
        """Like `send`, with an array for each receiver."""
        world = self.world
        self.arrived = {sender: [] for sender in self.senders}
        self.awaited = [sender for sender in self.senders if sender != world.rank]
        longest = MAX_MESSAGE_BYTES // WORD_BYTES
        for receiver, words in zip(self.receivers, messages, strict=True):
            if receiver == world.rank:
                self.arrived[receiver].append(words)
                continue
            for start in range(0, len(words) + 1, longest):  # A part that is not full ends the message.
                self.requests.append(world.comm.Isend(words[start : start + longest], receiver, self.tag))
            self.bytes_sent += words.nbytes

    def send(self, words: Array, lengths: Array) -> None:
        messages = []
        start = 0
        for length in lengths.tolist():
            messages.append(words[start : start + length])
            start += length
        self.send_each(messages)

    def _start_receiving(self, sender: int, announced: MPI.Message) -> None:
        size = self.status.Get_count()
        part = np.empty(size // WORD_BYTES, np.uint32)
        self.arrived[sender].append(part)
        self.requests.append(announced.Irecv(part))
        if size < MAX_MESSAGE_BYTES:
            self.awaited.remove(sender)

    def advance(self) -> None:
        for sender in list(self.awaited):
            if announced := self.world.comm.Improbe(sender, self.tag, self.status):
                self._start_receiving(sender, announced)
        if complete(self.requests):
            self.requests = []

    def receive_each(self, meanwhile: Callable[[], None] | None = None) -> list[Array]:
        """Like `receive`, with an array for each sender. It also waits for the sends, which move only if asked."""

        def is_done() -> bool:
            self.advance()
            if not self.awaited and not self.requests:
                return True
            if meanwhile:
                meanwhile()
            return False

        self.world.until(is_done, self.world.pause(for_transfer=True))
        return [parts[0] if len(parts) == 1 else np.concatenate(parts) for parts in self.arrived.values()]

    def receive(self, meanwhile: Callable[[], None] | None = None) -> tuple[Array, Array]:
        messages = self.receive_each(meanwhile)
        lengths = np.array([len(words) for words in messages], np.int64)
        return messages[0] if len(messages) == 1 else np.concatenate([NO_WORDS, *messages]), lengths

    def take_bytes_sent(self) -> int:
        sent = self.bytes_sent
        self.bytes_sent = 0
        return sent


class RelayPost:
    """Between any ranks, with one message for each pair of nodes.

    For each other node, one member of a team is its courier. A parcel goes through shared memory to the courier, in
    the courier's message to that node's courier, and through shared memory to its receiver.
    """

    def __init__(
        self,
        team: Team,
        teams: Sequence[Sequence[int]],
        receivers: Sequence[int],
        senders: Sequence[int],
        sending_nodes: Collection[int],
        receiving_nodes: Collection[int],
    ) -> None:
        """Collective over the world. `teams` has the ranks of each node, and nodes go by their places in it."""
        world = team.world
        self.team = team
        self.receivers = np.array(receivers, np.int64)
        self.senders = senders

        # By rank.
        node_of = np.empty(world.size, np.int64)
        self.member_of = np.empty(world.size, np.int64)
        for node, ranks in enumerate(teams):
            node_of[ranks] = node
            self.member_of[ranks] = range(len(ranks))
        here = int(node_of[world.rank])
        self.courier_of = np.where(node_of == here, self.member_of, node_of % team.size)
        self.place_of_sender = np.full(world.size, -1)
        self.place_of_sender[list(senders)] = range(len(senders))

        # The last of the courier's messages is to itself, with the parcels that stay on this node.
        handled = [node for node in range(team.index, len(teams), team.size) if node != here]
        to_nodes = [node for node in handled if here in sending_nodes and node in receiving_nodes]
        from_nodes = [node for node in handled if here in receiving_nodes and node in sending_nodes]
        message_of_node = np.full(len(teams), -1)
        message_of_node[[*to_nodes, here]] = range(len(to_nodes) + 1)
        self.message_of = message_of_node[node_of]

        def couriers(nodes: list[int]) -> list[int]:
            return [*(teams[node][here % len(teams[node])] for node in nodes), world.rank]

        self.collecting = NodePost(team)
        self.wire = WirePost(world, couriers(to_nodes), couriers(from_nodes))
        self.delivering = NodePost(team)

    def send(self, words: Array, lengths: Array) -> None:
        """It waits for the other members of the team."""
        parcels = native.wrap_parcels(words, lengths, self.team.world.rank, self.receivers)
        self.collecting.send(*native.sort_parcels(parcels, self.courier_of, self.team.size, False))
        parcels, _ = self.collecting.receive()
        self.wire.send(*native.sort_parcels(parcels, self.message_of, len(self.wire.receivers), False))

    def advance(self) -> None:
        self.wire.advance()

    def receive(self, meanwhile: Callable[[], None] | None = None) -> tuple[Array, Array]:
        parcels, _ = self.wire.receive(meanwhile)
        self.delivering.send(*native.sort_parcels(parcels, self.member_of, self.team.size, False))
        parcels, _ = self.delivering.receive()
        return native.sort_parcels(parcels, self.place_of_sender, len(self.senders), True)

    def take_bytes_sent(self) -> int:
        return self.wire.take_bytes_sent()
