"""Memory and traffic of a model on the parameter server, from its sizes and the topology."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cache

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.engines.contract import Forecast
from mpi_ps.engines.ps.placement import Slices
from mpi_ps.engines.ps.settings import ServerSettings
from mpi_ps.engines.ps.topology import Replica, Topology

BLAS_BYTES = 10 << 20
HEADER_BYTES = 400  # A push's and its answer's.


@dataclass(frozen=True)
class Holdings:
    """What each server of a replica holds."""

    slices: Array
    all_bytes: Array
    dense_bytes: Array

    @classmethod
    def of(cls, slices: Slices, servers: int) -> "Holdings":
        owners = slices.place(servers)
        return cls(
            np.bincount(owners, minlength=servers),
            4 * np.bincount(owners, slices.sizes, servers),
            4 * np.bincount(owners[slices.dense], slices.sizes[slices.dense], servers),
        )


def forecast(
    slices: Slices,
    topology: Topology,
    cluster: ServerSettings,
    layers: float,
    work_bytes: tuple[int, int],
    row_bytes: float,
    fused: int = 0,
) -> Forecast:
    """`layers` is the mean number of copies of a weight, with its optimiser's states. `work_bytes` is the working
    memory of a whole batch and of an evaluation; `row_bytes` is the size of a batch's sparse rows. `fused` counts the
    bytes of the parameters that a kernel updates itself, so that no rank holds their gradient or reads another's rows.
    """
    whole, dense = 4 * int(slices.sizes.sum()), 4 * int(slices.sizes[slices.dense].sum())
    states = 1 if cluster.rule == "averaging" else len(topology.replicas)
    result = Forecast.empty(len(topology.nodes), round((1 + (layers - 1) * states) * whole))
    holdings_of = cache(lambda servers: Holdings.of(slices, servers))
    replicas = len(topology.replicas)
    nodes = len(set(topology.nodes))
    for replica in topology.replicas:
        holdings = holdings_of(len(replica.servers))
        held = holdings.all_bytes
        teams = [team for group in replica.groups for team in topology.teams(group)]
        for group in replica.groups:
            sharers = len(topology.workers) if cluster.rule == "averaging" else len(group)
            for rank in group:
                result.roles[rank] = "worker"
                result.memory[rank] += BLAS_BYTES + max(work_bytes[0] // sharers, work_bytes[1])
        for i, rank in enumerate(replica.servers):
            result.roles[rank] = "worker and server" if result.roles[rank] == "worker" else "server"
            result.holdings[rank] = f"{holdings.slices[i]} slices, {held[i] / 1e6:.1f} MB"
            result.memory[rank] += int(layers * held[i])
            if cluster.rule == "averaging":
                # A reduction adds up a node's ranks first.
                crossing = (1 - 1 / nodes) / max(1e-9, 1 - 1 / replicas) * nodes / replicas
                result.send(rank, 2 * layers * whole * (1 - 1 / replicas) / cluster.sync_every, crossing)
            elif replicas > 1 and not (topology.in_memory and i):
                own = whole if topology.in_memory else held[i]
                result.memory[rank] += int(3 * own)
                rows = min(row_bytes * cluster.sync_every * (replicas + 1) / 2, whole - dense) * own / whole
                sent = 2 * ((dense if topology.in_memory else holdings.dense_bytes[i]) + rows) * (1 - 1 / replicas)
                result.send(
                    rank, sent / cluster.sync_every / replicas, min(1, (nodes - 1) / nodes * replicas / (replicas - 1))
                )
        for team in teams:
            others = 1 - 1 / len(replica.servers if topology.in_memory else team)
            if topology.in_memory and len(replica.groups) > 1:
                shared: float = layers * whole
            else:
                shared = 2 * (dense - fused) + layers * fused / len(team)
            for rank in team:
                result.memory[rank] += dense - fused  # Its gradient.
                result.mapped[rank] += int(others * shared)
        if not topology.in_memory:
            _add_messages(result, topology, replica, teams, holdings, cluster, row_bytes)
    result.messages_per_step = 0 if topology.in_memory else 2 + 2 * (whole > dense)
    return result


def _add_messages(
    result: Forecast,
    topology: Topology,
    replica: Replica,
    teams: list[list[int]],
    holdings: Holdings,
    cluster: ServerSettings,
    row_bytes: float,
) -> None:
    """Every team pushes to every server, and member m of a team of n does so for servers m, m + n, m + 2n and so on.

    Teams of one size have the same sums, so nothing is worked out for each pair of a team and a server.
    """
    dense = holdings.dense_bytes
    sparse = holdings.all_bytes - dense
    rows = row_bytes * sparse / max(1, sparse.sum()) * len(replica.groups) / len(teams)
    share = 1 / (len(replica.groups) * len(topology.replicas))  # Of the steps, which one group takes.
    wire = 0.5 if cluster.wire == "bfloat16" else 1.0
    pushes = share * (wire * (dense + rows) + HEADER_BYTES)
    answers = share * (dense + rows)

    numbers = {rank: number for number, rank in enumerate(replica.servers)}
    on_node = defaultdict(list)
    for rank, number in numbers.items():
        on_node[topology.nodes[rank]].append(number)

    def by_member(values: Array, servers: Array, team_size: int) -> Array:
        return np.bincount(servers % team_size, values[servers], team_size)

    everywhere = np.arange(len(replica.servers))
    buffered = cache(lambda size: by_member(dense, everywhere, size))
    pushed = cache(lambda size: by_member(pushes, everywhere, size))
    pushed_on_node = cache(lambda size, node: by_member(pushes, np.array(on_node[node], np.int64), size))
    whole_dense = dense.sum()
    for team in teams:
        size = len(team)
        off_node = pushed(size) - pushed_on_node(size, topology.nodes[team[0]])
        for member, rank in enumerate(team):
            result.memory[rank] += int(whole_dense / size + buffered(size)[member])  # Weights, and messages.
            result.bytes_per_step[rank] += pushed(size)[member]
            result.network_bytes[rank] += off_node[member]
            if rank in numbers and numbers[rank] % size == member:  # Its messages to itself go nowhere.
                result.bytes_per_step[rank] -= pushes[numbers[rank]] + answers[numbers[rank]]

    teams_on_node = Counter(topology.nodes[team[0]] for team in teams)
    for rank, number in numbers.items():
        result.memory[rank] += len(teams) * int(dense[number])
        result.send(rank, len(teams) * answers[number], 1 - teams_on_node[topology.nodes[rank]] / len(teams))
