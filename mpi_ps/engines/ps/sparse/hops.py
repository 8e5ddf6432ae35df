"""The way from the worker that reads an example to the servers that hold its features, and back.

A hop splits bags among its destinations. The first hop leads to nodes, and the second to the servers within each
node. So a node answers once for an example, however many servers it has. Either hop is left out where it has no use.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.cluster.mpi.posts import NodePost, Post, RelayPost, WirePost, as_words
from mpi_ps.cluster.mpi.team import Team
from mpi_ps.engines.ps.sparse.stripes import FeatureStripes
from mpi_ps.engines.ps.topology import Topology
from mpi_ps.kernels import native


@dataclass
class Crossing:
    """What a rank knows of one batch's way over one hop."""

    stride: int  # The words of an entry.
    bags: int  # That this rank split.
    parts_sent: Array  # To each destination.
    bag_of: Array | None  # For each part that was sent. None if the bags went whole.
    parts_received: Array  # From each sender, once they have come.


class AnySplitter(Protocol):
    def split(self, words: Array, stride: int) -> tuple[Array, Array, Array, Array]:
        """The entries by destination, the words and the parts that each gets, and each part's bag."""


class Hop:
    def __init__(self, splitter: AnySplitter | None, new_post: Callable[[bool], Post], record: int) -> None:
        """Collective. `new_post` makes a post towards the servers, or else back. A lone rank needs no splitter."""
        self.splitter = splitter
        self.record = record  # The floats of a bag's sums, and of its slopes.
        self.entries = new_post(True)
        self.sums = new_post(False)
        self.slopes = new_post(True)

    def send_entries(self, entries: Array, stride: int, bags: int) -> Crossing:
        bag_of = None
        if self.splitter:
            entries, lengths, parts, bag_of = self.splitter.split(entries, stride)
        else:
            lengths = np.array([len(entries)])
            parts = np.array([bags])
        self.entries.send(entries, lengths)
        return Crossing(stride, bags, parts, bag_of, parts_received=parts)

    def receive_entries(self, crossing: Crossing) -> tuple[Array, int]:
        """The entries, and the number of their bags."""
        entries, lengths = self.entries.receive()
        if not self.splitter:
            return entries, crossing.bags
        crossing.parts_received = native.count_bags(entries, crossing.stride, lengths)
        return entries, int(crossing.parts_received.sum())

    def send_sums(self, crossing: Crossing, records: Array) -> None:
        self.sums.send(as_words(records), crossing.parts_received * self.record)

    def receive_sums(self, crossing: Crossing) -> Array:
        """A record for each bag that this rank split."""
        records = self._receive_records(self.sums)
        if crossing.bag_of is None:
            return records
        return native.add_parts(records, crossing.bag_of, crossing.bags)

    def send_slopes(self, crossing: Crossing, records: Array) -> None:
        if crossing.bag_of is not None:
            records = native.copy_to_parts(records, crossing.bag_of)
        self.slopes.send(as_words(records), crossing.parts_sent * self.record)

    def receive_slopes(self) -> Array:
        """A record for each bag that this rank received."""
        return self._receive_records(self.slopes)

    def _receive_records(self, post: Post) -> Array:
        words, _ = post.receive(meanwhile=self.entries.advance)  # The next batch's entries are under way.
        return words.view(np.float32).reshape(-1, self.record)

    def take_bytes_sent(self) -> int:
        return sum(post.take_bytes_sent() for post in (self.entries, self.sums, self.slopes))


class Roads:
    """Who sends to whom. No MPI here."""

    def __init__(self, topology: Topology, stripes: FeatureStripes) -> None:
        [replica] = topology.replicas
        self.stripes = stripes
        self.workers = replica.workers
        self.servers = replica.servers
        self.teams = topology.teams(list(range(len(topology.nodes))))  # The ranks of each node.
        self.server_teams = topology.teams(self.servers)
        self.spans_nodes = len(self.teams) > 1
        self.splits_within_nodes = not self.spans_nodes or len(self.server_teams) < len(self.servers)

        self.rank_of = np.array(self.servers)[stripes.server_of]  # By stripe.
        server_node_of_rank = np.zeros(len(topology.nodes), np.int64)
        for node, ranks in enumerate(self.server_teams):
            server_node_of_rank[ranks] = node
        self.server_node_of = server_node_of_rank[self.rank_of]  # By stripe, a place in `server_teams`.

    def handlers_of(self, rank: int) -> list[int]:
        """On each node with servers, the one that gets this rank's entries. The workers take turns among them."""
        if rank not in self.workers:
            return []
        turn = self.workers.index(rank)
        return [ranks[turn % len(ranks)] for ranks in self.server_teams]

    def handled_by(self, rank: int) -> list[int]:
        for ranks in self.server_teams:
            if rank in ranks:
                return self.workers[ranks.index(rank) :: len(ranks)]
        return []

    def nodes_with(self, ranks: list[int]) -> set[int]:
        """Their places in `teams`."""
        wanted = set(ranks)
        return {node for node, team in enumerate(self.teams) if not wanted.isdisjoint(team)}


def _splitter(destination_of: Array, destinations: int, stripes: FeatureStripes, is_last: bool) -> native.Splitter:
    """The last hop turns features into the rows of a server's table."""
    if is_last:
        return native.Splitter(destination_of, stripes.place_of, destinations, stripes.length, 1)
    return native.Splitter(destination_of, np.arange(len(stripes)), destinations, 1, len(stripes))


class _Absent:
    """The splitter of a rank that reads no examples, and so sends to nobody."""

    def split(self, words: Array, stride: int) -> tuple[Array, Array, Array, Array]:
        nobody = np.empty(0, np.int64)
        return words, nobody, nobody, np.empty(0, np.int32)


def _hop_between_nodes(roads: Roads, team: Team, record: int) -> Hop:
    world = team.world
    handlers = roads.handlers_of(world.rank)
    handled = roads.handled_by(world.rank)
    worker_nodes = roads.nodes_with(roads.workers)
    server_nodes = roads.nodes_with(roads.servers)

    def new_post(to_servers: bool) -> Post:
        receivers, senders = (handlers, handled) if to_servers else (handled, handlers)
        if len(roads.teams) == world.size:
            return WirePost(world, receivers, senders)
        nodes = (worker_nodes, server_nodes) if to_servers else (server_nodes, worker_nodes)
        return RelayPost(team, roads.teams, receivers, senders, *nodes)

    if not handlers:
        return Hop(_Absent(), new_post, record)
    splitter = _splitter(roads.server_node_of, len(handlers), roads.stripes, is_last=not roads.splits_within_nodes)
    return Hop(splitter, new_post, record)


def _hop_within_node(roads: Roads, team: Team, record: int) -> Hop:
    splitter = None
    if team.world.size > 1:
        member_of_rank = np.zeros(team.world.size, np.int64)  # No entry comes for a stripe of another node.
        member_of_rank[team.ranks] = range(team.size)
        splitter = _splitter(member_of_rank[roads.rank_of], team.size, roads.stripes, is_last=True)
    return Hop(splitter, lambda to_servers: NodePost(team), record)


def build_hops(roads: Roads, team: Team, record: int) -> list[Hop]:
    """Collective. `team` is the ranks of this node."""
    hops = []
    if roads.spans_nodes:
        hops.append(_hop_between_nodes(roads, team, record))
    if roads.splits_within_nodes:
        hops.append(_hop_within_node(roads, team, record))
    return hops
