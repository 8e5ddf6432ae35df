"""Which rank works, which serves, and with whom. No MPI here."""

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from mpi_ps.base.arrays import even_part
from mpi_ps.engines.ps.settings import ServerSettings
from mpi_ps.errors import ConfigError


@dataclass(frozen=True)
class Replica:
    """One copy of the model: the ranks that hold it, and the groups of workers that train it."""

    servers: list[int]
    groups: list[list[int]]

    @cached_property
    def workers(self) -> list[int]:
        return [rank for group in self.groups for rank in group]


@dataclass(frozen=True)
class Topology:
    nodes: list[int]  # For each rank.
    replicas: list[Replica]
    in_memory: bool  # Each replica lies in one node's shared memory, and no messages are needed to train it.

    def replica_of(self, rank: int) -> int | None:
        return next((i for i, r in enumerate(self.replicas) if rank in r.servers or rank in r.workers), None)

    def group_of(self, rank: int) -> list[int]:
        return next((group for replica in self.replicas for group in replica.groups if rank in group), [])

    def teams(self, group: list[int]) -> list[list[int]]:
        """A group's ranks by node: a team sums its gradients and shares its reads."""
        return _by_node(group, self.nodes)

    @cached_property
    def workers(self) -> list[int]:
        return sorted(rank for replica in self.replicas for rank in replica.workers)


def _by_node(ranks: list[int], nodes: list[int]) -> list[list[int]]:
    return [list(team) for _, team in groupby(sorted(ranks, key=nodes.__getitem__), nodes.__getitem__)]


def _cut(ranks: list[int], parts: int) -> list[list[int]]:
    return [[ranks[i] for i in even_part(len(ranks), part, parts)] for part in range(parts)]


def arrange(settings: ServerSettings, nodes: list[int]) -> Topology:
    ranks, rule = list(range(len(nodes))), settings.rule
    dedicated = settings.servers or int(
        settings.topology in ("sandblaster", "downpour") and len(ranks) > 1 and rule != "averaging"
    )
    if dedicated >= len(ranks):
        raise ConfigError(
            f"cluster.servers = {dedicated} leaves no worker among {len(ranks)} ranks; lower it or start more ranks"
        )
    if dedicated and (settings.topology in ("allreduce", "hogwild") or rule == "averaging"):
        colocated_only = "averaging" if rule == "averaging" else settings.topology
        raise ConfigError(f"{colocated_only} has no dedicated servers; unset cluster.servers")
    workers = ranks[: len(ranks) - dedicated]
    if rule == "averaging":
        pools = [[rank] for rank in workers]
    elif settings.topology == "hogwild":
        pools = _by_node(workers, nodes)
    elif settings.server_groups > len(workers) or dedicated % settings.server_groups:
        raise ConfigError(
            f"cluster.server_groups = {settings.server_groups} needs a worker for each group, and cluster.servers "
            "must be a multiple of it; change one of them or start more ranks"
        )
    else:
        pools = _cut(workers, settings.server_groups)
    one_node_each = not dedicated and all(len(_by_node(pool, nodes)) == 1 for pool in pools)
    lock_free = settings.topology == "hogwild" and rule == "async"
    in_memory = one_node_each and (lock_free or rule in ("sync", "averaging"))
    # Replicas that sync by messages must have equally many servers, so that they place slices alike.
    fewest = min(map(len, pools))
    colocated = [pool if in_memory else pool[:fewest] for pool in pools]
    replicas = []
    for pool, servers in zip(pools, _cut(ranks[len(workers) :], len(pools)) if dedicated else colocated, strict=True):
        wanted = settings.worker_groups // len(pools) if settings.worker_groups and not lock_free else len(pool)
        replicas.append(Replica(servers, _cut(pool, 1 if rule == "sync" else max(1, min(wanted, len(pool))))))
    if settings.update_log == "disk" and (len(replicas) > 1 or lock_free):
        raise ConfigError(
            "cluster.update_log needs updates in one order, which replicas and hogwild lack; use another topology"
        )
    return Topology(nodes, replicas, in_memory)
