"""Log lines for the person who started the program."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

closed: set[int] = set()  # The outputs whose reader, such as `head`, has gone.


@contextmanager
def surviving_closure(descriptor: int) -> Iterator[None]:
    """If the block finds that nobody reads this output any more, later writes to it vanish."""
    try:
        yield
    except BrokenPipeError:
        closed.add(descriptor)
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


class ConsoleHandler(logging.Handler):
    """Writes log lines above the progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        with surviving_closure(2):
            tqdm.write(("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage(), sys.stderr)


def log_to_console() -> None:
    logger = logging.getLogger("mpi_ps")
    if not logger.hasHandlers():
        logger.addHandler(ConsoleHandler())
    if logger.level == logging.NOTSET:
        logger.setLevel(logging.INFO)
