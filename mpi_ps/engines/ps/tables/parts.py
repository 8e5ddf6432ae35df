"""One server's part of a table. No MPI here."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import quote

import numpy as np

from mpi_ps.base import rng
from mpi_ps.base.arrays import Array, aligned_zeros
from mpi_ps.base.pieces import Piece
from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.engines.ps.optimizers import OptimizerSettings
from mpi_ps.engines.ps.placement import Slices
from mpi_ps.engines.ps.shard import Shard, Tick
from mpi_ps.engines.ps.tables import keys as key_forms
from mpi_ps.errors import TrainingError
from mpi_ps.models.contract import Param

GIVEN = "array"  # The `init` of a table whose first values a worker sends.
DEFAULTS = {"dtype": "float32", "keys": None}  # Older checkpoints lack these settings.
FIRST_CAPACITY = 64  # Rows of a table with keys. It doubles whenever they run out.
ROW_BITS = 40  # Of a key's hash, those that choose its random first values.


def table_slices(shape: tuple[int, ...]) -> Slices:
    """All tables go by one name here, so that those of one shape are placed alike and combine in place."""
    return Slices({"table": Param(shape, decay_scale=1)})


class TablePart:
    """A pull or a push names its rows by the arrays of `rows`. Without any, it is for all of this part."""

    def __init__(self, settings: dict[str, Any], server: int, servers: int) -> None:
        self.settings = settings
        self.server = server
        self.servers = servers
        self.name = settings["key"]
        self.stored_name = quote(self.name, "").replace(".", "%2E") or "%"
        self.dtype = np.dtype(settings["dtype"])
        self.row_shape = tuple(settings["shape"][1:])
        self.width = math.prod(self.row_shape)
        self.optimizer = OptimizerSettings(**settings["optimizer"] or {"kind": "sgd"})
        self.rate = self.optimizer.lr if settings["optimizer"] else -1  # Plain descent at this rate adds the values.
        self.version = 0

    @property
    def values(self) -> Array:
        raise NotImplementedError

    def initialise(self) -> None:
        """For a new table."""

    def pull(self, rows: list[Array]) -> list[Array]:
        raise NotImplementedError

    def push(self, rows: list[Array], values: Array) -> None:
        raise NotImplementedError

    def pieces(self) -> Iterator[Piece]:
        raise NotImplementedError

    def restore(self, checkpoint: Checkpoint) -> None:
        raise NotImplementedError

    def _fill_fresh(self, out: Array, rows: range) -> None:
        settings = self.settings
        if settings["init"] in ("constant", GIVEN):
            out[:] = settings["scale"]
            return
        drawn = np.empty((len(rows), self.width), np.float32)
        param = Param((settings["shape"][0] or 1, *self.row_shape), settings["init"], settings["scale"])
        param.first_values(drawn, rows, rng.key(rng.key(self.name), "init", "table"))
        out[:] = drawn.reshape(out.shape)

    def _add_exactly(self, places: Array | slice, values: Array) -> None:
        """For the wide types. The places are distinct."""
        before = self.values[places]
        change = values.reshape(before.shape)
        with np.errstate(over="ignore"):
            after = before + change
        has_overflowed = (after < before) != (change < 0) if self.dtype.kind == "i" else ~np.isfinite(after)
        if has_overflowed.any():
            raise TrainingError("an overflow")
        self.values[places] = after


class SlicedPart(TablePart):
    def __init__(self, settings: dict[str, Any], server: int, servers: int) -> None:
        super().__init__(settings, server, servers)
        slices = table_slices(tuple(settings["shape"]))
        held = np.flatnonzero(slices.place(servers) == server)
        self.shard = Shard(slices, held, self.optimizer, partial(aligned_zeros, dtype=self.dtype))
        self.size = int(slices.sizes[held].sum())

    @property
    def values(self) -> Array:
        return self.shard.weights[: self.size].reshape(-1, *self.row_shape)

    def initialise(self) -> None:
        self.shard.memory[1:] = 0  # Takes the memory now, not an hour in.
        for number in self.shard.held.tolist():
            rows, values = self.shard.view(range(number, number + 1))
            self._fill_fresh(values, rows)

    def _places(self, rows: Array) -> Array:
        numbers, within = np.divmod(rows, self.shard.slices.rows_per_slice["table"])
        return np.asarray(self.shard.offsets[numbers] // self.width + within)

    def pull(self, rows: list[Array]) -> list[Array]:
        if not rows:
            return [self.values.copy()]
        if self.dtype == np.float32:
            return [self.shard.read_rows("table", rows[0])]
        return [self.values[self._places(rows[0])].reshape(-1, self.width)]

    def push(self, rows: list[Array], values: Array) -> None:
        shard = self.shard
        tick = Tick(self.version - 1, 1, self.rate, self.version)
        if self.dtype != np.float32:
            self._add_exactly(self._places(rows[0]) if rows else slice(None), values)
        elif rows:
            shard.apply_rows("table", rows[0], values, tick)
        else:
            shard.apply(shard.part(shard.held, packed=True), [values.reshape(-1)], tick)

    def pieces(self) -> Iterator[Piece]:
        for piece in self.shard.pieces(self.shard.held):
            if not piece.name.startswith("versions/"):
                yield replace(piece, name=piece.name.replace("/table", f"/{self.stored_name}", 1))

    def restore(self, checkpoint: Checkpoint) -> None:
        checkpoint.fill(self.pieces())


class KeyedPart(TablePart):
    """Its rows lie in the order of their first use."""

    def __init__(self, settings: dict[str, Any], server: int, servers: int) -> None:
        super().__init__(settings, server, servers)
        self.key_type = settings["keys"]
        self.place_of: dict[Any, int] = {}
        self.layer_names = ["values", *self.optimizer.state_names]
        self.memory = aligned_zeros((len(self.layer_names), FIRST_CAPACITY * self.width), self.dtype)

    def _layer(self, number: int) -> Array:
        return self.memory[number, : len(self.place_of) * self.width].reshape(-1, *self.row_shape)

    @property
    def values(self) -> Array:
        return self._layer(0)

    def _keys(self) -> Array:
        return np.array(list(self.place_of), object if self.key_type == "text" else self.key_type)

    def _places(self, keys: Array) -> Array:
        """Makes room for the new ones, which must be distinct."""
        place_of = self.place_of
        places = np.array([place_of.setdefault(key, len(place_of)) for key in keys.tolist()], np.int64)
        size = self.memory.shape[1]
        if len(place_of) * self.width > size:
            larger = aligned_zeros((len(self.memory), max(2 * size, len(place_of) * self.width)), self.dtype)
            larger[:, :size] = self.memory
            self.memory = larger
        return places

    def _places_of_used(self, rows: list[Array]) -> Array:
        """A new row's values depend on its key alone."""
        keys = key_forms.unpacked(rows[0], rows[1], self.key_type)
        known = len(self.place_of)
        places = self._places(keys)
        fresh = self.values[known:]
        if self.settings["init"] == "constant":
            self._fill_fresh(fresh, range(len(fresh)))
        else:
            seeds = key_forms.hashes(keys[places >= known]) >> np.uint64(64 - ROW_BITS)
            for place, seed in enumerate(seeds.tolist()):
                self._fill_fresh(fresh[place : place + 1], range(seed, seed + 1))
        return places

    def pull(self, rows: list[Array]) -> list[Array]:
        if not rows:
            return [self.values.copy(), *key_forms.packed(self._keys())]
        places = self._places_of_used(rows)
        return [self.values[places].reshape(-1, self.width)]

    def push(self, rows: list[Array], values: Array) -> None:
        places = self._places_of_used(rows)
        if self.dtype != np.float32:
            self._add_exactly(places, values)
        elif len(places):
            widths = np.full(len(places), self.width)
            runs = np.column_stack([places * self.width, np.arange(len(places)) * self.width, widths])
            scales = np.ones((1, 2), np.float32)
            if self.optimizer.update(self.memory, [values.reshape(-1)], runs, scales, 1, self.rate, self.version) >= 0:
                raise TrainingError("an overflow")

    def pieces(self) -> Iterator[Piece]:
        """Each server has arrays of its own, since it does not know the others' lengths."""
        arrays = {name: self._layer(number) for number, name in enumerate(self.layer_names)}
        arrays["keys"], arrays["text"] = key_forms.packed(self._keys())
        for name, array in arrays.items():
            yield Piece(f"keyed/{self.stored_name}/{self.server}/{name}", array.shape, range(len(array)), array)

    def restore(self, checkpoint: Checkpoint) -> None:
        saving_servers = len(checkpoint.checksums)
        for server in [self.server] if saving_servers == self.servers else range(saving_servers):
            group = f"keyed/{self.stored_name}/{server}"
            if f"{group}/keys" not in checkpoint.arrays:
                continue
            has_text = f"{group}/text" in checkpoint.arrays
            text = checkpoint.read(f"{group}/text") if has_text else np.empty(0, np.uint8)
            keys = key_forms.unpacked(checkpoint.read(f"{group}/keys"), text, self.key_type)
            own = np.flatnonzero(key_forms.owners_of(keys, self.servers) == self.server)
            places = self._places(keys[own])
            for number, name in enumerate(self.layer_names):
                self._layer(number)[places] = checkpoint.take(f"{group}/{name}", own)


def table_part(settings: dict[str, Any], server: int, servers: int) -> TablePart:
    settings = DEFAULTS | settings
    return (KeyedPart if settings["keys"] else SlicedPart)(settings, server, servers)
