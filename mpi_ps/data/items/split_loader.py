"""A rank's share of each batch of the user's `DataLoader`. The batches do not depend on the number of ranks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import xxhash
from torch.utils.data import DataLoader

from mpi_ps.base import rng
from mpi_ps.base.arrays import Array, as_slice, even_part
from mpi_ps.cluster.ranks import Ranks
from mpi_ps.data.batches import Batches
from mpi_ps.data.items.loading import is_stream, item_set
from mpi_ps.data.items.sets import ItemSet, fetch_items
from mpi_ps.data.items.shards import Shards
from mpi_ps.errors import ConfigError

NAME = "the DataLoader's data set"
_LOADER_OPTIONS = (
    "num_workers",
    "pin_memory",
    "timeout",
    "worker_init_fn",
    "multiprocessing_context",
    "prefetch_factor",
)


@dataclass(frozen=True)
class BatchShare:
    examples: int  # A share without any has an item all the same, so that every rank makes the same calls.
    batch_examples: int
    seed: int


@dataclass(frozen=True)
class _Order:
    """What a loader's process needs to make a share."""

    indices: list[Any]
    share: BatchShare


class _Collating:
    def __init__(self, loader: DataLoader) -> None:
        self.dataset = loader.dataset
        self.collate = loader.collate_fn

    def __getitem__(self, order: _Order) -> Any:
        rng.seed_globals(order.share.seed, "items")  # So that augmentation resumes exactly.
        return self.collate(fetch_items(self.dataset, order.indices))


def _unchanged(batch: Any) -> Any:
    return batch


class SplitBatches:
    def __init__(self, loader: DataLoader, seed: int, worker: int, workers: int) -> None:
        self.loader = loader
        self.seed = seed
        self.worker = worker
        self.workers = workers

    def measure(self, ranks: Ranks, repeats: bool) -> None:
        """Collective. With `repeats`, a stream without a length starts again whenever it ends."""

    def __len__(self) -> int:
        raise NotImplementedError

    def shuffle(self, epoch: int) -> int:
        """Call it before `shares`. Returns a digest of the epoch's order, which all ranks must have alike."""
        return 0

    def shares(self, epoch: int, first: int) -> Iterator[tuple[BatchShare, Any]]:
        """From this batch of the epoch on."""
        raise NotImplementedError

    def _share(self, epoch: int, number: int, examples: int, batch_examples: int) -> BatchShare:
        return BatchShare(examples, batch_examples, rng.key(self.seed, epoch, number, self.worker))


class _SampledBatches(SplitBatches):
    """Every rank runs the loader's own sampler."""

    def __init__(self, loader: DataLoader, seed: int, worker: int, workers: int) -> None:
        super().__init__(loader, seed, worker, workers)
        if isinstance(loader.sampler, torch.utils.data.DistributedSampler):
            raise ConfigError("the job splits each batch itself; use shuffle=True in place of the DistributedSampler")
        if not hasattr(loader.batch_sampler, "__len__"):
            raise ConfigError("the DataLoader's batch sampler has no length; give it a __len__")
        self.next_epoch = 0
        self.orders: list[_Order] = []

    def __len__(self) -> int:
        return len(self.loader)

    def _sample(self) -> Iterator[Sequence[Any]]:
        rng.seed_globals(self.seed, "order", self.next_epoch)
        self.next_epoch += 1
        # A DataLoader first draws a seed for its processes. With the same draw, a seeded script keeps its batches.
        torch.empty((), dtype=torch.int64).random_(generator=self.loader.generator)
        return iter(self.loader.batch_sampler)

    def shuffle(self, epoch: int) -> int:
        while self.next_epoch < epoch:  # A sampler may have a generator of its own, which must catch up.
            for _ in self._sample():
                pass
        digest = xxhash.xxh3_64()
        self.orders = []
        for number, sampled in enumerate(self._sample()):
            indices = list(sampled)
            digest.update(repr(indices).encode())
            own = indices[as_slice(even_part(len(indices), self.worker, self.workers))]
            self.orders.append(_Order(own or indices[:1], self._share(epoch, number, len(own), len(indices))))
        if len(self.orders) != len(self):
            raise ConfigError(
                f"the DataLoader's length is {len(self):,}, and its sampler gave {len(self.orders):,} batches; "
                "make every epoch that long"
            )
        return digest.intdigest()

    def shares(self, epoch: int, first: int) -> Iterator[tuple[BatchShare, Any]]:
        orders = self.orders[first:]
        options = {option: getattr(self.loader, option) for option in _LOADER_OPTIONS}
        batches = DataLoader(_Collating(self.loader), batch_size=None, sampler=orders, collate_fn=_unchanged, **options)
        return zip((order.share for order in orders), batches, strict=True)


class _StreamedBatches(SplitBatches):
    """A stream or `Shards`, which the rank reads itself."""

    def __init__(self, loader: DataLoader, seed: int, worker: int, workers: int) -> None:
        super().__init__(loader, seed, worker, workers)
        self.data: ItemSet | None = None
        self.filler: list[Any] = []

    def measure(self, ranks: Ranks, repeats: bool) -> None:
        self.data = item_set(self.loader.dataset, NAME, ranks, repeats)
        self.data.note_workers(self.workers)

    def _batches(self) -> Batches:
        if self.data is None:
            return Batches(item_set(self.loader.dataset, NAME, Ranks()), self.loader.batch_size, 1, self.seed)
        return Batches(self.data, self.loader.batch_size, 1, self.seed)

    def __len__(self) -> int:
        batches = self._batches()
        return len(batches.data) // batches.size if self.loader.drop_last else batches.steps_per_epoch

    def _items(self, examples: Array, batches: Batches, step: int) -> list[Any]:
        assert self.data is not None
        if len(examples):
            items = self.data.fetch(examples)
            self.filler = items[:1]
            return items
        self.filler = self.filler or self.data.fetch(batches.examples(step, slice(1)))
        return self.filler

    def shares(self, epoch: int, first: int) -> Iterator[tuple[BatchShare, Any]]:
        batches = self._batches()
        for number in range(first, len(self)):
            step = epoch * batches.steps_per_epoch + number
            examples, _ = batches.share(step, self.worker, self.workers)
            share = self._share(epoch, number, len(examples), batches.count(step))
            items = self._items(examples, batches, step)
            rng.seed_globals(share.seed, "items")
            yield share, self.loader.collate_fn(items)


def split_batches(loader: DataLoader, seed: int, worker: int, workers: int) -> SplitBatches:
    if loader.batch_sampler is None:
        raise ConfigError("a DataLoader with batch_size=None has no batches to split; give it a batch size")
    is_streamed = isinstance(loader.dataset, Shards) or is_stream(loader.dataset)
    return (_StreamedBatches if is_streamed else _SampledBatches)(loader, seed, worker, workers)
