"""A server's loop: it answers each verb with the method of that name, until all of its clients are done."""

import threading
from collections.abc import Callable

from mpi4py import MPI

from mpi_ps.cluster.mpi.mailbox import TO_SERVER, TO_WORKER, Mailbox, Message
from mpi_ps.cluster.mpi.session import abort, describe
from mpi_ps.cluster.mpi.world import Pause, World


def threads_allowed() -> bool:
    return MPI.Query_thread() == MPI.THREAD_MULTIPLE


class Service:
    def __init__(self, world: World) -> None:
        self.world = world
        self.mail = Mailbox(world.comm, TO_SERVER, TO_WORKER)
        self.clients = self.handled = 0
        self.early: list[Message] = []  # Reads of a version that is still to come.

    def version(self, key: int | str) -> int:
        raise NotImplementedError

    def on_done(self, message: Message) -> None:
        self.clients -= 1

    def poll(self) -> bool:
        """Handles one message; true if there was one, or if one is on its way."""
        if not (message := self.mail.receive()):
            return bool(self.mail.arriving or self.mail.sending)
        self.handled += 1
        queue, self.early = [message, *self.early], []
        for message in queue:
            if (wanted := message.fields.get("at_least")) and self.version(message.fields["key"]) < wanted:
                self.early.append(message)
            else:
                getattr(self, f"on_{message.verb}")(message)
        return True

    def serve(self, pause: Pause, meanwhile: Callable[[], None] = lambda: None) -> None:
        while self.clients or not self.mail.flushed():
            self.world.polls += threading.current_thread().name != "server"
            if self.poll():
                pause.reset()
            meanwhile()
            pause()

    def serve_during(self, work: Callable[[], None]) -> None:
        """Serves from a thread while this rank works, so that a slow worker does not hold up the others."""

        def guarded() -> None:
            try:
                self.serve(Pause(eager_seconds=0))
            except BaseException as error:
                failure = describe(error, self.world)
                abort(self.world, str(failure), failure.exit_code)

        thread = threading.Thread(target=guarded, name="server", daemon=True)
        thread.start()
        work()
        self.world.until(lambda: not thread.is_alive())
