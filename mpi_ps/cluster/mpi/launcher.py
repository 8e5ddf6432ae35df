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
_LINKS_TO_LAUNCHER = ("PMI_", "PMIX_", "SLURM_STEP_ID", "SLURM_STEPID", "SLURM_STEP_NUM_TASKS")
TERMINAL_VARIABLE = "MPI_PS_ON_TERMINAL"


def _in_lone_shell() -> bool:
    """`srun -n4 --pty bash` announces four tasks, but what is typed at its prompt runs in one."""
    variables = os.environ
    if "SLURM_PTY_PORT" not in variables or variables.get("SLURM_PROCID", "0") != "0":
        return False
    if "MPI_LOCALRANKID" in variables or "OMPI_COMM_WORLD_SIZE" in variables:  # mpirun was typed there.
        return False
    with suppress(KeyError, ValueError, OSError):
        task = Path("/proc", str(int(variables["SLURM_TASK_PID"])))
        script = [word for word in (task / "cmdline").read_bytes().split(b"\0")[1:] if word[:1] not in b"-"]
        on_all_tasks = task.name == str(os.getpid()) or (script and "PMI_SIZE" in variables)
        return str((task / "fd/0").readlink()).startswith("/dev/pts/") and not on_all_tasks
    return True


def _links_to_launcher() -> list[str]:
    return [name for name in os.environ if name.startswith(_LINKS_TO_LAUNCHER)]


def leave_lone_shell() -> None:
    """Keeps MPI from waiting for the tasks that have no shell."""
    for name in _links_to_launcher() if _in_lone_shell() else ():
        del os.environ[name]


def announced() -> tuple[int, int, str]:
    """This process's rank and the number of ranks by the launcher's account, and the variable that says so."""
    for rank, size in () if _in_lone_shell() else _RANK_AND_SIZE:
        with suppress(KeyError, ValueError):
            return int(os.environ.get(rank, 0)), int(os.environ[size]), size
    return 0, 1, ""


def on_terminal() -> bool:
    """Whether a person is watching. Launchers pipe their ranks' output, so the launcher's own is what counts."""
    import psutil

    if TERMINAL_VARIABLE in os.environ:
        return bool(os.environ[TERMINAL_VARIABLE])
    if announced()[2]:
        with suppress(OSError, psutil.Error):
            for parent in psutil.Process().parents():
                if parent.name().startswith(_LAUNCHERS):
                    return str(Path(f"/proc/{parent.pid}/fd/2").readlink()).startswith(("/dev/pts/", "/dev/tty"))
    return sys.stderr.isatty()


def this_program() -> list[str]:
    """Runs the package that is running now, whatever folder of that name lies in the working folder."""
    return [sys.executable, "-P", str(Path(__file__).absolute().parents[2] / "__main__.py")]


def mpiexec() -> tuple[str, bool]:
    """The launcher installed beside Python, else the one on PATH; and whether it is Open MPI's."""
    search = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    program = os.environ.get("MPI_PS_LAUNCHER") or shutil.which("mpiexec", path=search)
    if program is None:
        raise ConfigError("no mpiexec found; load your site's MPI module, or run: pip install mpich")
    version = subprocess.run([program, "--version"], capture_output=True, text=True, timeout=60, check=False).stdout
    return program, "open-mpi" in version.lower()


def mpirun(ranks: int) -> list[str]:
    """The command that starts ranks on this machine."""
    program, open_mpi = mpiexec()
    command = [program, *(["--oversubscribe", "--bind-to", "none"] if open_mpi else []), "-n", str(ranks)]
    if "SLURM_JOB_ID" not in os.environ:
        return command
    # Inside a job, launchers would call srun: it waits for the step that we are in, and spreads over its nodes.
    local = ["OMPI_MCA_ras=^slurm", "OMPI_MCA_plm=^slurm", "PRTE_MCA_ras=^slurm", "PRTE_MCA_plm=^slurm"]
    local += ["HYDRA_LAUNCHER=fork", "HYDRA_RMK=user", "I_MPI_HYDRA_BOOTSTRAP=fork"]
    return ["env", *(f"--unset={name}" for name in _links_to_launcher()), *local, *command]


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


def local_size() -> int:
    """The number of ranks on this node, or 1 if the launcher does not say."""
    if announced()[1] == 1:
        return 1
    for name in ("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"):
        with suppress(KeyError, ValueError):
            return int(os.environ[name])
    return len(os.environ.get("SLURM_GTIDS", "").split(","))  # The ranks of this node, as "4,5,6,7".
