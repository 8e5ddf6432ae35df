"""Items that can only be read from first to last, such as an `IterableDataset`. Every worker reads them all."""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import Any

from mpi_ps.base import rng
from mpi_ps.base.arrays import Array
from mpi_ps.cluster.ranks import Ranks
from mpi_ps.data.batches import ENDLESS
from mpi_ps.data.items.collation import Collate
from mpi_ps.data.items.sets import ItemSet
from mpi_ps.errors import DataError

MOST_COUNTED = 10**7
BLOCK = 64  # Items that are read after one seeding, so that a stream's own shuffling is the same on every rank.


class ItemStream(ItemSet):
    """An example's number is its place in the stream, after the places of the earlier epochs."""

    is_sequential = True

    def __init__(self, items: Any, name: str, collate: Collate | None, repeats: bool) -> None:
        """With `repeats`, a stream without a length is not counted, but starts again whenever it ends."""
        super().__init__(items, name, collate)
        self.is_endless = repeats and not hasattr(items, "__len__")
        self.epoch: int | None = None
        self.iterator: Iterator[Any] = iter(())
        self.block: list[Any] = []
        self.block_start = 0

    @cached_property
    def length(self) -> int:
        if self.is_endless:
            return ENDLESS
        if hasattr(self.items, "__len__"):
            return len(self.items)
        rng.seed_globals("stream", 0, 0)
        count = sum(1 for _ in islice(self.items, MOST_COUNTED + 1))
        if count > MOST_COUNTED:
            raise DataError(f"{self.name} has over {MOST_COUNTED:,} items; give it a length, or set a number of steps")
        return count

    def __len__(self) -> int:
        return self.length

    def measure(self, ranks: Ranks) -> None:
        self.length = ranks.on_root(lambda: self.length)

    def in_epoch(self, places: Array, seed: int, epoch: int) -> Array:
        return places + epoch * len(self)

    def _passes(self) -> Iterator[Any]:
        while True:
            has_items = False
            for item in self.items:
                has_items = True
                yield item
            if not (self.is_endless and has_items):
                return

    def _read_block(self) -> None:
        self.block_start += len(self.block)
        rng.seed_globals("stream", self.epoch or 0, self.block_start)
        self.block = list(islice(self.iterator, BLOCK))
        if not self.block:
            raise DataError(
                f"{self.name} ended early, after {self.block_start:,} items; "
                "give an object that yields equally many each time that it is iterated"
            )

    def _item(self, number: int) -> Any:
        epoch, place = divmod(number, len(self))
        if epoch != self.epoch or place < self.block_start:
            self.epoch = epoch
            self.iterator = self._passes()
            self.block = []
            self.block_start = 0
        while place >= self.block_start + len(self.block):
            self._read_block()
        return self.block[place - self.block_start]

    def fetch(self, examples: Array) -> list[Any]:
        return [self._item(number) for number in examples.tolist()]
