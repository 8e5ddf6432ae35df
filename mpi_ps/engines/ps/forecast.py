"""Memory and traffic of a model on the parameter server, from its sizes and the topology."""

import numpy as np

from mpi_ps.engines.contract import Forecast
from mpi_ps.engines.ps.placement import Slices
from mpi_ps.engines.ps.settings import ServerSettings
from mpi_ps.engines.ps.topology import Topology

BLAS_BYTES = 10 << 20
HEADER_BYTES = 400  # A push's and its answer's.


def forecast(
    slices: Slices,
    topology: Topology,
    cluster: ServerSettings,
    layers: int,
    work_bytes: tuple[int, int],
    row_bytes: float,
    fused: int = 0,
) -> Forecast:
    """`layers` counts the weights and each optimiser state. `work_bytes` is the working memory of a whole batch and
    of an evaluation; `row_bytes` is the size of a batch's sparse rows. `fused` counts the bytes of the parameters that
    a kernel updates itself, so that no rank holds their gradient or reads another's rows."""
    whole, dense = 4 * int(slices.sizes.sum()), 4 * int(slices.sizes[slices.dense].sum())
    states = 1 if cluster.rule == "averaging" else len(topology.replicas)
    result = Forecast.empty(len(topology.nodes), (1 + (layers - 1) * states) * whole)
    replicas, wire = len(topology.replicas), 0.5 if cluster.wire == "bfloat16" else 1.0
    nodes = len(set(topology.nodes))
    for replica in topology.replicas:
        owners, groups = slices.place(len(replica.servers)), len(replica.groups)
        held = 4 * np.bincount(owners, slices.sizes, len(replica.servers))
        held_dense = 4 * np.bincount(owners[slices.dense], slices.sizes[slices.dense], len(replica.servers))
        teams = [team for group in replica.groups for team in topology.teams(group)]
        for group in replica.groups:
            for rank in group:
                result.roles[rank] = "worker"
                sharers = len(topology.workers) if cluster.rule == "averaging" else len(group)
                result.memory[rank] += BLAS_BYTES + max(work_bytes[0] // sharers, work_bytes[1])
        for i, rank in enumerate(replica.servers):
            result.roles[rank] = "worker and server" if rank in replica.workers else "server"
            result.holdings[rank] = f"{(owners == i).sum()} slices, {held[i] / 1e6:.1f} MB"
            result.memory[rank] += int(layers * held[i])
            if cluster.rule == "averaging":
                # A reduction adds up a node's ranks first.
                crossing = (1 - 1 / nodes) / max(1e-9, 1 - 1 / replicas) * nodes / replicas
                result.send(rank, 2 * layers * whole * (1 - 1 / replicas) / cluster.sync_every, crossing)
            elif replicas > 1 and not (topology.in_memory and i):
                own = whole if topology.in_memory else held[i]
                result.memory[rank] += int(3 * own)
                rows = min(row_bytes * cluster.sync_every * (replicas + 1) / 2, whole - dense) * own / whole
                sent = 2 * ((dense if topology.in_memory else held_dense[i]) + rows) * (1 - 1 / replicas)
                result.send(
                    rank, sent / cluster.sync_every / replicas, min(1, (nodes - 1) / nodes * replicas / (replicas - 1))
                )
        for team in teams:
            for member, rank in enumerate(team):
                result.memory[rank] += dense - fused  # Its gradient.
                others = 1 - 1 / len(replica.servers if topology.in_memory else team)
                result.mapped[rank] += int(
                    others
                    * (
                        layers * whole
                        if topology.in_memory and groups > 1
                        else 2 * (dense - fused) + layers * fused / len(team)
                    )
                )
                if topology.in_memory:
                    continue
                lanes = range(len(replica.servers))[member :: len(team)]
                result.memory[rank] += int(
                    dense / len(team) + sum(held_dense[i] for i in lanes)
                )  # Weights, and messages.
                for i in lanes:
                    server, share = replica.servers[i], 1 / (groups * replicas)
                    rows = row_bytes * (held[i] - held_dense[i]) / max(1, whole - dense) * groups / len(teams)
                    result.memory[server] += int(held_dense[i])
                    if server != rank:
                        apart = topology.nodes[server] != topology.nodes[rank]
                        result.send(rank, share * (wire * (held_dense[i] + rows) + HEADER_BYTES), apart)
                        result.send(server, share * (held_dense[i] + rows), apart)
    result.messages_per_step = 0 if topology.in_memory else 2 + 2 * (whole > dense)
    return result
