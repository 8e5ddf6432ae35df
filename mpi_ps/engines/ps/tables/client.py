"""Tables on the servers, for algorithms that are not a `Model`."""

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from mpi_ps.base.arrays import Array
from mpi_ps.cluster.mpi.mailbox import TO_SERVER, TO_WORKER, Mailbox, Message
from mpi_ps.cluster.mpi.session import session
from mpi_ps.cluster.mpi.team import Team
from mpi_ps.cluster.mpi.world import Pause, World
from mpi_ps.engines.ps.optimizers import OptimizerSettings
from mpi_ps.engines.ps.tables.server import Function, TableServer, table_slices
from mpi_ps.errors import ConfigError, TrainingError
from mpi_ps.models.contract import Initialiser

T = TypeVar("T")


class _Connection:
    def __init__(self, world: World, servers: range) -> None:
        self.world, self.servers, self.mail = world, servers, Mailbox(world.comm, TO_WORKER, TO_SERVER)

    def ask(self, verb: str, arrays: Mapping[int, list[Array]], **fields: Any) -> list[Message]:
        for server, own in arrays.items():
            self.mail.send(server, verb, *own, **fields)
        answers: dict[int, Message] = {}

        def answered() -> bool:
            while message := self.mail.receive():
                answers[message.sender] = message
            return len(answers) == len(arrays)

        self.world.until(answered)
        for answer in answers.values():
            if answer.verb == "refused":
                raise TrainingError(answer.fields["reason"])
        return [answers[server] for server in arrays]

    def ask_all(self, verb: str, **fields: Any) -> list[Message]:
        return self.ask(verb, {server: [] for server in self.servers}, **fields)

    def close(self) -> None:
        for server in self.servers:
            self.mail.send(server, "done")
        self.world.until(self.mail.flushed)


class Client:
    """One worker's connection. `worker` counts from 0 to `workers` - 1."""

    def __init__(self, connection: _Connection, team: Team) -> None:
        self.worker, self.workers = team.index, team.size
        self._connection, self._team = connection, team

    def table(
        self,
        name: str,
        shape: tuple[int, ...],
        init: Initialiser = "constant",
        scale: float = 0.0,
        optimizer: Mapping[str, Any] | None = None,
    ) -> "Table":
        """Creates a float32 table, or opens it if another worker has. A push adds to it or, with `optimizer`
        (keys of the config's section), is a gradient."""
        if optimizer is not None:
            optimizer = OptimizerSettings(**optimizer).model_dump()
        shape = tuple(map(int, shape))
        self._connection.ask_all("create", key=name, shape=shape, init=init, scale=scale, optimizer=optimizer)
        return Table(self._connection, name, shape)

    def barrier(self) -> None:
        """Waits for all workers."""
        self._team.barrier()


class Table:
    """Every push, and every `axpy`, `scale` and `fill`, raises its version by 1."""

    def __init__(self, connection: _Connection, name: str, shape: tuple[int, ...]) -> None:
        self.name, self.shape, self._connection = name, shape, connection
        self._slices = table_slices(shape)
        self._owners = self._slices.place(len(connection.servers))

    def _split(self, rows: ArrayLike | None) -> tuple[int, dict[int, Array], dict[int, list[Array]]]:
        """The number of rows, which of them each server holds, and the arrays that name them to it."""
        if rows is None:
            numbers, owners = None, np.repeat(self._owners, [len(rows) for rows in self._slices.rows])
        else:
            numbers = np.asarray(rows, np.int64).ravel()
            if len(numbers) and not 0 <= numbers.min() <= numbers.max() < self.shape[0]:
                raise IndexError(f"{self.name} has rows 0 to {self.shape[0] - 1}")
            owners = self._owners[self._slices.holding("table", numbers)]
        held = {server: owners == i for i, server in enumerate(self._connection.servers)}
        return len(owners), held, {server: [] if numbers is None else [numbers[mask]] for server, mask in held.items()}

    def pull(self, rows: ArrayLike | None = None, version: int = 0) -> Array:
        """The whole table or some rows, once it has at least this version."""
        count, held, named = self._split(rows)
        values = np.empty((count, math.prod(self.shape[1:])), np.float32)
        for mask, answer in zip(
            held.values(), self._connection.ask("pull", named, key=self.name, at_least=version), strict=True
        ):
            values[mask] = answer.arrays[0].reshape(-1, values.shape[1])
        return values.reshape(count, *self.shape[1:])

    def push(self, values: ArrayLike, rows: ArrayLike | None = None) -> None:
        """Returns once it is applied. The values of a repeated row add up."""
        count, held, named = self._split(rows)
        full = np.broadcast_to(np.asarray(values, np.float32), (count, *self.shape[1:])).reshape(
            count, math.prod(self.shape[1:])
        )
        self._connection.ask(
            "push", {server: [*named[server], full[mask]] for server, mask in held.items()}, key=self.name
        )

    def call(self, function: str, *arguments: "Table | float | str") -> list[Any]:
        """Runs a registered function on each server's part of this table, and returns their results.

        It is called as `function(values, *arguments)`, with tables of this shape replaced by their matching parts.
        """
        if any(isinstance(other, Table) and other.shape != self.shape for other in arguments):
            raise ValueError(f"{function} needs tables of one shape, {self.shape}")
        coded = [{"table": a.name} if isinstance(a, Table) else np.asarray(a).item() for a in (self, *arguments)]
        answers = self._connection.ask_all("call", function=function, arguments=coded)
        return [answer.arrays[0][()] for answer in answers if answer.arrays]

    def dot(self, other: "Table") -> float:
        return float(sum(self.call("dot", other)))

    def axpy(self, factor: float, other: "Table") -> None:
        """self += factor * other"""
        self.call("axpy", factor, other)

    def scale(self, factor: float) -> None:
        self.call("scale", factor)

    def fill(self, value: float) -> None:
        self.call("fill", value)

    def sum(self) -> float:
        return float(sum(self.call("sum")))

    def min(self) -> float:
        return float(min(self.call("min")))

    def max(self) -> float:
        return float(max(self.call("max")))

    def norm(self) -> float:
        return math.sqrt(self.dot(self))

    def nnz(self) -> int:
        return int(sum(self.call("nnz")))


def serve(work: Callable[[Client], T], servers: int = 0, functions: Mapping[str, Function] | None = None) -> T | None:
    """Call it on every rank. Workers run `work` and get its result; the last `servers` ranks only serve, and get None.

    With no dedicated servers, every rank serves from a thread. `functions` are for `Table.call`.
    """
    results: list[T] = []
    with session() as world:
        with world.alike():
            if not 0 <= servers < world.size:
                raise ConfigError(f"servers = {servers} leaves no worker among {world.size} ranks; start more ranks")
        workers = range(world.size - servers)
        hosts = range(len(workers), world.size) if servers else workers
        team = Team(world, list(workers) if world.rank in workers else [])

        def as_worker() -> None:
            connection = _Connection(world, hosts)
            results.append(work(Client(connection, team)))
            connection.close()

        world.activity = "running the client's work"
        if world.rank not in hosts:
            as_worker()
        else:
            server = TableServer(world, hosts, len(workers), functions or {})
            if servers:
                server.serve(Pause())
            else:
                server.serve_during(as_worker)
        world.barrier()
        team.close()
    return results[0] if results else None
