"""Loads a checkpoint into the ranks of a job, with few file operations.

On another rank count, each rank needs some rows of nearly every shard. If all opened all of those, the file system
would meet ranks x shards opens. So one rank reads each shard, front to back, and sends the rows to where they belong.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from mpi_ps.base.arrays import Array, even_part
from mpi_ps.base.files import naming
from mpi_ps.base.pieces import Piece, common_rows, positions_in
from mpi_ps.checkpoint.reader import Checkpoint, Overlap
from mpi_ps.cluster.mpi.world import World

FEW = 4  # Up to this many ranks, or shards for each rank, every rank reads for itself.
ROUND_BYTES = 32 << 20  # About the most that a rank reads, sends or receives at a time.


@dataclass
class _Parcel:
    overlap: Overlap
    rows: range
    values: Array


def _bytes_of(checkpoint: Checkpoint, overlaps: Iterable[Overlap]) -> int:
    total = 0
    for overlap in overlaps:
        name = overlap.box.name
        row_values = math.prod(checkpoint.shape(name)[2:]) * len(overlap.columns)
        total += len(overlap.rows) * row_values * checkpoint.dtype(name).itemsize
    return total


class _ShardReader:
    """Reads one shard for the ranks that have asked for parts of it."""

    def __init__(self, checkpoint: Checkpoint, shard: str, stream: BinaryIO, asked: dict[int, list[Overlap]]) -> None:
        self.checkpoint = checkpoint
        self.shard = shard
        self.stream = stream
        self.by_array: dict[str, list[tuple[int, Overlap]]] = {}
        for rank, overlaps in asked.items():
            for overlap in overlaps:
                self.by_array.setdefault(overlap.box.name, []).append((rank, overlap))

    def _read(self, name: str, stored_rows: range) -> Array:
        start, shape = self.checkpoint.layouts[self.shard, name]
        values = np.empty((len(stored_rows), *shape[1:]), self.checkpoint.dtype(name))
        with naming(self.checkpoint.folder / self.shard):
            self.stream.seek(start + stored_rows.start * values[:1].nbytes)
            values.reshape(-1)[:] = np.frombuffer(self.stream.read(values.nbytes), values.dtype)
        return values

    def parcels(self, index: int, rounds: int) -> Iterator[tuple[int, _Parcel]]:
        """Of one round's part of each array, with the ranks that they go to."""
        for name, wanted in self.by_array.items():
            _, shape = self.checkpoint.layouts[self.shard, name]
            window = even_part(shape[0], index, rounds)
            values = self._read(name, window)
            for rank, overlap in wanted:
                box = overlap.box
                first = max(0, window.start - box.offset)
                in_window = box.rows[first : max(0, window.stop - box.offset)]
                if rows := common_rows(overlap.rows, in_window):
                    places = positions_in(in_window, rows, box.offset + first - window.start)
                    yield rank, _Parcel(overlap, rows, values[places, *overlap.columns_in(box.first_column, shape)])


def _load_shards(
    checkpoint: Checkpoint, shards: list[str], needs: dict[str, list[Overlap]], pieces: list[Piece], world: World
) -> None:
    """Collective. Rank i reads the i-th of the shards."""
    requests = {rank: needs[shard] for rank, shard in enumerate(shards) if shard in needs}
    asked = world.deliver(requests)
    incoming = sum(_bytes_of(checkpoint, overlaps) for overlaps in requests.values())
    outgoing = sum(_bytes_of(checkpoint, overlaps) for overlaps in asked.values())
    rounds = math.ceil(world.largest(max(incoming, outgoing)) / ROUND_BYTES)
    with ExitStack() as stack:
        reader = None
        with world.together():
            if asked:
                stream = stack.enter_context((checkpoint.folder / shards[world.rank]).open("rb"))
                reader = _ShardReader(checkpoint, shards[world.rank], stream, asked)
        for index in range(rounds):
            by_rank: dict[int, list[_Parcel]] = {}
            with world.together():
                if reader:
                    for rank, parcel in reader.parcels(index, rounds):
                        by_rank.setdefault(rank, []).append(parcel)
            for parcels in world.deliver(by_rank).values():
                for parcel in parcels:
                    parcel.overlap.place(pieces, parcel.rows, parcel.values)


def load_pieces(checkpoint: Checkpoint, pieces: list[Piece], world: World) -> None:
    """Collective. Fills this rank's pieces."""
    needs = checkpoint.overlaps(pieces)
    if world.size <= FEW or world.largest(len(needs)) <= FEW:
        with world.together():
            checkpoint.fill(pieces)
        return
    checkpoint.clear_missing(pieces)
    shards = list(checkpoint.checksums)
    for first in range(0, len(shards), world.size):
        _load_shards(checkpoint, shards[first : first + world.size], needs, pieces, world)
    world.on_root(checkpoint.require_same)
