"""What the launcher says about this process, known without starting MPI."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from mpi_ps.errors import ConfigError

# Innermost launcher first: under `mpirun` inside a Slurm job, Slurm's variables describe mpirun's helpers.
_RANK_AND_SIZE = [
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
]
_LAUNCHERS = ("mpirun", "mpiexec", "orterun", "prterun")


def announced() -> tuple[int, int, str]:
    """This process's rank and the number of ranks by the launcher's account, and the variable that says so."""
    for rank, size in _RANK_AND_SIZE:
        with suppress(KeyError, ValueError):
            return int(os.environ.get(rank, 0)), int(os.environ[size]), size
    return 0, 1, ""


def on_terminal() -> bool:
    """Whether a person is watching. Launchers pipe their ranks' output, so the launcher's own is what counts."""
    import psutil

    if announced()[2]:
        with suppress(OSError, psutil.Error):
            for parent in psutil.Process().parents():
                if parent.name().startswith(_LAUNCHERS):
                    return str(Path(f"/proc/{parent.pid}/fd/2").readlink()).startswith(("/dev/pts/", "/dev/tty"))
    return sys.stderr.isatty()


def mpirun(ranks: int) -> list[str]:
    """The command that starts ranks on this machine: the launcher installed beside Python, else the one on PATH."""
    search = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    program = os.environ.get("MPI_PS_LAUNCHER") or shutil.which("mpiexec", path=search)
    if program is None:
        raise ConfigError("no mpiexec found; load your site's MPI module, or run: pip install mpich")
    version = subprocess.run([program, "--version"], capture_output=True, text=True, timeout=60, check=False).stdout
    open_mpi = "open-mpi" in version.lower()
    return [program, *(["--oversubscribe", "--bind-to", "none"] if open_mpi else []), "-n", str(ranks)]


def rank() -> int:
    """By MPI's account where it is running with others, else by the launcher's."""
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi and mpi.Is_initialized() and not mpi.Is_finalized() and mpi.COMM_WORLD.size > 1:
        return int(mpi.COMM_WORLD.rank)
    return announced()[0]


def library() -> str:
    """The MPI library's name and version. Asked in another process, so that this one need not start MPI."""
    code = "import mpi4py; mpi4py.rc.initialize = False; from mpi4py import MPI; print(MPI.Get_library_version())"
    text = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60, check=False).stdout
    return short_name(text)


def short_name(version: str) -> str:
    return " ".join(version.partition("\n")[0].partition(",")[0].split())


def srun_plugin() -> str | None:
    """None for a vendor's library, which the site's default suits."""
    name = library()
    return "pmi2" if name.startswith("MPICH") else "pmix" if name.startswith("Open MPI") else None


def local_rank() -> int:
    names = ("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID")
    return next((int(os.environ[name]) for name in names if name in os.environ), 0)
