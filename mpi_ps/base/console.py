"""Log lines for the person who started the program."""

import logging
import sys

from tqdm import tqdm


class ConsoleHandler(logging.Handler):
    """Writes log lines above the progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage(), sys.stderr)


def log_to_console() -> None:
    logger = logging.getLogger("mpi_ps")
    if not logger.hasHandlers():
        logger.addHandler(ConsoleHandler())
    if logger.level == logging.NOTSET:
        logger.setLevel(logging.INFO)
