"""Turns signals into a request to save and stop, which the ranks agree on between spans."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_STOPPING = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM, signal.SIGINT)

received: list[str] = []


def _note(number: int, frame: FrameType | None) -> None:
    if number == signal.SIGINT and "SIGINT" in received:
        raise KeyboardInterrupt
    received.append(signal.Signals(number).name)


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
