"""A worker's requests to the servers of tables. Several may be under way at once."""

from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

from mpi_ps.base.arrays import Array
from mpi_ps.cluster.mpi.mailbox import TO_SERVER, TO_WORKER, Mailbox, Message
from mpi_ps.cluster.mpi.world import World
from mpi_ps.errors import StorageError, TrainingError

T = TypeVar("T")


class TableRequest:
    def __init__(self, number: int, verb: str, servers: list[int]) -> None:
        self.number = number
        self.verb = verb
        self.servers = servers
        self.answers: dict[int, Message] = {}

    @property
    def is_answered(self) -> bool:
        return len(self.answers) == len(self.servers)


class Connection:
    def __init__(self, world: World, servers: range) -> None:
        self.world = world
        self.servers = servers
        self.mail = Mailbox(world.comm, TO_WORKER, TO_SERVER)
        self.meanwhile: Callable[[], object] = lambda: None  # Polls a server on this rank.
        self.requests = 0
        self.unanswered: dict[int, TableRequest] = {}

    def start(self, verb: str, arrays: Mapping[int, list[Array]], **fields: Any) -> TableRequest:
        """`arrays` has those for each server that is asked."""
        self.requests += 1
        request = TableRequest(self.requests, verb, list(arrays))
        if arrays:
            self.unanswered[request.number] = request
        for server, own in arrays.items():
            self.mail.send(server, verb, *own, request=request.number, **fields)
        self.poll()  # So that answers do not pile up for a worker that never waits.
        return request

    def poll(self) -> None:
        self.meanwhile()
        while message := self.mail.receive():
            request = self.unanswered[message.fields.pop("request")]
            request.answers[message.sender] = message
            if request.is_answered:
                del self.unanswered[request.number]

    def is_answered(self, request: TableRequest) -> bool:
        self.poll()
        return request.is_answered

    def wait(self, request: TableRequest) -> list[Message]:
        """The answers, in the order in which the servers were asked."""
        self.world.activity = f"waiting for the answer to its request {request.number}, a {request.verb}"
        self.world.until(lambda: self.is_answered(request))
        self.world.activity = f"working after its request {request.number}, a {request.verb}"
        for answer in request.answers.values():
            if answer.verb == "refused":
                raise (StorageError if answer.fields.get("storage") else TrainingError)(answer.fields["reason"])
        return [request.answers[server] for server in request.servers]

    def ask(self, verb: str, arrays: Mapping[int, list[Array]], **fields: Any) -> list[Message]:
        return self.wait(self.start(verb, arrays, **fields))

    def ask_all(self, verb: str, *arrays: Array, **fields: Any) -> list[Message]:
        return self.ask(verb, {server: list(arrays) for server in self.servers}, **fields)

    def ask_first(self, verb: str, **fields: Any) -> Message:
        return self.ask(verb, {self.servers[0]: []}, **fields)[0]

    def complete_pushes(self) -> None:
        for request in list(self.unanswered.values()):
            if request.verb == "push":
                self.wait(request)

    def close(self) -> None:
        """Every worker calls it, and the servers serve until all have."""
        for request in list(self.unanswered.values()):
            self.wait(request)
        self.world.until(self.mail.flushed)
        if self.world.rank not in self.servers:  # A rank with a server enters this barrier from the server's loop.
            self.world.barrier()


class Pending(Generic[T]):
    """A pull or a push that is under way."""

    def __init__(self, connection: Connection, request: TableRequest, result: Callable[[list[Message]], T]) -> None:
        self._connection = connection
        self._request = request
        self._result = result

    def done(self) -> bool:
        """Whether `wait` would return at once."""
        return self._connection.is_answered(self._request)

    def wait(self) -> T:
        """Returns the values of a pull."""
        return self._result(self._connection.wait(self._request))
