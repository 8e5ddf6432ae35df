"""Keeps contexts open while the user's script runs. They see its exception, as they would in a `with` block."""

import atexit
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from types import TracebackType

from mpi_ps.cluster.mpi import launcher
from mpi_ps.cluster.mpi.session import EXIT_INTERRUPTED
from mpi_ps.cluster.supervision import signals
from mpi_ps.errors import Error


class ScriptLifetime:
    def __init__(self, before_exit: Callable[[], None]) -> None:
        self.contexts = ExitStack()
        self.before_exit = before_exit
        sys.excepthook = self._on_exception
        atexit.register(self._on_exit)

    def _on_exception(self, kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        atexit.unregister(self._on_exit)
        raise SystemExit(self._fail(error))

    def _on_exit(self) -> None:
        try:
            self.before_exit()
            self.contexts.close()
        except BaseException as error:
            exit_code = self._fail(error)
            sys.stdout.flush()
            os._exit(exit_code)  # Python has chosen its code by now.
        signals.ignore()  # A launcher sends TERM to the other ranks when the first exits with 75.

    def _fail(self, error: BaseException) -> int:
        """Returns the exit code. If other ranks may not have failed, it ends the job and does not return."""
        try:
            with self.contexts:
                raise error
        except Error as failure:
            if launcher.rank() == 0:
                print(f"mpi-ps: error: {failure}", file=sys.stderr, flush=True)
            return failure.exit_code
        except KeyboardInterrupt:
            return EXIT_INTERRUPTED
        except BaseException as other:  # MPI never started.
            sys.__excepthook__(type(other), other, other.__traceback__)
        return 1
