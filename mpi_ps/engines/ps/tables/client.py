"""Tables on the servers, for algorithms that are not a `Model`."""

import math
from collections.abc import Callable, Mapping
from typing import Any, get_args

import numpy as np
from numpy.typing import ArrayLike

from mpi_ps.base.arrays import Array
from mpi_ps.cluster.mpi.mailbox import TO_SERVER, TO_WORKER, Mailbox, Message
from mpi_ps.cluster.mpi.team import Team
from mpi_ps.cluster.mpi.world import World
from mpi_ps.engines.ps.optimizers import OptimizerSettings
from mpi_ps.engines.ps.tables.server import table_slices
from mpi_ps.errors import ConfigError, StorageError, TrainingError, suggestion
from mpi_ps.models.contract import Initialiser


class Connection:
    def __init__(self, world: World, servers: range) -> None:
        self.world, self.servers, self.mail = world, servers, Mailbox(world.comm, TO_WORKER, TO_SERVER)
        self.meanwhile: Callable[[], object] = lambda: None  # A server on this rank that has no thread.
        self.requests = 0

    def ask(self, verb: str, arrays: Mapping[int, list[Array]], **fields: Any) -> list[Message]:
        for server, own in arrays.items():
            self.mail.send(server, verb, *own, **fields)
        answers: dict[int, Message] = {}

        def answered() -> bool:
            self.meanwhile()
            while message := self.mail.receive():
                answers[message.sender] = message
            return len(answers) == len(arrays)

        self.requests += 1
        self.world.activity = f"waiting for the answer to its request {self.requests}, a {verb}"
        self.world.until(answered)
        self.world.activity = f"working after its request {self.requests}, a {verb}"
        for answer in answers.values():
            if answer.verb == "refused":
                raise (StorageError if answer.fields.get("storage") else TrainingError)(answer.fields["reason"])
        return [answers[server] for server in arrays]

    def ask_all(self, verb: str, **fields: Any) -> list[Message]:
        return self.ask(verb, {server: [] for server in self.servers}, **fields)

    def close(self) -> None:
        for server in self.servers:
            self.mail.send(server, "done")
        self.world.until(lambda: (self.meanwhile(), self.mail.flushed())[1])


class Client:
    """One worker's connection. `worker` counts from 0 to `workers` - 1; `state` is that of the checkpoint resumed."""

    def __init__(
        self, connection: Connection, team: Team, state: dict[str, Any], save: Callable[[dict[str, Any]], None]
    ) -> None:
        self.worker, self.workers, self.state = team.index, team.size, state
        self._connection, self._team, self._save = connection, team, save

    def table(
        self,
        name: str,
        shape: tuple[int, ...],
        init: Initialiser = "constant",
        scale: float | None = None,
        optimizer: Mapping[str, Any] | None = None,
    ) -> "Table":
        """Creates a float32 table, or opens it if another worker has. A push adds to it or, with `optimizer`
        (keys of the config's section), is a gradient. Unset, `scale` is 0 for a constant, else 1."""
        if optimizer is not None:
            optimizer = OptimizerSettings(**optimizer).model_dump()
        if init not in get_args(Initialiser):
            raise ConfigError(f"table {name}: no initialiser {init!r}; {suggestion(init, get_args(Initialiser))}")
        shape, scale = tuple(map(int, shape)), float(init != "constant" if scale is None else scale)
        self._connection.ask_all("create", key=name, shape=shape, init=init, scale=scale, optimizer=optimizer)
        return Table(self._connection, name, shape)

    def barrier(self) -> None:
        """Waits for all workers."""
        self._team.barrier()

    def checkpoint(self, state: Mapping[str, Any] | None = None) -> None:
        """Every worker calls it at the same point, with what it needs to go on from there, in what JSON can hold.

        It saves the tables and worker 0's state if that is due. If a stop was asked for, it saves and does not return.
        """
        self.state = dict(state or {})
        self._save(self.state)


class Table:
    """Every push, and every `axpy`, `scale` and `fill`, raises its version by 1."""

    def __init__(self, connection: Connection, name: str, shape: tuple[int, ...]) -> None:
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
