"""Which examples make each step's batch: a pure function of the seed and the step."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from mpi_ps.base import rng
from mpi_ps.base.arrays import Array, as_slice, even_part, starts_of
from mpi_ps.data.targets import TargetScaling
from mpi_ps.kernels import native

ENDLESS = 1 << 60  # The length of a stream that starts again whenever it ends.


@dataclass
class DataInfo:
    """What a model may size itself by."""

    shape: tuple[int, ...]  # Of one example's input.
    outputs: int  # Classes, or the values to predict.
    classes: list[str] | None = None  # None for regression or unlabelled data.
    sparse: bool = False  # Inputs come as a SciPy CSR array.
    one_hot: bool = False  # Some inputs stand for the values of categorical columns.
    shares: list[float] | None = None  # Of the classes in the training data, where they are known.
    target: TargetScaling | None = None  # For built-in models of values, which get standardised targets.
    fields: int = 0  # For a built-in model whose inputs come as bags, their number in an example.

    @property
    def features(self) -> int:
        return math.prod(self.shape)


@dataclass
class Batch:
    x: Any
    y: Any  # Class numbers, or float targets of shape (examples, outputs); None without labels.
    index: Array  # The examples' numbers in the data.
    size: int  # How many terms the loss sums: examples, or the words in them.
    weight: Array | None = None  # Of each example, where data.weight is set. Over all the data their mean is 1.
    fields: Any = None  # For a table with categories or dates, its columns kept apart.
    parts: "list[Batch] | None" = None  # Micro-batches. They have the examples, and `x` and `y` are then None.


def shuffled(count: int, places: Array, *purpose: int | str) -> Array:
    """What stands at these places in a random order of `count` items. It needs no memory for the rest of the order."""
    items = np.array(places, np.int64)
    native.permute(items, count, rng.key(*purpose))
    return items


class Dataset:
    evaluation_batch = 512
    mapped_bytes = 0
    uneven = False  # Whether an example can be several rows, as a sentence is.
    weighted = False
    in_lanes = False  # Whether an epoch is read as some streams side by side; see `lanes_at`.
    fingerprint = ""  # Changes with the content, where that can be known.

    def __len__(self) -> int:
        raise NotImplementedError

    def take(self, examples: Array) -> Batch:
        raise NotImplementedError

    def ids(self, examples: Array) -> dict[str, list[str]]:
        """The column that predictions keep, if there is one."""
        return {}

    def sizes_of(self, examples: Array) -> Array:
        """Where `uneven`: the rows that each example gives a batch."""
        raise NotImplementedError

    def stored(self, examples: Array) -> tuple["Dataset", Array]:
        """The data set that holds these examples, and their numbers there."""
        return self, examples

    def source(self) -> "Dataset":
        """The data set that this one is a part of, or else itself."""
        return self

    @property
    def epoch_size(self) -> int:
        return len(self)

    def in_epoch(self, places: Array, seed: int, epoch: int) -> Array:
        """The examples at these places of an epoch."""
        return shuffled(len(self), places, seed, "order", epoch)

    def lanes_at(self, places: Array, seed: int, epoch: int) -> Array:
        """Where `in_lanes`: that of each place. One worker reads all of a lane."""
        raise NotImplementedError

    def take_in_parts(self, examples: Array, size: int | None) -> Batch:
        """In micro-batches of up to this size."""
        if not size or len(examples) <= size:
            return self.take(examples)
        parts = [self.take(examples[start : start + size]) for start in range(0, len(examples), size)]
        return Batch(None, None, examples, sum(part.size for part in parts), parts=parts)


class Subset(Dataset):
    """A stretch of one fixed shuffle of a data set."""

    def __init__(self, data: Dataset, places: range) -> None:
        self.data, self.places, self.mapped_bytes = data, places, data.mapped_bytes * len(places) // len(data)
        self.fingerprint = f"{data.fingerprint} {places}"
        self.evaluation_batch = max(self.evaluation_batch, data.evaluation_batch)

    def __len__(self) -> int:
        return len(self.places)

    def take(self, examples: Array) -> Batch:
        data, examples = self.stored(examples)
        return data.take(examples)

    def ids(self, examples: Array) -> dict[str, list[str]]:
        data, examples = self.stored(examples)
        return data.ids(examples)

    def stored(self, examples: Array) -> tuple[Dataset, Array]:
        return self.data.stored(shuffled(len(self.data), examples + self.places.start, "split"))

    def source(self) -> Dataset:
        return self.data.source()


class Period(Subset):
    """A stretch of a data set in the order of its times."""

    def __init__(self, data: Dataset, places: range, by_time: Array) -> None:
        super().__init__(data, places)
        self.by_time = by_time
        self.fingerprint += " by time"

    def stored(self, examples: Array) -> tuple[Dataset, Array]:
        return self.data.stored(self.by_time[examples + self.places.start])


def random_sample(data: Dataset, most: int) -> Subset:
    """Always the same examples, and all of them if there are no more."""
    return Subset(data, range(min(len(data), most)))


def held_out(data: Dataset, share: float, by_time: Array | None = None) -> tuple[Dataset, Dataset]:
    """The rest and that share of the examples: random ones or, given their order in time, the latest."""
    examples = range(len(data))
    held = min(max(1, round(share * len(data))), len(data) - 1)
    if by_time is None:
        return Subset(data, examples[held:]), Subset(data, examples[:held])
    cut = len(data) - held
    return Period(data, examples[:cut], by_time), Period(data, examples[cut:], by_time)


class Batches:
    def __init__(self, data: Dataset, size: int, epochs: int, seed: int) -> None:
        self.data, self.size, self.largest, self.seed = data, size, min(size, data.epoch_size), seed
        self.steps_per_epoch = -(-data.epoch_size // size)
        self.total_steps = epochs * self.steps_per_epoch
        self.micro_size: int | None = None  # The most examples that a worker computes on at once.

    def _places(self, step: int) -> range:
        return range(self.data.epoch_size)[step % self.steps_per_epoch * self.size :][: self.size]

    def count(self, step: int) -> int:
        return len(self._places(step))

    def examples(self, step: int, part: slice = slice(None)) -> Array:
        places = self._places(step)[part]
        return self.data.in_epoch(np.arange(places.start, places.stop), self.seed, step // self.steps_per_epoch)

    def share(self, step: int, index: int, parts: int) -> tuple[Array, int]:
        """One of some nearly equal parts of a batch, and the rows before it."""
        if self.data.in_lanes:
            return self._share_of_lanes(step, index, parts)
        part = even_part(count := self.count(step), index, parts)
        if not self.data.uneven:
            return self.examples(step, as_slice(part)), part.start
        rows = starts_of(self.data.sizes_of(examples := self.examples(step)))
        if count >= parts:  # Cuts where the rows are even, but leaves no part empty.
            turns = np.arange(parts + 1)
            cuts = np.searchsorted(rows[:-1] + rows[1:], 2 * rows[-1] * turns / parts)
            cuts = np.maximum.accumulate(np.minimum(cuts - turns, count - parts)) + turns
            part = range(cuts[index], cuts[index + 1])
        return examples[as_slice(part)], int(rows[part.start])

    def _share_of_lanes(self, step: int, index: int, parts: int) -> tuple[Array, int]:
        epoch = step // self.steps_per_epoch
        places = np.array(self._places(step))
        readers = self.data.lanes_at(places, self.seed, epoch) % parts
        return self.data.in_epoch(places[readers == index], self.seed, epoch), int(np.sum(readers < index))
