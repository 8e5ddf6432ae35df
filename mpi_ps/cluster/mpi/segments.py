"""The files in /dev/shm through which the MPI library connects a node's ranks."""

import os
import re
import socket
import tempfile
from contextlib import suppress
from pathlib import Path

from mpi_ps.cluster.nodes import shared_memory_limit
from mpi_ps.errors import ConfigError

# For each rank of a node, as MPICH 5.0 takes them while it starts.
QUEUE_BYTES = 1_060_000
UCX_BYTES = 4_340_000
# MPICH's, Open MPI 4's and Open MPI 5's, at the end of a line of /proc/self/maps.
_SEGMENT = re.compile(rb" (/dev/shm/(?:mpich_shm_|vader_segment\.|sm_segment\.)[^/\s]+)$", re.MULTILINE)


def require_room(local_ranks: int) -> None:
    """Call it before MPI starts, which answers a full /dev/shm with a bus error."""
    try:
        free = shared_memory_limit()
    except OSError:  # The library finds another place, or says that it cannot.
        return
    needed = local_ranks * QUEUE_BYTES
    if free < needed:
        raise ConfigError(
            f"MPI needs {needed / 1e6:,.1f} MB of /dev/shm for {local_ranks} rank{'s' * (local_ranks > 1)} on "
            f"{socket.gethostname()}, and {free / 1e6:,.1f} MB are free; empty or enlarge it (in Docker, with "
            "--shm-size=1g), or start fewer ranks on the node"
        )
    # Twice, so that there is room for the model, and for a rank that looks after the others have taken their share.
    if free < 2 * local_ranks * (QUEUE_BYTES + UCX_BYTES):
        _keep_ucx_out()


def _keep_ucx_out() -> None:
    """MPICH reaches a node's ranks through its own queues, so it can do without those of its network library."""
    if "UCX_TLS" in os.environ:  # The site has chosen the transports.
        os.environ.setdefault("UCX_POSIX_DIR", tempfile.gettempdir())
    else:
        os.environ["UCX_TLS"] = "^posix"


def unlink_mapped() -> None:
    """Call it once every rank has started MPI. The memory is then freed with the last rank, even if that is killed."""
    with suppress(OSError):
        for path in set(_SEGMENT.findall(Path("/proc/self/maps").read_bytes())):
            Path(os.fsdecode(path)).unlink(missing_ok=True)
