"""A data set whose items are read by their numbers."""

from typing import Any, cast

import numpy as np
import xxhash

from mpi_ps.base import rng
from mpi_ps.base.arrays import Array
from mpi_ps.cluster.ranks import Ranks
from mpi_ps.data.batches import Batch, DataInfo, Dataset
from mpi_ps.data.items.collation import Collate, collated


def fetch_items(items: Any, indices: list[Any]) -> list[Any]:
    """A data set may have a quicker way to read many."""
    if read_many := getattr(items, "__getitems__", None):
        return cast(list[Any], read_many(indices))
    return [items[index] for index in indices]


class ItemSet(Dataset):
    is_sequential = False  # Whether reading its items in a random order would be slow.

    def __init__(self, items: Any, name: str, collate: Collate | None) -> None:
        self.items = items
        self.name = name
        self.collate = collate

    def __len__(self) -> int:
        return len(self.items)

    def measure(self, ranks: Ranks) -> None:
        """Collective. Finds the length, where that takes a pass over the data."""

    def note_workers(self, workers: int) -> None:
        """So many will split each batch."""

    def fetch(self, examples: Array) -> list[Any]:
        return fetch_items(self.items, examples.tolist())

    def take(self, examples: Array) -> Batch:
        seed = xxhash.xxh3_64_intdigest(examples.tobytes())
        rng.seed_globals(seed)  # So that random augmentation resumes exactly.
        items = self.fetch(examples)
        if self.collate:
            rng.seed_globals(seed, "collate")
        x, y = collated(items, self.collate, self.name)
        return Batch(x, y, examples, len(examples))

    def info(self) -> DataInfo:
        x = self.take(np.zeros(1, np.int64)).x
        classes = [str(name) for name in getattr(self.items, "classes", ())] or None
        return DataInfo(x.shape[1:] if isinstance(x, np.ndarray) else (), len(classes or ()), classes)
