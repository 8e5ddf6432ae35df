"""The ranks that a job has been given, and whether the job fits in their memory."""

from mpi_ps.cluster import nodes
from mpi_ps.cluster.mpi.team import find_nodes
from mpi_ps.cluster.mpi.world import World
from mpi_ps.cluster.settings import ClusterSettings
from mpi_ps.engines.contract import INTERPRETER_BYTES, Allocation, Forecast
from mpi_ps.errors import ConfigError


def _free_shared_memory() -> int:
    try:
        return nodes.shared_memory_limit()
    except OSError:  # A container may have no /dev/shm.
        return 0


def allocation_of(world: World, settings: ClusterSettings) -> Allocation:
    """Collective. Call it after `World.share_cores`."""
    return Allocation(
        nodes=find_nodes(world, settings.ranks_per_node),
        threads=world.largest(settings.threads or world.threads),
        shared_memory=-world.largest(-_free_shared_memory()),
    )


def require_memory(forecast: Forecast, world: World, hosts: list[str], smaller_model: str) -> None:
    """Refuses a job that would not fit on this rank's host, or within this rank's ulimit. `hosts` is by rank."""

    def require(needed: int, limit: float, place: str) -> None:
        if needed > limit:
            raise ConfigError(
                f"the job needs about {needed / 1e9:.2f} GB of memory {place} {limit / 1e9:.2f} GB; use more nodes "
                f"or {smaller_model} (mpi-ps plan shows the sizes), or set cluster.check_memory = false"
            )

    on_host = sum(memory for memory, host in zip(forecast.memory, hosts, strict=True) if host == world.host)
    require(on_host, nodes.memory_limit(), f"on {world.host}, which allows")
    still_to_map = forecast.memory[world.rank] + forecast.mapped[world.rank] - INTERPRETER_BYTES
    require(still_to_map, nodes.address_space_left(), f"more on rank {world.rank}, where ulimit leaves")
