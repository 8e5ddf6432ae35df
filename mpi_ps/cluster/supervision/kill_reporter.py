"""A shell beside each rank that reports the rank's death, which a killed process cannot do."""

import os
import subprocess
from contextlib import suppress

from mpi_ps.base.job_folder import JobFolder
from mpi_ps.cluster.mpi.session import FAILURE, FAILURE_MARKER

# The shell reads lines from the rank. If the pipe closes before the line "done", it reports the
# last line as the error. $1 is the job's folder, and $2 is the run folder. As in `abort`, it
# reports only if it can create the marker: no rank has failed before, and the folder is there.
_SCRIPT = f"""trap '' USR1 USR2 TERM INT
while read -r line; do [ "$line" = done ] && exit; last=$line; done
set -C
{{ true > "$1/{FAILURE_MARKER}"; }} 2>/dev/null || exit
printf 'mpi-ps: error: %s\\n' "$last" >&2
printf '%s\\n' "$last" > "$1/{FAILURE}" && mv -f -- "$1/{FAILURE}" "$2/{FAILURE}\""""


class KillReporter:
    def __init__(self, job: JobFolder) -> None:
        # The shell keeps this rank's connection to the launcher open. So the launcher notices
        # the death, and ends the job, only after the report.
        inherited = []
        if "PMI_FD" in os.environ:
            inherited.append(int(os.environ["PMI_FD"]))
        self.shell = subprocess.Popen(
            ["sh", "-c", _SCRIPT, "mpi-ps-kill-reporter", str(job.path), str(job.run_dir)],
            bufsize=0,
            stdin=subprocess.PIPE,
            pass_fds=inherited,
        )

    def set_message(self, message: str) -> None:
        """Sets the one line to report if this process is killed."""
        self._send(message)

    def close(self) -> None:
        """Ends the shell without a report."""
        self._send("done")
        self.shell.communicate()

    def _send(self, line: str) -> None:
        assert self.shell.stdin
        with suppress(OSError):
            self.shell.stdin.write(f"{line}\n".encode())
