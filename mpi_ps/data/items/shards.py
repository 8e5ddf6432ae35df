"""Data in many files, of which each is opened once in an epoch, by one worker.

An epoch shuffles the shards and deals them to lanes. The lanes take turns to give an item, so a batch mixes them, and
does not depend on the number of workers. A lane has one shard in memory, whose items it gives in a random order.
"""

import heapq
import logging
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from mpi_ps.base import rng
from mpi_ps.base.arrays import Array, starts_of
from mpi_ps.cluster.ranks import Ranks
from mpi_ps.data.batches import shuffled
from mpi_ps.data.items.collation import Collate
from mpi_ps.data.items.sets import ItemSet
from mpi_ps.errors import DataError

log = logging.getLogger(__name__)


class Shards:
    """`read(shard)` yields a shard's items. `lanes` shards are open at a time, over all the workers.

    Without `lengths`, each job first reads all shards to count their items.
    """

    def __init__(
        self,
        shards: Iterable[Any],
        read: Callable[[Any], Iterable[Any]],
        lengths: Sequence[int] | None = None,
        lanes: int = 16,
        collate_fn: Collate | None = None,
    ) -> None:
        self.shards = list(shards)
        self.read = read
        self.lengths = None if lengths is None else list(lengths)
        self.lanes = min(lanes, len(self.shards))
        self.collate_fn = collate_fn
        if self.lanes < 1:
            raise DataError("Shards needs at least one shard and one lane; check the list of files")
        if self.lengths is not None and len(self.lengths) != len(self.shards):
            raise DataError(f"Shards has {len(self.shards)} shards and {len(self.lengths)} lengths; give one for each")

    def items_of(self, number: int) -> list[Any]:
        rng.seed_globals("shard", number)
        return list(self.read(self.shards[number]))

    def counted(self, ranks: Ranks) -> list[int]:
        """Collective."""

        def count(numbers: range) -> dict[int, int]:
            return {number: len(self.items_of(number)) for number in numbers}

        if self.lengths is None:
            own = range(ranks.rank, len(self.shards), ranks.size)
            counts = {
                number: length for theirs in ranks.on_all(partial(count, own)) for number, length in theirs.items()
            }
            self.lengths = [counts[number] for number in range(len(self.shards))]
        return self.lengths

    def __len__(self) -> int:
        return sum(self.counted(Ranks()))


class _EpochOrder:
    def __init__(self, lengths: Array, lanes: int, seed: int, epoch: int) -> None:
        self.key = (seed, epoch)
        dealt: list[tuple[int, int, list[int]]] = [(0, lane, []) for lane in range(lanes)]  # The shortest is first.
        for shard in shuffled(len(lengths), np.arange(len(lengths)), seed, "shards", epoch).tolist():
            length, lane, shards = dealt[0]
            shards.append(shard)
            heapq.heapreplace(dealt, (length + int(lengths[shard]), lane, shards))
        dealt.sort(reverse=True)  # The lanes that are left late in the epoch are then the first ones.

        self.lane_of = {shard: lane for lane, (_, _, shards) in enumerate(dealt) for shard in shards}
        self.shards = np.array(list(self.lane_of))  # Lane after lane.
        self.shard_starts = starts_of(lengths[self.shards])
        lane_lengths = np.array([length for length, _, _ in dealt])
        self.lane_starts = starts_of(lane_lengths)
        # A stage lasts until one more lane has run out.
        self.stage_rounds = np.append(0, lane_lengths[::-1])
        self.stage_lanes = np.arange(lanes, 0, -1)
        self.stage_starts = starts_of(np.diff(self.stage_rounds) * self.stage_lanes)

    def lanes_and_rounds(self, places: Array) -> tuple[Array, Array]:
        stages = np.searchsorted(self.stage_starts, places, "right") - 1
        rounds, lanes = np.divmod(places - self.stage_starts[stages], self.stage_lanes[stages])
        return lanes, self.stage_rounds[stages] + rounds

    def shards_and_turns(self, places: Array) -> tuple[Array, Array]:
        """The shard that gives each place its item, and how many items it has given before."""
        lanes, rounds = self.lanes_and_rounds(places)
        positions = self.lane_starts[lanes] + rounds
        found = np.searchsorted(self.shard_starts, positions, "right") - 1
        return self.shards[found], positions - self.shard_starts[found]


class ShardedItems(ItemSet):
    """An example's number is its place in the shards, end to end."""

    items: Shards
    is_sequential = True
    in_lanes = True

    def __init__(self, items: Shards, name: str, collate: Collate | None) -> None:
        super().__init__(items, name, collate)
        self.starts = np.zeros(1, np.int64)
        self.order: _EpochOrder | None = None
        self.open: dict[int, tuple[int, list[Any]]] = {}  # By lane, a shard and its items.

    def __len__(self) -> int:
        return int(self.starts[-1])

    def measure(self, ranks: Ranks) -> None:
        self.starts = starts_of(np.array(self.items.counted(ranks)))

    def note_workers(self, workers: int) -> None:
        if workers > self.items.lanes:
            log.warning(f"only {self.items.lanes} of {workers} workers get data; give Shards more lanes or more shards")

    def _order(self, seed: int, epoch: int) -> _EpochOrder:
        if not self.order or self.order.key != (seed, epoch):
            self.order = _EpochOrder(np.diff(self.starts), self.items.lanes, seed, epoch)
        return self.order

    def lanes_at(self, places: Array, seed: int, epoch: int) -> Array:
        lanes, _ = self._order(seed, epoch).lanes_and_rounds(places)
        return lanes

    def in_epoch(self, places: Array, seed: int, epoch: int) -> Array:
        shards, turns = self._order(seed, epoch).shards_and_turns(places)
        examples = np.empty(len(places), np.int64)
        for shard in np.unique(shards).tolist():
            start, stop = self.starts[shard : shard + 2].tolist()
            examples[shards == shard] = start + shuffled(stop - start, turns[shards == shard], seed, epoch, shard)
        return examples

    def _items_of(self, shard: int) -> list[Any]:
        lane = self.order.lane_of[shard] if self.order else 0
        if lane not in self.open or self.open[lane][0] != shard:
            self.open.pop(lane, None)  # Before the next one takes its memory.
            items = self.items.items_of(shard)
            expected = self.starts[shard + 1] - self.starts[shard]
            if len(items) != expected:
                raise DataError(
                    f"{self.items.shards[shard]} has {len(items):,} items, and not {expected:,}; "
                    "correct the lengths of Shards, or restore the shard"
                )
            self.open[lane] = shard, items
        return self.open[lane][1]

    def fetch(self, examples: Array) -> list[Any]:
        shards = np.searchsorted(self.starts, examples, "right") - 1
        places = examples - self.starts[shards]
        return [self._items_of(shard)[place] for shard, place in zip(shards.tolist(), places.tolist(), strict=True)]
