"""Tables on the servers, for algorithms that are not a `Model`."""

import math
from collections.abc import Callable, Mapping
from typing import Any, get_args

import numpy as np
from numpy.typing import ArrayLike

from mpi_ps.base.arrays import Array, starts_of
from mpi_ps.cluster.mpi.mailbox import TO_SERVER, TO_WORKER, Mailbox, Message
from mpi_ps.cluster.mpi.team import Team
from mpi_ps.cluster.mpi.world import World
from mpi_ps.engines.ps.optimizers import OptimizerSettings
from mpi_ps.engines.ps.routing import Router, joined
from mpi_ps.engines.ps.tables.arguments import checked_shape, require_finite, row_numbers
from mpi_ps.engines.ps.tables.room import Room, require_room
from mpi_ps.engines.ps.tables.server import table_slices
from mpi_ps.errors import ConfigError, StorageError, TrainingError, suggestion
from mpi_ps.models.contract import Initialiser


class Connection:
    def __init__(self, world: World, servers: range) -> None:
        self.world, self.servers, self.mail = world, servers, Mailbox(world.comm, TO_WORKER, TO_SERVER)
        self.meanwhile: Callable[[], object] = lambda: None  # Polls a server on this rank.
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

    def ask_first(self, verb: str, **fields: Any) -> Message:
        return self.ask(verb, {self.servers[0]: []}, **fields)[0]

    def close(self) -> None:
        """Every worker calls it, and the servers serve until all have."""
        self.world.until(self.mail.flushed)
        if self.world.rank not in self.servers:  # A rank with a server enters this barrier from the server's loop.
            self.world.barrier()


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
        rule = None if optimizer is None else OptimizerSettings(**optimizer)
        if init not in get_args(Initialiser):
            raise ConfigError(f"table {name}: no initialiser {init!r}; {suggestion(init, get_args(Initialiser))}")
        shape = checked_shape(name, shape)
        if scale is None:
            scale = 0 if init == "constant" else 1
        settings = {
            "key": name,
            "shape": list(shape),  # As a checkpoint gives it back.
            "init": init,
            "scale": float(scale),
            "optimizer": rule.model_dump() if rule else None,
        }
        if self._connection.ask_first("open", **settings).verb == "absent":
            self._create(settings, layers=1 + len(rule.state_names) if rule else 1)
        return Table(self._connection, name, shape)

    def _create(self, settings: dict[str, Any], layers: int) -> None:
        """Only one worker gets here for a table, so the messages grow with workers plus servers."""
        try:
            rooms = [Room(**answer.fields) for answer in self._connection.ask_all("room")]
            require_room(settings["key"], settings["shape"], layers, rooms)
        except ConfigError:
            self._connection.ask_first("release", key=settings["key"])
            raise
        self._connection.ask_all("create", **settings)
        self._connection.ask_first("release", key=settings["key"])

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
        self._width = math.prod(shape[1:])
        self._owners = self._slices.place(len(connection.servers))
        self._router = Router(self._slices.rows_per_slice["table"], self._owners, len(connection.servers))

    def _whole_by_server(self) -> dict[int, Array]:
        """The rows that each server holds."""
        owners = np.repeat(self._owners, [len(rows) for rows in self._slices.rows])
        servers = self._connection.servers
        order = np.argsort(owners.astype(np.min_scalar_type(len(servers))), kind="stable")  # Short keys sort fastest.
        starts = starts_of(np.bincount(owners, minlength=len(servers)))
        return dict(zip(servers, np.split(order, starts[1:-1]), strict=True))

    def _pull_whole(self, version: int) -> Array:
        held = {server: rows for server, rows in self._whole_by_server().items() if version or len(rows)}
        answers = self._connection.ask("pull", {server: [] for server in held}, key=self.name, at_least=version)
        values = np.empty((self.shape[0], self._width), np.float32)
        for rows, answer in zip(held.values(), answers, strict=True):
            values[rows] = answer.arrays[0].reshape(-1, self._width)
        return values

    def _pull_rows(self, numbers: Array, version: int) -> Array:
        route = self._router.route(numbers)
        by_server = zip(self._connection.servers, route.by_destination(route.rows), strict=True)
        requests = {server: [rows] for server, rows in by_server if version or len(rows)}
        answers = self._connection.ask("pull", requests, key=self.name, at_least=version)
        return route.as_asked(joined([answer.arrays[0] for answer in answers], self._width))

    def pull(self, rows: ArrayLike | None = None, version: int = 0) -> Array:
        """The whole table, or the rows that numbers or a boolean mask name, once it has at least this version."""
        if rows is None:
            values = self._pull_whole(version)
        else:
            values = self._pull_rows(row_numbers(self.name, rows, self.shape[0]), version)
        return values.reshape(len(values), *self.shape[1:])

    def push(self, values: ArrayLike, rows: ArrayLike | None = None) -> None:
        """Returns once it is applied. The values of a repeated row add up."""
        numbers = None if rows is None else row_numbers(self.name, rows, self.shape[0])
        count = self.shape[0] if numbers is None else len(numbers)
        given = np.asarray(values, np.float32)
        require_finite(self.name, given)
        shape = (count, *self.shape[1:])
        full = given if given.shape == shape else np.broadcast_to(given, shape)
        full = full.reshape(count, self._width)

        # A server that holds none of the rows gets the push too, since each counts the table's version.
        if numbers is None:
            requests = {server: [full[held]] for server, held in self._whole_by_server().items()}
        else:
            route = self._router.route(numbers)
            parts = zip(route.by_destination(route.rows), route.by_destination(route.summed(full)), strict=True)
            requests = dict(zip(self._connection.servers, map(list, parts), strict=True))
        self._connection.ask("push", requests, key=self.name)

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
