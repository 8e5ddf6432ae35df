"""What a node gives its ranks: cores and memory."""

import math
import os
import resource
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

KIB = 1 << 10
MIB = 1 << 20
KEPT_BLOCK_BYTES = 30 * MIB  # glibc adapts only to blocks of up to 32 MiB.

HostAndCores = tuple[str, frozenset[int]]


def usable_cores() -> frozenset[int]:
    return frozenset(os.sched_getaffinity(0))


def _ranks_on_same_cores(rank: int, places: list[HostAndCores]) -> int:
    """How many ranks, this one included, may run on any of this one's cores."""
    host, cores = places[rank]
    count = 0
    for other_host, other_cores in places:
        if other_host == host and not cores.isdisjoint(other_cores):
            count += 1
    return count


def share_of_cores(rank: int, places: list[HostAndCores]) -> int:
    """How many of its cores a rank may keep busy. `places` has an entry for every rank."""
    _, cores = places[rank]
    return max(1, len(cores) // _ranks_on_same_cores(rank, places))


def is_crowded(rank: int, places: list[HostAndCores]) -> bool:
    """Whether more ranks may run on this one's cores than there are cores."""
    _, cores = places[rank]
    return _ranks_on_same_cores(rank, places) > len(cores)


def keep_freed_memory() -> None:
    """Allocates and frees one large block, after which glibc keeps smaller ones for reuse.

    Otherwise it gives each step's temporary arrays back to the system, and the next step pays
    for their page faults again.
    """
    np.empty(KEPT_BLOCK_BYTES, np.uint8)


def _cgroup_limits() -> list[int]:
    """The memory limits of this process's control groups and of their parents, in bytes."""
    limits = []
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controller, name = line.split(":", 2)
            folder = Path("/sys/fs/cgroup", controller, name.lstrip("/"))
            # Version 1 of control groups names a controller, and version 2 does not.
            file_name = "memory.limit_in_bytes" if controller else "memory.max"
            for group in (folder, *folder.parents):
                with suppress(OSError, ValueError):  # There is no such file, or it says "max".
                    limits.append(int((group / file_name).read_text()))
    return limits


def _slurm_limit() -> int:
    """The bytes that Slurm gives the job on this node, or 0 if it does not say."""
    mib_per_core = int(os.environ.get("SLURM_MEM_PER_CPU", 0))
    cores = int(os.environ.get("SLURM_CPUS_ON_NODE", 0))
    mib_per_node = int(os.environ.get("SLURM_MEM_PER_NODE", 0))
    if mib_per_node:
        return mib_per_node * MIB
    return mib_per_core * cores * MIB


def memory_limit() -> int:
    """The bytes that this job may use on this node."""
    limits = [psutil.virtual_memory().total, *_cgroup_limits()]
    slurm_limit = _slurm_limit()
    if slurm_limit:
        limits.append(slurm_limit)
    return min(limits)


def address_space_left() -> float:
    """The bytes that `ulimit -v` and `ulimit -d` leave to this process."""
    usage = psutil.Process().memory_info()
    bytes_used = {resource.RLIMIT_AS: usage.vms, resource.RLIMIT_DATA: usage.data}
    left = math.inf
    for kind, used in bytes_used.items():
        limit, _ = resource.getrlimit(kind)
        if limit != resource.RLIM_INFINITY:
            left = min(left, limit - used)
    return max(0, left)


def peak_memory() -> int:
    """The most bytes that this process has held. `getrusage` may report its parent's instead."""
    status = Path("/proc/self/status").read_text()
    _, _, after_label = status.partition("VmHWM:")
    return int(after_label.split()[0]) * KIB


def shared_memory_limit() -> int:
    return shutil.disk_usage("/dev/shm").free
