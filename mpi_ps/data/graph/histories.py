"""The examples of a model that predicts the next item: a user's last items, the next one, and some negatives."""

from dataclasses import dataclass

import numpy as np

from mpi_ps.base import rng
from mpi_ps.base.arrays import Array
from mpi_ps.data.bags import distinct_rows
from mpi_ps.data.batches import Batch, Dataset
from mpi_ps.data.prepared import Prepared
from mpi_ps.kernels import native

NO_ITEM = -1


def last_items(items: Array, starts: Array, stops: Array, count: int) -> Array:
    """[history, place]: the last items of each `items[start:stop]`, the latest first, and then NO_ITEM."""
    places = stops[:, None] - 1 - np.arange(count)
    is_there = places >= starts[:, None]
    found = np.full(places.shape, NO_ITEM, np.int32)
    found[is_there] = items[places[is_there]]
    return found


@dataclass
class NegativeGroup:
    """Some examples of a batch, with the negatives that they share."""

    examples: slice
    negatives: Array
    log_weights: Array  # Of the number of items that each stands for.


@dataclass
class Histories:
    """Items are given as places in `rows`."""

    rows: Array
    last: Array  # See `last_items`.
    targets: Array
    groups: list[NegativeGroup]


class HistoryDataset(Dataset):
    """An example's number in an epoch also says which group it is in, so that no division of a batch changes that."""

    def __init__(self, sequences: Prepared, places: int, noise: Array, negatives: int, group: int, seed: int) -> None:
        """`noise` has the weight by which each item is drawn as a negative."""
        self.offsets = sequences["offsets"]
        self.items = sequences["targets"]
        self.example_offsets = sequences["example_offsets"]
        self.size = sequences.facts["examples"]
        self.mapped_bytes = self.offsets.nbytes + self.items.nbytes + self.example_offsets.nbytes
        self.places = places
        self.chances = (noise / noise.sum()).astype(np.float32)
        self.alias = rng.alias_table(noise)
        self.negatives = negatives
        self.group = group
        self.seed = seed

    def __len__(self) -> int:
        return self.size

    def in_epoch(self, places: Array, seed: int, epoch: int) -> Array:
        groups = (epoch * self.size + places) // self.group
        return groups * self.size + super().in_epoch(places, seed, epoch)

    def _draw_negatives(self, group: int) -> tuple[Array, Array]:
        drawn = np.empty(self.negatives, np.int32)
        native.draw_indices(self.alias, rng.key(self.seed, "negatives", group), drawn)
        items, counts = np.unique(drawn, return_counts=True)
        return items, np.log(counts / (self.negatives * self.chances[items])).astype(np.float32)

    def take(self, examples: Array) -> Batch:
        groups, numbers = np.divmod(examples, self.size)
        users = np.searchsorted(self.example_offsets, numbers, "right") - 1
        starts = self.offsets[users]
        stops = starts + 1 + numbers - self.example_offsets[users]
        last = last_items(self.items, starts, stops, self.places)
        is_there = last != NO_ITEM

        bounds = [0, *(np.flatnonzero(np.diff(groups)) + 1).tolist(), len(groups)]
        draws = [self._draw_negatives(int(groups[first])) for first in bounds[:-1]]
        parts = [last[is_there], self.items[stops], *(items for items, _ in draws)]
        rows, places = distinct_rows(np.concatenate(parts))
        ends = np.cumsum([len(part) for part in parts[:-1]])
        last[is_there], targets, *negatives = np.split(places, ends)

        shared = [
            NegativeGroup(slice(bounds[i], bounds[i + 1]), negatives[i], log_weights)
            for i, (_, log_weights) in enumerate(draws)
        ]
        return Batch(Histories(rows, last, targets, shared), None, numbers, len(numbers))
