"""A server's loop: it answers each verb with the method of that name, until no rank has any more to ask.

Every request gets an answer, so a rank that has all its answers has no message under way. It then enters a barrier
of the whole job, during which the servers go on serving. No rank has to tell each server that it is done.
"""

import heapq
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from typing import NoReturn

from mpi_ps.cluster.mpi.mailbox import TO_SERVER, TO_WORKER, Mailbox, Message
from mpi_ps.cluster.mpi.session import abort, describe
from mpi_ps.cluster.mpi.world import Pause, World

STANDBY_SECONDS = 0.002  # The serving thread steps in once its worker has not polled for about this long.


def threads_allowed() -> bool:
    from mpi4py import MPI  # Importing it starts MPI, which is for `start_mpi` to do.

    return MPI.Query_thread() == MPI.THREAD_MULTIPLE


class Service:
    def __init__(self, world: World) -> None:
        self.world = world
        self.mail = Mailbox(world.comm, TO_SERVER, TO_WORKER)
        self.handled = 0
        self.turn = threading.Lock()  # A rank's worker and its serving thread take turns at polling.
        self.has_thread = False
        self.worker_polls = 0
        self.polls_seen = 0  # By the thread.
        # By key, a heap of the reads that wait for a later version: (that version, order of arrival, read).
        self.early: dict[int | str, list[tuple[int, int, Message]]] = defaultdict(list)

    def version(self, key: int | str) -> int:
        raise NotImplementedError

    def poll(self) -> bool:
        """Handles one message; true if there was one, or if one is on its way."""
        if not (message := self.mail.receive()):
            return bool(self.mail.arriving or self.mail.sending)
        self.handled += 1
        if wanted := message.fields.get("at_least"):
            heapq.heappush(self.early[message.fields["key"]], (wanted, self.handled, message))
        else:
            self._handle(message)
        for key, reads in self.early.items():
            while reads and reads[0][0] <= self.version(key):
                self._handle(heapq.heappop(reads)[-1])
        return True

    def _handle(self, message: Message) -> None:
        getattr(self, f"on_{message.verb}")(message)

    def poll_for_worker(self) -> bool:
        """For this rank's worker while it waits, so that no request has to wait for the thread to wake."""
        if not self.has_thread:
            return self.poll()
        self.worker_polls += 1
        return self._poll_in_turn()

    def _poll_while_worker_is_away(self) -> bool:
        """Two threads that both poll would spend their time on handing Python's lock to each other."""
        while self.polls_seen != self.worker_polls:
            self.polls_seen = self.worker_polls
            time.sleep(STANDBY_SECONDS)
        return self._poll_in_turn()

    def _poll_in_turn(self) -> bool:
        """A failure ends the job here, since the worker's own code could catch it and leave others waiting."""
        if not self.turn.acquire(blocking=False):
            return False
        try:
            return self.poll()
        except Exception as error:
            self._abort(error)
        finally:
            self.turn.release()

    def _abort(self, error: BaseException) -> NoReturn:
        failure = describe(error, self.world)
        abort(self.world, str(failure), failure.exit_code)

    def _serve_until(self, poll: Callable[[], bool], finished: Callable[[], bool], pause: Pause) -> None:
        while True:
            if poll():
                pause.reset()
            elif finished():
                return
            pause()

    def serve(self, pause: Pause, meanwhile: Callable[[], None] = lambda: None) -> None:
        """Collective: every other rank calls this, `serve_during` or, if it has no server, `World.barrier`."""

        def poll() -> bool:
            self.world.polls += 1  # A sign of life.
            meanwhile()
            return self.poll()

        barrier = self.world.comm.Ibarrier()
        self._serve_until(poll, barrier.Test, pause)

    def serve_during(self, work: Callable[[], None]) -> None:
        """Serves from a thread while this rank works, so that a slow worker does not hold up the others."""

        finished = threading.Event()

        def guarded() -> None:
            try:
                self._serve_until(self._poll_while_worker_is_away, finished.is_set, Pause(eager_seconds=0))
            except BaseException as error:
                self._abort(error)

        self.has_thread = True
        thread = threading.Thread(target=guarded, name="server", daemon=True)
        thread.start()
        work()
        self.world.barrier()
        finished.set()
        self.world.until(lambda: not thread.is_alive())
        self.has_thread = False
