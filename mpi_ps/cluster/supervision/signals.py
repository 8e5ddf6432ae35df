"""Turns signals into a request to save and stop, which the ranks agree on between spans."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_STOP_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM, signal.SIGINT)

FORCE_SECONDS = 3.0  # A second Ctrl-C forces the end, unless it comes sooner than this.
SIGNAL_EXIT_BASE = 128  # A shell reports a death by a signal as this plus the signal's number.

received: dict[str, float] = {}  # By name, when each signal first came.


class Interrupted(KeyboardInterrupt):
    """Ends a command that has nothing to save. Half-written files are removed as it passes."""

    def __init__(self, number: int) -> None:
        self.exit_code = SIGNAL_EXIT_BASE + number


def _note(number: int, frame: FrameType | None) -> None:
    name = signal.Signals(number).name
    first_time = received.setdefault(name, time.monotonic())
    if number == signal.SIGINT and time.monotonic() - first_time > FORCE_SECONDS:
        raise KeyboardInterrupt


def _interrupt(number: int, frame: FrameType | None) -> None:
    ignore()
    raise Interrupted(number)


def install_interrupts() -> None:
    """From now on, a signal raises `Interrupted`. One that is ignored stays ignored."""
    for number in _STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _interrupt)


def install() -> None:
    """From now on, a signal is noted in `received`."""
    for number in _STOP_SIGNALS:
        signal.signal(number, _note)


def ignore() -> None:
    """Call it before exiting. Python then drops its handlers, so a signal would change the code."""
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


@contextmanager
def noted() -> Iterator[None]:
    """Notes signals during the block. Call it after MPI starts, which takes USR1 under MPICH."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous_handlers = [signal.getsignal(number) for number in _STOP_SIGNALS]
    install()
    try:
        yield
    finally:
        received.clear()
        for number, handler in zip(_STOP_SIGNALS, previous_handlers, strict=True):
            signal.signal(number, handler or signal.SIG_DFL)
