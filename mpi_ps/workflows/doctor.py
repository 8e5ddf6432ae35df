"""Checks what a job needs of its surroundings. Under a launcher it checks every rank."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil
from threadpoolctl import threadpool_info

from mpi_ps import kernels
from mpi_ps.base.files import replacing, sync
from mpi_ps.cluster import nodes
from mpi_ps.cluster.mpi import launcher
from mpi_ps.cluster.mpi.world import World
from mpi_ps.errors import ConfigError


@dataclass
class Finding:
    topic: str
    verdict: str  # ok, warning or problem
    detail: str


def _launcher() -> Finding:
    code = "from mpi4py import MPI; print(MPI.COMM_WORLD.size)"
    try:
        program, command = launcher.mpiexec()[0], launcher.mpirun(2)
        done = subprocess.run(
            [*command, sys.executable, "-c", code], capture_output=True, text=True, timeout=60, check=False
        )
    except (ConfigError, OSError, subprocess.TimeoutExpired) as error:
        return Finding("launcher", "problem", str(error))
    if "".join(done.stdout.split()) == "22":
        return Finding("launcher", "ok", f"{program} starts 2 ranks that see each other")
    cause = " ".join(done.stderr.split())[:300] if done.returncode else "each task starts alone, as rank 0 of 1"
    return Finding("launcher", "problem", f"{program}: {cause}; use the launcher that came with the MPI library")


def _file_system(folder: Path, world: World) -> Finding:
    scratch = Path(world.on_root(lambda: tempfile.mkdtemp(prefix=".mpi-ps-doctor-", dir=folder)))
    try:
        with replacing(scratch / str(world.rank)) as temporary:
            temporary.write_bytes(bytes(1 << 16))
            sync(temporary)
        problem = None
    except OSError as error:
        problem = (
            f"rank {world.rank} on {world.host} cannot write there ({error.strerror}); all nodes must share run.dir"
        )
    problem = world.first_given(problem)
    world.on_root(lambda: shutil.rmtree(scratch))
    mounts = [mount for mount in psutil.disk_partitions(all=True) if folder.resolve().is_relative_to(mount.mountpoint)]
    kind = max(mounts, key=lambda mount: len(mount.mountpoint)).fstype if mounts else "unknown"
    detail = (
        problem or f"{kind}, {shutil.disk_usage(folder).free / 1e9:.1f} GB free; every rank can write, sync and rename"
    )
    return Finding("file system", "problem" if problem else "ok", f"{folder.resolve()}: {detail}")


def examine(folder: Path, world: World) -> Iterator[Finding]:
    from mpi4py import MPI

    yield Finding("MPI library", "ok", launcher.short_name(MPI.Get_library_version()))
    if world.size > 1:
        yield Finding(
            "launcher", "ok", f"{world.size} ranks see each other, on {len(set(world.allgather(world.host)))} hosts"
        )
    else:
        yield _launcher()
    builds = sorted(set(world.allgather(kernels.ISA)))
    note = (
        "; set MPI_PS_ISA to the lowest for repeatable bits"
        if len(builds) > 1
        else f"; this CPU runs {', '.join(kernels.SUPPORTED)}"
    )
    yield Finding("CPU features", "warning" if len(builds) > 1 else "ok", f"kernels: {', '.join(builds)}{note}")
    places = world.allgather((world.host, nodes.usable_cores()))
    pools = ", ".join(f"{pool['internal_api']} {pool.get('architecture', '')}".strip() for pool in threadpool_info())
    multiple = MPI.Query_thread() == MPI.THREAD_MULTIPLE
    support = (
        "MPI allows threads"
        if multiple
        else "MPI allows no threads, so colocated servers answer only while their rank waits"
    )
    yield Finding(
        "threads",
        "ok" if multiple else "warning",
        f"{nodes.own_cores(0, places)} for rank 0's BLAS ({pools}); {support}",
    )
    crowded = [host for host in world.allgather(world.host if nodes.is_crowded(world.rank, places) else None) if host]
    detail = (
        f"ranks outnumber their cores on {min(crowded)}; start fewer, or change the binding"
        if crowded
        else "no core is shared"
    )
    yield Finding(
        "binding", "warning" if crowded else "ok", f"rank 0 may use cores {sorted(os.sched_getaffinity(0))}; {detail}"
    )
    shared = nodes.shared_memory_limit()
    yield Finding(
        "memory",
        "ok" if shared > 1e9 else "warning",
        f"{nodes.memory_limit() / 1e9:.1f} GB allowed, {shared / 1e9:.1f} GB for shared memory",
    )
    yield _file_system(folder, world)
