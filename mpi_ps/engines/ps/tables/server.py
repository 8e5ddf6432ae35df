"""The server side of the public client's tables."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array, chunks
from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.checkpoint.shard import seal_shard, write_shard
from mpi_ps.cluster.mpi.mailbox import Message
from mpi_ps.cluster.mpi.world import World
from mpi_ps.engines.ps.service import Service
from mpi_ps.engines.ps.tables.arguments import VALUE_LIMITS
from mpi_ps.engines.ps.tables.parts import TablePart, table_part
from mpi_ps.engines.ps.tables.room import Room
from mpi_ps.errors import Error, TrainingError, from_os_error, suggestion

Function = Callable[..., Any]


def _axpy(values: Array, factor: float, other: Array) -> None:
    for part in chunks(len(values), values[:1].nbytes):
        values[part] += factor * other[part]


_CHANGING: dict[str, Function] = {"axpy": _axpy, "scale": np.ndarray.__imul__, "fill": np.ndarray.fill}
_READING: dict[str, Function] = {
    "dot": lambda a, b: np.einsum("i,i", a.ravel(), b.ravel(), dtype=np.float64),
    "sum": lambda a: a.sum(dtype=np.int64 if a.dtype.kind == "i" else np.float64),
    "min": np.min,
    "max": np.max,
    "nnz": np.count_nonzero,
}


class TableServer(Service):
    def __init__(self, world: World, servers: range, clients: int, functions: Mapping[str, Function]) -> None:
        super().__init__(world)
        self.servers = servers
        self.functions = {**functions, **_READING, **_CHANGING}
        self.parts: dict[str, TablePart] = {}
        self.opening: dict[str, list[Message]] = {}  # By a table that is being created, the workers that wait for it.

    def version(self, key: int | str) -> int:
        return self.parts[str(key)].version

    def _reply(self, message: Message, verb: str, *arrays: Array, **fields: Any) -> None:
        self.mail.send(message.sender, verb, *arrays, request=message.fields["request"], **fields)

    def _create(self, settings: dict[str, Any]) -> TablePart:
        part = table_part(settings, self.servers.index(self.world.rank), len(self.servers))
        self.parts[part.name] = part
        return part

    def restore(self, checkpoint: Checkpoint) -> None:
        for table in checkpoint.facts["tables"]:
            part = self._create(table["settings"])
            part.version = table["version"]
            part.restore(checkpoint)

    def on_open(self, message: Message) -> None:
        """Only the first server is asked. It lets one worker create a table, and holds the others until that ends."""
        settings = message.fields["settings"]
        name = settings["key"]
        if name in self.opening:
            self.opening[name].append(message)
        elif name not in self.parts:
            self.opening[name] = []
            self._reply(message, "absent")
        elif self.parts[name].settings == settings:
            self._reply(message, "ok")
        else:
            self._reply(message, "refused", reason=f"table {name} exists with another shape or other settings")

    def on_release(self, message: Message) -> None:
        """The worker that was to create a table has done so, or has given up."""
        self._reply(message, "ok")
        for waiting in self.opening.pop(message.fields["key"]):
            self.on_open(waiting)

    def on_room(self, message: Message) -> None:
        self._reply(message, "room", **asdict(Room.here(self.world.host)))

    def on_create(self, message: Message) -> None:
        part = self._create(message.fields["settings"])
        part.initialise()
        if message.arrays:
            part.values[:] = message.arrays[0].reshape(part.values.shape)
        self._reply(message, "ok")

    def on_save(self, message: Message) -> None:
        path = Path(message.fields["folder"], f"shard-{self.servers.index(self.world.rank)}.h5")
        pieces = [piece for part in self.parts.values() for piece in part.pieces()]
        try:
            record = seal_shard(path.parent, write_shard(path, pieces))
        except (OSError, Error) as error:
            reason = str(from_os_error(error) if isinstance(error, OSError) else error)
            self._reply(message, "refused", reason=reason, storage=isinstance(error, OSError))
            return
        tables = [{"settings": part.settings, "version": part.version} for _, part in sorted(self.parts.items())]
        self._reply(message, "saved", record=asdict(record), tables=tables)

    def on_pull(self, message: Message) -> None:
        self._reply(message, "values", *self.parts[message.fields["key"]].pull(message.arrays))

    def on_push(self, message: Message) -> None:
        part = self.parts[message.fields["key"]]
        part.version += 1
        *rows, values = message.arrays
        try:
            part.push(rows, values)
        except TrainingError:  # Its advice is for a model. What was pushed is finite: the worker has checked.
            is_whole = part.dtype.kind == "i"
            largest = VALUE_LIMITS[part.dtype.name]
            raise TrainingError(
                f"table {part.name} {'overflows' if is_whole else 'holds NaN or infinity'} after its change "
                f"{part.version}, a push; keep its values finite and below {largest}, the largest {part.dtype}"
            ) from None
        self._reply(message, "ok")

    def _argument(self, coded: Any, message: Message) -> Any:
        match coded:
            case {"table": name}:
                return self.parts[name].values
            case {"array": number}:
                return message.arrays[number]
        return coded

    def on_call(self, message: Message) -> None:
        name = message.fields["function"]
        if name not in self.functions:
            self._reply(message, "refused", reason=f"no function {name}; {suggestion(name, self.functions)}")
            return
        coded = message.fields["arguments"]
        arguments = [self._argument(argument, message) for argument in coded]
        result = self.functions[name](*arguments) if arguments[0].size else None
        self.parts[coded[0]["table"]].version += name in _CHANGING
        self._reply(message, "result", *([] if result is None or name in _CHANGING else [np.array(result, order="C")]))
