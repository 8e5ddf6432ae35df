"""Finds the servers of the rows that a worker names, by their numbers or by their keys. No MPI here."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array, starts_of
from mpi_ps.engines.ps.routing import Route, Router
from mpi_ps.engines.ps.tables import keys as key_forms
from mpi_ps.engines.ps.tables.arguments import row_numbers
from mpi_ps.engines.ps.tables.parts import table_slices


@dataclass(frozen=True)
class Addressed:
    route: Route
    by_server: list[list[Array]]  # The arrays that name each server's distinct rows to it.


class RowNumbering:
    def __init__(self, table: str, shape: tuple[int, ...], servers: int) -> None:
        self.table = table
        self.length = shape[0]
        self.servers = servers
        self.slices = table_slices(shape)
        self.owners = self.slices.place(servers)
        self.router = Router(self.slices.rows_per_slice["table"], self.owners, servers)

    def held(self) -> list[Array]:
        """The rows that each server holds."""
        owners = np.repeat(self.owners, [len(rows) for rows in self.slices.rows])
        order = np.argsort(owners.astype(np.min_scalar_type(self.servers)), kind="stable")  # Short keys sort fastest.
        starts = starts_of(np.bincount(owners, minlength=self.servers))
        return np.split(order, starts[1:-1])

    def address(self, rows: Any) -> Addressed:
        route = self.router.route(row_numbers(self.table, rows, self.length))
        return Addressed(route, [[own] for own in route.by_destination(route.rows)])


class RowKeys:
    def __init__(self, table: str, key_type: str, servers: int) -> None:
        self.table = table
        self.key_type = key_type
        self.servers = servers

    def held(self) -> list[Array]:
        raise IndexError(f"table {self.table} has keys; name the rows by them, or read all with items()")

    def address(self, rows: Any) -> Addressed:
        distinct, places = np.unique(key_forms.checked_keys(self.table, rows, self.key_type), return_inverse=True)
        owners = key_forms.owners_of(distinct, self.servers)
        order = np.argsort(owners, kind="stable")
        sorted_places = np.argsort(order)[places].astype(np.int32)
        route = Route(distinct[order], np.bincount(owners, minlength=self.servers), sorted_places)
        return Addressed(route, [key_forms.packed(own) for own in route.by_destination(route.rows)])
