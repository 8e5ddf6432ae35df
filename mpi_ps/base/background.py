"""Work in a thread of its own, so that the main thread can answer a signal while NumPy sorts for a minute."""

import ctypes
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from mpi_ps.base.files import discard_temporaries

T = TypeVar("T")


class BackgroundThread(threading.Thread):
    def __init__(self, work: Callable[[], Any]) -> None:
        super().__init__(name="background", daemon=True)
        self.work = work
        self.clock: int | None = None  # Of its time on a CPU.
        self.outcome: Future[Any] = Future()
        self.start()

    def run(self) -> None:
        self.clock = time.pthread_getcpuclockid(threading.get_ident())
        try:
            self.outcome.set_result(self.work())
        except BaseException as error:
            self.outcome.set_exception(error)

    def done_within(self, seconds: float) -> bool:
        return bool(wait([self.outcome], seconds).done)

    def cancel(self) -> None:
        """The work ends when it is next in Python, and what it has half written is removed now."""
        if not self.outcome.done():
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self.ident or 0), ctypes.py_object(SystemExit))
            if not self.done_within(0.1):
                discard_temporaries()


def promptly(work: Callable[[], T]) -> T:
    """Runs the work so that an exception from a signal's handler ends it at once."""
    background = BackgroundThread(work)
    try:
        while not background.done_within(0.1):
            pass
        return background.outcome.result()
    finally:
        background.cancel()
