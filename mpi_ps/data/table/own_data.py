"""The user's own data set: anything with a length whose items are (input, target), such as PyTorch's."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xxhash

from mpi_ps.base import rng
from mpi_ps.base.arrays import Array
from mpi_ps.base.plugins import load_object
from mpi_ps.data.batches import Batch, DataInfo, Dataset
from mpi_ps.errors import DataError


def _stacked(items: list[Any]) -> Any:
    if isinstance(items[0], Mapping):
        return {key: _stacked([item[key] for item in items]) for key in items[0]}
    if isinstance(items[0], tuple):
        return tuple(_stacked(list(column)) for column in zip(*items, strict=True))
    return as_input(np.stack([np.asarray(item) for item in items]))


def as_input(x: Any) -> Any:
    """A batch's input as a model gets it: doubles become float32, and whole numbers, such as ids, keep their type."""
    if isinstance(x, Mapping):
        return {key: as_input(value) for key, value in x.items()}
    if isinstance(x, tuple):
        return tuple(map(as_input, x))
    array = np.asarray(x)
    return array.astype(np.float32) if array.dtype == np.float64 else array


class Objects(Dataset):
    def __init__(self, items: Any, name: str) -> None:
        if not hasattr(items, "__getitem__") or not hasattr(items, "__len__") or not len(items) or len(items[0]) != 2:
            raise DataError(f"{name} should return a data set with a length, whose items are (input, target)")
        self.items, self.fingerprint = items, f"{name} {len(items)}"

    def __len__(self) -> int:
        return len(self.items)

    def take(self, examples: Array) -> Batch:
        rng.seed_globals(xxhash.xxh3_64_intdigest(examples.tobytes()))  # So that random augmentation resumes exactly.
        x, y = _stacked([tuple(self.items[i]) for i in examples.tolist()])
        return Batch(x, y, examples, len(examples))

    def info(self) -> DataInfo:
        x = self.take(np.zeros(1, np.int64)).x
        classes = [str(name) for name in getattr(self.items, "classes", ())] or None
        return DataInfo(x.shape[1:] if isinstance(x, np.ndarray) else (), len(classes or ()), classes)


def load_splits(name: str) -> dict[str, Objects]:
    """`name` is a function that returns the training data, or a dict with "train" and perhaps "valid" and "test"."""
    found = load_object(name, "data.path")()
    splits = found if isinstance(found, Mapping) else {"train": found}
    if "train" not in splits or not set(splits) <= {"train", "valid", "test"}:
        raise DataError(f'{name} should return a data set, or a dict of "train" and perhaps "valid" and "test"')
    return {split: Objects(items, name) for split, items in splits.items()}
