"""What a node gives its ranks: cores and memory."""

import math
import os
import resource
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil


def usable_cores() -> frozenset[int]:
    return frozenset(os.sched_getaffinity(0))


def own_cores(rank: int, places: list[tuple[str, frozenset[int]]]) -> int:
    """A rank's share of its cores, given every rank's host and cores."""
    host, cores = places[rank]
    return max(1, len(cores) // sum(other == host and not cores.isdisjoint(theirs) for other, theirs in places))


def is_crowded(rank: int, places: list[tuple[str, frozenset[int]]]) -> bool:
    """Whether more ranks may run on this one's cores than there are cores."""
    host, cores = places[rank]
    return sum(other == host and not cores.isdisjoint(theirs) for other, theirs in places) > len(cores)


def keep_freed_memory() -> None:
    """Freeing one large block makes glibc keep smaller ones; else each step's temporaries are faulted in anew."""
    np.empty(30 << 20, np.uint8)


def memory_limit() -> int:
    """The bytes that this job may use on this node: the least of the machine's, its cgroups' and Slurm's."""
    limits = [psutil.virtual_memory().total]
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controller, name = line.split(":", 2)
            folder = Path("/sys/fs/cgroup", controller, name.lstrip("/"))
            for group in (folder, *folder.parents):
                with suppress(OSError, ValueError):  # No such limit, or "max".
                    limits.append(int((group / ("memory.limit_in_bytes" if controller else "memory.max")).read_text()))
    per_core = int(os.environ.get("SLURM_MEM_PER_CPU", 0)) * int(os.environ.get("SLURM_CPUS_ON_NODE", 0))
    if megabytes := int(os.environ.get("SLURM_MEM_PER_NODE", 0)) or per_core:
        limits.append(megabytes << 20)
    return min(limits)


def address_space_left() -> float:
    """What `ulimit -v` and `ulimit -d` leave to this process."""
    used = psutil.Process().memory_info()
    limits = [
        (resource.getrlimit(resource.RLIMIT_AS)[0], used.vms),
        (resource.getrlimit(resource.RLIMIT_DATA)[0], used.data),
    ]
    return min((max(0, limit - own) for limit, own in limits if limit != resource.RLIM_INFINITY), default=math.inf)


def peak_memory() -> int:
    """This process's own high-water mark; getrusage would report its parent's if that was higher."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) << 10


def shared_memory_limit() -> int:
    return shutil.disk_usage("/dev/shm").free
