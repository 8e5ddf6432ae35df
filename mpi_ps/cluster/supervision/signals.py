"""Turns signals into a request to save and stop, which the ranks agree on between spans."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_STOPPING = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM, signal.SIGINT)

FORCE_SECONDS = 3.0  # A second Ctrl-C sooner than this is taken for a slip of the finger.

received: dict[str, float] = {}  # When each first came.


class Interrupted(KeyboardInterrupt):
    """Ends a command that has nothing to save. As an exception, it lets half-written files be removed."""

    def __init__(self, number: int) -> None:
        self.exit_code = 128 + number


def _note(number: int, frame: FrameType | None) -> None:
    first = received.setdefault(signal.Signals(number).name, time.monotonic())
    if number == signal.SIGINT and time.monotonic() - first > FORCE_SECONDS:
        raise KeyboardInterrupt


def _interrupt(number: int, frame: FrameType | None) -> None:
    ignore()
    raise Interrupted(number)


def install_interrupts() -> None:
    for number in _STOPPING:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _interrupt)


def install() -> None:
    for number in _STOPPING:
        signal.signal(number, _note)


def ignore() -> None:
    """Python drops its handlers as it exits, and a late signal would change the exit code."""
    for number in _STOPPING:
        signal.signal(number, signal.SIG_IGN)


@contextmanager
def noted() -> Iterator[None]:
    """Notes signals during the block. Call it after MPI starts, since MPICH takes USR1 for itself then."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = [signal.getsignal(number) for number in _STOPPING]
    install()
    try:
        yield
    finally:
        received.clear()
        for number, handler in zip(_STOPPING, previous, strict=True):
            signal.signal(number, handler or signal.SIG_DFL)
