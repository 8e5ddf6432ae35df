"""Tables on the servers, for algorithms that are not a `Model`."""

from collections.abc import Callable, Mapping
from typing import Any, get_args

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from mpi_ps.base.arrays import Array
from mpi_ps.cluster.mpi.team import Team
from mpi_ps.engines.ps.optimizers import OptimizerSettings
from mpi_ps.engines.ps.tables.addressing import RowNumbering
from mpi_ps.engines.ps.tables.arguments import VALUE_LIMITS, checked_shape, checked_values
from mpi_ps.engines.ps.tables.connection import Connection
from mpi_ps.engines.ps.tables.keys import KeyType
from mpi_ps.engines.ps.tables.parts import GIVEN
from mpi_ps.engines.ps.tables.room import Room, require_room
from mpi_ps.engines.ps.tables.table import Table
from mpi_ps.errors import ConfigError, suggestion
from mpi_ps.models.contract import Initialiser


def _stored_shape(name: str, shape: tuple[Any, ...], keys: str | None) -> list[Any]:
    """A list, as a checkpoint gives it back."""
    if keys is None:
        if len(shape) and shape[0] is None:
            raise ConfigError(f'table {name} has no number of rows; give one, or keys="int64" or keys="text"')
        return list(checked_shape(name, shape))
    if keys not in get_args(KeyType):
        raise ConfigError(f"table {name}: no keys of the type {keys!r}; {suggestion(str(keys), get_args(KeyType))}")
    if not len(shape) or shape[0] is not None:
        raise ConfigError(f"table {name} has keys, so its rows appear at first use; start its shape with None")
    return [None, *checked_shape(name, (1, *shape[1:]))[1:]]


def _first_values(name: str, init: ArrayLike, shape: list[Any], dtype: np.dtype[Any]) -> Array:
    values = checked_values(name, init, dtype, "the init of")
    if list(values.shape) != shape:
        raise ConfigError(f"table {name} has the shape {tuple(shape)}, and its init {values.shape}; make them equal")
    return values


class Client:
    """One worker's connection. `worker` counts from 0 to `workers` - 1; `state` is that of the checkpoint resumed."""

    def __init__(
        self, connection: Connection, team: Team, state: dict[str, Any], save: Callable[[dict[str, Any]], None]
    ) -> None:
        self.worker = team.index
        self.workers = team.size
        self.state = state
        self._connection = connection
        self._team = team
        self._save = save

    def table(
        self,
        name: str,
        shape: tuple[int | None, ...],
        init: Initialiser | ArrayLike = "constant",
        scale: float | None = None,
        optimizer: Mapping[str, Any] | None = None,
        *,
        dtype: DTypeLike = "float32",
        keys: KeyType | None = None,
    ) -> Table:
        """Creates a table, or opens it if another worker has. Unset, `scale` is 0 for a constant, else 1.

        A push adds to it or, with `optimizer` (keys of the config's section), is a gradient.
        """
        rule = None if optimizer is None else OptimizerSettings(**optimizer)
        value_type = np.dtype(dtype)
        if value_type.name not in VALUE_LIMITS:
            raise ConfigError(f"table {name} cannot hold {value_type}; use one of {', '.join(VALUE_LIMITS)}")
        if rule and value_type != np.float32:
            raise ConfigError(f"table {name} has an optimiser, which needs float32; leave out one or the other")
        stored_shape = _stored_shape(name, shape, keys)

        first_values = None
        if not isinstance(init, str):
            first_values = _first_values(
                name, init if scale is None else np.multiply(init, scale), stored_shape, value_type
            )
            init = GIVEN
            scale = 0
        elif init not in get_args(Initialiser):
            raise ConfigError(f"table {name}: no initialiser {init!r}; {suggestion(init, get_args(Initialiser))}")
        elif value_type.kind == "i" and (init != "constant" or (scale or 0) % 1):
            raise ConfigError(f"table {name} is of int64; start it from a whole constant, or from an array")
        if scale is None:
            scale = 0 if init == "constant" else 1
        settings = {
            "key": name,
            "shape": stored_shape,
            "init": init,
            "scale": int(scale) if value_type.kind == "i" else float(scale),
            "optimizer": rule.model_dump() if rule else None,
            "dtype": value_type.name,
            "keys": keys,
        }
        if self._connection.ask_first("open", settings=settings).verb == "absent":
            self._create(settings, 1 + len(rule.state_names) if rule else 1, first_values)
        return Table(self._connection, settings)

    def _create(self, settings: dict[str, Any], layers: int, first_values: Array | None) -> None:
        """Only one worker gets here for a table, so the messages grow with workers plus servers."""
        connection = self._connection
        name = settings["key"]
        if not settings["keys"]:
            try:
                rooms = [Room(**answer.fields) for answer in connection.ask_all("room")]
                require_room(name, settings["shape"], layers, rooms, np.dtype(settings["dtype"]).itemsize)
            except ConfigError:
                connection.ask_first("release", key=name)
                raise
        arrays: dict[int, list[Array]] = {server: [] for server in connection.servers}
        if first_values is not None:
            held = RowNumbering(name, first_values.shape, len(arrays)).held()
            arrays = {server: [first_values[own]] for server, own in zip(arrays, held, strict=True)}
        connection.ask("create", arrays, settings=settings)
        connection.ask_first("release", key=name)

    def barrier(self) -> None:
        """Waits for all workers, and for the pushes that they have started."""
        self._connection.complete_pushes()
        self._team.barrier()

    def checkpoint(self, state: Mapping[str, Any] | None = None) -> None:
        """Every worker calls it at the same point, with what it needs to go on from there, in what JSON can hold.

        It saves the tables and worker 0's state if that is due. If a stop was asked for, it saves and does not return.
        """
        self._connection.complete_pushes()
        self.state = dict(state or {})
        self._save(self.state)
