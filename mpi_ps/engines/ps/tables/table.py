"""A table as a worker sees it."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mpi_ps.base.arrays import Array
from mpi_ps.cluster.mpi.mailbox import Message
from mpi_ps.engines.ps.routing import Route, joined
from mpi_ps.engines.ps.tables import keys as key_forms
from mpi_ps.engines.ps.tables.addressing import RowKeys, RowNumbering
from mpi_ps.engines.ps.tables.arguments import checked_values
from mpi_ps.engines.ps.tables.connection import Connection, Pending


def _summed(route: Route, values: Array) -> Array:
    if values.dtype == np.float32:
        return route.summed(values)
    sums = np.zeros((len(route.rows), values.shape[1]), values.dtype)
    np.add.at(sums, route.places, values)
    return sums


class Table:
    """Every push, and every `axpy`, `scale` and `fill`, raises its version by 1."""

    def __init__(self, connection: Connection, settings: dict[str, Any]) -> None:
        self.name: str = settings["key"]
        self.shape: tuple[Any, ...] = tuple(settings["shape"])  # With keys, the first size is None.
        self.dtype = np.dtype(settings["dtype"])
        self._connection = connection
        self._servers = connection.servers
        self._width = math.prod(self.shape[1:])
        self._key_type = settings["keys"]
        self._rows: RowKeys | RowNumbering
        if self._key_type:
            self._rows = RowKeys(self.name, self._key_type, len(self._servers))
        else:
            self._rows = RowNumbering(self.name, self.shape, len(self._servers))

    # Reading.

    def _whole_from(self, held: list[Array], answers: list[Message]) -> Array:
        values = np.empty(self.shape, self.dtype)
        for rows, answer in zip(held, answers, strict=True):
            values[rows] = answer.arrays[0]
        return values

    def _rows_from(self, route: Route, answers: list[Message]) -> Array:
        distinct = joined([answer.arrays[0] for answer in answers], self._width, self.dtype)
        return route.as_asked(distinct).reshape(-1, *self.shape[1:])

    def start_pull(self, rows: ArrayLike | None = None, version: int = 0) -> Pending[Array]:
        """Like `pull`, but it returns at once."""
        if rows is None:
            by_server = zip(self._servers, self._rows.held(), strict=True)
            held = {server: own for server, own in by_server if version or len(own)}
            arrays: dict[int, list[Array]] = {server: [] for server in held}
            result = partial(self._whole_from, list(held.values()))
        else:
            addressed = self._rows.address(rows)
            named = zip(self._servers, addressed.by_server, strict=True)
            arrays = {server: own for server, own in named if version or len(own[0])}
            result = partial(self._rows_from, addressed.route)
        request = self._connection.start("pull", arrays, key=self.name, at_least=version)
        return Pending(self._connection, request, result)

    def pull(self, rows: ArrayLike | None = None, version: int = 0) -> Array:
        """The whole table, or the rows that numbers, a boolean mask or keys name, once it has at least this version."""
        return self.start_pull(rows, version).wait()

    def items(self, version: int = 0) -> tuple[Array, Array]:
        """The keys, or the numbers, of all rows in their order, and their values."""
        if not self._key_type:
            return np.arange(self.shape[0]), self.pull(version=version)
        parts = [answer.arrays for answer in self._connection.ask_all("pull", key=self.name, at_least=version)]
        keys = np.concatenate([key_forms.unpacked(numbers, text, self._key_type) for _, numbers, text in parts])
        values = np.concatenate([own for own, _, _ in parts])
        order = np.argsort(keys)
        return keys[order], values[order]

    # Writing.

    def _as_rows(self, values: ArrayLike, count: int) -> Array:
        given = checked_values(self.name, values, self.dtype)
        shape = (count, *self.shape[1:])
        full = given if given.shape == shape else np.broadcast_to(given, shape)
        return full.reshape(count, self._width)

    def start_push(self, values: ArrayLike, rows: ArrayLike | None = None) -> Pending[None]:
        """Like `push`, but it returns at once. It has copied the values by then."""
        # A server that holds none of the rows gets the push too, since each counts the table's version.
        if rows is None:
            held = self._rows.held()
            full = self._as_rows(values, self.shape[0])
            arrays = [[full[own]] for own in held]
        else:
            addressed = self._rows.address(rows)
            route = addressed.route
            sums = route.by_destination(_summed(route, self._as_rows(values, len(route.places))))
            arrays = [[*named, own] for named, own in zip(addressed.by_server, sums, strict=True)]
        request = self._connection.start("push", dict(zip(self._servers, arrays, strict=True)), key=self.name)
        return Pending(self._connection, request, lambda answers: None)

    def push(self, values: ArrayLike, rows: ArrayLike | None = None) -> None:
        """Returns once it is applied. The values of a repeated row add up."""
        self.start_push(values, rows).wait()

    # Work on the servers.

    def call(self, function: str, *arguments: "Table | ArrayLike") -> list[Any]:
        """Runs a registered function on each server's part of this table, and returns their results.

        It is called as `function(values, *arguments)`, with tables of this shape replaced by their matching parts.
        Each server gets the whole of an array.
        """
        coded: list[Any] = []
        arrays: list[Array] = []
        for argument in (self, *arguments):
            if isinstance(argument, Table):
                self._require_matching(function, argument)
                coded.append({"table": argument.name})
            elif np.ndim(argument) == 0:
                coded.append(np.asarray(argument).item())
            else:
                coded.append({"array": len(arrays)})
                arrays.append(np.ascontiguousarray(argument))
                if arrays[-1].dtype.kind not in "biufc":
                    raise ValueError(f"{function} takes tables, numbers, a text, and arrays of numbers")
        answers = self._connection.ask_all("call", *arrays, function=function, arguments=coded)
        return [answer.arrays[0][()] for answer in answers if answer.arrays]

    def _require_matching(self, function: str, other: "Table") -> None:
        if other.shape != self.shape:
            raise ValueError(f"{function} needs tables of one shape, {self.shape}")
        if self._key_type and other.name != self.name:
            raise ValueError(f"{function} cannot match the rows of two tables with keys; keep both in one wider table")

    def _number(self, value: float, purpose: str) -> Any:
        return checked_values(self.name, value, self.dtype, purpose).item() if self.dtype.kind == "i" else value

    def _total(self, value: Any) -> float:
        return int(value) if self.dtype.kind == "i" else float(value)

    def dot(self, other: "Table") -> float:
        return float(sum(self.call("dot", other)))

    def axpy(self, factor: float, other: "Table") -> None:
        """self += factor * other"""
        if self.dtype.kind == "i" and other.dtype.kind != "i":
            raise ValueError(f"axpy cannot add {other.dtype} to table {self.name}, which is of int64")
        self.call("axpy", self._number(factor, "the factor for"), other)

    def scale(self, factor: float) -> None:
        self.call("scale", self._number(factor, "the factor for"))

    def fill(self, value: float) -> None:
        self.call("fill", self._number(value, "the filling of"))

    def sum(self) -> float:
        return self._total(sum(self.call("sum")))

    def min(self) -> float:
        return self._total(min(self.call("min")))

    def max(self) -> float:
        return self._total(max(self.call("max")))

    def norm(self) -> float:
        return math.sqrt(self.dot(self))

    def nnz(self) -> int:
        return int(sum(self.call("nnz")))
