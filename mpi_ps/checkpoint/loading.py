"""Loads a checkpoint into the ranks of a job, with few file operations.

On another rank count, each rank needs some rows of nearly every shard. If every rank opened all
of those, the opens would grow as ranks times shards. So one rank reads each shard, front to back,
and sends the rows to the ranks that need them.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from mpi_ps.base.arrays import Array, even_part
from mpi_ps.base.files import naming
from mpi_ps.base.pieces import Piece, common_rows, positions_in
from mpi_ps.checkpoint.overlap import Overlap
from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.cluster.mpi.world import World

# With up to this many ranks, or this many shards for each rank, every rank reads for itself.
DIRECT_READ_LIMIT = 4
ROUND_BYTES = 32 << 20  # About the most that a rank reads, sends or receives at a time.


@dataclass
class _LoadedRows:
    """Some rows of an overlap, on their way to the rank that asked for them."""

    overlap: Overlap
    rows: range
    values: Array


def _total_bytes(checkpoint: Checkpoint, overlaps_by_rank: Mapping[int, list[Overlap]]) -> int:
    total = 0
    for overlaps in overlaps_by_rank.values():
        for overlap in overlaps:
            name = overlap.box.name
            values_per_row = len(overlap.columns) * math.prod(checkpoint.shape(name)[2:])
            total += len(overlap.rows) * values_per_row * checkpoint.dtype(name).itemsize
    return total


class _ShardReader:
    """Reads one shard for the ranks that have asked for parts of it."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        shard: str,
        stream: BinaryIO,
        overlaps_by_rank: Mapping[int, list[Overlap]],
    ) -> None:
        self.checkpoint = checkpoint
        self.shard = shard
        self.stream = stream
        self.requests_by_array: dict[str, list[tuple[int, Overlap]]] = {}
        for rank, overlaps in overlaps_by_rank.items():
            for overlap in overlaps:
                self.requests_by_array.setdefault(overlap.box.name, []).append((rank, overlap))

    def read_round(self, round_index: int, rounds: int) -> dict[int, list[_LoadedRows]]:
        """Reads one round's share of each array. Returns what to send, by rank."""
        by_rank: dict[int, list[_LoadedRows]] = {}
        for name in self.requests_by_array:
            _, stored_shape = self.checkpoint.layouts[self.shard, name]
            window = even_part(stored_shape[0], round_index, rounds)
            for rank, loaded in self._requested_rows(name, window):
                by_rank.setdefault(rank, []).append(loaded)
        return by_rank

    def _requested_rows(self, name: str, window: range) -> Iterator[tuple[int, _LoadedRows]]:
        """What each rank wants of a window, which is a range of rows of the shard's dataset."""
        values = self._read(name, window)
        for rank, overlap in self.requests_by_array[name]:
            box = overlap.box
            # The part of the box that lies in the window, counted from the box's first row.
            start = max(0, window.start - box.offset)
            stop = max(0, window.stop - box.offset)
            rows_in_window = box.rows[start:stop]
            rows = common_rows(overlap.rows, rows_in_window)
            if not rows:
                continue
            offset_in_window = box.offset + start - window.start
            positions = positions_in(rows_in_window, rows, offset_in_window)
            columns = overlap.columns_in(box.first_column, values.shape)
            yield rank, _LoadedRows(overlap, rows, values[positions, *columns])

    def _read(self, name: str, window: range) -> Array:
        first_byte, stored_shape = self.checkpoint.layouts[self.shard, name]
        values = np.empty((len(window), *stored_shape[1:]), self.checkpoint.dtype(name))
        row_bytes = values[:1].nbytes
        with naming(self.checkpoint.folder / self.shard):
            self.stream.seek(first_byte + window.start * row_bytes)
            data = self.stream.read(values.nbytes)
        values.reshape(-1)[:] = np.frombuffer(data, values.dtype)
        return values


def _load_shards(
    checkpoint: Checkpoint,
    shards: list[str],
    needs: dict[str, list[Overlap]],
    pieces: list[Piece],
    world: World,
) -> None:
    """Collective. Rank i reads `shards[i]`. `needs` is what this rank's pieces need, by shard."""
    requests_sent = {rank: needs[shard] for rank, shard in enumerate(shards) if shard in needs}
    requests_received = world.deliver(requests_sent)
    incoming_bytes = _total_bytes(checkpoint, requests_sent)
    outgoing_bytes = _total_bytes(checkpoint, requests_received)
    most_bytes = world.largest(max(incoming_bytes, outgoing_bytes))
    rounds = math.ceil(most_bytes / ROUND_BYTES)
    with ExitStack() as stack:
        reader = None
        with world.together():
            if requests_received:
                shard = shards[world.rank]
                stream = stack.enter_context((checkpoint.folder / shard).open("rb"))
                reader = _ShardReader(checkpoint, shard, stream, requests_received)
        for round_index in range(rounds):
            outgoing = {}
            with world.together():
                if reader:
                    outgoing = reader.read_round(round_index, rounds)
            for from_one_rank in world.deliver(outgoing).values():
                for loaded in from_one_rank:
                    loaded.overlap.place(pieces, loaded.rows, loaded.values)


def load_pieces(checkpoint: Checkpoint, pieces: list[Piece], world: World) -> None:
    """Collective. Fills this rank's pieces."""
    needs = checkpoint.overlaps(pieces)
    if world.size <= DIRECT_READ_LIMIT or world.largest(len(needs)) <= DIRECT_READ_LIMIT:
        with world.together():
            checkpoint.fill(pieces)
        return
    checkpoint.clear_missing(pieces)
    shards = list(checkpoint.checksums)
    for first in range(0, len(shards), world.size):
        _load_shards(checkpoint, shards[first : first + world.size], needs, pieces, world)
    world.on_root(checkpoint.require_same)
