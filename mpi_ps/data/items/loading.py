"""Takes what the user gives as data: a data set, a stream, `Shards`, or a `DataLoader` of one of those."""

from collections.abc import Iterable, Mapping
from typing import Any

from mpi_ps.base.plugins import load_object
from mpi_ps.cluster.ranks import Ranks
from mpi_ps.data.items.sets import ItemSet
from mpi_ps.data.items.shards import ShardedItems, Shards
from mpi_ps.data.items.stream import ItemStream
from mpi_ps.errors import DataError


def is_stream(items: Any) -> bool:
    """PyTorch's streams inherit a `__getitem__` that only raises."""
    is_torch_stream = any(base.__name__ == "IterableDataset" for base in type(items).__mro__)
    has_numbers = hasattr(items, "__getitem__") and hasattr(items, "__len__")
    return is_torch_stream or (isinstance(items, Iterable) and not has_numbers)


def item_set(given: Any, name: str, ranks: Ranks, repeats: bool = False) -> ItemSet:
    """Collective. With `repeats`, a stream without a length starts again whenever it ends."""
    items = given.dataset if hasattr(given, "batch_sampler") else given
    collate = getattr(given, "collate_fn", None)
    if getattr(collate, "__name__", None) == "default_collate":  # Ours also pads.
        collate = getattr(items, "collate_fn", None)
    data: ItemSet
    if isinstance(items, Shards):
        data = ShardedItems(items, name, collate)
    elif is_stream(items):
        data = ItemStream(items, name, collate, repeats)
    elif hasattr(items, "__getitem__") and hasattr(items, "__len__"):
        data = ItemSet(items, name, collate)
    else:
        raise DataError(f"{name} should return a data set with a length, an iterable of items, or mpi_ps.Shards")
    data.measure(ranks)
    if not len(data):
        raise DataError(f"{name} has no items; give some")
    data.fingerprint = f"{name} {len(data)}"
    return data


def load_splits(name: str, ranks: Ranks, repeats: bool = False) -> dict[str, ItemSet]:
    """`name` is a function that returns the training data, or a dict with "train" and perhaps "valid" and "test"."""
    found = load_object(name, "data.path")()
    splits = found if isinstance(found, Mapping) else {"train": found}
    if "train" not in splits or not set(splits) <= {"train", "valid", "test"}:
        raise DataError(f'{name} should return a data set, or a dict of "train" and perhaps "valid" and "test"')
    return {split: item_set(items, name, ranks, repeats and split == "train") for split, items in splits.items()}
