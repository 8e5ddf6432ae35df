"""The files in /dev/shm through which the MPI library connects a node's ranks."""

import os
import re
import socket
import tempfile
from contextlib import suppress
from pathlib import Path

from mpi_ps.cluster.nodes import shared_memory_limit
from mpi_ps.errors import ConfigError

# What MPICH 5.0 takes for each rank of a node while it starts.
QUEUE_BYTES = 1_060_000
UCX_BYTES = 4_340_000  # UCX is its network library.
# UCX may use /dev/shm only if this many times its need is free. That leaves room for the model,
# and allows for a rank that looks after the others have taken their share.
UCX_HEADROOM = 2

# The files of MPICH, Open MPI 4 and Open MPI 5, at the end of a line of /proc/self/maps.
_SEGMENT_PATH = re.compile(
    rb" (/dev/shm/(?:mpich_shm_|vader_segment\.|sm_segment\.)[^/\s]+)$",
    re.MULTILINE,
)


def require_room(local_ranks: int) -> None:
    """Call it before MPI starts, because MPI answers a full /dev/shm with a bus error."""
    try:
        free = shared_memory_limit()
    except OSError:  # The library finds another place, or says that it cannot.
        return
    needed = local_ranks * QUEUE_BYTES
    if free < needed:
        noun = "ranks" if local_ranks > 1 else "rank"
        raise ConfigError(
            f"MPI needs {needed / 1e6:,.1f} MB of /dev/shm for {local_ranks} {noun} on "
            f"{socket.gethostname()}, and {free / 1e6:,.1f} MB are free; empty or enlarge it "
            "(in Docker, with --shm-size=1g), or start fewer ranks on the node"
        )
    needed_with_ucx = local_ranks * (QUEUE_BYTES + UCX_BYTES)
    if free < UCX_HEADROOM * needed_with_ucx:
        _keep_ucx_out()


def _keep_ucx_out() -> None:
    """Keeps UCX out of /dev/shm. MPICH still reaches a node's ranks through its queues."""
    if "UCX_TLS" in os.environ:  # The site has chosen the transports.
        os.environ.setdefault("UCX_POSIX_DIR", tempfile.gettempdir())
    else:
        os.environ["UCX_TLS"] = "^posix"


def unlink_mapped() -> None:
    """Removes the files' names. Call it once every rank has started MPI.

    The memory is then freed with the last rank, even if that rank is killed.
    """
    with suppress(OSError):
        mappings = Path("/proc/self/maps").read_bytes()
        for path in set(_SEGMENT_PATH.findall(mappings)):
            Path(os.fsdecode(path)).unlink(missing_ok=True)
