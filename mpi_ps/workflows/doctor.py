"""Checks what a job needs of its surroundings. Under a launcher it checks every rank."""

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


def _mpi_library() -> Finding:
    from mpi4py import MPI

    return Finding("MPI library", "ok", launcher.short_name(MPI.Get_library_version()))


def _launcher(world: World) -> Finding:
    if world.size > 1:
        hosts = set(world.allgather(world.host))
        return Finding("launcher", "ok", f"{world.size} ranks see each other, on {len(hosts)} hosts")
    print_size = "from mpi4py import MPI; print(MPI.COMM_WORLD.size)"
    try:
        program, _ = launcher.mpiexec()
        command = [*launcher.mpirun(2), sys.executable, "-c", print_size]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    except (ConfigError, OSError, subprocess.TimeoutExpired) as error:
        return Finding("launcher", "problem", str(error))
    printed = "".join(done.stdout.split())
    if printed == "22":
        return Finding("launcher", "ok", f"{program} starts 2 ranks that see each other")
    cause = "each task starts alone, as rank 0 of 1"
    if done.returncode:
        cause = " ".join(done.stderr.split())[:300]
    return Finding("launcher", "problem", f"{program}: {cause}; use the launcher that came with the MPI library")


def _cpu_features(world: World) -> Finding:
    builds = sorted(set(world.allgather(kernels.ISA)))
    in_use = f"kernels: {', '.join(builds)}"
    if len(builds) > 1:
        return Finding("CPU features", "warning", f"{in_use}; set MPI_PS_ISA to the lowest for repeatable bits")
    return Finding("CPU features", "ok", f"{in_use}; this CPU runs {', '.join(kernels.SUPPORTED)}")


def _threads(world: World) -> Finding:
    from mpi4py import MPI

    pools = [f"{pool['internal_api']} {pool.get('architecture', '')}".strip() for pool in threadpool_info()]
    blas = f"{world.broadcast(world.threads)} for rank 0's BLAS ({', '.join(pools)})"
    if MPI.Query_thread() == MPI.THREAD_MULTIPLE:
        return Finding("threads", "ok", f"{blas}; MPI allows threads")
    limit = "MPI allows no threads, so colocated servers answer only while their rank waits"
    return Finding("threads", "warning", f"{blas}; {limit}")


def _binding(world: World) -> Finding:
    cores = f"rank 0 may use cores {sorted(nodes.usable_cores())}"
    crowded_host = world.first_given(world.host if world.crowded else None)
    if crowded_host is None:
        return Finding("binding", "ok", f"{cores}; no core is shared")
    advice = f"ranks outnumber their cores on {crowded_host}; start fewer, or change the binding"
    return Finding("binding", "warning", f"{cores}; {advice}")


def _memory() -> Finding:
    shared = nodes.shared_memory_limit()
    detail = f"{nodes.memory_limit() / 1e9:.1f} GB allowed, {shared / 1e9:.1f} GB for shared memory"
    return Finding("memory", "ok" if shared > 1e9 else "warning", detail)


def _why_unwritable(scratch: Path, world: World) -> str | None:
    try:
        with replacing(scratch / str(world.rank)) as temporary:
            temporary.write_bytes(bytes(1 << 16))
            sync(temporary)
    except OSError as error:
        return f"rank {world.rank} on {world.host} cannot write there ({error.strerror}); all nodes must share run.dir"
    return None


def _file_system_type(folder: Path) -> str:
    mounts = [mount for mount in psutil.disk_partitions(all=True) if folder.is_relative_to(mount.mountpoint)]
    if not mounts:
        return "unknown"
    innermost = max(mounts, key=lambda mount: len(mount.mountpoint))
    return innermost.fstype


def _file_system(folder: Path, world: World) -> Finding:
    scratch = Path(world.on_root(lambda: tempfile.mkdtemp(prefix=".mpi-ps-doctor-", dir=folder)))
    problem = world.first_given(_why_unwritable(scratch, world))
    world.on_root(lambda: shutil.rmtree(scratch))
    folder = folder.resolve()
    if problem:
        return Finding("file system", "problem", f"{folder}: {problem}")
    space = f"{_file_system_type(folder)}, {shutil.disk_usage(folder).free / 1e9:.1f} GB free"
    return Finding("file system", "ok", f"{folder}: {space}; every rank can write, sync and rename")


def examine(folder: Path, world: World) -> Iterator[Finding]:
    world.share_cores()
    yield _mpi_library()
    yield _launcher(world)
    yield _cpu_features(world)
    yield _threads(world)
    yield _binding(world)
    yield _memory()
    yield _file_system(folder, world)
