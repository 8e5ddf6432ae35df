"""The program that starts ranks, such as mpirun or srun. Nothing here starts MPI."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mpi_ps.errors import ConfigError

TERMINAL_VARIABLE = "MPI_PS_ON_TERMINAL"
COMMAND_TIMEOUT_SECONDS = 60

# The innermost launcher comes first. Under mpirun inside a Slurm job, Slurm's variables describe
# mpirun's daemons and not the ranks.
_RANK_AND_SIZE_VARIABLES = [
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
]
_LOCAL_RANK_VARIABLES = ("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID")
_LOCAL_SIZE_VARIABLES = ("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS")
_LAUNCHER_PROGRAMS = ("mpirun", "mpiexec", "orterun", "prterun")
# Variables that start so make MPI look for the launcher that set them.
_LINK_PREFIXES = ("PMI_", "PMIX_", "SLURM_STEP_ID", "SLURM_STEPID", "SLURM_STEP_NUM_TASKS")
# These make Open MPI 4 and 5, MPICH and Intel MPI start ranks themselves, without srun.
_WITHOUT_SRUN = (
    "OMPI_MCA_ras=^slurm",
    "OMPI_MCA_plm=^slurm",
    "PRTE_MCA_ras=^slurm",
    "PRTE_MCA_plm=^slurm",
    "HYDRA_LAUNCHER=fork",
    "HYDRA_RMK=user",
    "I_MPI_HYDRA_BOOTSTRAP=fork",
)
_PRINT_LIBRARY_VERSION = """
import mpi4py
mpi4py.rc.initialize = False
from mpi4py import MPI
print(MPI.Get_library_version())
"""


# What the launcher says about this process.


class Announcement(NamedTuple):
    rank: int
    size: int  # The number of ranks.
    variable: str  # The environment variable that gives the size. It is empty without a launcher.


_NO_LAUNCHER = Announcement(rank=0, size=1, variable="")


def announced() -> Announcement:
    if _in_lone_shell():
        return _NO_LAUNCHER
    for rank_variable, size_variable in _RANK_AND_SIZE_VARIABLES:
        with suppress(KeyError, ValueError):
            return Announcement(
                rank=int(os.environ.get(rank_variable, 0)),
                size=int(os.environ[size_variable]),
                variable=size_variable,
            )
    return _NO_LAUNCHER


def _in_lone_shell() -> bool:
    """Whether this command was typed at the prompt of `srun --pty bash`.

    With `-n4`, Slurm announces four tasks there, but the command runs in only one.
    """
    if "SLURM_PTY_PORT" not in os.environ or os.environ.get("SLURM_PROCID", "0") != "0":
        return False
    if "MPI_LOCALRANKID" in os.environ or "OMPI_COMM_WORLD_SIZE" in os.environ:
        return False  # mpirun was typed at the prompt.
    with suppress(KeyError, ValueError, OSError):
        return _is_interactive_shell(int(os.environ["SLURM_TASK_PID"]))
    return True


def _is_interactive_shell(task_pid: int) -> bool:
    """Whether the process that srun started is a prompt, and not something that all tasks run."""
    process = Path("/proc", str(task_pid))
    arguments = (process / "cmdline").read_bytes().split(b"\0")[1:]
    names_script = any(word and not word.startswith(b"-") for word in arguments)
    on_all_tasks = task_pid == os.getpid() or (names_script and "PMI_SIZE" in os.environ)
    standard_input = str((process / "fd/0").readlink())
    return standard_input.startswith("/dev/pts/") and not on_all_tasks


def _link_variables() -> list[str]:
    return [name for name in os.environ if name.startswith(_LINK_PREFIXES)]


def leave_lone_shell() -> None:
    """Keeps MPI from waiting for the tasks that have no shell."""
    if _in_lone_shell():
        for name in _link_variables():
            del os.environ[name]


def rank() -> int:
    """This process's rank. It comes from MPI if that runs with others, else from the launcher."""
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi and mpi.Is_initialized() and not mpi.Is_finalized() and mpi.COMM_WORLD.size > 1:
        return int(mpi.COMM_WORLD.rank)
    return announced().rank


