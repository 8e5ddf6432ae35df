"""Starts ranks on this machine, and passes on their output and the user's signals.

A launcher does that badly. It dies of a closed pipe or of a second Ctrl-C, and each launcher has
a different exit code for a killed rank.
"""

import ctypes
import os
import selectors
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from mpi_ps.base.console import surviving_closure
from mpi_ps.base.files import replacing
from mpi_ps.base.scratch import scratch_folder
from mpi_ps.cluster.mpi import launcher
from mpi_ps.cluster.supervision import signals
from mpi_ps.cluster.supervision.stops import STOP_FILE_VARIABLE, process_stop_reason
from mpi_ps.errors import EXIT_RESUMABLE, Error, TrainingError

Relay = Callable[[int, bytes], None]  # It takes the descriptor that output is for, and the output.

STDOUT = 1
STDERR = 2
POLL_SECONDS = 0.05
READ_BYTES = 1 << 16

_SET_PARENT_DEATH_SIGNAL = 1  # An operation of prctl.
# Where Open MPI 4 and 5 keep their temporary files.
_OPEN_MPI_FOLDER_VARIABLES = ("OMPI_MCA_orte_tmpdir_base", "PRTE_MCA_prte_tmpdir_base")
_OUR_EXIT_CODES = {
    0,
    EXIT_RESUMABLE,
    signals.SIGNAL_EXIT_BASE + signal.SIGINT,
    *(error_type.exit_code for error_type in Error.__subclasses__()),
}


def show(descriptor: int, data: bytes) -> None:
    with surviving_closure(descriptor), open(descriptor, "wb", closefd=False) as stream:
        stream.write(data)


def _ranks_environment(scratch: Path, stop_file: Path, extra: Mapping[str, str]) -> dict[str, str]:
    variables = dict.fromkeys(_OPEN_MPI_FOLDER_VARIABLES, str(scratch))
    variables.update(os.environ)
    variables.update(extra)
    variables[STOP_FILE_VARIABLE] = str(stop_file)
    variables[launcher.TERMINAL_VARIABLE] = "1" if sys.stderr.isatty() else ""
    return variables


def _start_launcher(command: list[str], variables: dict[str, str]) -> subprocess.Popen[bytes]:
    libc = ctypes.CDLL(None)
    die_with_parent = partial(libc.prctl, _SET_PARENT_DEATH_SIGNAL, int(signal.SIGKILL))
    return subprocess.Popen(
        command,
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        process_group=0,  # In a new group, the launcher does not get the terminal's Ctrl-C.
        preexec_fn=die_with_parent,
    )


def _supervise(process: subprocess.Popen[bytes], relay: Relay, stop_file: Path) -> str | None:
    """Relays the launcher's output until it ends. Returns why a stop was asked for, if one was."""
    assert process.stdout and process.stderr
    stop_reason = None
    with selectors.DefaultSelector() as pipes:
        pipes.register(process.stdout, selectors.EVENT_READ, data=STDOUT)
        pipes.register(process.stderr, selectors.EVENT_READ, data=STDERR)
        while pipes.get_map():
            ready = pipes.select(POLL_SECONDS)
            if not ready and process.poll() is not None:
                break
            for pipe, _ in ready:
                output = os.read(pipe.fd, READ_BYTES)
                if output:
                    relay(pipe.data, output)
                else:
                    pipes.unregister(pipe.fileobj)
            if not stop_reason:
                stop_reason = process_stop_reason()
                if stop_reason:
                    with replacing(stop_file) as temporary:
                        temporary.write_text(stop_reason)
    return stop_reason


def run_ranks(
    ranks: int,
    words: list[str],
    relay: Relay = show,
    environment: Mapping[str, str] | None = None,
) -> tuple[int, str | None]:
    """Runs `mpi-ps WORDS` on ranks. Returns the exit code, and why a stop was asked for."""
    command = [*launcher.mpirun(ranks), *launcher.this_program(), *words]
    with scratch_folder() as scratch, signals.noted():
        stop_file = scratch / "stop"
        variables = _ranks_environment(scratch, stop_file, environment or {})
        with _start_launcher(command, variables) as process:
            try:
                stop_reason = _supervise(process, relay, stop_file)
            except BaseException:
                process.kill()
                raise
    if process.returncode in _OUR_EXIT_CODES:
        return process.returncode, stop_reason
    return TrainingError.exit_code, stop_reason
