"""Temporary folders that do not outlive their process, however it ends."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# `read` returns when the other end of its pipe closes, which even kill -9 brings about. The removal is repeated,
# since the dead process's ranks may still write for a moment.
_JANITOR = 'trap "" HUP INT TERM USR1 USR2; read -r _; for pause in 0 1 4; do sleep $pause; rm -rf -- "$1"; done'


@contextmanager
def scratch_folder() -> Iterator[Path]:
    folder = tempfile.TemporaryDirectory(prefix="mpi-ps-")
    janitor = subprocess.Popen(
        ["/bin/sh", "-c", _JANITOR, "mpi-ps-janitor", folder.name],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # A signal to our process group must not reach it.
    )
    with janitor:
        try:
            with folder:
                yield Path(folder.name)
        finally:
            janitor.kill()
