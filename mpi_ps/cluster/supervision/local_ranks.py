"""Starts ranks on this machine and stands between them and the user, which a launcher does badly: it dies of a
closed pipe or a second Ctrl-C, and its exit code for a killed rank is its own."""

import ctypes
import os
import selectors
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import IO, Any, cast

from mpi_ps.base.console import surviving_closure
from mpi_ps.base.files import replacing
from mpi_ps.base.scratch import scratch_folder
from mpi_ps.cluster.mpi import launcher
from mpi_ps.cluster.supervision import signals
from mpi_ps.cluster.supervision.stops import STOP_FILE_VARIABLE, own_reason
from mpi_ps.errors import EXIT_RESUMABLE, Error, TrainingError

_SET_PARENT_DEATH_SIGNAL = 1
_OPEN_MPI_FOLDER_VARIABLES = ("OMPI_MCA_orte_tmpdir_base", "PRTE_MCA_prte_tmpdir_base")  # Versions 4 and 5.
_OUR_CODES = {0, EXIT_RESUMABLE, 128 + signal.SIGINT, *(kind.exit_code for kind in Error.__subclasses__())}


def show(descriptor: int, data: bytes) -> None:
    with surviving_closure(descriptor), open(descriptor, "wb", closefd=False) as stream:
        stream.write(data)


def run_ranks(
    ranks: int,
    words: list[str],
    relay: Callable[[int, bytes], None] = show,
    environment: Mapping[str, str] | None = None,
) -> tuple[int, str | None]:
    """Runs `mpi-ps WORDS`, and hands `relay` its output. Returns the exit code, and why a stop was asked for."""
    command, reason = [*launcher.mpirun(ranks), *launcher.this_program(), *words], None
    die_with_us = partial(ctypes.CDLL(None).prctl, _SET_PARENT_DEATH_SIGNAL, int(signal.SIGKILL))
    with scratch_folder() as scratch, signals.noted(), selectors.DefaultSelector() as outputs:
        stop_file = scratch / "stop"
        variables = {STOP_FILE_VARIABLE: str(stop_file), launcher.TERMINAL_VARIABLE: "1" * sys.stderr.isatty()}
        pipes: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        open_mpi_files = dict.fromkeys(_OPEN_MPI_FOLDER_VARIABLES, str(scratch))
        env = {**open_mpi_files, **os.environ, **(environment or {}), **variables}
        with subprocess.Popen(command, env=env, process_group=0, preexec_fn=die_with_us, **pipes) as process:
            for descriptor, pipe in [(1, process.stdout), (2, process.stderr)]:
                outputs.register(cast(IO[bytes], pipe), selectors.EVENT_READ, descriptor)
            try:
                while outputs.get_map():
                    if not (ready := outputs.select(0.05)) and process.poll() is not None:
                        break
                    for key, _ in ready:
                        if data := os.read(key.fd, 1 << 16):
                            relay(key.data, data)
                        else:
                            outputs.unregister(key.fileobj)
                    if not reason and (reason := own_reason()):
                        with replacing(stop_file) as temporary:
                            temporary.write_text(reason)
            except BaseException:
                process.kill()
                raise
    return process.returncode if process.returncode in _OUR_CODES else TrainingError.exit_code, reason
