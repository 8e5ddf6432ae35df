"""Each user's items in the order of their times, as adjacency rows that keep their repeats.

Rows with the same time, or with none, keep the order of the file.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array, chunks
from mpi_ps.data.graph.arcs import pack, write_adjacency
from mpi_ps.data.graph.degrees import DegreeSums
from mpi_ps.data.spill.names import Ordering, Places
from mpi_ps.data.spill.runs import KEYS, Records, SortedRun, store_run
from mpi_ps.data.spill.shuffle import sort_together
from mpi_ps.data.spill.staging import Staging

LEFT_OUT = 2  # By leave-one-out: the validation item and the test item.
SEGMENT_BITS = 40  # A row's place in the data has its place in its segment in so many low bits.


def trained_lengths(lengths: Array, left_out: int) -> Array:
    """How many of each user's items are trained on. A user keeps its first."""
    return np.maximum(lengths - left_out, np.minimum(lengths, 1))


def _runs(staging: Staging, places: Places, nodes: Ordering) -> Iterator[SortedRun]:
    for segment in places.own:
        rows = nodes.rows_of(segment)
        first = segment.index << SEGMENT_BITS
        for block, (pairs, weights) in enumerate(segment.read()):
            kept = np.arange(len(pairs)) if weights is None else np.flatnonzero(weights > 0)
            users, items = rows.take(pairs[kept]).T
            times = segment.times[block].read()[kept] if segment.times else np.zeros(len(kept))
            keys = users.astype(np.int64) << 32
            yield store_run(staging, "arcs", keys, items=items, times=times, places=first + kept)
            first += len(pairs)


class _Sequencer:
    def __init__(self, staging: Staging, left_out: int) -> None:
        self.left_out = left_out
        self.degrees = DegreeSums(staging)
        self.repeats = 0

    def combine(self, records: Records) -> tuple[Array, None]:
        """The records are all those of some users."""
        order = np.lexsort([records["places"], records["times"], records[KEYS]])
        users = records[KEYS][order] >> 32
        keys = pack(users, records["items"][order])
        _, starts, lengths = np.unique(users, return_index=True, return_counts=True)
        is_trained = np.arange(len(keys)) < np.repeat(starts + trained_lengths(lengths, self.left_out), lengths)
        distinct = np.unique(keys[is_trained])
        self.degrees.add(distinct.astype(np.int32))
        self.repeats += int(is_trained.sum()) - len(distinct)
        return keys, None


def _write_example_offsets(staging: Staging, offsets: Array, left_out: int) -> int:
    """Each trained item but a user's first is an example. Returns their number."""
    out = staging.writer("example_offsets", np.int64)
    out.append(np.zeros(1, np.int64))
    total = 0
    for part in chunks(len(offsets) - 1, offsets.itemsize):
        lengths = np.diff(offsets[part.start : part.stop + 1])
        ends = total + np.cumsum(np.maximum(trained_lengths(lengths, left_out) - 1, 0))
        out.append(ends)
        total = int(ends[-1])
    staging.contribute("example_offsets", out.stored)
    return total


def write_sequences(
    staging: Staging, places: Places, nodes: Ordering, item_count: int, left_out: int
) -> dict[str, Any]:
    """Collective. Returns the facts. An item's degree counts the users who have it among their trained items."""
    sequencer = _Sequencer(staging, left_out)
    events = sort_together(staging, "arcs", lambda: _runs(staging, places, nodes))
    staging.ranks.on_all(lambda: staging.drop("blocks"))
    written = write_adjacency(staging, events, nodes.count, sequencer.combine, typed=False)
    sequencer.degrees.write(item_count)
    offsets = staging.assemble()["offsets"]
    examples = staging.ranks.on_root(lambda: _write_example_offsets(staging, offsets.mapped(), left_out))
    repeats = sum(staging.ranks.on_all(lambda: sequencer.repeats))
    return {"arcs": written.count, "examples": examples, "repeats": repeats, "left_out": left_out}