def local_rank() -> int:
    """This process's place among the ranks of its node, or 0 if the launcher does not say."""
    for name in _LOCAL_RANK_VARIABLES:
        if name in os.environ:
            return int(os.environ[name])
    return 0


def local_size() -> int:
    """The number of ranks on this node, or 1 if the launcher does not say."""
    if announced().size == 1:
        return 1
    for name in _LOCAL_SIZE_VARIABLES:
        with suppress(KeyError, ValueError):
            return int(os.environ[name])
    node_ranks = os.environ.get("SLURM_GTIDS", "")  # Such as "4,5,6,7".
    return len(node_ranks.split(","))


def on_terminal() -> bool:
    """Whether a person is watching. A launcher pipes its ranks' output, so its output counts."""
    import psutil

    if TERMINAL_VARIABLE in os.environ:
        return bool(os.environ[TERMINAL_VARIABLE])
    if announced().variable:
        with suppress(OSError, psutil.Error):
            for parent in psutil.Process().parents():
                if parent.name().startswith(_LAUNCHER_PROGRAMS):
                    standard_error = str(Path(f"/proc/{parent.pid}/fd/2").readlink())
                    return standard_error.startswith(("/dev/pts/", "/dev/tty"))
    return sys.stderr.isatty()


# How to start ranks.


def _output_of(command: list[str]) -> str:
    finished = subprocess.run(
        command,
        capture_output=True,
        text=True,
        timeout=COMMAND_TIMEOUT_SECONDS,
        check=False,
    )
    return finished.stdout


def this_program() -> list[str]:
    """The command that runs this very package, even if the working folder has one of its name."""
    package = Path(__file__).absolute().parents[2]
    return [sys.executable, "-P", str(package / "__main__.py")]


def mpiexec() -> tuple[str, bool]:
    """The launcher's path, and whether it is Open MPI's. One beside Python comes before PATH."""
    python_folder = str(Path(sys.executable).parent)
    search_path = os.pathsep.join([python_folder, os.environ.get("PATH", "")])
    program = os.environ.get("MPI_PS_LAUNCHER") or shutil.which("mpiexec", path=search_path)
    if program is None:
        raise ConfigError("no mpiexec found; load your site's MPI module, or run: pip install mpich")
    version = _output_of([program, "--version"])
    return program, "open-mpi" in version.lower()


def mpirun(ranks: int) -> list[str]:
    """The command that starts ranks on this machine."""
    program, is_open_mpi = mpiexec()
    command = [program]
    if is_open_mpi:
        command += ["--oversubscribe", "--bind-to", "none"]
    command += ["-n", str(ranks)]
    if "SLURM_JOB_ID" not in os.environ:
        return command
    # Inside a job, a launcher would call srun. That waits for the job step that we are in to end,
    # and it spreads the ranks over the job's nodes.
    unset_links = [f"--unset={name}" for name in _link_variables()]
    return ["env", *unset_links, *_WITHOUT_SRUN, *command]


def library() -> str:
    """The MPI library's name and version. Another process asks, so this one need not load MPI."""
    return short_name(_output_of([sys.executable, "-c", _PRINT_LIBRARY_VERSION]))


def short_name(version: str) -> str:
    """The name and number at the start of an MPI library's long description of itself."""
    first_line, _, _ = version.partition("\n")
    name, _, _ = first_line.partition(",")
    return " ".join(name.split())


def srun_plugin() -> str | None:
    """The value for `srun --mpi`. It is None for a vendor's library, which the default suits."""
    name = library()
    if name.startswith("MPICH"):
        return "pmi2"
    if name.startswith("Open MPI"):
        return "pmix"
    return None
