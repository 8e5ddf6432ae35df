"""Whether a new table fits in the memory that its servers have."""

import math
from collections import defaultdict
from dataclasses import dataclass

import psutil

from mpi_ps.cluster import nodes
from mpi_ps.errors import ConfigError


@dataclass(frozen=True)
class Room:
    """One server's memory, in bytes."""

    host: str
    node_limit: int
    used: int
    address_space: float  # What ulimit leaves.

    @classmethod
    def here(cls, host: str) -> "Room":
        used = psutil.Process().memory_info()
        return cls(host, nodes.memory_limit(), used.rss - used.shared, nodes.address_space_left())


def require_room(table: str, shape: tuple[int, ...], layers: int, rooms: list[Room], value_bytes: int = 4) -> None:
    """`layers` counts the values and each optimiser state. `rooms` has one entry for each server."""
    row_bytes = value_bytes * layers * math.prod(shape[1:])
    rows_each = math.ceil(shape[0] / len(rooms))

    def require(rows: int, free: float, place: str) -> None:
        if rows * row_bytes > free:
            raise ConfigError(
                f"table {table} of shape {shape} needs {rows * row_bytes / 1e9:,.2f} GB of memory {place} "
                f"{max(0, free) / 1e9:,.2f} GB; make it smaller, or put servers on more nodes"
            )

    by_host = defaultdict(list)
    for room in rooms:
        by_host[room.host].append(room)
    for host, servers in by_host.items():
        free = servers[0].node_limit - sum(room.used for room in servers)
        require(min(shape[0], rows_each * len(servers)), free, f"on {host}, where the job has at most")
    for room in rooms:
        require(rows_each, room.address_space, f"in a server on {room.host}, where ulimit leaves")
