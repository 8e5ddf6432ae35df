"""The server side of the public client's tables."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from mpi_ps.base import rng
from mpi_ps.base.arrays import Array, chunks
from mpi_ps.base.pieces import Piece
from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.checkpoint.shard import seal_shard, write_shard
from mpi_ps.cluster.mpi.mailbox import Message
from mpi_ps.cluster.mpi.world import World
from mpi_ps.engines.ps.optimizers import OptimizerSettings
from mpi_ps.engines.ps.placement import Slices
from mpi_ps.engines.ps.service import Service
from mpi_ps.engines.ps.shard import Shard, Tick
from mpi_ps.engines.ps.tables.room import Room
from mpi_ps.errors import Error, TrainingError, from_os_error, suggestion
from mpi_ps.models.contract import Param

Function = Callable[..., Any]


def table_slices(shape: tuple[int, ...], **settings: Any) -> Slices:
    """All tables go by one name here, so that those of one shape are placed alike and combine in place."""
    return Slices({"table": Param(shape, decay_scale=1, **settings)})


def _axpy(values: Array, factor: float, other: Array) -> None:
    for part in chunks(len(values), values[:1].nbytes):
        values[part] += factor * other[part]


_CHANGING: dict[str, Function] = {"axpy": _axpy, "scale": np.ndarray.__imul__, "fill": np.ndarray.fill}
_READING: dict[str, Function] = {
    "dot": lambda a, b: np.einsum("i,i", a.ravel(), b.ravel(), dtype=np.float64),
    "sum": lambda a: a.sum(dtype=np.float64),
    "min": np.min,
    "max": np.max,
    "nnz": np.count_nonzero,
}


class TableServer(Service):
    def __init__(self, world: World, servers: range, clients: int, functions: Mapping[str, Function]) -> None:
        super().__init__(world)
        self.servers = servers
        self.functions = {**functions, **_READING, **_CHANGING}
        self.shards: dict[str, Shard] = {}
        self.created: dict[str, dict[str, Any]] = {}
        self.versions: dict[str, int] = {}
        self.opening: dict[str, list[Message]] = {}  # By a table that is being created, the workers that wait for it.

    def version(self, key: int | str) -> int:
        return self.versions[str(key)]

    def _values(self, name: str) -> Array:
        shard = self.shards[name]
        return shard.weights[: shard.slices.sizes[shard.held].sum()].reshape(-1, *self.created[name]["shape"][1:])

    def _create(self, settings: dict[str, Any], version: int) -> Shard:
        slices = table_slices(tuple(settings["shape"]), init=settings["init"], scale=settings["scale"])
        held = np.flatnonzero(slices.place(len(self.servers)) == self.servers.index(self.world.rank))
        name = settings["key"]
        self.shards[name] = Shard(slices, held, OptimizerSettings(**settings["optimizer"] or {"kind": "sgd"}))
        self.created[name], self.versions[name] = settings, version
        return self.shards[name]

    def _pieces(self) -> list[Piece]:
        return [
            replace(piece, name=piece.name.replace("/table", "/" + (quote(name, "").replace(".", "%2E") or "%"), 1))
            for name, shard in self.shards.items()
            for piece in shard.pieces(shard.held)
            if not piece.name.startswith("versions/")
        ]

    def restore(self, checkpoint: Checkpoint) -> None:
        for table in checkpoint.facts["tables"]:
            self._create(table["settings"], table["version"])
        checkpoint.fill(self._pieces())

    def on_open(self, message: Message) -> None:
        """Only the first server is asked. It lets one worker create a table, and holds the others until that ends."""
        name = message.fields["key"]
        if name in self.opening:
            self.opening[name].append(message)
        elif name not in self.created:
            self.opening[name] = []
            self.mail.send(message.sender, "absent")
        elif self.created[name] == message.fields:
            self.mail.send(message.sender, "ok")
        else:
            reason = f"table {name} exists with another shape or other settings"
            self.mail.send(message.sender, "refused", reason=reason)

    def on_release(self, message: Message) -> None:
        """The worker that was to create a table has done so, or has given up."""
        self.mail.send(message.sender, "ok")
        for waiting in self.opening.pop(message.fields["key"]):
            self.on_open(waiting)

    def on_room(self, message: Message) -> None:
        self.mail.send(message.sender, "room", **asdict(Room.here(self.world.host)))

    def on_create(self, message: Message) -> None:
        shard = self._create(message.fields, version=0)
        shard.initialise(shard.held, rng.key(message.fields["key"]))
        self.mail.send(message.sender, "ok")

    def on_save(self, message: Message) -> None:
        path = Path(message.fields["folder"], f"shard-{self.servers.index(self.world.rank)}.h5")
        try:
            record = seal_shard(path.parent, write_shard(path, self._pieces()))
        except (OSError, Error) as error:
            reason = str(from_os_error(error) if isinstance(error, OSError) else error)
            self.mail.send(message.sender, "refused", reason=reason, storage=isinstance(error, OSError))
            return
        tables = [{"settings": self.created[name], "version": self.versions[name]} for name in sorted(self.created)]
        self.mail.send(message.sender, "saved", record=asdict(record), tables=tables)

    def on_pull(self, message: Message) -> None:
        name = message.fields["key"]
        values = (
            self.shards[name].read_rows("table", message.arrays[0]) if message.arrays else self._values(name).copy()
        )
        self.mail.send(message.sender, "values", values)

    def on_push(self, message: Message) -> None:
        name = message.fields["key"]
        shard = self.shards[name]
        self.versions[name] += 1
        # Without an optimiser, plain descent at a rate of -1 adds the values.
        tick = Tick(
            self.versions[name] - 1,
            1,
            shard.optimizers["table"].lr if self.created[name]["optimizer"] else -1,
            self.versions[name],
        )
        try:
            if len(message.arrays) == 2:
                shard.apply_rows("table", message.arrays[0], message.arrays[1], tick)
            else:
                shard.apply(shard.part(shard.held, packed=True), [message.arrays[0].reshape(-1)], tick)
        except TrainingError:  # Its advice is for a model. What was pushed is finite: the worker has checked.
            raise TrainingError(
                f"table {name} holds NaN or infinity after its change {self.versions[name]}, a push; "
                "keep its values finite and below 3.4e38, the largest float32"
            ) from None
        self.mail.send(message.sender, "ok")

    def on_call(self, message: Message) -> None:
        name, coded = message.fields["function"], message.fields["arguments"]
        if name not in self.functions:
            self.mail.send(message.sender, "refused", reason=f"no function {name}; {suggestion(name, self.functions)}")
            return
        arguments = [self._values(a["table"]) if isinstance(a, dict) else a for a in coded]
        result = self.functions[name](*arguments) if arguments[0].size else None
        self.versions[coded[0]["table"]] += name in _CHANGING
        self.mail.send(
            message.sender, "result", *([] if result is None or name in _CHANGING else [np.array(result, order="C")])
        )
